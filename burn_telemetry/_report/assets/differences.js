// How the chosen runs differ: in config, logging config and code.

import { byId, el, plainTable, replace } from "./dom.js";
import { counted, distinguish } from "./text.js";

const MOST_COMPARED = 30;
const LONGEST_VALUE = 300;

/** @param {import("./selection.js").Selected} selected */
export function showDifferences({ shown, ticked }) {
  const started = (ticked.length ? [...new Set([...ticked, ...shown])] : shown).filter(
    (run) => run.details.Config,
  );
  const runs = started.slice(0, Math.min(Math.max(2, ticked.length), MOST_COMPARED));
  const whose =
    ticked.length > MOST_COMPARED
      ? `The first ${MOST_COMPARED} ticked runs`
      : ["The two leading runs: tick others", "The ticked run and the leading one"][ticked.length];
  byId("compared").textContent =
    runs.length < 2 ? "There is no second run to compare with" : (whose ?? "The ticked runs");

  /** @type {string[][]} */
  const same = [];
  const parts = Object.keys(runs[0]?.details ?? {}).flatMap((title) => {
    const sides = runs.map((run) => new Map(Object.entries(run.details[title] ?? {})));
    /** @type {string[][]} */
    const rows = [];
    for (const key of new Set(sides.flatMap((side) => [...side.keys()]))) {
      const texts = sides.map((side) => side.get(key) ?? "(not set)");
      const labels = distinguish(texts, LONGEST_VALUE);
      if (new Set(texts).size > 1) rows.push([key, ...labels]);
      else same.push([key, labels[0]]);
    }
    if (runs.length < 2) return [];
    const heading = el(
      "h3",
      {},
      title,
      el("small", {}, rows.length ? counted(rows.length, "difference") : "no difference"),
    );
    return [
      heading,
      rows.length > 0 && plainTable({ title, columns: ["key", ...runs.map((run) => run.name)], rows }),
    ];
  });
  replace(byId("differences"), ...parts);
  byId("same-title").textContent =
    `${runs.length > 1 ? "The same in these runs" : "Settings"} (${same.length})`;
  replace(byId("same"), plainTable({ title: "The same", columns: ["key", "value"], rows: same }));
}
