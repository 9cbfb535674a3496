// The controls above the table: filters by value and range, and the choice of columns.

import { byId, el, field, offer, update } from "./dom.js";
import { valuesOf } from "./selection.js";
import { distinguish, parseNumber } from "./text.js";
import { change, filterOf, setFilter, toggle, view } from "./view.js";

/** A column with more values than this is filtered, and drawn, as a range if it holds numbers. */
export const FEW_VALUES = 12;
const MOST_CHOICES = 200;

/** @param {Run[]} runs @param {string} column */
export function isRange(runs, column) {
  const values = valuesOf(runs, column);
  const numbers = values.filter(({ value }) => typeof value === "number").length;
  return numbers > (column.startsWith("key:") ? FEW_VALUES : 0);
}

/** Adds the filter that the menu shows. One that is there already stays as it is. @param {Report} report */
function addFilter(report) {
  const column = field("add-filter").value;
  field("add-filter").value = "";
  if (!column) return;
  if (!filterOf(column))
    setFilter(column, isRange(report.runs, column) ? { min: null, max: null } : { except: [] });
  else
    byId("filters")
      .querySelector(`[data-key="${CSS.escape(column)}"] input`)
      ?.scrollIntoView({ block: "nearest" });
}

/** Whether a key is moving through the menu of filters, which then waits for Enter or its button. */
let isBrowsing = false;

/** @param {Report} report */
function listenToMenu(report) {
  const menu = field("add-filter");
  menu.onkeydown = (event) => {
    isBrowsing = !event.altKey && !["Enter", " ", "Tab"].includes(event.key);
    if (event.key === "Enter" && menu.value) {
      event.preventDefault();
      addFilter(report);
    }
  };
  menu.onkeyup = menu.onblur = () => {
    isBrowsing = false;
  };
  menu.onchange = () => isBrowsing || addFilter(report);
  byId("add").onclick = () => addFilter(report);
}

/** Those of a column's values that a filter lets pass. @param {Filter | undefined} filter @param {string[]} all */
export function allowed(filter, all) {
  if (filter && "except" in filter) return all.filter((text) => !filter.except.includes(text));
  return filter && "values" in filter ? filter.values : [];
}

/** @param {string} label @param {string} key @param {boolean} checked @param {() => void} onchange */
function checkbox(label, key, checked, onchange) {
  return el("label", { "data-key": key }, el("input", { type: "checkbox", checked, onchange }), label);
}

/** @param {Report} report @param {string} column @param {Filter} filter */
function choices(report, column, filter) {
  const all = valuesOf(report.runs, column).map(({ text }) => text);
  const [labels, passing] = [distinguish(all), allowed(filter, all)];
  const boxes = all.slice(0, MOST_CHOICES).map((text, at) => {
    // A filter that leaves some values out lets those pass that a live sweep brings later.
    const flip = () => {
      const now = filterOf(column);
      if (now && "except" in now) setFilter(column, { except: toggle(now.except, text) });
      else setFilter(column, { values: toggle(allowed(now, all), text) });
    };
    return checkbox(labels[at] || "(none)", `is ${text}`, passing.includes(text), flip);
  });
  const onclick = () => setFilter(column, passing.length ? { values: [] } : { except: [] });
  const every = el("button", { onclick, "data-key": "all" }, passing.length ? "None" : "All");
  return [...boxes, all.length > MOST_CHOICES && `and ${all.length - MOST_CHOICES} more`, every];
}

/** @param {string} column @param {Column["unit"]} unit @param {Bounds} filter */
function bounds(column, unit, filter) {
  return /** @type {const} */ (["min", "max"]).flatMap((end) => {
    /** @param {{target: HTMLInputElement}} event */
    const onchange = ({ target }) => {
      const [value, now] = [parseNumber(target.value, unit), filterOf(column)];
      const isWrong = value === undefined && target.value.trim() !== "";
      target.setCustomValidity(isWrong ? "Type a number, such as 0.05 or 1e-3." : "");
      if (isWrong) target.reportValidity();
      else if (now && "min" in now) setFilter(column, { ...now, [end]: value ?? null });
    };
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => target.setCustomValidity("");
    const box = el("input", { type: "text", class: "bound", value: filter[end], onchange, oninput });
    return [
      el("label", { "data-key": end }, end === "min" ? "from" : "to", box),
      unit && el("span", { class: "unit" }, unit),
    ];
  });
}

/** @param {import("./selection.js").Selected} selected */
export function showFilters({ report, columns }) {
  if (field("search").value !== view.search) field("search").value = view.search;
  const offered = report.columns.filter(({ id }) => id !== "name");
  /** @type {[string, string][]} */
  const titles = offered.map(({ id, title }) => [id, title]);
  offer("add-filter", [["", "Add a filter…"], ...titles], null);
  listenToMenu(report);
  const boxes = view.filters.map(([column, filter]) => {
    const { title = column, unit = null } = offered.find(({ id }) => id === column) ?? {};
    const onclick = () => setFilter(column, null);
    return el(
      "fieldset",
      { "data-key": column },
      el("legend", {}, title),
      ...("min" in filter ? bounds(column, unit, filter) : choices(report, column, filter)),
      el(
        "button",
        { onclick, "aria-label": `remove the filter on ${title}`, "data-key": "remove" },
        "Remove",
      ),
    );
  });
  update(byId("filters"), ...boxes);

  const ids = columns.map(({ id }) => id);
  const every = report.columns.map(({ id, title }) =>
    checkbox(title, id, ids.includes(id), () => change({ columns: toggle(ids, id) })),
  );
  update(byId("columns"), ...every);
}
