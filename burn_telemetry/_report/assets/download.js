// A chart as a picture, and as data.

import { el } from "./dom.js";
import { figureOf, legendHeight } from "./figure.js";
import { axisTitle } from "./scene.js";
import { view } from "./view.js";

/** @param {string} address @param {Metric} metric @param {string} ending */
function save(address, metric, ending) {
  el("a", { href: address, download: `${metric.name.replace(/[^\p{L}\p{N}_-]+/gu, "_")}.${ending}` }).click();
}

/** @param {Scene} scene @param {Metric} metric @param {"svg" | "png"} format */
export async function savePicture(scene, metric, format) {
  const options = { format, width: 860, height: 440 + legendHeight(scene), scale: format === "png" ? 3 : 1 };
  save(await Plotly.toImage(figureOf(scene, metric, true), options), metric, format);
}

/** Text that a spreadsheet would run as a formula starts with an added `'`. @param {string | number} cell */
function csvCell(cell) {
  if (typeof cell === "number" || !cell) return `${cell}`;
  return `"${cell.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

/** The points in the file, unsmoothed, and within the zoom. @param {Scene} scene @param {Metric} metric */
export function saveData({ lines, x: [left, right] }, metric) {
  /** @type {(string | number)[][]} */
  const rows = [["run", "step", axisTitle(view.axis), "value", "std", "n"]];
  for (const line of lines) {
    for (let at = 0; at < line.x.length; at++) {
      if (left <= line.x[at] && line.x[at] <= right) rows.push([line.name, ...line.record(at)]);
    }
  }
  const isKept = (/** @type {unknown} */ _, /** @type {number} */ at) => at !== 2 || view.axis !== "step";
  const text = rows.map((row) => `${row.filter(isKept).map(csvCell).join(",")}\r\n`);
  save(URL.createObjectURL(new Blob(text, { type: "text/csv" })), metric, "csv");
}
