// The table of runs, a page at a time.

import { breakable, breakableKey, byId, chipOf, el, swatch, update } from "./dom.js";
import { compareSettings, counted, distinguish, exact } from "./text.js";
import { change, toggle, view } from "./view.js";

const PAGE = 100;

/** Runs without a value come last, whichever way it is sorted. @param {Run[]} runs */
function inOrder(runs) {
  const sign = view.descending ? -1 : 1;
  return runs.toSorted((a, b) => {
    const [left, right] = [a.cells[view.sort], b.cells[view.sort]];
    return left && right ? sign * compareSettings(left[0], right[0]) : Number(!left) - Number(!right);
  });
}

/** @param {Column} column */
function title({ id, title: text, kind }) {
  const sorted = view.sort === id;
  const onclick = () => change({ sort: id, descending: sorted && !view.descending, page: 0 });
  const order = sorted && (view.descending ? "descending" : "ascending");
  const key = kind === "key" && id.slice("key:".length);
  const button = el("button", { onclick, title: key, "aria-label": text }, ...breakableKey(text));
  return el(
    "th",
    { scope: "col", class: kind === "fact" ? `fact-${id}` : kind, "aria-sort": order, "data-key": id },
    button,
  );
}

/** @param {Run} run @param {Column} column @param {string} label @param {Pen | undefined} pen */
function cell(run, { id, kind }, label, pen) {
  const text = run.cells[id]?.[1] ?? "";
  const attributes = { class: kind === "fact" ? `fact-${id}` : kind, title: label !== text && text };
  if (id === "name") return el("td", { ...attributes, title: run.name }, swatch(pen), ...breakable(text));
  if (id !== "status") return el("td", attributes, label);
  const flags = run.flags.map((flag) => el("span", { class: "flag", title: flag }, flag));
  return el("td", attributes, chipOf(run), ...flags);
}

/** @param {import("./selection.js").Selected} selected */
export function showTable({ report, shown, ticked, pens, columns }) {
  const pages = Math.max(1, Math.ceil(shown.length / PAGE));
  const page = Math.min(view.page, pages - 1);
  const runs = inOrder(shown).slice(page * PAGE, (page + 1) * PAGE);
  const labels = columns.map(({ id }) =>
    distinguish(
      runs.map((run) => run.cells[id]?.[1] ?? ""),
      32,
    ),
  );
  const rows = runs.map((run, at) => {
    const box = el("input", {
      type: "checkbox",
      checked: view.chosen.includes(run.id),
      "aria-label": `choose ${run.label}`,
      onchange: () => change({ chosen: toggle(view.chosen, run.id) }),
    });
    const cells = columns.map((column, index) => cell(run, column, labels[index][at], pens.get(run.id)));
    return el("tr", { class: !run.rank && "unranked", "data-key": run.id }, el("td", {}, box), ...cells);
  });
  const corner = el("th", { scope: "col" }, el("span", { class: "unseen" }, "chosen"));
  update(
    byId("leaderboard"),
    el("thead", {}, el("tr", {}, corner, ...columns.map(title))),
    el("tbody", {}, ...rows),
  );

  /** @param {string} text @param {number} to */
  const turn = (text, to) =>
    el(
      "button",
      { disabled: to < 0 || to >= pages, "data-key": text, onclick: () => change({ page: to }) },
      text,
    );
  const count = `${exact(shown.length)} of ${counted(report.runs.length, "run")} shown`;
  update(
    byId("count"),
    el("span", {}, shown.length ? count : `${count}: none matches the filters`),
    ticked.length > 0 &&
      el(
        "button",
        { onclick: () => change({ chosen: [] }), "data-key": "untick" },
        `Untick ${ticked.length}`,
      ),
    ...(pages > 1
      ? [turn("Previous", page - 1), `page ${page + 1} of ${pages}`, turn("Next", page + 1)]
      : []),
  );
}
