// Fields that each show one key of the file, and change nothing else.

import { h, withValue } from "../dom.js";
import { checkbox, field, select } from "../ui.js";
import { isMap, names } from "./outline.js";

/** @import { Child } from "../dom.js" */
/** @import { Yaml } from "../types.js" */

/** @typedef {(string | number)[]} Path */

export class Form {
  /** @type {Set<string | number>} The keys that have a field. */
  shown = new Set();
  #data;
  #edit;

  /**
   * @param {Yaml} data
   * @param {(change: (data: Yaml) => void, gesture?: string) => void} edit
   */
  constructor(data, edit) {
    this.#data = data;
    this.#edit = edit;
  }

  /**
   * @param {Path} path
   * @returns {any}
   */
  get(path) {
    this.shown.add(path[0]);
    return path.reduce((value, key) => value?.[key], this.#data);
  }

  /**
   * @param {Path} path
   * @param {unknown} value `undefined` removes the key, and the maps that it leaves empty.
   */
  set(path, value) {
    /** @type {(holder: Yaml, path: Path) => void} */
    const put = (holder, [key, ...rest]) => {
      if (rest.length) put(typeof holder[key] === "object" && holder[key] ? holder[key] : (holder[key] = {}), rest);
      else holder[key] = value;
      if (value === undefined && (!rest.length || !Object.keys(holder[key]).length)) delete holder[key];
    };
    this.#edit((data) => put(data, path), path.join("."));
  }

  /**
   * @param {string} label
   * @param {Path} path
   * @param {{ hint?: string, placeholder?: string, type?: string, read?: (text: string) => unknown, blank?: unknown }} [options]
   *   `blank` is what an empty field means, if not that the key is absent.
   */
  text(label, path, { hint, placeholder, type, read = (text) => text, blank } = {}) {
    const value = this.get(path);
    if (isMap(value)) return fixed(label, value);
    const oninput = withValue((text) => this.set(path, text === "" ? blank : read(text)));
    return field(label, h("input", { type, step: type && "any", placeholder, autocapitalize: "off", spellcheck: "false", value: names(value).join(", "), oninput }), hint);
  }

  /** @type {(label: string, path: Path, placeholder?: string) => Child} */
  number = (label, path, placeholder) => this.text(label, path, { type: "number", placeholder, read: Number });

  /** @type {(label: string, path: Path, options?: { hint?: string, read?: (item: string) => unknown, blank?: unknown }) => Child} */
  list = (label, path, { hint = "Separated by commas.", read = String, blank } = {}) =>
    this.text(label, path, { hint, blank, read: (text) => text.split(",").map((item) => item.trim()).filter(Boolean).map(read) });

  /**
   * @param {string} label
   * @param {Path} path
   * @param {string[]} options
   * @param {string} [absent] What it means to leave the key out.
   */
  choice(label, path, options, absent = "None") {
    const value = this.get(path);
    if (typeof value === "object" && value) return fixed(label, value);
    return field(label, select([["", absent], ...options], String(value ?? ""), (chosen) => this.set(path, chosen || undefined)));
  }

  /** @type {(label: string, path: Path, absent?: boolean) => Child} */
  flag = (label, path, absent = false) =>
    checkbox(label, this.get(path) ?? absent, (checked) => this.set(path, checked === absent ? undefined : checked), { key: label });

  /**
   * Text with chips that insert an expression at the caret.
   * @param {string} label
   * @param {Path} path
   * @param {string[]} chips
   * @param {{ rows?: number, hint?: string, bare?: boolean, lines?: boolean }} [options] `bare` for an expression, which
   *   needs no marker, and `lines` for a list.
   */
  template(label, path, chips, { rows = 2, hint, bare, lines } = {}) {
    const value = this.get(path);
    if (isMap(value) || (lines && names(value).some((item) => item.includes("\n")))) return fixed(label, value);
    const read = (/** @type {string} */ text) => (lines ? text.replace(/\n$/, "").split("\n") : text === "" && path.length === 1 ? undefined : text);
    /** @param {Event} event */
    const insert = (event) => {
      const chip = /** @type {HTMLElement} */ (event.currentTarget);
      const area = /** @type {HTMLTextAreaElement} */ (chip.closest(".template")?.querySelector("textarea"));
      area.setRangeText(bare ? chip.title : `\${{ ${chip.title} }}`, area.selectionStart, area.selectionEnd, "end");
      area.focus();
      this.set(path, read(area.value));
    };
    const oninput = withValue((text) => this.set(path, read(text)));
    return h("div.template", { key: label },
      field(label, h("textarea.data", { rows, spellcheck: "false", value: names(value).join("\n"), oninput }), hint),
      chips.length > 0 && h("div.chips", { role: "group", "aria-label": `Insert into ${label}` }, chips.map((chip) =>
        h("button", { title: chip, onclick: insert }, chip.replace(/^(steps|paseo)\./, "")))));
  }

  /**
   * A map whose keys the author names.
   * @param {string} title
   * @param {string} noun
   * @param {string} key
   * @param {unknown} start A new entry's value.
   * @param {(name: string) => Child} fields
   */
  map(title, noun, key, start, fields) {
    const taken = Object.keys(isMap(this.get([key])) ? this.get([key]) : {});
    /** @param {Event} event */
    const add = (event) => {
      event.preventDefault();
      const form = /** @type {HTMLFormElement} */ (event.target);
      const name = /** @type {HTMLInputElement} */ (form.elements[0]).value.trim();
      if (name && !taken.includes(name)) this.set([key, name], structuredClone(start));
      form.reset();
    };
    return h("fieldset.stack", { key },
      h("legend", null, title),
      taken.map((name) => h("div.entry.stack", { key: name },
        fields(name),
        h("button.link", { "aria-label": `Remove ${noun} ${name}`, onclick: () => this.set([key, name], undefined) }, "Remove"))),
      h("form.inline", { key: " new", onsubmit: add },
        h("input", { required: true, autocapitalize: "off", "aria-label": `New ${noun}`, placeholder: `New ${noun}` }),
        h("button", { "aria-label": `Add ${noun}` }, "Add")));
  }

  /** @param {string[]} elsewhere Keys that are shown by other means. */
  rest(...elsewhere) {
    const keys = Object.keys(this.#data).filter((key) => !this.shown.has(key) && !elsewhere.includes(key));
    return keys.length > 0 && h("small", { key: "rest" }, "Also set, and kept as written: ", keys.map((key) => [h("code", null, key), " "]), "Change these in the YAML view.");
  }
}

/** @type {(label: string, value: unknown) => import("../dom.js").Tree} */
export const fixed = (label, value) =>
  field(label, h("input", { readonly: true, value: JSON.stringify(value) }), "Change this in the YAML view.");
