// Which runs the view shows, and in which colours.

import { themed } from "./dom.js";
import { compareSettings, parseNumber } from "./text.js";
import { view } from "./view.js";

export const COLORS = 8;
const DASHES = ["solid", "dash", "dot"];
const SEARCHED = ["name", "status", "tags", "note"];

/** @typedef {ReturnType<typeof select>} Selected */

/** The grouping that the page opened with. A sweep that ends must not change it. @type {string | undefined} */
let firstOver;
/** The number of each pen in use, by the id of its run or group. @type {Map<string, number>} */
let penNumbers = new Map();

/** A cell's number in the unit that the table shows it in. @param {Run} run @param {Column} column */
export function numberIn(run, { id, unit }) {
  const value = run.cells[id]?.[0];
  return typeof value === "number" ? value * (unit === "%" ? 100 : 1) : undefined;
}

/** @param {Run} run @param {Column} column @param {Filter} filter */
function passes(run, column, filter) {
  const text = run.cells[column.id]?.[1] ?? "";
  if ("values" in filter) return filter.values.includes(text);
  if ("except" in filter) return !filter.except.includes(text);
  if (filter.min === null && filter.max === null) return true;
  const value = numberIn(run, column);
  if (value === undefined) return false;
  // A bound that was copied from a cell must let that run pass, although the cell is rounded.
  const both = [value, parseNumber(text, column.unit) ?? value];
  return Math.max(...both) >= (filter.min ?? -Infinity) && Math.min(...both) <= (filter.max ?? Infinity);
}

/** The columns that `key` can mean: by the end of a dotted key, or by its initials, as labels have them. @param {Column[]} columns @param {string} key */
function columnsNamed(columns, key) {
  return columns.filter(({ id, kind, title }) => {
    const name = `.${id.replace(/^(key|last):/, "")}`.toLowerCase();
    const initials = title.toLowerCase().replace(/([^._])[^._]*(?:_+(?=[^.]*$)|$)/g, "$1");
    return name.endsWith(`.${key}`) || (kind === "key" && initials === key);
  });
}

/** The test for one word of a search: `key=value`, a comparison, or a part of a name, cell or cause. @param {Report} report @param {string} word @returns {(run: Run) => boolean} */
function searchFor(report, word) {
  const [, key = "", sign = "", wanted = ""] = /^(.+?)([<>!]?=|[<>])(.*)$/.exec(word) ?? [];
  const named = sign ? columnsNamed(report.columns, key) : [];
  if (named.length && (sign === "=" || sign === "!=") && /^[^[{(]*,/.test(wanted)) {
    const choices = wanted.split(",").filter(Boolean);
    const tests = choices.map((choice) => searchFor(report, key + sign + choice));
    return (run) => (sign === "=" ? tests.some((test) => test(run)) : tests.every((test) => test(run)));
  }
  const cellsOf = (/** @type {Run} */ run) =>
    named.map(({ id }) => run.cells[id]).filter((cell) => cell !== undefined);
  const typed = parseNumber(wanted, named[0]?.unit);
  const bound = typed !== undefined && wanted.endsWith("%") ? typed / 100 : typed;
  const glob = new RegExp(`^${wanted.replace(/[^\w*]/g, "\\$&").replace(/\*+/g, ".*")}$`);
  const has = (/** @type {Run} */ run) =>
    cellsOf(run).some(([value, text]) => glob.test(text.toLowerCase()) || value === bound);
  if (named.length && sign === "!=") return (run) => !has(run);
  if (named.length && sign !== "=" && bound !== undefined) {
    const isBeyond = (/** @type {Setting} */ value) =>
      typeof value === "number" && (sign[0] === "<" ? value < bound : value > bound);
    return (run) => (has(run) ? sign.endsWith("=") : cellsOf(run).some(([value]) => isBeyond(value)));
  }
  if (sign === "=" && report.runs.some(has)) return has;
  const texts = report.columns.filter(({ id, kind }) => kind === "key" || SEARCHED.includes(id));
  return (run) =>
    [run.name, run.trouble?.cause, run.trouble?.also].some((text) => text?.toLowerCase().includes(word)) ||
    (sign === "=" && cellsOf(run).some(([, text]) => text.toLowerCase().startsWith(wanted))) ||
    texts.some(({ id }) => run.cells[id]?.[1].toLowerCase().includes(word));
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

/** Gives each id a pen's number. Those that have one in `held` keep it. @param {string[]} ids @param {Map<string, number>} held */
function numbered(ids, held) {
  const numbers = new Map([...held].filter(([id]) => ids.includes(id)));
  const taken = new Set(numbers.values());
  let free = 0;
  for (const id of ids.filter((each) => !numbers.has(each))) {
    while (taken.has(free)) free++;
    numbers.set(id, free++);
  }
  return numbers;
}

/**
 * With `isNewView`, the colours follow from the address, so that a link shows the same ones.
 * Otherwise only the data or the window has changed, and every line keeps its colour.
 * @param {Report} report @param {boolean} isNewView
 */
export function select(report, isNewView) {
  const words = view.search
    .toLowerCase()
    .replace(/\s*([<>!]?=|[<>])\s*/g, "$1")
    .split(/\s+|,(?=\s*[^\s,=<>]*[=<>])/);
  const tests = words.filter(Boolean).map((word) => searchFor(report, word));
  for (const [id, filter] of view.filters) {
    const column = report.columns.find((each) => each.id === id);
    if (column) tests.push((run) => passes(run, column, filter));
  }
  const shown = report.runs.filter((run) => tests.every((test) => test(run)));
  const ticked = view.chosen.flatMap((id) => report.byId.get(id) ?? []);
  firstOver ??= report.over;
  const ranking =
    report.rankings.find((each) => each.over === (view.over ?? firstOver)) ?? report.rankings[0];
  const drawn = ticked.length ? ticked : shown;
  const groupsOf = (/** @type {Run[]} */ runs) => {
    const ids = new Set(runs.map((run) => run.id));
    return ranking.groups.filter((group) => group.members.some((id) => ids.has(id)));
  };
  const [groups, listedGroups] = [groupsOf(drawn), groupsOf(shown)];
  const leading = ticked.length ? ticked : shown.slice(0, COLORS);

  const colored = groups.slice(0, COLORS * DASHES.length);
  const banded = new Set(colored.flatMap(({ members }) => members));
  const loose = ranking.over ? ticked.filter((run) => !banded.has(run.id)) : leading;
  penNumbers = numbered(
    [...colored.map(({ id }) => `group ${id}`), ...loose.map(({ id }) => id)],
    isNewView ? new Map() : penNumbers,
  );
  /** The pens of runs, or under a grouping those of groups and their members. @type {Map<string | Group, Pen>} */
  const pens = new Map(loose.map(({ id }) => [id, penAt(penNumbers.get(id) ?? 0)]));
  for (const group of colored) {
    const pen = penAt(penNumbers.get(`group ${group.id}`) ?? 0);
    for (const key of [group, ...group.members]) pens.set(key, pen);
  }

  const columns = report.columns.filter((c) => view.columns?.includes(c.id) ?? c.shown);
  return { report, shown, ticked, drawn, leading, loose, ranking, groups, listedGroups, pens, columns };
}
