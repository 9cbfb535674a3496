// Following a file that `report --watch` rewrites.
//
// A page under file:// cannot fetch, and a reload would lose the focus and whatever is playing. So
// the page opens its own file in a hidden frame, and that copy hands its data over.

import { el } from "./dom.js";

const FEED = "?feed=";
const LONGEST_WAIT = 30_000;
const LONGEST_SILENCE = 150;

/** In the hidden frame: hands the data over and returns true. @param {Payload} payload */
export function handOver(payload) {
  if (parent === window || !location.search.startsWith(FEED)) return false;
  // Only a local file can frame a local file, and those have no origin that could be named.
  parent.postMessage(payload, location.protocol === "file:" ? "*" : location.origin);
  return true;
}

/** @returns {Promise<Payload | null>} */
function readAgain() {
  return new Promise((resolve) => {
    const frame = el("iframe", { hidden: true, src: FEED + Date.now() });
    const done = new AbortController();
    const finish = (/** @type {Payload | null} */ payload) => {
      done.abort();
      frame.remove();
      resolve(payload);
    };
    addEventListener("message", ({ source, data }) => source === frame.contentWindow && finish(data), done);
    setTimeout(finish, LONGEST_WAIT, null);
    document.body.append(frame);
  });
}

/** When this page last got a new version, by the reader's clock, which may differ from the watcher's. */
let renewedAt = 0;

/** Whether the watcher, which writes at least once a minute, has died without a word. @param {Payload} payload */
export function isAbandoned({ written, interval }) {
  return Date.now() / 1000 - Math.max(written, renewedAt) > LONGEST_SILENCE + 3 * (interval ?? 0);
}

/** Calls `renew` with each new version until the watcher ends, and `redraw` if that falls silent. @param {Payload} first @param {(payload: Payload) => Promise<void>} renew @param {() => Promise<void>} redraw */
export async function follow(first, renew, redraw) {
  let [known, wasAbandoned] = [first, isAbandoned(first)];
  while (known.interval !== null) {
    const seconds = Math.max(known.interval, 0.5);
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    if (document.hidden) continue;
    const payload = await readAgain();
    if (payload && payload.stamp !== known.stamp) {
      [known, renewedAt] = [payload, Date.now() / 1000];
      await renew(payload);
    } else if (isAbandoned(known) && !wasAbandoned) await redraw();
    wasAbandoned = isAbandoned(known);
  }
}
