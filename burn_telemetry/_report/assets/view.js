// What the reader has chosen to look at. All of it is in the URL's fragment.

/** @type {View} */
const DEFAULTS = {
  search: "",
  filters: [],
  columns: null,
  sort: "rank",
  descending: false,
  page: 0,
  chosen: [],
  over: null,
  axis: "step",
  log: false,
  smoothing: 0,
  zoom: [],
  metrics: "",
  folds: [],
  steps: [],
};

/** @typedef {(value: any) => boolean} Check */
/** @type {Check} */
const isText = (value) => typeof value === "string";
/** @type {Check} */
const isBound = (value) => value === null || Number.isFinite(value);
/** @type {(check: Check) => Check} */
const listOf = (check) => (value) => Array.isArray(value) && value.every(check);
/** @type {(...checks: Check[]) => Check} */
const tuple =
  (...checks) =>
  (value) =>
    Array.isArray(value) && checks.every((check, at) => check(value[at]));
/** @type {Check} */
const isFilter = (f) => {
  if (!(f instanceof Object)) return false;
  return "values" in f || "except" in f
    ? listOf(isText)(f.values ?? f.except)
    : isBound(f.min) && isBound(f.max);
};

/** A link may have been cut or edited, so each part is checked. @type {Record<keyof View, Check>} */
const CHECKS = {
  search: isText,
  filters: listOf(tuple(isText, isFilter)),
  columns: listOf(isText),
  sort: isText,
  descending: (value) => value === true,
  page: (value) => Number.isInteger(value) && value >= 0,
  chosen: listOf(isText),
  over: isText,
  axis: isText,
  log: (value) => value === true,
  smoothing: (value) => typeof value === "number" && value >= 0 && value < 1,
  zoom: listOf((z) => tuple(isText, Number.isFinite, Number.isFinite)(z) && z[1] < z[2]),
  metrics: isText,
  folds: listOf(tuple(isText, (open) => typeof open === "boolean")),
  steps: listOf(tuple(isText, Number.isFinite)),
};

export const view = { ...DEFAULTS };
export const viewChanges = new EventTarget();

export function readAddress() {
  Object.assign(view, DEFAULTS);
  const given = new URLSearchParams(location.hash.slice(1));
  for (const [key, check] of Object.entries(CHECKS)) {
    try {
      const value = JSON.parse(given.get(key) ?? "");
      if (check(value)) Object.assign(view, { [key]: value });
    } catch {
      // It is absent or no JSON, and keeps its default.
    }
  }
}

/** @param {Partial<View>} changes */
export function change(changes) {
  Object.assign(view, changes);
  const parts = new URLSearchParams();
  for (const key of /** @type {(keyof View)[]} */ (Object.keys(DEFAULTS))) {
    const text = JSON.stringify(view[key]);
    if (text !== JSON.stringify(DEFAULTS[key])) parts.set(key, text);
  }
  history.replaceState(null, "", `#${parts}`);
  viewChanges.dispatchEvent(new Event("change"));
}

/** @param {string[]} list @param {string} item */
export function toggle(list, item) {
  return list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
}

/** @param {string} column */
export function filterOf(column) {
  return view.filters.find(([id]) => id === column)?.[1];
}

/** @param {string} column @param {Filter | null} filter */
export function setFilter(column, filter) {
  const filters = new Map(view.filters);
  if (filter) filters.set(column, filter);
  else filters.delete(column);
  change({ filters: [...filters], page: 0 });
}

/** The zoom of the present x axis, which all charts share. @returns {[number, number] | null} */
export function zoomRange() {
  const found = view.zoom.find(([axis]) => axis === view.axis);
  return found ? [found[1], found[2]] : null;
}

/** @param {[number, number] | null} range */
export function setZoom(range) {
  const zoom = view.zoom.filter(([axis]) => axis !== view.axis);
  if (range && range[0] < range[1]) zoom.push([view.axis, ...range]);
  change({ zoom });
}
