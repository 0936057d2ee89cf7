// Views are functions from state to a tree, and `render` changes the page to match. Patching in place is what keeps
// focus, selection and scroll through live updates. Nothing here parses markup, so text can only ever be text.

/** @typedef {Record<string, any>} Props */
/** @typedef {{ tag: string, props: Props, children: View[] }} Tree */
/** @typedef {Tree | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Array<Leaf | Array<Leaf | Leaf[]>>} Child */
/** @typedef {Tree | string} View */

const SVG_TAGS = new Set(["svg", "g", "path", "defs", "marker"]);
/** Characters that reorder a line, so that a diff could read as something it is not. */
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;

/** @type {WeakMap<Node, View>} */
const shown = new WeakMap();

/**
 * An element. `tag` may carry classes, as in `button.primary`. The prop `key` keeps an element apart from its
 * siblings, `mounted` is called with it once it is on the page, and `on…` props are listeners.
 * @param {string} tag
 * @param {Props | null} [props]
 * @param {...Child} children
 * @returns {Tree}
 */
export function h(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  return {
    tag: name,
    props: { ...props, class: [...classes, props?.class].filter(Boolean).join(" ") || undefined },
    // An absent child keeps its place, so that its siblings stay the same elements when it appears.
    children: children.flat(3).map((child) => (typeof child === "object" && child ? child : String(child === 0 ? 0 : child || ""))),
  };
}

/**
 * @param {Element} parent
 * @param {View[]} views
 */
function render(parent, views) {
  /** @type {Map<string, ChildNode>} */
  const old = new Map([...parent.childNodes].map((node, index) => [identity(shown.get(node) ?? "", index), node]));
  const nodes = views.map((view, index) => {
    const name = identity(view, index);
    const node = old.get(name);
    old.delete(name);
    return node;
  });
  old.forEach((node) => node.remove());
  let cursor = parent.firstChild;
  views.forEach((view, index) => {
    const node = nodes[index] ?? create(view);
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
    patch(node, view);
  });
}

/** @type {(view: View, index: number) => string} */
const identity = (view, index) => (typeof view === "string" ? `${index}` : `${view.tag} ${view.props.key ?? `#${index}`}`);

/** @param {View} view */
function create(view) {
  if (typeof view === "string") return document.createTextNode("");
  return SVG_TAGS.has(view.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", view.tag)
    : document.createElement(view.tag);
}

/**
 * @param {Node} node
 * @param {View} view
 */
function patch(node, view) {
  const before = shown.get(node);
  shown.set(node, view);
  if (typeof view === "string") {
    if (view !== before) node.nodeValue = view.replace(REORDERING, (c) => `⟨U+${c.charCodeAt(0).toString(16).toUpperCase()}⟩`);
    return;
  }
  const element = /** @type {HTMLInputElement} */ (node);
  const was = typeof before === "object" ? before.props : {};
  const { props } = view;
  for (const name of Object.keys({ ...was, ...props })) {
    const value = props[name];
    if (value === was[name] || ["key", "mounted", "value", "checked"].includes(name)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), dispatch, { passive: false });
    else if (name === "style") Object.assign(element.style, value);
    else if (value === undefined || value === null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
  render(element, view.children);
  if ("checked" in props) element.checked = Boolean(props.checked);
  const typing = element === document.activeElement && view.tag !== "select";
  if ("value" in props && !typing && (!before || element.value !== props.value)) element.value = props.value;
  if (!before && props.mounted) queueMicrotask(() => props.mounted(element));
}

/** @param {Event} event */
function dispatch(event) {
  const view = /** @type {Tree} */ (shown.get(/** @type {Node} */ (event.currentTarget)));
  const done = view.props[`on${event.type}`]?.(event);
  if (event.type === "wheel") redrawLater();
  else redraw();
  if (done instanceof Promise) done.finally(redraw);
}

let draw = () => {};
let stale = false;

function flush() {
  if (!stale) return;
  stale = false;
  draw();
}

/**
 * Draws the page again before the next event, which must not land on a field of what was there before. Every listener
 * is followed by this. It waits for the running code to end, since drawing can itself set off listeners.
 */
export function redraw() {
  stale = true;
  queueMicrotask(flush);
}

/** Draws the page by the next frame. For changes that come in floods, and alter no control's meaning. */
export function redrawLater() {
  if (!stale) requestAnimationFrame(flush);
  stale = true;
}

/** @param {() => void} act Called once the page shows what has changed so far, and before the next event. */
export function afterDrawing(act) {
  redraw();
  queueMicrotask(act);
}

/**
 * @param {Element} root
 * @param {() => Tree} view
 */
export function mount(root, view) {
  draw = () => render(root, [view()]);
  redraw();
}

/**
 * A listener that gets the text of its field.
 * @param {(value: string) => unknown} use
 */
export const withValue = (use) => (/** @type {Event} */ event) => use(/** @type {HTMLInputElement} */ (event.target).value);
