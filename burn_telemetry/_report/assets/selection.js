// Which runs the view shows, and in which colours.

import { themed } from "./dom.js";
import { compareSettings } from "./text.js";
import { view } from "./view.js";

export const COLORS = 8;
const DASHES = ["solid", "dash", "dot"];

/** @typedef {ReturnType<typeof select>} Selected */

/** @param {Run} run @param {string} column @param {Filter} filter */
function passes(run, column, filter) {
  const [value, text] = run.cells[column] ?? [null, ""];
  if ("values" in filter) return filter.values.includes(text);
  if (typeof value !== "number") return false;
  return value >= (filter.min ?? -Infinity) && value <= (filter.max ?? Infinity);
}

/** The different values of a column, in order. @param {Run[]} runs @param {string} column */
export function valuesOf(runs, column) {
  const cells = runs.map((run) => run.cells[column] ?? /** @type {const} */ ([null, ""]));
  const unique = new Map(cells.map(([value, text]) => [text, value]));
  return [...unique]
    .map(([text, value]) => ({ text, value }))
    .sort((a, b) => compareSettings(a.value, b.value));
}

/** @param {number} index @returns {Pen} */
function penAt(index) {
  const dash = DASHES[Math.floor(index / COLORS) % DASHES.length];
  return { color: themed(`c${index % COLORS}`), dash };
}

/** @param {Report} report */
export function select(report) {
  const word = view.search.trim().toLowerCase();
  const shown = report.runs.filter(
    (run) =>
      run.name.toLowerCase().includes(word) &&
      view.filters.every(([column, filter]) => passes(run, column, filter)),
  );
  const ticked = view.chosen.flatMap((id) => report.byId.get(id) ?? []);
  const over = view.over ?? report.over;
  const ranking = report.rankings.find((each) => each.over === over) ?? report.rankings[0];
  const drawn = ticked.length ? ticked : shown;
  const ids = new Set(drawn.map((run) => run.id));
  const groups = ranking.groups.filter((group) => group.members.some((id) => ids.has(id)));
  const leading = ticked.length ? ticked : shown.slice(0, COLORS);

  /** The pens of runs, or under a grouping those of groups and their members. @type {Map<string | Group, Pen>} */
  const pens = new Map();
  if (ranking.over) {
    groups.slice(0, COLORS * DASHES.length).forEach((group, index) => {
      const pen = penAt(index);
      for (const key of [group, ...group.members]) pens.set(key, pen);
    });
  }
  const loose = ranking.over ? ticked.filter((run) => !pens.has(run.id)) : leading;
  for (const [index, run] of loose.entries()) pens.set(run.id, penAt(groups.length + index));

  const columns = report.columns.filter((c) => view.columns?.includes(c.id) ?? c.shown);
  return { report, shown, ticked, drawn, leading, loose, ranking, groups, pens, columns };
}
