// Pieces that several pages share.

import { h, redraw, withValue } from "./dom.js";
import { fromNow, plain, sentence, words } from "./format.js";

/** @import { Child, Props } from "./dom.js" */
/** @import { Live } from "./api.js" */
/** @import { Diagnostic } from "./types.js" */

/** @type {Record<string, string[]>} */
const TONES = {
  busy: ["running"],
  waits: ["waiting", "suspended", "request_changes", "warning"],
  good: ["succeeded", "approve"],
  bad: ["failed", "timed_out", "halted", "rejected", "expired", "reject", "error"],
};

/** @param {string} status */
export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "quiet";

/** @type {(status: string, label?: string) => Child} */
export const badge = (status, label = words(status)) => h("span.badge", { class: tone(status) }, label);

/** @param {number} time */
export const when = (time) =>
  h("time", { datetime: new Date(time).toISOString(), title: new Date(time).toLocaleString() }, fromNow(time));

/** @type {(title: Child, ...actions: Child[]) => import("./dom.js").Tree} */
export const heading = (title, ...actions) => h("header.heading", null, h("h1", null, title), h("div.actions", null, ...actions));

/** @type {(title: string, ...advice: Child[]) => import("./dom.js").Tree} */
export const empty = (title, ...advice) => h("div.empty", null, h("h2", null, title), h("p", null, ...advice));

/** @type {(kind: string, ...content: Child[]) => import("./dom.js").Tree} */
export const notice = (kind, ...content) => h("div.notice", { class: kind, role: kind === "bad" ? "alert" : "status" }, ...content);

/** @param {Error | undefined} error */
export const failure = (error) => error && notice("bad", code(sentence(error.message)));

/**
 * The server's sentences mark names with backticks.
 * @param {string} text
 */
export const code = (text) => text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));

/** @type {(links: [label: string, href: string, current: boolean][]) => import("./dom.js").Tree} */
export const tabs = (links) =>
  h("div.tabs", null, links.map(([label, href, current]) => h("a", { href, "aria-current": current ? "page" : null }, label)));

/**
 * @template T
 * @param {Live<T>} live
 * @param {(value: T) => Child} view
 */
export function loaded(live, view) {
  if (live.value !== undefined) return h("div.stack", { key: "loaded" }, failure(live.error), view(live.value));
  if (!live.error) return h("p.loading", { role: "status" }, "Loading…");
  const again = h("button", { onclick: () => live.refresh() }, "Try again");
  return h("div.empty", { role: "alert" }, h("h2", null, "This cannot be shown"), h("p", null, code(sentence(live.error.message))), again);
}

/** @type {(title: string, ...content: Child[]) => import("./dom.js").Tree} */
export const section = (title, ...content) => h("section.part", { key: title }, h("h3", null, title), ...content);

/**
 * Text or data from a run, as it is.
 * @param {unknown} value
 */
export const verbatim = (value) => h("pre", { class: typeof value === "string" ? "prose" : "data", tabindex: 0 }, plain(value));

/** @param {[string, Child][]} entries Those without a value are left out. */
export const facts = (entries) =>
  h("dl.facts", null, entries.map(([name, value]) => value !== null && value !== false && value !== undefined && h("div", null, h("dt", null, name), h("dd", null, value))));

/** @type {Set<string>} */
const unfolded = new Set();

/**
 * Content that is only built once it is asked for.
 * @param {string} key Unique in the console.
 * @param {Child} summary
 * @param {() => Child} content
 */
export function fold(key, summary, content) {
  const ontoggle = (/** @type {ToggleEvent} */ event) => (event.newState === "open" ? unfolded.add(key) : unfolded.delete(key));
  const open = unfolded.has(key);
  return h("details", { key, open, ontoggle }, h("summary", null, summary), open && h("div.stack", null, content()));
}

/** @type {(label: string, control: Child, hint?: Child) => import("./dom.js").Tree} */
export const field = (label, control, hint) =>
  h("div.field", { key: label }, h("label", null, h("span", null, label), control), hint && h("small", null, hint));

/** @type {(label: Child, checked: boolean, set: (checked: boolean) => void, props?: Props) => import("./dom.js").Tree} */
export const checkbox = (label, checked, set, props) =>
  h("label.check", props, h("input", { type: "checkbox", checked, onchange: () => set(!checked) }), label);

/**
 * @param {(string | [value: string, label: string])[]} options
 * @param {string} value
 * @param {(value: string) => unknown} set
 * @param {Props} [props]
 */
export function select(options, value, set, props) {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  if (!pairs.some(([known]) => known === value)) pairs.push([value, value]);
  return h("select", { ...props, value, onchange: withValue(set) }, pairs.map(([value, label]) => h("option", { value }, label)));
}

/** @type {(problems: Diagnostic[], open?: (problem: Diagnostic) => void) => import("./dom.js").Tree} */
export const diagnostics = (problems, open) =>
  h("ul.diagnostics", null, problems.map((problem) => {
    const place = problem.file && `${problem.file.replace(/^\.paseo\//, "")}:${problem.line}`;
    return h("li", null,
      badge(problem.severity),
      h("div", null, code(sentence(problem.message)), problem.help && h("small", null, code(sentence(problem.help)))),
      open ? h("button.link", { onclick: () => open(problem) }, place) : h("small", null, place));
  }));

/**
 * A modal dialog around a form.
 * @param {string} title
 * @param {{ submit: string, busy: boolean, onsubmit: () => unknown, onclose: () => void }} form
 * @param {...Child} content
 */
export function dialog(title, { submit, busy, onsubmit, onclose }, ...content) {
  const send = (/** @type {Event} */ event) => (event.preventDefault(), onsubmit());
  // Closing gives the focus back. The dialog's own `close` event comes a frame later, when another may be open.
  const close = (/** @type {Event} */ event) => (/** @type {Element} */ (event.target).closest("dialog")?.close(), onclose());
  return h("dialog", { key: title, "aria-label": title, oncancel: close, mounted: (/** @type {HTMLDialogElement} */ it) => it.showModal() },
    h("form.stack", { onsubmit: send },
      h("h2", null, title),
      ...content,
      h("div.actions", null, h("button", { type: "button", onclick: close }, "Close"), h("button.primary", { disabled: busy }, submit))));
}

/** Something that a person asks of the server, one at a time, and how it last failed. */
export class Action {
  busy = false;
  /** @type {Error | undefined} */
  error;

  /** @param {() => Promise<unknown>} perform */
  async run(perform) {
    if (this.busy) return;
    this.busy = true;
    this.error = undefined;
    try {
      await perform();
    } catch (error) {
      this.error = /** @type {Error} */ (error);
    }
    this.busy = false;
    redraw();
  }
}
