// Making elements. Text only ever becomes a text node, so nothing that was logged can be markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | ((event: any) => void)>} Attributes */

/** The handlers that each element was made with. @type {WeakMap<Element, Record<string, unknown>>} */
const handlers = new WeakMap();
/** The elements that placeholders stand for. @type {WeakMap<Node, Element>} */
const originals = new WeakMap();

/**
 * @template {Element} E
 * @param {E} node @param {Attributes} attributes @param {Child[]} children
 */
function fill(node, attributes, children) {
  /** @type {Record<string, unknown>} */
  const own = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") own[name] = value;
    else if (value !== false && value !== null) node.setAttribute(name, value === true ? "" : `${value}`);
  }
  handlers.set(node, own);
  for (const child of children) if (child) node.append(child);
  return Object.assign(node, own);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** Stands for an element that its owner keeps and updates, without taking it from its place. @param {Element} original */
export function kept(original) {
  const placeholder = el("template");
  originals.set(placeholder, original);
  return placeholder;
}

/**
 * Makes the children of `parent` look like `children`, and leaves every element in place that can stay.
 * So a redraw takes no focus, caret, scroll position or half-made click from the reader.
 *
 * An element stays if a new one has its tag and `data-key`; those without a key are paired in order.
 * One with `data-fixed` stays as it is, like a video that is playing.
 * @param {Element} parent @param {Child[]} children
 */
export function update(parent, ...children) {
  const kindOf = (/** @type {Node} */ node) =>
    `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node))?.push(node);
  }
  const wanted = children.flatMap((child) => {
    if (!child) return [];
    const fresh = typeof child === "string" ? document.createTextNode(child) : child;
    const old = originals.has(fresh) ? undefined : spare.get(kindOf(fresh))?.pop();
    return old ? adapt(old, fresh) : withOriginals(fresh);
  });
  const staying = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else move(node, parent, next);
  }
}

/** @param {Node} fresh */
function withOriginals(fresh) {
  const placeholders = fresh instanceof Element ? fresh.querySelectorAll("template") : [];
  for (const each of placeholders) each.replaceWith(originals.get(each) ?? "");
  return originals.get(fresh) ?? fresh;
}

/** Makes `old` like `fresh`, which has the same tag. @param {Node} old @param {Node} fresh */
function adapt(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old;
  }
  if (old.hasAttribute("data-fixed")) return old;
  const isBeingTyped =
    old.matches("[type=text]:focus") && old.getAttribute("value") === fresh.getAttribute("value");
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of Object.keys(handlers.get(old) ?? {})) Object.assign(old, { [name]: null });
  handlers.set(old, handlers.get(fresh) ?? {});
  Object.assign(old, handlers.get(fresh));
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement) {
    old.checked = fresh.checked;
    if (!isBeingTyped && old.value !== fresh.value) {
      old.value = fresh.value;
      old.setCustomValidity("");
    }
  }
  update(old, ...fresh.childNodes);
  return old;
}

/** A browser takes the focus and the scroll positions from what is moved. @param {Node} node @param {Element} parent @param {Node | null} next */
function move(node, parent, next) {
  const focused = node.contains(document.activeElement) ? document.activeElement : null;
  const boxes =
    node.isConnected && node instanceof Element ? node.querySelectorAll("pre, .scroll, .gallery") : [];
  const places = [...boxes].map((box) => ({ box, top: box.scrollTop, left: box.scrollLeft }));
  parent.insertBefore(node, next);
  for (const { box, top, left } of places) box.scrollTo(left, top);
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

/** @param {string} id @param {[string, string][]} choices @param {string | null} value Null leaves the reader's. */
export function offer(id, choices, value) {
  const select = field(id);
  const offered = JSON.stringify(choices);
  if (select.dataset.offered !== offered) {
    update(select, ...choices.map(([key, title]) => el("option", { value: key, "data-key": key }, title)));
    select.dataset.offered = offered;
  }
  if (value !== null && select.value !== value) select.value = value;
}

/** @param {Table} table */
export function plainTable({ title, columns, rows }) {
  const head = el("tr", {}, ...columns.map((name) => el("th", { scope: "col" }, name)));
  const body = rows.map((row) => el("tr", {}, ...row.map((cell) => el("td", {}, cell))));
  const table = el("table", {}, el("thead", {}, head), el("tbody", {}, ...body));
  const attributes = { class: "scroll", tabindex: 0, role: "group", "aria-label": title, "data-key": title };
  return el("div", attributes, table);
}

/** A run's name, which may break after its commas. @param {string} name */
export function breakable(name) {
  return name.split(/(?<=,)/).flatMap((part) => [part, el("wbr")]);
}

/** A key or a metric's name, which may break between its words. @param {string} name */
export function breakableKey(name) {
  return name.split(/(?<=[a-z\d][./_])(?=[a-z])/i).flatMap((part, at) => (at ? [el("wbr"), part] : part));
}

/** One that `isBad` is red whatever its word. @param {string} status */
export function statusChip(status, prefix = "", isBad = false) {
  return el("span", { class: `status ${status}${isBad ? " bad" : ""}` }, prefix + status.replace("_", " "));
}

/** The chip of a run, which is not green if the run is in trouble. @param {Run} run */
export function chipOf({ status, trouble }) {
  return statusChip(status, "", trouble !== null && ["finished", "running"].includes(status));
}

/** Without a pen it only takes up the room, so that nothing moves when one comes. @param {Pen | undefined} pen */
export function swatch(pen) {
  const { color, dash } = pen ?? { color: "transparent", dash: "solid" };
  const style = dash === "solid" ? "solid" : dash === "dot" ? "dotted" : "dashed";
  return el("i", { class: "swatch", style: `border-top: 3px ${style} ${color}` });
}

/** @param {string} name A custom property of the style sheet, without its dashes. */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}
