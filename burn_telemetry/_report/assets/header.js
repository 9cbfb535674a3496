// The title, the verdict, and the leaderboard of groups.

import { breakable, byId, el, offer, plainTable, statusChip, swatch, update } from "./dom.js";
import { isAbandoned } from "./follow.js";
import { counted } from "./text.js";

const MOST_GROUPS = 200;

/** @param {string} label @param {Node} value */
function fact(label, value) {
  return el("div", {}, el("small", {}, label), value);
}

/** Whether "running" holds now, or held when the file was written. @param {Report} report */
function freshness({ payload, runs }) {
  if (payload.interval !== null && !isAbandoned(payload))
    return statusChip("running", "following a sweep that is ");
  if (payload.interval === null && !runs.some(({ status }) => status === "running")) return null;
  const time = new Date(1000 * payload.written).toLocaleString();
  return el("span", { class: "status stale" }, `as of ${time}, and not kept up to date`);
}

/** @param {import("./selection.js").Selected} selected */
export function showHeader({ report, ranking }) {
  document.title = byId("title").textContent = report.title;
  byId("footer").textContent = report.footer;
  const counts = new Map();
  for (const { status } of report.runs) counts.set(status, (counts.get(status) ?? 0) + 1);
  const troubled = report.runs.filter((run) => run.trouble).length;
  const toTrouble = () => byId("trouble-title").focus();
  update(
    byId("census"),
    ...[...counts].map(([status, count]) => statusChip(status, `${count} `)),
    troubled > 0 && el("button", { class: "status failed", onclick: toTrouble }, `${troubled} in trouble`),
    freshness(report),
  );
  const { verdict, notices } = ranking;
  byId("winner").hidden = !verdict;
  if (verdict) {
    update(
      byId("winner"),
      fact(verdict.label, el("strong", {}, ...breakable(verdict.name))),
      fact(verdict.measure, el("strong", { class: "score" }, verdict.score)),
      verdict.recipe && fact("Reproduce with", el("code", {}, verdict.recipe)),
    );
  }
  update(byId("notices"), ...notices.map((text) => el("li", {}, text)));
}

/** @param {import("./selection.js").Selected} selected */
export function showGroups({ report, ranking, listedGroups, pens }) {
  byId("heading").textContent = ranking.heading;
  offer(
    "over",
    report.rankings.map(({ over }) => [over, over || "nothing"]),
    ranking.over,
  );
  byId("over-label").hidden = report.rankings.length < 2;
  byId("groups").hidden = !ranking.over;
  if (!ranking.over) return;
  const listed = listedGroups.slice(0, MOST_GROUPS);
  const table = plainTable({ title: "Groups", columns: ranking.columns, rows: listed.map((g) => g.cells) });
  table.querySelectorAll("tbody tr").forEach((row, at) => {
    row.firstElementChild?.prepend(swatch(pens.get(listed[at])));
  });
  const note =
    `${listed.length} of ${counted(ranking.groups.length, "group")}. Each counts all of its ranked ` +
    "runs, as compare does: filters choose groups, and change no mean.";
  update(byId("groups"), table, el("p", { class: "note" }, note));
}
