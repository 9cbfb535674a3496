// Media of the chosen runs side by side, with a slider over the steps.

import { breakable, byId, el, plainTable, svg, swatch, update } from "./dom.js";
import { counted, exact, rounded } from "./text.js";
import { change, view } from "./view.js";

const MOST_SIDE_BY_SIDE = 24;
const UNASKED = 4;

/** By name and run, the values at the step that the reader chose. A growing run has room for ever fewer of its steps. @type {Map<string, Shown>} */
const held = new Map();

/** @param {NonNullable<Preview["histogram"]>} histogram @param {string} label */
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

/** @param {NonNullable<Preview["table"]>} table @param {string} label */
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

/** @param {string} source @param {string} label */
function enlarge(source, label) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("enlarged"));
  const picture = el("img", { src: source, alt: label });
  dialog.replaceChildren(el("button", {}, "Close"), el("p", {}, label), el("div", { tabindex: 0 }, picture));
  // The picture itself switches between the window's size and its own, which a phone can pan.
  dialog.onclick = ({ target }) => (target === picture ? picture.classList.toggle("whole") : dialog.close());
  dialog.onclose = () => dialog.replaceChildren();
  dialog.showModal();
}

/** @param {Preview} preview @param {string} label @param {string | null} large @returns {Element} */
function mediaElement({ image, video, movie, audio, text, table, histogram }, label, large = null) {
  if (movie) return el("video", { src: movie, controls: true, loop: true, "aria-label": label });
  if (image) {
    const picture = el("img", { src: image, alt: label });
    const onclick = () => enlarge(large ?? image, label);
    if (!video) return el("button", { class: "picture", "aria-label": `enlarge ${label}`, onclick }, picture);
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

/** One run's values at a step. @param {string} name @param {Run} run @param {Shown} shown @param {Pen | undefined} pen @param {number} asked */
function figuresOf(name, run, { step, values, large, leftOut, digest }, pen, asked) {
  return values.map((value, at) => {
    const place =
      values.length + leftOut > 1 && !value.text
        ? ` (${leftOut + at + 1} of ${leftOut + values.length})`
        : "";
    const lines = [
      `step ${exact(step)}${place}`,
      step !== asked && `It logged none at step ${exact(asked)}.`,
      leftOut > 0 && at === 0 && `The first ${exact(leftOut)} at this step are left out.`,
      value.caption,
    ];
    // While its key is the same, what is playing or scrolled inside stays as it is.
    const body = el(
      "div",
      { "data-key": `${digest} ${Boolean(large[at])}`, "data-fixed": true },
      mediaElement(value, `${name} of ${run.label}`, large[at]),
    );
    const caption = el(
      "figcaption",
      {},
      el("b", {}, pen && swatch(pen), ...breakable(run.label)),
      lines.filter(Boolean).join("\n"),
    );
    const isWide = Boolean(value.table ?? value.text ?? value.audio ?? large[at]);
    return el("figure", { class: isWide && "wide", "data-key": `${run.id} ${at}` }, body, caption);
  });
}

/** @param {Reel} reel @param {Run[]} runs @param {Map<string | Group, Pen>} pens */
function reelElement({ name, runs: logged }, runs, pens) {
  const wanted = new Map(view.steps).get(name);
  const having = runs.flatMap((run) => {
    const own = logged[run.id];
    if (!own) return [];
    const [key, last] = [JSON.stringify([name, run.id]), own.shown.at(-1)?.step ?? Infinity];
    const chosen = [...own.shown, held.get(key)].find(
      (each) => each && each.step === wanted && wanted <= last,
    );
    if (chosen) held.set(key, chosen);
    const shown = [...new Set([...own.shown, ...(chosen ? [chosen] : [])])].sort((a, b) => a.step - b.step);
    return { run, logged: own.logged, shown, missing: own.missing.filter((step) => step !== chosen?.step) };
  });
  // The slider passes over a step that the file lacks for one of these runs, so that it pairs equal steps.
  const present = having.filter(({ shown }) => shown.length);
  const every = [...new Set(present.flatMap(({ shown }) => shown.map(({ step }) => step)))].sort(
    (a, b) => a - b,
  );
  const paired = every.filter(
    (step) => step === wanted || !present.some(({ missing }) => missing.includes(step)),
  );
  const steps = paired.length ? paired : every;
  const shared = steps.filter((step) =>
    present.every(({ shown }) => shown.some((each) => each.step === step)),
  );
  const index = Math.max(
    0,
    steps.findLastIndex((step) => step <= (wanted ?? shared.at(-1) ?? Infinity)),
  );
  const step = steps[index];

  const figures = having.flatMap(({ run, shown, missing }) => {
    const pick = missing.includes(step) ? undefined : shown.findLast((each) => each.step <= step);
    if (pick) return figuresOf(name, run, pick, pens.get(run.id), step);
    const absent =
      shown.length && !missing.includes(step)
        ? "The file holds none up to this step."
        : "Left out for size: make a report of fewer runs.";
    const caption = el("figcaption", {}, el("b", {}, ...breakable(run.label)));
    return el("figure", { "data-key": run.id }, el("p", { class: "note" }, absent), caption);
  });
  const told = steps.length ? `step ${exact(step)}` : "";
  const slider = el("input", {
    type: "range",
    min: 0,
    max: Math.max(0, steps.length - 1),
    value: index,
    hidden: steps.length < 2,
    "aria-label": `step of ${name}`,
    "aria-valuetext": told,
    oninput: ({ target }) =>
      change({ steps: [...new Map(view.steps).set(name, steps[target.valueAsNumber])] }),
  });
  const all = having.reduce((sum, each) => sum + each.logged, 0);
  const lacking = all - having.flatMap((each) => each.shown).length;
  const note =
    lacking > 0 ? `${exact(lacking)} of these runs' ${counted(all, "step")} are left out for size` : "";
  return el(
    "div",
    { class: "reel", "data-name": name, "data-key": name },
    el(
      "div",
      { class: "controls" },
      el("h3", {}, name),
      slider,
      el("output", {}, told),
      el("small", {}, note),
    ),
    el(
      "div",
      { class: "gallery", tabindex: 0, role: "group", "aria-label": name },
      ...figures,
      !figures.length && el("p", { class: "note" }, "None of these runs logged it."),
    ),
  );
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
  update(byId("media"), ...all.map((reel) => reelElement(reel, runs, pens)));
}
