// Ordering and wording of values.

const EMBEDDED_NUMBER = /((?:(?<![\w.])-)?\d+(?:\.\d+)?(?:e[+-]?\d+)?)/i;
const LONGEST_LABEL = 28;

/**
 * Null, then numbers, then text, in which `lr=0.01` comes before `lr=0.1`.
 * @param {Setting} a @param {Setting} b
 */
export function compareSettings(a, b) {
  const place = (/** @type {Setting} */ v) => (v === null ? 0 : typeof v === "number" ? 1 : 2);
  if (typeof a === "number" && typeof b === "number") return a - b;
  if (place(a) !== place(b)) return place(a) - place(b);
  const [left, right] = [`${a}`.split(EMBEDDED_NUMBER), `${b}`.split(EMBEDDED_NUMBER)];
  for (let at = 0; at < Math.min(left.length, right.length); at++) {
    const order = at % 2 ? Number(left[at]) - Number(right[at]) : left[at].localeCompare(right[at]);
    if (order) return order;
  }
  return left.length - right.length;
}

/**
 * Short labels for `texts` that keep the part in which they differ.
 * @param {string[]} texts @returns {string[]}
 */
export function distinguish(texts, most = LONGEST_LABEL) {
  const sorted = [...new Set(texts)].sort();
  const shared = new Map(sorted.map((text) => [text, 0]));
  for (let at = 1; at < sorted.length; at++) {
    const [before, text] = [sorted[at - 1], sorted[at]];
    let length = 0;
    while (length < before.length && before[length] === text[length]) length++;
    shared.set(before, Math.max(length, shared.get(before) ?? 0));
    shared.set(text, length);
  }
  const labels = texts.map((text) => {
    if (text.length <= most) return text;
    const wanted = (shared.get(text) ?? 0) - Math.floor(most / 2);
    const start = Math.max(0, Math.min(wanted, text.length - most));
    const end = start + most;
    return `${start ? "…" : ""}${text.slice(start, end)}${end < text.length ? "…" : ""}`;
  });
  // Texts that differ in several places may need more room.
  return new Set(labels).size < sorted.length ? distinguish(texts, 2 * most) : labels;
}

/**
 * A number as a cell shows it or a reader types it: `94.4%`, `1,200`, `0,05`, or `1m05s` for seconds.
 * @param {string} text @param {Column["unit"]} unit
 */
export function parseNumber(text, unit = null) {
  const typed = text.trim().replace("−", "-").replace(/\s*%$/, "");
  const time = unit === "s" && typed && /^(?:([\d.]+)h)? ?(?:([\d.]+)m)? ?(?:([\d.]+)s)?$/.exec(typed);
  const plain = /^-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(typed)
    ? typed.replaceAll(",", "")
    : typed.replace(",", ".");
  const value = time
    ? 3600 * Number(time[1] ?? 0) + 60 * Number(time[2] ?? 0) + Number(time[3] ?? 0)
    : Number(plain);
  return typed && Number.isFinite(value) ? value : undefined;
}

/** A logged number with all its digits. Beyond 2^53 an integer may have lost some. @param {number} value */
export function exact(value) {
  if (!Number.isInteger(value) || Math.abs(value) >= 1e21) return `${value}`;
  return (Number.isSafeInteger(value) ? "" : "≈") + value.toLocaleString("en-US");
}

/** A number that was worked out. @param {number} value */
export function rounded(value, digits = 5) {
  return `${Number(value.toPrecision(digits))}`;
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string[]} names */
export function someOf(names) {
  return names.slice(0, 3).join("; ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
}
