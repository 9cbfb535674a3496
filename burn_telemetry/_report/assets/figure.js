// A scene as a plotly.js figure.

import { themed } from "./dom.js";
import { axisTitle } from "./scene.js";
import { COLORS } from "./selection.js";
import { view } from "./view.js";

const CHARACTER_WIDTH = 6.6;
/** @type {Record<Flag["kind"], {symbol: string, sign: string}>} */
export const SYMBOLS = {
  restart: { symbol: "triangle-right", sign: "▶" },
  rewind: { symbol: "triangle-left", sign: "◀" },
  alert: { symbol: "diamond", sign: "◆" },
  "non-finite": { symbol: "x", sign: "✖" },
};
const FEW_POINTS = 12;
const LEGEND_BELOW = {
  x: 0,
  xanchor: "left",
  y: 0,
  yref: "container",
  yanchor: "bottom",
  maxheight: 1,
};

/**
 * Worked out here, so that a pointer's place can be turned into values without asking plotly.
 * The left one has room for the longest label that the y axis can get.
 * @param {Scene} scene @param {Metric} metric
 */
export function marginOf({ y, log }, { percent }) {
  const [low, high] = y.map((end) => (log ? 10 ** end : end) * (percent ? 100 : 1));
  const first = Math.floor(Math.log10(Math.max(Math.abs(low), Math.abs(high))));
  const last = Math.floor(Math.log10(log && high > 10 * low ? low : (high - low) / 10));
  const hasExponent = first >= 5 || first <= -4;
  const digits = hasExponent ? first - last + 7 : Math.max(first, 0) + 2 + Math.max(-last, 0);
  const characters = Math.min(log && high > 10 * low ? 9 : 24, digits + Number(low < 0) + Number(percent));
  return { l: Math.max(54, Math.ceil(CHARACTER_WIDTH * characters + 8) || 0), r: 12, t: 8, b: 38 };
}

/** plotly reads tags and entities in its labels. @param {string} text */
function inert(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** Points that the scale cannot show become gaps. @param {ArrayLike<number>} values @param {boolean} log */
function showable(values, log) {
  return Array.from(values, (value) => (Number.isFinite(value) && (!log || value > 0) ? value : null));
}

/** @param {Scene} scene @param {(color: string) => string} ink */
function traces({ lines, flags, log, y: [bottom] }, ink) {
  /** Faint lines share a trace for each colour, which keeps a thousand runs quick. @type {Map<string, Line[]>} */
  const faint = new Map();
  for (const line of lines.filter((each) => each.quiet || each.smooth)) {
    faint.set(line.pen.color, [...(faint.get(line.pen.color) ?? []), line]);
  }
  const mode = (/** @type {Line[]} */ some) =>
    some.every(({ x }) => x.length <= FEW_POINTS) ? "lines+markers" : "lines";
  const behind = [...faint].map(([color, some]) => ({
    x: some.flatMap(({ x }) => [...showable(x, false), null]),
    y: some.flatMap(({ y }) => [...showable(y, log), null]),
    mode: mode(some),
    marker: { size: 3 },
    line: { color: ink(color), width: 1, simplify: false },
    opacity: color === themed("faint") ? 0.75 : 0.35,
    showlegend: false,
  }));
  const bands = lines.flatMap((line) => {
    const [{ x, y, spread }, pen] = [line.smooth ?? line, line.pen];
    if (!spread) return [];
    const finite = spread.flatMap((_, at) => (Number.isFinite(y[at]) ? at : []));
    const edge = (/** @type {number} */ sign) =>
      finite.map((at) => Math.max(y[at] + sign * spread[at], log ? 10 ** bottom : -Infinity));
    const along = finite.map((at) => x[at]);
    const outline = { x: [...along, ...along.toReversed()], y: [...edge(1), ...edge(-1).reverse()] };
    return { ...outline, mode: "none", fill: "toself", fillcolor: `${ink(pen.color)}2e`, showlegend: false };
  });
  const named = lines
    .filter((line) => !line.quiet)
    .map((line) => ({
      name: inert(line.name),
      x: showable((line.smooth ?? line).x, false),
      y: showable((line.smooth ?? line).y, log),
      mode: mode([line]),
      marker: { size: 5 },
      line: {
        color: ink(line.pen.color),
        dash: line.pen.dash,
        width: line.spread ? 2.4 : 1.6,
        simplify: false,
      },
    }));
  const signs = {
    x: flags.map(({ x }) => x),
    y: flags.map(({ y }) => (log && y <= 0 ? 10 ** bottom : y)),
    mode: "markers",
    marker: {
      symbol: flags.map(({ kind }) => SYMBOLS[kind].symbol),
      color: flags.map(({ color }) => ink(color)),
      size: 11,
      line: { width: 1, color: ink(themed("card")) },
    },
    showlegend: false,
  };
  return [...behind, ...bands, ...named.reverse(), signs];
}

/** The colour of the light theme that stands where `color` does in the present one. @param {string} color */
function onPaper(color) {
  const names = [
    "card",
    "line",
    "text",
    "muted",
    "faint",
    ...Array.from({ length: COLORS }, (_, at) => `c${at}`),
  ];
  return themed(`light-${names.find((name) => themed(name) === color)}`);
}

/** The room that the legend of a saved picture takes below the chart. 0 if it is narrow enough to stand beside it. @param {Scene} scene */
export function legendHeight({ lines }) {
  const names = lines.filter((line) => !line.quiet).map((line) => line.name);
  const fitsBeside = names.length <= 18 && names.every((name) => name.length <= 26);
  return fitsBeside ? 0 : 19 * names.length + 24;
}

/** With `paper`, it is light whatever the theme, and carries its own title and legend. @param {Scene} scene @param {Metric} metric */
export function figureOf(scene, metric, paper = false) {
  const ink = paper ? onPaper : String;
  const axis = {
    gridcolor: ink(themed("line")),
    zeroline: false,
    exponentformat: "e",
    minexponent: 5,
    automargin: paper && !legendHeight(scene),
  };
  const title = metric.unit ? `${metric.name} (${metric.unit})` : metric.name;
  const below = paper ? legendHeight(scene) : 0;
  const layout = {
    margin: paper ? { l: 70, r: 20, t: 20, b: 50 + below } : marginOf(scene, metric),
    paper_bgcolor: ink(themed("card")),
    plot_bgcolor: ink(themed("card")),
    font: {
      size: paper ? 14 : 11,
      color: ink(themed(paper ? "text" : "muted")),
      family: "Helvetica, Arial, sans-serif",
    },
    showlegend: paper,
    legend: { traceorder: "reversed", font: { size: 12 }, ...(below ? LEGEND_BELOW : {}) },
    xaxis: {
      ...axis,
      type: "linear",
      exponentformat: "SI",
      minexponent: 3,
      range: [...scene.x],
      title: { text: inert(axisTitle(view.axis)), standoff: 4 },
    },
    yaxis: {
      ...axis,
      type: scene.log ? "log" : "linear",
      range: [...scene.y],
      automargin: paper,
      minorloglabels: "complete",
      tickformat: metric.percent ? ".3~%" : "",
      title: { text: paper ? inert(title) : "" },
    },
  };
  return { data: traces(scene, ink), layout };
}
