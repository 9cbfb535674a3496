// Media of the chosen runs side by side, with a slider over the steps.

import { breakable, byId, el, plainTable, replace, svg, swatch } from "./dom.js";
import { counted, exact, rounded } from "./text.js";
import { change, view } from "./view.js";

const MOST_SIDE_BY_SIDE = 24;
const UNASKED = 4;

/** The elements of each name, which stay so that a slider can be dragged. @type {Map<string, ReturnType<typeof reelElements>>} */
const reels = new Map();

/** @param {NonNullable<Shown["histogram"]>} histogram @param {string} label */
function histogramOf({ counts, edges }, label) {
  if (!counts.length) return el("p", { class: "note" }, "No value was finite.");
  const [low, high, tallest] = [edges[0], edges[edges.length - 1], Math.max(...counts, 1)];
  const place = (/** @type {number} */ edge, /** @type {number} */ flat) =>
    high > low ? (edge / 2 - low / 2) / (high / 2 - low / 2) : flat;
  const bars = counts.map((count, at) => {
    const [x, right] = [place(edges[at], 0.45), place(edges[at + 1], 0.55)];
    const title = svg("title", {}, `${exact(count)} from ${rounded(edges[at])} to ${rounded(edges[at + 1])}`);
    return svg("rect", { x, width: right - x, y: 1 - count / tallest, height: count / tallest }, title);
  });
  const picture = svg(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": label },
    ...bars,
  );
  const ends = el("div", {}, el("span", {}, rounded(low, 4)), el("span", {}, rounded(high, 4)));
  return el("div", { class: "histogram" }, picture, ends);
}

/** @param {NonNullable<Shown["table"]>} table @param {string} label */
function tableOf({ columns, rows }, label) {
  const texts = rows.map((row) => row.map((cell) => (typeof cell === "string" ? cell : "")));
  const element = plainTable({ title: label, columns, rows: texts });
  const cells = element.querySelectorAll("td");
  rows.flat().forEach((cell, at) => {
    if (typeof cell === "string") return;
    const place = `${columns[at % columns.length]} in row ${Math.floor(at / columns.length) + 1}`;
    cells[at].title = cell.caption;
    cells[at].append(mediaElement(cell, `${place} of ${label}`));
  });
  return element;
}

/** @param {Omit<Shown, "step">} shown @param {string} label @returns {Element} */
function mediaElement({ image, video, movie, audio, text, table, histogram }, label) {
  if (movie) return el("video", { src: movie, controls: true, loop: true, "aria-label": label });
  if (image) {
    const picture = el("img", { src: image, alt: label });
    if (!video) return picture;
    const button = el("button", { "aria-label": `play ${label}`, "aria-pressed": "false" }, "Play");
    button.onclick = () => {
      const plays = button.ariaPressed === "false";
      [button.ariaPressed, button.textContent, picture.src] = plays
        ? ["true", "Stop", video]
        : ["false", "Play", image];
    };
    return el("div", { class: "video" }, picture, button);
  }
  if (audio) return el("audio", { src: audio, controls: true, "aria-label": label });
  if (table) return tableOf(table, label);
  return histogram ? histogramOf(histogram, label) : el("pre", { tabindex: 0 }, text);
}

/** @param {string} name */
function reelElements(name) {
  const slider = el("input", { type: "range", min: 0, "aria-label": `step of ${name}` });
  const [step, note, row] = [
    el("output"),
    el("small"),
    el("div", { class: "gallery", tabindex: 0, role: "group", "aria-label": name }),
  ];
  const head = el("div", { class: "controls" }, el("h3", {}, name), slider, step, note);
  return { slider, step, note, row, root: el("div", { class: "reel", "data-name": name }, head, row) };
}

/** @param {Reel} reel @param {Run[]} runs @param {Map<string | Group, Pen>} pens */
function showReel({ name, runs: logged }, runs, pens) {
  const elements = reels.get(name) ?? reelElements(name);
  reels.set(name, elements);
  const { slider, row, root } = elements;
  const having = runs.flatMap((run) =>
    logged[run.id] ? { run, logged: 0, shown: [], ...logged[run.id] } : [],
  );
  const steps = [...new Set(having.flatMap(({ shown }) => shown.map(({ step }) => step)))].sort(
    (a, b) => a - b,
  );
  const wanted = new Map(view.steps).get(name) ?? Infinity;
  const index = Math.max(
    0,
    steps.findLastIndex((step) => step <= wanted),
  );
  Object.assign(slider, { max: steps.length - 1, value: index, hidden: steps.length < 2 });
  slider.ariaValueText = elements.step.textContent = steps.length ? `step ${exact(steps[index])}` : "";
  slider.oninput = () => change({ steps: [...new Map(view.steps).set(name, steps[slider.valueAsNumber])] });
  const [all, kept] = [
    having.reduce((sum, each) => sum + each.logged, 0),
    having.flatMap((each) => each.shown).length,
  ];
  elements.note.textContent =
    kept < all ? `${exact(all - kept)} of these runs' ${counted(all, "step")} are left out for size` : "";

  const picks = having.map(({ run, shown }) => ({
    run,
    any: shown.length > 0,
    pick: shown.findLast(({ step }) => step <= steps[index]),
  }));
  // Making the row again would stop what is playing.
  const content = JSON.stringify(
    picks.map(({ run, pick }) => [run.id, pick?.step, pick?.caption, pens.get(run.id)]),
  );
  if (row.dataset.content === content) return root;
  row.dataset.content = content;
  const figures = picks.map(({ run, any, pick }) => {
    const pen = pens.get(run.id);
    const about = pick && `step ${exact(pick.step)}\n${pick.caption}`;
    const absent = any
      ? "The file holds none up to this step."
      : "Left out for size: make a report of fewer runs.";
    const body = pick ? mediaElement(pick, `${name} of ${run.name}`) : el("p", { class: "note" }, absent);
    const caption = el("figcaption", {}, el("b", {}, pen && swatch(pen), ...breakable(run.name)), about);
    return el(
      "figure",
      { class: Boolean(pick?.table ?? pick?.text ?? pick?.audio) && "wide" },
      body,
      caption,
    );
  });
  replace(row, ...figures, !figures.length && el("p", { class: "note" }, "None of these runs logged it."));
  return root;
}

/** @param {import("./selection.js").Selected} selected */
export function showMedia({ report, leading, ticked, pens }) {
  const { reels: all, reelsLeftOut } = report.payload;
  byId("media-section").hidden = !all.length;
  const runs = leading.slice(0, ticked.length ? MOST_SIDE_BY_SIDE : UNASKED);
  const whose = ticked.length
    ? `${runs.length} of ${counted(ticked.length, "ticked run")}`
    : "The leading runs: tick others";
  byId("media-note").textContent =
    whose + (reelsLeftOut ? `. ${counted(reelsLeftOut, "more name")} left out for size` : "");
  const roots = all.map((reel) => showReel(reel, runs, pens));
  const parent = byId("media");
  if (roots.length !== parent.children.length || roots.some((root, at) => root !== parent.children[at]))
    replace(parent, ...roots);
}
