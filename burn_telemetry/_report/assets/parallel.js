// Parallel coordinates. A brush on an axis is the table's filter on that column.

import { breakableKey, byId, el, svg, themed, update } from "./dom.js";
import { allowed, FEW_VALUES, isRange } from "./filters.js";
import { numberIn, valuesOf } from "./selection.js";
import { counted, distinguish, rounded } from "./text.js";
import { filterOf, setFilter, toggle } from "./view.js";

const NARROWEST_AXIS = 105;

/**
 * Places are shares of the height, from the top.
 * @typedef {object} Axis
 * @property {Column} column
 * @property {(run: Run) => number | undefined} place
 * @property {{place: number, label: string, filter: Filter}[]} ticks
 * @property {(from: number, to: number) => Filter} brush
 * @property {(filter: Filter) => [number, number][]} spans
 */

/** @param {Run[]} runs @param {Column} column @param {number} room Characters for a label. @returns {Axis} */
function valueAxis(runs, column, room) {
  const values = valuesOf(runs, column.id);
  const texts = values.map(({ text }) => text);
  const places = new Map(texts.map((text, at) => [text, 1 - (at + 0.5) / texts.length]));
  const [labels, half] = [distinguish(texts, room), 0.5 / texts.length];
  const at = (/** @type {string} */ text) => places.get(text) ?? 0;
  const before = allowed(filterOf(column.id), texts);
  return {
    column,
    place: (run) => at(run.cells[column.id]?.[1] ?? ""),
    ticks: texts
      .map((text, index) => ({
        place: at(text),
        label: labels[index] || "(none)",
        filter: { values: toggle(before, text) },
      }))
      .filter((_, index) => index % Math.ceil(texts.length / FEW_VALUES) === 0),
    brush: (from, to) => ({ values: texts.filter((text) => from <= at(text) && at(text) <= to) }),
    spans: (filter) =>
      allowed(filter, texts)
        .filter((text) => places.has(text))
        .map((text) => [at(text) - half / 2, at(text) + half / 2]),
  };
}

/** @param {Run[]} runs @param {Column} column @returns {Axis} */
function rangeAxis(runs, column) {
  const numbers = runs.map((run) => numberIn(run, column)).filter((v) => v !== undefined);
  numbers.sort((a, b) => a - b);
  const [low, middle, high] = [numbers[0], numbers[numbers.length >> 1], numbers[numbers.length - 1]];
  // Values that were drawn on a log scale have their median near the geometric mean.
  const log = low > 0 && high > 30 * low && middle - Math.sqrt(low * high) < (low + high) / 2 - middle;
  const [forth, back] = log ? [Math.log, Math.exp] : [Number, Number];
  const width = forth(high) - forth(low);
  const at = (/** @type {number} */ v) => (width ? 0.95 - (0.9 * (forth(v) - forth(low))) / width : 0.5);
  const valueAt = (/** @type {number} */ place) => back(forth(low) + (width * (0.95 - place)) / 0.9);
  /** @type {Axis["brush"]} */
  const brush = (from, to) => ({
    min: Number(rounded(valueAt(to), 7)),
    max: Number(rounded(valueAt(from), 7)),
  });
  const within = (/** @type {number} */ v) => at(Math.min(Math.max(v, low), high));
  return {
    column,
    place: (run) => {
      const value = numberIn(run, column);
      return typeof value === "number" ? at(value) : undefined;
    },
    ticks: (width ? [0.05, 0.275, 0.5, 0.725, 0.95] : [0.5]).map((place) => ({
      place,
      label: rounded(valueAt(place), 3) + (column.unit ?? ""),
      filter: brush(place - 0.1125, place + 0.1125),
    })),
    brush,
    spans: (filter) => ("min" in filter ? [[within(filter.max ?? high), within(filter.min ?? low)]] : []),
  };
}

/** @param {number} from @param {number} to */
function brushStyle(from, to) {
  return `top: ${100 * from}%; height: ${100 * (to - from)}%`;
}

/** @param {Axis} axis */
function axisElement({ column, ticks, brush, spans }) {
  const filter = filterOf(column.id);
  const marks = (filter ? spans(filter) : []).map((span) =>
    el("i", { class: "brush", style: brushStyle(...span) }),
  );
  /** @param {PointerEvent} down */
  const onpointerdown = (down) => {
    if (down.pointerType === "touch") return; // a swipe scrolls the page, and the labels can be tapped
    down.preventDefault();
    const track = /** @type {HTMLElement} */ (down.currentTarget);
    const preview = track.querySelector(".preview");
    const placeOf = (/** @type {PointerEvent} */ event) => {
      const box = track.getBoundingClientRect();
      return Math.min(Math.max((event.clientY - box.top) / box.height, 0), 1);
    };
    /** @param {PointerEvent} event @returns {[number, number]} */
    const span = (event) => [
      Math.min(placeOf(down), placeOf(event)),
      Math.max(placeOf(down), placeOf(event)),
    ];
    track.setPointerCapture(down.pointerId);
    track.onpointermove = (event) => preview?.setAttribute("style", brushStyle(...span(event)));
    track.onpointerup = (up) => {
      track.onpointermove = track.onpointerup = null;
      preview?.removeAttribute("style");
      setFilter(column.id, Math.abs(up.clientY - down.clientY) < 4 ? null : brush(...span(up)));
    };
  };
  const preview = el("i", { class: "brush preview", "data-key": "preview", "data-fixed": true });
  const track = el("div", { class: "track", onpointerdown }, preview, ...marks);
  const buttons = ticks.map((tick, at) => {
    const isEmpty = "values" in tick.filter && !tick.filter.values.length;
    const attributes = {
      style: `top: ${100 * tick.place}%`,
      "aria-label": `filter ${column.title} by ${tick.label}`,
      "data-key": `${column.id} ${at}`,
      onclick: () => setFilter(column.id, isEmpty ? null : tick.filter),
    };
    return el("button", attributes, tick.label);
  });
  return el("div", { class: "axis", "data-column": column.id, "data-key": column.id }, track, ...buttons);
}

/** @param {import("./selection.js").Selected} selected */
export function showParallel({ report, shown, pens, columns }) {
  const { runs } = report;
  const keys = columns.filter((c) => c.kind === "key" && valuesOf(runs, c.id).length > 1);
  const scores = report.columns.filter((c) => c.id === "value" && isRange(runs, c.id));
  byId("parallel-section").hidden = !keys.length;
  if (!keys.length) return;
  const root = byId("parallel");
  const fitting = keys.slice(0, Math.max(1, Math.floor(root.clientWidth / NARROWEST_AXIS) - scores.length));
  const count = fitting.length + scores.length;
  const room = Math.min(32, Math.max(6, Math.floor(root.clientWidth / count / 7.5) - 6));
  const axes = [...fitting, ...scores].map((c) =>
    isRange(runs, c.id) ? rangeAxis(runs, c) : valueAxis(runs, c, room),
  );

  /** @param {Run[]} some @param {string} color @param {number} width @param {number} opacity */
  const path = (some, color, width, opacity) => {
    const strokes = some.map((run) => {
      const points = axes.flatMap(({ place }, at) => (place(run) === undefined ? [] : `${at},${place(run)}`));
      return points.length ? `M${points.join("L")}` : "";
    });
    return svg("path", { d: strokes.join(""), stroke: color, "stroke-width": width, opacity });
  };
  const passing = new Set(shown);
  const colored = shown.filter((run) => pens.has(run.id)).reverse();
  const lines = svg(
    "svg",
    { viewBox: `0 0 ${count} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    path(
      runs.filter((run) => !passing.has(run)),
      themed("line"),
      1,
      0.8,
    ),
    path(
      shown.filter((run) => !pens.has(run.id)),
      themed("faint"),
      1,
      0.7,
    ),
    ...colored.map((run) => path([run], pens.get(run.id)?.color ?? "", colored.length > 20 ? 1 : 2, 0.85)),
  );
  root.style.setProperty("--axes", `${count}`);
  update(
    root,
    el("div", { class: "titles" }, ...axes.map(({ column }) => el("b", {}, ...breakableKey(column.title)))),
    el("div", { class: "field" }, lines, ...axes.map(axisElement)),
    fitting.length < keys.length &&
      el(
        "p",
        { class: "note" },
        `No room for ${counted(keys.length - fitting.length, "more key")}: choose among them under Columns.`,
      ),
  );
}
