// A file that is being edited: its undo history, what the server's checker says of it, and saving it.

import { Live, call } from "../api.js";

/** @import { Diagnostic, Positions, Yaml } from "../types.js" */

/**
 * @typedef {object} State
 * @property {string} text The file as it was read or typed. The server edits it to match `document`, keeping the rest.
 * @property {Yaml | null} document Its data, with the form's changes. Null while `text` has not been read, or cannot be.
 * @property {Positions} positions
 */
/** @typedef {{ text: string, document: Yaml | null, diagnostics: Diagnostic[], of: State }} Checked */

const UNDO_DEPTH = 200;

export class EditedFile {
  /** @type {State[]} */
  past = [];
  /** @type {State[]} */
  future = [];
  /** @type {unknown} */
  #gesture;
  /** @type {State | undefined} */
  #saved;
  /** @type {(document: Yaml | null) => string} */
  #path;

  /**
   * @param {State} state
   * @param {string | null} version Of the file on disk, if there is one.
   * @param {(document: Yaml | null) => string} path A new file is named after its workflow.
   */
  constructor(state, version, path) {
    this.state = state;
    this.version = version;
    this.#saved = version === null ? undefined : state;
    this.#path = path;
    /** @type {Live<Checked>} */
    this.checked = new Live(() => this.#check(), 300);
  }

  get path() {
    return this.#path(this.state.document);
  }

  get unsaved() {
    return this.state !== this.#saved;
  }

  /** Whether the diagnostics are those of what is on the page. */
  get settled() {
    const of = this.checked.value?.of;
    return of?.text === this.state.text && of.document === this.state.document;
  }

  async #check() {
    const of = this.state;
    /** @type {Omit<Checked, "of">} */
    const checked = await call("POST", "file/check", { path: this.path, text: of.text, document: of.document });
    of.document ??= checked.document;
    return { ...checked, of };
  }

  /**
   * @param {Partial<State>} change
   * @param {unknown} [gesture] Changes in a row with the same one are undone together.
   */
  change(change, gesture) {
    if (gesture === undefined || gesture !== this.#gesture) this.past = [...this.past.slice(-UNDO_DEPTH), this.state];
    this.#gesture = gesture;
    this.future = [];
    this.state = { ...this.state, ...change };
    if ("document" in change) this.checked.refresh();
  }

  undo() {
    this.#travel(this.past, this.future);
  }

  redo() {
    this.#travel(this.future, this.past);
  }

  /**
   * @param {State[]} from
   * @param {State[]} to
   */
  #travel(from, to) {
    const state = from.pop();
    if (!state) return;
    to.push(this.state);
    [this.state, this.#gesture] = [state, undefined];
    this.checked.refresh();
  }

  /** @param {(document: Yaml | null) => string | undefined} nameIn The workflow whose positions these are. */
  async save(nameIn) {
    // Text that was typed a moment ago has no document until now, and may hold a new name.
    const { text, of } = await this.#check();
    const [path, workflow] = [this.#path(of.document), nameIn(of.document)];
    const positions = Object.fromEntries(Object.entries(of.positions).map(([id, { x, y }]) => [id, { x: Math.round(x), y: Math.round(y) }]));
    // Positions have no version, so those that were not moved here are left as someone else may have saved them.
    const moved = JSON.stringify(of.positions) !== JSON.stringify(this.#saved?.positions);
    const renamed = Object.keys(positions).length > 0 && workflow !== nameIn(this.#saved?.document ?? null);
    const saved = await call("PUT", "file", { path, text, version: this.version, workflow, positions: moved || renamed ? positions : undefined });
    [this.version, this.#saved, this.#gesture, this.#path] = [saved.version, of, undefined, () => path];
  }
}
