// Making elements. Text only ever becomes a text node, so nothing that was logged can be markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | ((event: any) => void)>} Attributes */

/**
 * @template {Element} E
 * @param {E} node @param {Attributes} attributes @param {Child[]} children
 */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (value !== false && value !== null) node.setAttribute(name, value === true ? "" : `${value}`);
  }
  for (const child of children) if (child) node.append(child);
  return node;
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

/**
 * Replaces the children. Focus returns to the element with the same `data-key`.
 * @param {Element} parent @param {Child[]} children
 */
export function replace(parent, ...children) {
  const active = document.activeElement;
  const key = parent.contains(active) ? active?.getAttribute("data-key") : null;
  parent.replaceChildren(...children.flatMap((child) => child || []));
  if (key) {
    const twin = parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
  }
}

/** @param {string} id @param {[string, string][]} choices @param {string} value */
export function offer(id, choices, value) {
  const select = field(id);
  const offered = JSON.stringify(choices);
  if (select.dataset.offered !== offered) {
    replace(select, ...choices.map(([key, title]) => el("option", { value: key }, title)));
    select.dataset.offered = offered;
  }
  select.value = value;
}

/** @param {Table} table */
export function plainTable({ title, columns, rows }) {
  const head = el("tr", {}, ...columns.map((name) => el("th", { scope: "col" }, name)));
  const body = rows.map((row) => el("tr", {}, ...row.map((cell) => el("td", {}, cell))));
  const table = el("table", {}, el("thead", {}, head), el("tbody", {}, ...body));
  return el("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": title }, table);
}

/** A run's name, which may break after its commas. @param {string} name */
export function breakable(name) {
  return name.split(/(?<=,)/).flatMap((part) => [part, el("wbr")]);
}

/** @param {string} status @param {string} prefix */
export function statusChip(status, prefix = "") {
  return el("span", { class: `status ${status}` }, prefix + status.replace("_", " "));
}

/** @param {Pen} pen */
export function swatch({ color, dash }) {
  const style = dash === "solid" ? "solid" : dash === "dot" ? "dotted" : "dashed";
  return el("i", { class: "swatch", style: `border-top: 3px ${style} ${color}` });
}

/** @param {string} name A custom property of the style sheet, without its dashes. */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}
