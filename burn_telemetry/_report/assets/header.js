// The title, the verdict, and the leaderboard of groups.

import { byId, el, offer, plainTable, replace, statusChip, swatch } from "./dom.js";
import { counted } from "./text.js";

const MOST_GROUPS = 200;

/** @param {string} label @param {Node} value */
function fact(label, value) {
  return el("div", {}, el("small", {}, label), value);
}

/** @param {import("./selection.js").Selected} selected */
export function showHeader({ report, ranking }) {
  document.title = byId("title").textContent = report.title;
  byId("footer").textContent = report.footer;
  const counts = new Map();
  for (const { status } of report.runs) counts.set(status, (counts.get(status) ?? 0) + 1);
  const troubled = report.runs.filter((run) => run.trouble).length;
  const toTrouble = () => byId("trouble-title").focus();
  replace(
    byId("census"),
    ...[...counts].map(([status, count]) => statusChip(status, `${count} `)),
    troubled > 0 && el("button", { class: "status failed", onclick: toTrouble }, `${troubled} in trouble`),
    report.payload.interval !== null && statusChip("running", "following a sweep that is "),
  );
  const { verdict, notices } = ranking;
  byId("winner").hidden = !verdict;
  if (verdict) {
    replace(
      byId("winner"),
      fact(verdict.label, el("strong", {}, verdict.name)),
      fact(verdict.measure, el("strong", { class: "score" }, verdict.score)),
      verdict.recipe && fact("Reproduce with", el("code", {}, verdict.recipe)),
    );
  }
  replace(byId("notices"), ...notices.map((text) => el("li", {}, text)));
}

/** @param {import("./selection.js").Selected} selected */
export function showGroups({ report, ranking, groups, pens }) {
  byId("heading").textContent = ranking.heading;
  offer(
    "over",
    report.rankings.map(({ over }) => [over, over || "nothing"]),
    ranking.over,
  );
  byId("over-label").hidden = report.rankings.length < 2;
  byId("groups").hidden = !ranking.over;
  if (!ranking.over) return;
  const listed = groups.slice(0, MOST_GROUPS);
  const table = plainTable({ title: "Groups", columns: ranking.columns, rows: listed.map((g) => g.cells) });
  table.querySelectorAll("tbody tr").forEach((row, at) => {
    const pen = pens.get(listed[at]);
    if (pen) row.firstElementChild?.prepend(swatch(pen));
  });
  const note =
    `${listed.length} of ${counted(ranking.groups.length, "group")}. Each counts all of its ranked ` +
    "runs, as compare does: filters and ticks choose groups, and change no mean.";
  replace(byId("groups"), table, el("p", { class: "note" }, note));
}
