// The mean of a group's curves, and its spread: `mean_of` in `bands.py`, for the points in the file.
// It is taken here because the file has no room for every grouping against every clock.

/** @typedef {{x: ArrayLike<number>, curve: Curve}} Member */
/** @typedef {{x: number, mean: number, n: number, std: number}} Row */

/** A run's evenly kept points, as extremes would bias a mean. Several at one x are averaged. @param {Member} member */
function ownRows({ x, curve: { fields } }) {
  /** @type {Map<number, number[]>} */
  const found = new Map();
  fields.value.forEach((value, at) => {
    if (!fields.regular[at] || !Number.isFinite(x[at])) return;
    if (!found.has(x[at])) found.set(x[at], []);
    found.get(x[at])?.push(value);
  });
  return [...found].map(([at, values]) => rowOf(at, values)).sort((a, b) => a.x - b.x);
}

/** @param {number} x @param {number[]} values @returns {Row} */
function rowOf(x, values) {
  const n = values.length;
  const mean = n ? values.reduce((sum, value) => sum + value / n, 0) : Number.NaN;
  const squares = values.reduce((sum, value) => sum + (value - mean) ** 2, 0);
  return { x, mean, n, std: n > 1 ? Math.sqrt(squares / (n - 1)) : 0 };
}

/** The curve's value at `x`, on the straight line between two points, and whether it has a point there. @param {Row[]} rows @param {number} x */
function valueAt(rows, x) {
  if (!rows.length || x < rows[0].x || x > rows[rows.length - 1].x) return undefined;
  let [low, high] = [0, rows.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (rows[middle].x < x) low = middle + 1;
    else high = middle;
  }
  const [before, after] = [rows[low - 1], rows[low]];
  if (after.x === x) return { value: after.mean, isOwn: true };
  const share = (x - before.x) / (after.x - before.x);
  return { value: before.mean + share * (after.mean - before.mean), isOwn: false };
}

/** At each x where some curve has a point, the mean of those that reach it. @param {Row[][]} curves */
function meanOf(curves) {
  const every = [...new Set(curves.flatMap((rows) => rows.map(({ x }) => x)))].sort((a, b) => a - b);
  const found = (/** @type {number} */ x) => curves.flatMap((rows) => valueAt(rows, x) ?? []);
  const longest = Math.max(...curves.map((rows) => rows.length));
  // Many curves that share no x would make a mean with far more points than any of them has.
  const stride = Math.ceil(every.length / (4 * longest));
  const chosen = every.filter((_, at) => at % stride === 0 || at === every.length - 1);
  let interpolated = false;
  const rows = chosen.map((x) => {
    const points = found(x);
    interpolated ||= points.some(({ isOwn }) => !isOwn);
    return rowOf(x, points.map(({ value }) => value).filter(Number.isFinite));
  });
  return { rows, interpolated };
}

/** The band of some samples, each of which is one run or the children of one job. @param {Member[][]} samples */
export function band(samples) {
  return meanOf(samples.map((members) => meanOf(members.map(ownRows)).rows));
}
