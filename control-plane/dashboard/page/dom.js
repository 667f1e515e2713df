// Describes the page as a tree, and changes only what differs, so that focus and clicks survive.
// Text only ever becomes a text node: nothing here parses markup.

/** @typedef {Record<string, string | number | boolean | ((event: Event) => void) | undefined>} Attributes */
/** @typedef {{tag: string, attributes: Attributes, children: (Tree | string)[]}} Tree */
/** @typedef {Tree | string | false | null | undefined} Child */

/**
 * @param {string} name a tag, and then any classes, as in `li.pod.ready`
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 * @returns {Tree}
 */
export function h(name, attributes = {}, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  const present = children.flat().flatMap((child) => (child ? [child] : []));
  return { tag, attributes: { ...attributes, class: classes.join(" ") || undefined }, children: present };
}

/**
 * @param {Element} parent
 * @param {(Tree | string)[]} children
 */
export function draw(parent, children) {
  children.forEach((child, place) => {
    const old = parent.childNodes[place];
    const node = typeof child === "string" ? text(old, child) : element(old, child);
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * @param {Node | undefined} old
 * @param {string} data
 */
function text(old, data) {
  if (!(old instanceof Text)) return new Text(data);
  if (old.data !== data) old.data = data;
  return old;
}

/**
 * @param {Node | undefined} old
 * @param {Tree} tree
 */
function element(old, { tag, attributes, children }) {
  const node = old instanceof HTMLElement && old.localName === tag ? old : document.createElement(tag);
  for (const name of node.getAttributeNames()) {
    if (!(name in attributes)) node.removeAttribute(name);
  }
  Object.assign(node, { onclick: null, onpointerdown: null, onpointerenter: null });
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(node, { [name]: value });
    else if (value === undefined || value === false) node.removeAttribute(name);
    else if (node.getAttribute(name) !== String(value)) node.setAttribute(name, String(value));
  }
  draw(node, children);
  return node;
}
