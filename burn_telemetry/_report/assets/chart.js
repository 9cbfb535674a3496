// One metric's chart: reading its points and zooming, by mouse, finger or keyboard.

import { el, update } from "./dom.js";
import { saveData, savePicture } from "./download.js";
import { figureOf, marginOf } from "./figure.js";
import { sceneOf } from "./scene.js";
import { setZoom, view } from "./view.js";

const FLAG_REACH = 9;

/** @param {[number, number]} range @param {number} factor @param {number} centre */
export function zoomBy([left, right], factor, centre = (left + right) / 2) {
  setZoom([centre - (centre - left) * factor, centre + (right - centre) * factor]);
}

/** @type {{axis: string, x: number} | null} */
let tapped = null;

/** Where a chart was last tapped, if that lies within `range`. @param {[number, number]} range */
export function lastTapped([left, right]) {
  return tapped?.axis === view.axis && left <= tapped.x && tapped.x <= right ? tapped.x : undefined;
}

export class Chart {
  /** @type {Scene} */
  scene = { lines: [], flags: [], notes: [], log: false, x: [0, 1], y: [0, 1] };
  /** What it was last drawn for. @type {object | null} */
  drawnFor = null;
  /** The point being read. @type {{line: number, at: number} | null} */
  cursor = null;
  /** Where a drag began. @type {number | null} */
  dragFrom = null;

  /** @param {Metric} metric */
  constructor(metric) {
    this.metric = metric;
    this.plot = el("div", { class: "plot", "aria-hidden": "true" });
    this.dot = el("i", { class: "dot", hidden: true });
    this.span = el("i", { class: "span", hidden: true });
    this.tip = el("div", { class: "tip", role: "status" });
    this.notes = el("p", { class: "note" });
    const attributes = {
      class: "chart",
      tabindex: 0,
      role: "application",
      "aria-label": `chart of ${metric.name}`,
      "aria-describedby": "chart-help",
      "data-key": `chart ${metric.name}`,
    };
    this.area = el("div", attributes, this.plot, this.span, this.dot, this.tip);
    /** @param {string} text @param {() => void} onclick */
    const button = (text, onclick) =>
      el(
        "button",
        { onclick, "aria-label": `save ${metric.name} as ${text}`, "data-key": `${text} ${metric.name}` },
        text,
      );
    this.saving = el(
      "span",
      { class: "saving" },
      button("SVG", () => savePicture(this.scene, metric, "svg")),
      button("PNG", () => savePicture(this.scene, metric, "png")),
      button("CSV", () => saveData(this.scene, metric)),
    );
    const title = el("h3", {}, metric.name, metric.unit && el("small", {}, metric.unit));
    this.element = el(
      "figure",
      { "data-metric": metric.name, "data-key": metric.name },
      el("figcaption", {}, title, this.saving),
      this.area,
      this.notes,
    );
    this.listen();
  }

  /** @param {import("./selection.js").Selected} selected */
  async draw(selected) {
    const before = this.cursor && this.scene.lines[this.cursor.line];
    const reading = this.cursor && before && { name: before.name, x: before.x[this.cursor.at] };
    [this.drawnFor, this.cursor] = [selected, null];
    this.scene = sceneOf(selected, this.metric);
    const { lines, notes } = this.scene;
    this.element.classList.toggle("empty", !lines.length);
    update(this.notes, notes.join(" "));
    const { data, layout } = figureOf(this.scene, this.metric);
    const size = { width: this.area.clientWidth, height: this.area.clientHeight };
    const drawing = Plotly.react(this.plot, data, { ...layout, ...size }, { staticPlot: true });
    // With this, the chart can shrink to the width of the paper.
    for (const layer of this.plot.querySelectorAll(".main-svg"))
      layer.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
    await drawing;
    // New data may have put the lines in another order, and the reader stays on the same point.
    const line = lines.findIndex(({ name }) => name === reading?.name);
    const at = line < 0 ? -1 : Array.from(lines[line].x).indexOf(reading?.x ?? Number.NaN);
    this.read(at < 0 ? null : { line, at });
  }

  /** A function from values to pixels in the chart's area. */
  projection() {
    const [{ x: across, y: up, log }, margin] = [this.scene, marginOf(this.scene, this.metric)];
    const width = (this.area.clientWidth - margin.l - margin.r) / (across[1] - across[0]);
    const height = (this.area.clientHeight - margin.t - margin.b) / (up[1] - up[0]);
    return (/** @type {number} */ x, /** @type {number} */ y) => ({
      left: margin.l + (x - across[0]) * width,
      top: margin.t + (up[1] - (log ? Math.log10(y) : y)) * height,
    });
  }

  /** @param {number} pixel */
  valueAt(pixel) {
    const margin = marginOf(this.scene, this.metric);
    const share = (pixel - margin.l) / (this.area.clientWidth - margin.l - margin.r);
    const [left, right] = this.scene.x;
    return left + (right - left) * Math.min(Math.max(share, 0), 1);
  }

  /** @param {string} text @param {{left: number, top: number} | null} place */
  tell(text, place) {
    this.tip.textContent = text;
    this.dot.hidden = !place || !Number.isFinite(place.top);
    if (!place) return;
    Object.assign(this.dot.style, { left: `${place.left}px`, top: `${place.top}px` });
    this.tip.classList.toggle("low", place.top < this.area.clientHeight / 2);
    this.tip.classList.toggle("left", place.left > this.area.clientWidth / 2);
  }

  /** @param {{line: number, at: number} | null} cursor */
  read(cursor) {
    this.cursor = cursor;
    if (!cursor) return this.tell("", null);
    const [line, at, project] = [this.scene.lines[cursor.line], cursor.at, this.projection()];
    const marks = this.scene.flags.filter((flag) => flag.at === at && flag.text.startsWith(`${line.name}\n`));
    const texts = [line.name, line.read(at), ...marks.map(({ text }) => text.slice(line.name.length + 1))];
    this.tell(texts.join("\n"), project(line.x[at], line.y[at]));
  }

  /** Reads the mark or the point that is nearest to a pixel. @param {number} left @param {number} top */
  readNear(left, top) {
    const project = this.projection();
    const [first, last] = this.scene.x;
    const distance = (/** @type {number} */ x, /** @type {number} */ y) => {
      const place = project(x, y);
      return first <= x && x <= last ? Math.hypot(place.left - left, place.top - top) : Infinity;
    };
    let [least, nearest] = [Infinity, this.cursor];
    this.scene.lines.forEach(({ x, y, quiet }, line) => {
      for (let at = 0; at < x.length; at++) {
        const found = distance(x[at], y[at]) + (quiet ? 6 : 0); // a coloured line is the likelier aim
        if (found < least) [least, nearest] = [found, { line, at }];
      }
    });
    this.read(nearest);
    // A mark is told of together with the point beneath it, which may be the very spike that it is about.
    const marks = this.scene.flags.filter(({ x, y }) => distance(x, y) < FLAG_REACH);
    if (!marks.length) return;
    const told = [this.tip.textContent ?? "", ...marks.map(({ text }) => text)].flatMap((text) =>
      text.split("\n"),
    );
    this.tip.textContent = [...new Set(told)].join("\n");
  }

  /** Goes `lines` curves and `points` points on, and pans if that leaves the zoom. @param {number} lines @param {number} points */
  move(lines, points) {
    const {
      lines: all,
      x: [left, right],
    } = this.scene;
    const from = this.cursor ?? {
      line: Math.max(
        0,
        all.findIndex((line) => !line.quiet),
      ),
      at: -1,
    };
    const line = (from.line + lines + all.length) % all.length;
    const wanted = from.at < 0 ? left : all[from.line].x[from.at];
    const x = Array.from(all[line].x);
    const start =
      line === from.line && from.at >= 0 ? from.at + points : x.findIndex((each) => each >= wanted);
    const at = lines && start < 0 ? x.length - 1 : Math.min(Math.max(start, 0), x.length - 1);
    this.read({ line, at });
    if (x[at] < left || x[at] > right) setZoom([x[at] - (right - left) / 2, x[at] + (right - left) / 2]);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { cursor, scene } = this;
    const centre = cursor ? scene.lines[cursor.line].x[cursor.at] : undefined;
    const stride = event.shiftKey ? 20 : 1;
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowLeft: () => this.move(0, -stride),
      ArrowRight: () => this.move(0, stride),
      ArrowUp: () => this.move(-1, 0),
      ArrowDown: () => this.move(1, 0),
      Home: () => this.move(0, -Infinity),
      End: () => this.move(0, Infinity),
      "+": () => zoomBy(scene.x, 0.5, centre),
      "=": () => zoomBy(scene.x, 0.5, centre),
      "-": () => zoomBy(scene.x, 2, centre),
      0: () => setZoom(null),
      Escape: () => this.read(null),
    };
    const isOurs = Object.hasOwn(actions, event.key) && !(event.ctrlKey || event.metaKey || event.altKey);
    if (isOurs && (scene.lines.length || "0-".includes(event.key))) {
      event.preventDefault();
      actions[event.key]();
    }
  }

  listen() {
    const { area, span } = this;
    const leftOf = (/** @type {MouseEvent} */ event) => event.clientX - area.getBoundingClientRect().left;
    const readAt = (/** @type {MouseEvent} */ event) =>
      this.readNear(leftOf(event), event.clientY - area.getBoundingClientRect().top);
    area.onkeydown = (event) => this.press(event);
    area.onblur = () => this.read(null);
    area.ondblclick = () => setZoom(null);
    area.onclick = (event) => {
      tapped = { axis: view.axis, x: this.valueAt(leftOf(event)) };
      readAt(event);
    };
    area.onpointerleave = (event) => event.pointerType === "touch" || this.read(null);
    area.onpointerdown = (event) => {
      if (event.button || !event.isPrimary) return;
      this.dragFrom = leftOf(event);
      area.setPointerCapture(event.pointerId);
    };
    area.onpointermove = (event) => {
      if (this.dragFrom === null) return event.pointerType === "touch" || readAt(event);
      const [from, to] = [this.dragFrom, leftOf(event)].sort((a, b) => a - b);
      span.hidden = false;
      Object.assign(span.style, { left: `${from}px`, width: `${to - from}px` });
    };
    // The browser takes over when a finger moves up or down, and scrolls the page.
    area.onpointercancel = () => {
      [this.dragFrom, span.hidden] = [null, true];
    };
    area.onpointerup = (event) => {
      const [from, to] = [this.dragFrom ?? leftOf(event), leftOf(event)].sort((a, b) => a - b);
      [this.dragFrom, span.hidden] = [null, true];
      if (to - from > (event.pointerType === "touch" ? 16 : 4))
        setZoom([this.valueAt(from), this.valueAt(to)]);
    };
  }
}
