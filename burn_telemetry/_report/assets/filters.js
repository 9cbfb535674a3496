// The controls above the table: filters by value and range, and the choice of columns.

import { byId, el, field, offer, replace } from "./dom.js";
import { valuesOf } from "./selection.js";
import { distinguish } from "./text.js";
import { change, setFilter, toggle, view } from "./view.js";

/** A column with more values than this is filtered, and drawn, as a range if it holds numbers. */
export const FEW_VALUES = 12;
const MOST_CHOICES = 200;

/** @param {Run[]} runs @param {string} column */
export function isRange(runs, column) {
  const values = valuesOf(runs, column);
  const numbers = values.filter(({ value }) => typeof value === "number").length;
  return numbers > (column.startsWith("key:") ? FEW_VALUES : 0);
}

/** @param {Report} report @param {string} column */
export function startFilter(report, column) {
  const all = valuesOf(report.runs, column).map(({ text }) => text);
  setFilter(column, isRange(report.runs, column) ? { min: null, max: null } : { values: all });
}

/** @param {string} label @param {string} key @param {boolean} checked @param {() => void} onchange */
function checkbox(label, key, checked, onchange) {
  return el("label", {}, el("input", { type: "checkbox", checked, onchange, "data-key": key }), label);
}

/** @param {Report} report @param {string} column @param {Filter} filter */
function inputs(report, column, filter) {
  if ("values" in filter) {
    const all = valuesOf(report.runs, column).map(({ text }) => text);
    const labels = distinguish(all);
    const boxes = all.slice(0, MOST_CHOICES).map((text, at) => {
      const flip = () => setFilter(column, { values: toggle(filter.values, text) });
      return checkbox(labels[at] || "(none)", `${column} ${text}`, filter.values.includes(text), flip);
    });
    const onclick = () => setFilter(column, { values: filter.values.length ? [] : all });
    const every = el(
      "button",
      { onclick, "data-key": `all ${column}` },
      filter.values.length ? "None" : "All",
    );
    return [...boxes, all.length > MOST_CHOICES && `and ${all.length - MOST_CHOICES} more`, every];
  }
  return /** @type {const} */ (["min", "max"]).map((end) => {
    /** @param {{target: HTMLInputElement}} event */
    const onchange = ({ target }) =>
      setFilter(column, { ...filter, [end]: target.value ? target.valueAsNumber : null });
    const box = el("input", {
      type: "number",
      step: "any",
      value: filter[end],
      onchange,
      "data-key": `${end} ${column}`,
    });
    return el("label", {}, end === "min" ? "from" : "to", box);
  });
}

/** @param {import("./selection.js").Selected} selected */
export function showFilters({ report, columns }) {
  const titles = new Map(report.columns.map(({ id, title }) => [id, title]));
  if (field("search").value !== view.search) field("search").value = view.search;
  offer("add-filter", [["", "Add a filter…"], ...[...titles].filter(([id]) => id !== "name")], "");
  const boxes = view.filters.map(([column, filter]) => {
    const name = titles.get(column) ?? column;
    const remove = { onclick: () => setFilter(column, null), "aria-label": `remove the filter on ${name}` };
    return el(
      "fieldset",
      {},
      el("legend", {}, name),
      ...inputs(report, column, filter),
      el("button", remove, "Remove"),
    );
  });
  replace(byId("filters"), ...boxes);

  const ids = columns.map(({ id }) => id);
  const choices = report.columns.map(({ id, title }) =>
    checkbox(title, id, ids.includes(id), () => change({ columns: toggle(ids, id) })),
  );
  replace(byId("columns"), ...choices);
}
