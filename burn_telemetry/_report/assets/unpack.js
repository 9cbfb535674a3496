// From the packed data in the file to a `Report`.

import { byId } from "./dom.js";

/** These are stored as the difference from the point before, which compresses better. */
const DIFFERENCED = ["step", "epoch", "milliseconds"];

/** @type {Map<string, {bytes: string, curves: Map<string, Curve>}>} */
const unpacked = new Map();

/** @param {string} base64 */
export function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

/** @param {PackedCurves} packed */
async function unpackCurves({ layout, bytes }) {
  const planes = new Uint8Array(await inflate(bytes).arrayBuffer());
  const count = planes.length / 8;
  const joined = new Uint8Array(planes.length);
  for (let plane = 0; plane < 8; plane++) {
    for (let at = 0; at < count; at++) joined[at * 8 + plane] = planes[plane * count + at];
  }
  const numbers = new Float64Array(joined.buffer);
  /** @type {Map<string, Curve>} */
  const curves = new Map();
  let offset = 0;
  const take = (/** @type {number} */ length) => {
    offset += length;
    return numbers.subarray(offset - length, offset);
  };
  for (const { name, length, total, fields: names } of layout) {
    const fields = Object.create(null);
    for (const key of names) {
      const column = take(length);
      if (DIFFERENCED.includes(key)) for (let at = 1; at < length; at++) column[at] += column[at - 1];
      fields[key] = column;
    }
    fields.seconds = fields.milliseconds.map((/** @type {number} */ time) => time / 1000);
    /** @type {Map<string, Samples>} */
    const samples = new Map();
    const counters = names.filter((key) => key.startsWith("counter:"));
    for (const axis of length < total ? ["step", "epoch", "seconds", ...counters] : []) {
      const [size, isWhole, isDistinct] = take(3);
      const [x, value, logged] = [take(size), take(size), take(size)];
      samples.set(axis, { isWhole: isWhole > 0, isDistinct: isDistinct > 0, x, value, logged });
    }
    curves.set(name, { total, fields, samples });
  }
  return curves;
}

/** @returns {Payload} */
export function ownPayload() {
  return JSON.parse(byId("data").textContent ?? "");
}

/** @param {Payload} payload @returns {Promise<Report>} */
export async function unpack(payload) {
  /** @type {Facts} */
  const facts = await inflate(payload.facts).json();
  const curves = new Map();
  await Promise.all(
    Object.entries(payload.curves).map(async ([id, packed]) => {
      if (unpacked.get(id)?.bytes !== packed.bytes) {
        unpacked.set(id, { bytes: packed.bytes, curves: await unpackCurves(packed) });
      }
      curves.set(id, unpacked.get(id)?.curves);
    }),
  );
  return { ...facts, payload, curves, byId: new Map(facts.runs.map((run) => [run.id, run])) };
}

/** Runs plotly.js, which is packed like the data. The page's policy holds its hash. */
export async function loadCharting() {
  const script = document.createElement("script");
  script.textContent = await inflate(byId("charting").textContent ?? "").text();
  document.head.append(script);
}
