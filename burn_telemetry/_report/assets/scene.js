// What the chart of one metric shows, and what it has to explain.

import { band } from "./bands.js";
import { themed } from "./dom.js";
import { counted, exact, rounded, someOf } from "./text.js";
import { view, zoomRange } from "./view.js";

const MOST_NON_FINITE_FLAGS = 20;

/** @typedef {{run: Run, curve: Curve, x: ArrayLike<number>}} Track */

/** @param {string} axis */
export function axisTitle(axis) {
  return axis.replace(/^counter:/, "");
}

/** The x of each point, if the curve has the axis. An epoch's points are spread over it. @param {Curve} curve */
function positions({ fields }) {
  if (view.axis !== "epoch") return fields[view.axis]?.some(Number.isFinite) ? fields[view.axis] : undefined;
  const { step, epoch } = fields;
  const x = new Float64Array(epoch);
  for (let first = 0, next = 0; first < x.length; first = next) {
    while (next < x.length && epoch[next] === epoch[first]) next++;
    const length = (next < x.length ? step[next] : step[next - 1] + 1) - step[first];
    for (let at = first; at < next && length > 0; at++) x[at] += (step[at] - step[first]) / length;
  }
  return x;
}

/** A moving average without its bias at the start. What is not finite stays as it is. @param {number[]} values */
function averaged(values) {
  let [sum, weight] = [0, 0];
  return values.map((value) => {
    if (!Number.isFinite(value)) return value;
    sum = view.smoothing * sum + value;
    weight = view.smoothing * weight + 1;
    return sum / weight;
  });
}

/** Of the evenly kept points. @param {Track} track */
function smoothed({ x, curve: { fields } }) {
  const places = [...fields.value.keys()].filter(
    (at) => fields.regular[at] && Number.isFinite(fields.value[at]),
  );
  return { x: places.map((at) => x[at]), y: averaged(places.map((at) => fields.value[at])) };
}

/** @param {Track} track @param {Pen | undefined} pen @param {boolean} quiet @returns {Line} */
function runLine(track, pen, quiet) {
  const { fields } = track.curve;
  const clock = (/** @type {number} */ at) =>
    view.axis === "step" ? "" : `, ${axisTitle(view.axis)} ${exact(fields[view.axis][at])}`;
  return {
    name: track.run.label,
    pen: pen ?? { color: themed("faint"), dash: "solid" },
    quiet,
    x: track.x,
    y: fields.value,
    read: (at) => `${exact(fields.value[at])} at step ${exact(fields.step[at])}${clock(at)}`,
    record: (at) => [fields.step[at], fields[view.axis][at], fields.value[at], "", ""],
    smooth: view.smoothing && !quiet ? smoothed(track) : undefined,
  };
}

/** @param {Group} group @param {Track[][]} samples @param {Pen} pen @param {Set<string>} notes @returns {Line} */
function meanLine(group, samples, pen, notes) {
  const curves = samples.map((tracks) => tracks.map(({ curve }) => curve));
  const rows = band(curves, view.axis);
  if (!rows.every((row) => row.isLogged))
    notes.add("Runs of a group logged at different points, so its mean is interpolated.");
  if (view.axis === "epoch") notes.add("A band takes each run's mean over an epoch.");
  const [x, y, spread] = /** @type {const} */ (["x", "mean", "std"]).map((part) =>
    rows.map((row) => row[part]),
  );
  return {
    name: `${group.name} (mean)`,
    pen,
    quiet: false,
    x,
    y,
    spread,
    smooth: view.smoothing ? { x, y: averaged(y), spread: averaged(spread) } : undefined,
    read: (at) => {
      const { mean, std, n, x } = rows[at];
      const spread = n > 1 ? ` ± ${rounded(std, 3)}` : "";
      return `mean ${rounded(mean)}${spread}, n=${n}, at ${axisTitle(view.axis)} ${exact(x)}`;
    },
    record: (at) => [
      view.axis === "step" ? rows[at].x : "",
      rows[at].x,
      rows[at].mean,
      rows[at].n > 1 ? rows[at].std : "",
      rows[at].n,
    ],
  };
}

/** Restarts, rewinds, alerts and non-finite values, each put on the curve. @param {Track} track @param {string} name @param {string} color */
function flagsOf({ run, x, curve: { fields } }, name, color) {
  const { step, value } = fields;
  /** @type {{kind: Flag["kind"], step: number, text: string}[]} */
  const marks = run.marks.filter((mark) => mark.name === null || mark.name === name);
  const most = marks.length + MOST_NON_FINITE_FLAGS;
  value.forEach((each, at) => {
    const starts = !Number.isFinite(each) && (at === 0 || Number.isFinite(value[at - 1]));
    if (starts && marks.length < most) marks.push({ kind: "non-finite", step: step[at], text: `${each}` });
  });
  return marks.flatMap((mark) => {
    let nearest = -1;
    for (let at = 0; at < step.length; at++) {
      const closer = nearest < 0 || Math.abs(step[at] - mark.step) < Math.abs(step[nearest] - mark.step);
      if (closer && Number.isFinite(value[at])) nearest = at;
    }
    const text = `${run.label}\n${mark.text} at step ${exact(mark.step)}`;
    return nearest < 0
      ? []
      : {
          kind: mark.kind,
          x: view.axis === "step" ? mark.step : x[nearest],
          y: value[nearest],
          at: nearest,
          color,
          text,
        };
  });
}

/** @param {number} low @param {number} high @param {number} share @returns {[number, number]} */
function padded(low, high, share) {
  const room = high / 2 - low / 2 ? 2 * share * (high / 2 - low / 2) : Math.abs(low) / 10 || 1;
  return [low - room, high + room];
}

/** The ranges of both axes; that of y is in powers of ten on a log scale. @param {Line[]} lines @param {Flag[]} flags @param {Metric} metric @param {Set<string>} notes */
function frame(lines, flags, metric, notes) {
  const zoom = zoomRange();
  let [left, right, low, lowestAbove, high, count, notAbove] = [
    Infinity,
    -Infinity,
    Infinity,
    Infinity,
    -Infinity,
    0,
    0,
  ];
  const isWithin = (/** @type {number} */ x) =>
    Number.isFinite(x) && (!zoom || (zoom[0] <= x && x <= zoom[1]));
  const crosses = (/** @type {number} */ from, /** @type {number} */ to) =>
    zoom && from < zoom[0] && zoom[1] < to;
  const hasPoints = lines.some(({ x }) => Array.prototype.some.call(x, isWithin));
  for (const drawn of lines.flatMap((line) => (line.smooth ? [line, line.smooth] : [line]))) {
    const { x, y, spread } = drawn;
    for (let at = 0; at < x.length; at++) {
      // The line between two points is drawn even where the zoom holds neither.
      if (!isWithin(x[at]) && !crosses(x[at], x[at + 1]) && !crosses(x[at - 1], x[at])) continue;
      [left, right] = [Math.min(left, x[at]), Math.max(right, x[at])];
      if (!Number.isFinite(y[at])) continue;
      const margin = spread?.[at] || 0;
      [low, high] = [Math.min(low, y[at] - margin), Math.max(high, y[at] + margin)];
      if (y[at] > 0) lowestAbove = Math.min(lowestAbove, y[at]);
      if (!("pen" in drawn)) continue;
      notAbove += Number(y[at] <= 0);
      count++;
    }
  }
  for (const flag of flags) right = Math.max(right, flag.x);
  if (lines.length && !count)
    notes.add(left > right ? "No point lies within the zoom." : "No value is finite.");
  if (count && !hasPoints)
    notes.add("The file has no point within the zoom, and the lines join those around it.");
  const log = view.log && !metric.percent && notAbove < count;
  if (view.log && metric.percent) notes.add("A percentage stays on a linear scale.");
  else if (view.log && count && !log) notes.add("No value is above 0, so the scale stays linear.");
  else if (log && notAbove)
    notes.add(`A log scale cannot show the ${counted(notAbove, "point")} at or below 0.`);
  if (!count) return { log, x: zoom ?? padded(0, 0, 0), y: padded(0, 0, 0), empty: true };
  const y = log ? padded(Math.log10(lowestAbove), Math.log10(high), 0.06) : padded(low, high, 0.06);
  return { log, x: zoom ?? padded(left, right, 0.015), y, empty: false };
}

/** @param {import("./selection.js").Selected} selected @param {Metric} metric @returns {Scene} */
export function sceneOf({ report, drawn, groups, pens, loose }, metric) {
  const notes = new Set(/** @type {string[]} */ ([]));
  const ids = new Set([...drawn.map((run) => run.id), ...groups.flatMap((group) => group.members)]);
  /** @type {Map<string, Track>} */
  const tracks = new Map();
  const without = [];
  for (const id of ids) {
    const [run, curve] = [report.byId.get(id), report.curves.get(id)?.get(metric.name)];
    const x = curve && positions(curve);
    if (run && curve && x) tracks.set(id, { run, curve, x });
    else if (run && curve) without.push(run.label);
  }
  if (!ids.size) notes.add("No run matches the filters.");
  else if (without.length)
    notes.add(`Logged without ${axisTitle(view.axis)}, and so not drawn: ${someOf(without)}.`);
  else if (!tracks.size) notes.add("None of these runs logged it.");

  const named = new Set(loose.map((run) => run.id));
  const lines = [...tracks].map(([id, track]) => runLine(track, pens.get(id), !named.has(id)));
  for (const group of groups) {
    const pen = pens.get(group);
    const samples = group.samples.map((ids) => ids.flatMap((id) => tracks.get(id) ?? []));
    const logged = samples.filter((sample) => sample.length);
    if (pen && logged.length) lines.push(meanLine(group, logged, pen, notes));
  }
  const flags = [...tracks].flatMap(([id, track]) =>
    flagsOf(track, metric.name, pens.get(id)?.color ?? themed("muted")),
  );

  const thinned = [...tracks.values()]
    .map(({ curve }) => curve)
    .filter((c) => c.total > c.fields.step.length);
  if (thinned.length) {
    const longest = thinned.reduce((a, b) => (a.total > b.total ? a : b));
    const kept = `${exact(longest.fields.step.length)} of ${exact(longest.total)} points`;
    notes.add(
      `Thinned${thinned.length > 1 ? `: ${thinned.length} curves, the longest` : ""} to ${kept}, with each stretch's extremes and the sharpest spikes. \`export\` has all.`,
    );
  }
  const { empty, ...ranges } = frame(lines, flags, metric, notes);
  return { lines: empty ? [] : lines, flags: empty ? [] : flags, notes: [...notes], ...ranges };
}
