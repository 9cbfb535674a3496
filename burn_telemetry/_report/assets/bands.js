// The mean of a group's curves, and its spread.

/** @typedef {{x: ArrayLike<number>, curve: Curve}} Member */

/** A member's evenly kept points by step. Extremes would bias a mean. @param {Member} member */
function regularPoints({ x, curve: { fields } }) {
  /** @type {Map<number, [number, number]>} */
  const points = new Map();
  fields.step.forEach((step, at) => {
    if (fields.regular[at]) points.set(step, [x[at], fields.value[at]]);
  });
  return { points, steps: [...points.keys()].sort((a, b) => a - b) };
}

/** @param {ReturnType<typeof regularPoints>} member @param {number} step @returns {[number, number]} */
function interpolate({ points, steps }, step) {
  let [low, high] = [0, steps.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (steps[middle] < step) low = middle;
    else high = middle;
  }
  const [before, after] = [points.get(steps[low]) ?? [0, 0], points.get(steps[high]) ?? [0, 0]];
  const share = (step - steps[low]) / (steps[high] - steps[low]);
  return [before[0] + share * (after[0] - before[0]), before[1] + share * (after[1] - before[1])];
}

/**
 * At each step, the mean and sample standard deviation of the members that reach it.
 * Only logged values count, unless the members logged at different steps.
 * @param {Member[]} members
 */
export function band(members) {
  const all = members.map(regularPoints);
  const reaching = (/** @type {number} */ step) =>
    all.filter(({ steps }) => steps[0] <= step && step <= steps[steps.length - 1]);
  const every = [...new Set(all.flatMap(({ steps }) => steps))].sort((a, b) => a - b);
  const shared = every.filter((step) => reaching(step).every(({ points }) => points.has(step)));
  const sizes = all.map(({ steps }) => steps.length);
  const agreed = shared.filter((step) => reaching(step).length > 1).length;
  const interpolated = all.length > 1 && shared.length < every.length && agreed < Math.min(...sizes) / 2;
  const stride = Math.ceil(every.length / Math.max(...sizes));
  const steps = interpolated ? every.filter((_, at) => at % stride === 0) : shared;
  const rows = steps.map((step) => {
    const found = reaching(step).map((member) => member.points.get(step) ?? interpolate(member, step));
    const n = found.length;
    const [x, mean] = [0, 1].map((part) => found.reduce((sum, point) => sum + point[part] / n, 0));
    const squares = found.reduce((sum, [, value]) => sum + (value - mean) ** 2, 0);
    return { step, x, mean, n, std: n > 1 ? Math.sqrt(squares / (n - 1)) : 0 };
  });
  return { rows, interpolated };
}
