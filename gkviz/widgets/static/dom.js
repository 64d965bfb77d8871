/** Small helpers for the document. */

/**
 * @param {string} name
 * @param {Record<string, string>} attributes
 * @param {...(Node | string)} children
 */
export function html(name, attributes = {}, ...children) {
  return filled(document.createElement(name), attributes, children);
}

/** The same as `html`, for SVG. */
export function svg(name, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * A small line drawing, for a sign that fonts may lack.
 * @param {string} path
 */
export function icon(path) {
  return svg("svg", { class: "gk-icon", viewBox: "0 0 12 12" }, svg("path", { d: path }));
}

/**
 * A button with a tooltip.
 * @param {string | Node} label
 * @param {string} title
 * @param {() => void} action
 */
export function button(label, title, action) {
  const element = html("button", { type: "button", title }, label);
  element.addEventListener("click", action);
  return element;
}

/**
 * A data attribute. Python writes them as JSON, so that any name survives.
 * @param {Element} element
 * @param {string} name
 */
export function data(element, name) {
  return JSON.parse(element.getAttribute(`data-${name}`));
}

/**
 * Fill an element with markup from Python, unless it holds that already. Returns whether it did.
 * @param {Element} element
 * @param {string} markup
 */
export function setHtml(element, markup, force = false) {
  if (element.markup === markup && !force) return false;
  element.innerHTML = element.markup = markup;
  return true;
}

/**
 * The same as `setHtml`, but it does not take the keyboard away from the control in use.
 * @param {Element} element
 * @param {string} markup
 */
export function setControls(element, markup, force = false) {
  const inUse = element.contains(document.activeElement) && document.activeElement;
  if (!setHtml(element, markup, force) || !inUse) return;
  const label = inUse.getAttribute("aria-label");
  const all = [...element.querySelectorAll("[aria-label]")];
  all.find((control) => control.getAttribute("aria-label") === label)?.focus();
}
