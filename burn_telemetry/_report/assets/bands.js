// The mean of a group's curves, and its spread: `mean_of` in `bands.py`. It is taken here because the
// file has no room for every grouping, and only at those x where the file has each run's exact value.

/** @typedef {{x: number, mean: number, n: number, std: number, isLogged: boolean}} Row */
/** With `isWhole`, the curve is a straight line between two rows. @typedef {{rows: Row[], isWhole: boolean}} Known */

/** What the file knows exactly of a run's curve. @param {Curve} curve @param {string} axis @returns {Known} */
function knownOf({ fields, samples }, axis) {
  const sampled = samples.get(axis);
  /** @type {Map<number, number[]>} */
  const points = new Map();
  if (!sampled || (sampled.isDistinct && !sampled.isWhole)) {
    fields[axis].forEach((x, at) => {
      // The other points are extremes, which would bias a mean.
      if (!fields.regular[at] || !Number.isFinite(x)) return;
      if (!points.has(x)) points.set(x, []);
      points.get(x)?.push(fields.value[at]);
    });
  }
  const rows = new Map([...points].map(([x, values]) => [x, rowOf(x, values, true)]));
  sampled?.x.forEach((x, at) => {
    rows.set(x, rowOf(x, [sampled.value[at]], sampled.logged[at] > 0));
  });
  return { rows: [...rows.values()].sort((a, b) => a.x - b.x), isWhole: sampled?.isWhole ?? true };
}

/** @param {number} x @param {number[]} values @param {boolean} isLogged @returns {Row} */
function rowOf(x, values, isLogged) {
  const n = values.length;
  const mean = n ? values.reduce((sum, value) => sum + value / n, 0) : Number.NaN;
  const squares = values.reduce((sum, value) => sum + (value - mean) ** 2, 0);
  return { x, mean, n, std: n > 1 ? Math.sqrt(squares / (n - 1)) : 0, isLogged };
}

/** The value at an `x` that the curve reaches, or null if the file does not tell. @param {Known} known @param {number} x */
function valueAt({ rows, isWhole }, x) {
  let [low, high] = [0, rows.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (rows[middle].x < x) low = middle + 1;
    else high = middle;
  }
  const [before, after] = [rows[low - 1], rows[low]];
  if (after.x === x) return after;
  if (!isWhole) return null;
  const share = (x - before.x) / (after.x - before.x);
  return { mean: before.mean + share * (after.mean - before.mean), isLogged: false };
}

/** At each x where some curve has a row and all that reach it are known, their mean. @param {Known[]} curves @returns {Known} */
function meanOf(curves) {
  const every = [...new Set(curves.flatMap(({ rows }) => rows.map(({ x }) => x)))].sort((a, b) => a - b);
  const isWhole = curves.every((curve) => curve.isWhole);
  const longest = Math.max(...curves.map(({ rows }) => rows.length));
  // Many curves that share no x would make a mean with far more points than any of them has.
  const stride = isWhole ? Math.ceil(every.length / Math.max(4 * longest, 1000)) : 1;
  const chosen = every.filter((_, at) => at % stride === 0 || at === every.length - 1);
  const rows = chosen.flatMap((x) => {
    const [values, logged] = /** @type {[number[], boolean[]]} */ ([[], []]);
    for (const curve of curves) {
      if (!(curve.rows[0]?.x <= x && x <= curve.rows[curve.rows.length - 1].x)) continue;
      const point = valueAt(curve, x);
      if (!point) return [];
      values.push(point.mean);
      logged.push(point.isLogged);
    }
    return rowOf(x, values.filter(Number.isFinite), logged.every(Boolean));
  });
  return { rows, isWhole: isWhole && stride === 1 };
}

/** The band of some samples, each of which is one run or the children of one job. @param {Curve[][]} samples @param {string} axis */
export function band(samples, axis) {
  const { rows, isWhole } = meanOf(samples.map((own) => meanOf(own.map((curve) => knownOf(curve, axis)))));
  // Where thinned curves share logged points, the grid between those is not needed.
  const isNeeded = (/** @type {Row} */ row, /** @type {number} */ at) =>
    row.isLogged || ![rows[at - 1], rows[at + 1]].some((next) => next?.isLogged && next.n >= row.n);
  return isWhole ? rows : rows.filter(isNeeded);
}
