// Parts of the page that open and close.

import { el } from "./dom.js";
import { change, view } from "./view.js";

/** Whether each fold was open when it first appeared. New data must not open or close it. @type {Map<string, boolean>} */
const firstStates = new Map();

/**
 * A fold whose state is part of the view. Its body is made only while it is open.
 * @param {string} key @param {boolean} atFirst @param {import("./dom.js").Child[]} title
 * @param {() => import("./dom.js").Child[]} body
 */
export function fold(key, atFirst, title, body) {
  if (!firstStates.has(key)) firstStates.set(key, atFirst);
  const isOpen = () => Boolean(new Map(view.folds).get(key) ?? firstStates.get(key));
  const onclick = (/** @type {Event} */ event) => {
    event.preventDefault();
    change({ folds: [...new Map(view.folds).set(key, !isOpen())] });
  };
  const open = isOpen();
  return el(
    "details",
    { open, "data-key": key },
    el("summary", { onclick }, ...title),
    ...(open ? body() : []),
  );
}
