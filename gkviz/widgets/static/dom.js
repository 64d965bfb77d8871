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
 * @param {(event: MouseEvent) => void} action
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

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The element that has the keyboard. A host may have put `near` in a shadow root. */
export const focused = (near) => near.getRootNode().activeElement;

/** Whether a key press is meant for the browser or the notebook. */
export const hasCommandKey = (event) => event.ctrlKey || event.metaKey || event.altKey;

/** `scrollIntoView` would move the notebook as well. */
export function scrollWithin(area, part) {
  const [outer, inner] = [area, part].map((element) => element.getBoundingClientRect());
  const [above, below] = [inner.top - outer.top - 40, inner.bottom - outer.bottom + 12];
  area.scrollTop += above < 0 ? above : Math.min(Math.max(below, 0), above);
}

/**
 * Make an element hold markup from Python, and return whether that is new. Nodes that are still
 * wanted stay, so a control keeps the keyboard, its caret and a drag.
 * @param {Element} element
 * @param {string} markup
 * @param {boolean} refused whether Python has refused the value of a control
 */
export function setHtml(element, markup, refused = false) {
  const isNew = element.markup !== markup;
  if (!isNew && !refused) return false;
  const wanted = html("div");
  wanted.innerHTML = element.markup = markup;
  patchChildren(element, wanted, refused);
  return isNew;
}

function patchChildren(parent, wanted, refused) {
  const [olds, news] = [[...parent.childNodes], [...wanted.childNodes]];
  for (const old of olds.slice(news.length)) old.remove();
  news.forEach((node, i) => {
    if (!olds[i]) parent.append(node);
    else if (identity(olds[i]) === identity(node)) patch(olds[i], node, refused);
    else olds[i].replaceWith(node);
  });
}

/** A node stays only for one with the same identity: a button must not turn into another. */
function identity(node) {
  const isKnownByText = node.nodeName === "BUTTON" || node.nodeType === Node.TEXT_NODE;
  return `${node.nodeName} ${isKnownByText ? node.textContent : node.ariaLabel}`;
}

function patch(old, node, refused) {
  if (old.nodeType !== Node.ELEMENT_NODE) return;
  const { value } = node;
  const isChanged = refused || !old.isEqualNode(node);
  if (!isChanged) return;
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value: text } of node.attributes) {
    if (old.getAttribute(name) !== text) old.setAttribute(name, text);
  }
  patchChildren(old, node, refused);
  // An answer to an earlier change must not undo what the user has typed or slid since.
  const isInUse = old.matches("input") && old === focused(old) && !(refused && old.value === old.sent);
  if (old.matches("input, select") && !isInUse) old.value = value;
}
