// Parts of the page that open and close.

import { el } from "./dom.js";
import { change, toggle, view } from "./view.js";

/**
 * A fold whose state is part of the view. Its body is made only while it is open.
 * @param {string} key @param {boolean} atFirst @param {import("./dom.js").Child[]} title
 * @param {() => import("./dom.js").Child[]} body
 */
export function fold(key, atFirst, title, body) {
  const open = atFirst !== view.toggled.includes(key);
  const onclick = (/** @type {Event} */ event) => {
    event.preventDefault();
    change({ toggled: toggle(view.toggled, key) });
  };
  return el(
    "details",
    { open },
    el("summary", { onclick, "data-key": key }, ...title),
    ...(open ? body() : []),
  );
}
