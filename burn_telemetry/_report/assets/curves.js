// The section of curves: its controls, legend and groups of charts. A chart is drawn once it is in sight.

import { Chart, lastTapped, zoomBy } from "./chart.js";
import { byId, el, field, kept, offer, swatch, themed, update } from "./dom.js";
import { SYMBOLS } from "./figure.js";
import { fold } from "./fold.js";
import { axisTitle } from "./scene.js";
import { counted } from "./text.js";
import { view, viewChanges, zoomRange } from "./view.js";

/** Up to this many metrics stand side by side. More are grouped by their prefix. */
const UNGROUPED = 12;
const NEAR = 300;

/** @type {Map<string, Chart>} */
const charts = new Map();
const sight = new IntersectionObserver(() => viewChanges.dispatchEvent(new Event("sight")), {
  rootMargin: `${NEAR}px`,
});

/** @param {Metric[]} metrics */
function chartGrid(metrics) {
  const elements = metrics.map((metric) => {
    const chart = charts.get(metric.name) ?? new Chart(metric);
    if (!charts.has(metric.name)) sight.observe(chart.element);
    charts.set(metric.name, chart);
    return kept(chart.element);
  });
  return el("div", { class: "charts" }, ...elements);
}

/** @param {Report} report */
function showCharts(report) {
  const words = view.metrics.toLowerCase().split(/\s+/);
  const metrics = report.metrics.filter(({ name }) =>
    words.every((word) => name.toLowerCase().includes(word)),
  );
  const root = byId("charts");
  if (!metrics.length) {
    const why = report.metrics.length
      ? `No metric's name holds “${view.metrics}”.`
      : "No run has logged a number.";
    return update(root, el("p", { class: "note" }, why));
  }
  if (metrics.length <= UNGROUPED) return update(root, chartGrid(metrics));
  /** @type {Map<string, Metric[]>} */
  const groups = new Map();
  for (const metric of metrics) {
    const prefix = /^[^/.]+(?=[/.])/.exec(metric.name)?.[0] ?? "others";
    groups.set(prefix, [...(groups.get(prefix) ?? []), metric]);
  }
  const folds = [...groups].map(([prefix, some], at) => {
    const title = [el("strong", {}, prefix), counted(some.length, "metric")];
    // Each search has folds of its own, so that one that was closed before hides no result.
    const isOpen = at === 0 || (at < 3 && some.length <= UNGROUPED) || view.metrics !== "";
    return fold(`metrics ${prefix} ${view.metrics}`, isOpen, title, () => [chartGrid(some)]);
  });
  update(root, ...folds);
}

/** @param {import("./selection.js").Selected} selected */
function showLegend({ report, drawn, loose, groups, pens, ranking }) {
  /** @param {Pen | undefined} pen @param {string} text */
  const entry = (pen, text) => pen && el("span", {}, swatch(pen), text);
  const grey = drawn.filter((run) => !pens.has(run.id)).length;
  /** @type {Set<Flag["kind"]>} */
  const kinds = new Set(drawn.flatMap((run) => run.marks.map(({ kind }) => kind)));
  const curves = drawn.flatMap((run) => [...(report.curves.get(run.id)?.values() ?? [])]);
  if (curves.some(({ fields }) => !fields.value.every(Number.isFinite))) kinds.add("non-finite");
  update(
    byId("legend"),
    ...groups.map((group) => entry(pens.get(group), `${group.name} (n=${group.members.length})`)),
    ...loose.map((run) => entry(pens.get(run.id), run.label)),
    grey > 0 &&
      entry(
        { color: themed("faint"), dash: "solid" },
        `${counted(grey, "other run")}${ranking.over ? ", in no band" : ""}`,
      ),
    ...[...kinds].map((kind) => el("span", { class: "sign" }, `${SYMBOLS[kind].sign} ${kind}`)),
  );
}

/** @param {import("./selection.js").Selected} selected */
export function showCurves(selected) {
  const { report, ranking } = selected;
  const axes = new Set(["step", "epoch", "seconds"]);
  for (const { layout } of Object.values(report.payload.curves)) {
    for (const name of layout.flatMap(({ fields }) => fields))
      if (name.startsWith("counter:")) axes.add(name);
  }
  offer(
    "axis",
    [...axes].map((axis) => [axis, axisTitle(axis)]),
    view.axis,
  );
  field("log").checked = view.log;
  field("smoothing").value = byId("smoothing-value").textContent = `${view.smoothing}`;
  if (field("metrics").value !== view.metrics) field("metrics").value = view.metrics;
  field("zoom-reset").disabled = !zoomRange();
  const bands = `Bands are the mean ± standard deviation over ${ranking.over} of each group's ranked runs.`;
  byId("curves-note").textContent = [ranking.over ? bands : "", ...report.curveNotes].join(" ");
  showLegend(selected);
  showCharts(report);
}

/** Zooms all charts around the point that was last tapped, or else their middle. @param {number} factor */
export function zoomAll(factor) {
  const drawn = [...charts.values()].find(({ scene, element }) => element.isConnected && scene.lines.length);
  const range = zoomRange() ?? drawn?.scene.x;
  if (range) zoomBy(range, factor, lastTapped(range));
}

/** A chart that is in sight, or is the first, and does not yet show `selected`. @param {object} selected */
export function staleChart(selected) {
  const first = byId("charts").querySelector("figure");
  return [...charts.values()].find(({ element, drawnFor }) => {
    if (!element.isConnected || drawnFor === selected) return false;
    const { top, bottom } = element.getBoundingClientRect();
    return element === first || (bottom > -NEAR && top < innerHeight + NEAR);
  });
}

/** For printing, which waits for nothing: plotly has drawn by the time that its call returns. @param {import("./selection.js").Selected} selected */
export function drawAll(selected) {
  for (const chart of charts.values()) {
    if (chart.element.isConnected && chart.drawnFor !== selected) chart.draw(selected);
  }
}
