// The editor: a canvas and an inspector over one file, or its text.

import { Live, Problem, call, withQuery } from "../api.js";
import { Canvas } from "../canvas.js";
import { afterDrawing, h, redraw, withValue } from "../dom.js";
import { words } from "../format.js";
import { GAP, NODE, arrange } from "../layout.js";
import { starter } from "../pages/workflows.js";
import { Action, badge, diagnostics, failure, heading, loaded, notice } from "../ui.js";
import { EditedFile } from "./file.js";
import { Form } from "./form.js";
import { stepFields, workflowFields } from "./inspector.js";
import { KINDS, Outline, isMap } from "./outline.js";

/** @import { Selection } from "../canvas.js" */
/** @import { Child } from "../dom.js" */
/** @import { Catalogue, Diagnostic, Page, Positions, Visit, Yaml } from "../types.js" */
/** @import { Entry } from "./outline.js" */

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function editor({ query }) {
  const live = new Live(() => open(query.get("file"), query.get("workflow")));
  return {
    title: () => live.value?.name ?? "Editor",
    unsaved: () => Boolean(live.value?.file.unsaved && live.value.file.past.length + live.value.file.future.length),
    shortcut: (event) => live.value?.shortcut(event),
    view: () => loaded(live, (editor) => editor.view()),
  };
}

/**
 * @param {string | null} path Without one, a new workflow is begun.
 * @param {string | null} name
 */
async function open(path, name) {
  /** @type {Catalogue} */
  const catalogue = await call("GET", "workflows");
  let fresh = "untitled";
  for (let number = 2; catalogue.workflows.some(({ name }) => name === fresh); number++) fresh = `untitled-${number}`;
  const start = { name: fresh, max_runtime: "2h", defaults: { environment: catalogue.environments[0], agent: catalogue.agents[0] } };
  const home = path ?? (catalogue.layout === "single-file" ? catalogue.workflows[0]?.file ?? ".paseo/hub.yml" : null);
  if (home === null) {
    const state = { text: `name: ${fresh}\n`, document: start, positions: {} };
    const named = (/** @type {Yaml | null} */ document) => `.paseo/workflows/${/^[a-z][a-z0-9_-]*$/.test(document?.name ?? "") ? document?.name : fresh}.yml`;
    return new Editor(catalogue, new EditedFile(state, null, named), undefined);
  }
  const workflow = name ?? (path && catalogue.workflows.find(({ file }) => file === path)?.name) ?? null;
  const { text, version, document, positions } = await call("GET", withQuery("file", { path: home, workflow }));
  const file = new EditedFile({ text, document, positions }, version, () => home);
  if (!Array.isArray(document?.triggers)) return new Editor(catalogue, file, undefined);
  if (!path) file.change({ document: { ...document, triggers: [...document.triggers, start] } });
  return new Editor(catalogue, file, Math.max(0, file.state.document?.triggers.findIndex((/** @type {Yaml} */ it) => it?.name === (name ?? fresh))));
}

class Editor {
  #canvas = new Canvas();
  #saving = new Action();
  /** @type {Selection} */
  #selection = {};
  /** Changes with the selection but not with a rename, which must leave the inspector's fields as they are. */
  #visit = 0;
  #asText;
  #complaint = "";
  /** @type {(() => Child) | undefined} */
  #starting;
  /** @type {unknown} As it was when the file could last be read. */
  #name;
  #catalogue;
  #index;

  /**
   * @param {Catalogue} catalogue
   * @param {EditedFile} file
   * @param {number | undefined} index The workflow's place in a file that holds several.
   */
  constructor(catalogue, file, index) {
    this.#catalogue = catalogue;
    this.file = file;
    this.#index = index;
    this.#asText = !this.#outline();
  }

  get name() {
    this.#name = this.#outline()?.workflow.name ?? this.#name;
    return String(this.#name ?? this.file.path.split("/").at(-1));
  }

  /** Nothing for a file that has no graph to show: broken YAML, a trigger file, or the project's settings. */
  #outline(document = this.file.state.document) {
    const workflow = this.#index === undefined ? document : document?.triggers?.[this.#index];
    return isMap(workflow) && (this.#index !== undefined || /^\.paseo\/workflows\/[^/]+$/.test(this.file.path)) ? new Outline(workflow) : undefined;
  }

  /**
   * @param {(outline: Outline, positions: Positions) => void} change
   * @param {unknown} [gesture]
   */
  #edit(change, gesture) {
    const { document, positions } = structuredClone(this.file.state);
    const outline = this.#outline(document);
    if (!outline) return;
    change(outline, positions);
    this.#complaint = "";
    this.file.change({ document, positions }, gesture);
  }

  /** @type {(id: string, change: (entry: Entry, outline: Outline, positions: Positions) => void, gesture?: unknown) => void} */
  #editStep = (id, change, gesture) => this.#edit((outline, positions) => {
    const entry = outline.entries.get(id);
    if (entry) change(entry, outline, positions);
  }, gesture);

  /** @param {Selection} selection */
  #select = (selection) => {
    if (selection.step === undefined || selection.step !== this.#selection.step) this.#visit++;
    this.#selection = selection;
  };

  /** @param {string} kind */
  #add(kind) {
    this.#edit((outline, positions) => {
      const anchor = outline.entries.get(this.#selection.step ?? "");
      const step = outline.add(kind, anchor);
      const from = anchor && Object.hasOwn(positions, anchor.id) && anchor.step.kind !== "parallel" ? positions[anchor.id] : undefined;
      if (from) {
        const spot = { x: from.x, y: from.y + NODE.height + GAP.y };
        while (Object.values(positions).some(({ x, y }) => Math.abs(x - spot.x) < NODE.width && Math.abs(y - spot.y) < NODE.height)) spot.x += NODE.width + GAP.x;
        positions[step] = spot;
      }
      this.#select({ step });
    });
    const rearranged = !Object.keys(this.file.state.positions).length;
    afterDrawing(() => (rearranged ? this.#canvas.reset() : this.#canvas.reveal(this.#selection.step)));
  }

  #remove = () => {
    const { step, edge } = this.#selection;
    if (edge) this.#editStep(edge[1], (entry, outline) => outline.setAfter(entry, entry.after.filter((id) => id !== edge[0])));
    if (step) this.#editStep(step, (entry, outline, positions) => (outline.remove(entry), delete positions[step]));
    this.#select({});
  };

  /** @type {(from: string, to: string) => void} */
  #connect = (from, to) => {
    const [start, end] = [from, to].map((id) => this.#outline()?.entries.get(id));
    if (start?.siblings !== end?.siblings) this.#complaint = "Only steps of the same group can follow each other.";
    else if (!end?.after.includes(from)) this.#editStep(to, (entry, outline) => outline.setAfter(entry, [...entry.after, from]));
  };

  /** @type {import("../canvas.js").Editing["move"]} */
  #move = (step, dx, dy, gesture) => {
    const outline = /** @type {Outline} */ (this.#outline());
    // Once one step has been placed by hand, the others stay where they are too.
    const { positions } = arrange(outline.nodes(), this.file.state.positions);
    // Pressing on a step leaves the field of its id, which may rename it.
    if (!outline.entries.has(step)) return;
    const least = outline.entries.get(step)?.parent ? 0 : -Infinity;
    positions[step] = { x: Math.max(least, positions[step].x + dx), y: Math.max(least, positions[step].y + dy) };
    this.file.change({ positions }, gesture);
  };

  #save = () => this.#saving.run(async () => {
    const { hash } = location;
    await this.file.save((document) => this.#outline(document)?.workflow.name?.toString());
    if (location.hash === hash) history.replaceState(null, "", withQuery("#/edit", { file: this.file.path, workflow: this.name }));
    this.#catalogue = await call("GET", "workflows");
  });

  /** @param {KeyboardEvent} event */
  shortcut(event) {
    const typing = /** @type {Element} */ (event.target).matches("input, textarea");
    const key = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
    if (key === "s") this.#save();
    else if (key === "z" && !typing) event.shiftKey ? this.file.redo() : this.file.undo();
    else return;
    event.preventDefault();
    redraw();
  }

  /**
   * The step that a problem is in.
   * @param {Diagnostic} problem
   * @param {Outline} outline
   */
  #owner({ file, path }, outline) {
    const root = this.#index === undefined ? "" : `triggers[${this.#index}].`;
    return file === this.file.path ? [...outline.entries.values()].findLast((entry) => path.startsWith(root + entry.path)) : undefined;
  }

  view() {
    const { file } = this;
    const outline = this.#outline();
    const problems = file.checked.value?.diagnostics ?? [];
    const runnable = !file.unsaved && this.#catalogue.workflows.find(({ name, enabled }) => name === this.name && enabled);
    const asText = this.#asText || !outline;
    const { error } = this.#saving;
    const conflict = error instanceof Problem && error.body.code === "file_changed";
    /** @param {Diagnostic} problem */
    const show = (problem) => {
      if (asText) return selectLine(problem.file === file.path ? problem.line : 1);
      this.#select({ step: this.#owner(problem, outline)?.id });
      this.#canvas.reveal(this.#selection.step);
    };
    /** @type {(label: string, onclick: () => unknown, disabled?: boolean) => Child} */
    const button = (label, onclick, disabled) => h("button", { onclick, disabled }, label);
    return h("div.editor.stack", null,
      heading([this.name, h("span", { role: "status" }, file.unsaved ? badge("waiting", "Unsaved") : badge("succeeded", "Saved"))],
        button("Undo", () => file.undo(), !file.past.length),
        button("Redo", () => file.redo(), !file.future.length),
        button("Run", () => runnable && (this.#starting = starter(runnable, () => (this.#starting = undefined))), !runnable),
        h("button.primary", { onclick: this.#save, disabled: this.#saving.busy || !file.unsaved }, "Save")),
      failure(error ?? file.checked.error),
      conflict && h("p.muted", null, "Your version is still here: copy what you need from the YAML view, then reload the page."),
      h("div.toolbar", null,
        h("div.tabs", null,
          h("button", { "aria-pressed": !asText, disabled: !outline, onclick: () => (this.#asText = false) }, "Graph"),
          h("button", { "aria-pressed": asText, onclick: () => (this.#asText = true) }, "YAML")),
        asText ? h("small", null, file.path) : h("div.actions.palette", { role: "group", "aria-label": "Add a step" },
          Object.keys(KINDS).map((kind) => h("button", { "aria-label": `Add ${kind} step`, onclick: () => this.#add(kind) }, `+ ${words(kind)}`)),
          button("Auto-layout", () => (file.change({ positions: {} }), afterDrawing(() => this.#canvas.reset()))))),
      this.#complaint && notice("waits", this.#complaint),
      h("div.card.split", { class: asText && "single" },
        h("div.workspace", null,
          asText ? this.#text() : this.#graph(outline, problems),
          h("div.problems", { role: "region", "aria-label": "Problems", "aria-live": "polite", "aria-busy": !file.settled },
            problems.length ? diagnostics(problems, show) : h("p.muted", null, file.checked.value ? "No problems found." : "Checking…"))),
        !asText && h("div.panel.stack", { key: this.#visit, role: "region", "aria-label": "Inspector" }, this.#inspector(outline))),
      this.#starting?.());
  }

  #text() {
    const { file } = this;
    const { checked, state, settled } = file;
    // Typing over text that lacks the form's latest change would lose that change.
    const current = settled || !state.document;
    const oninput = withValue((text) => {
      const ends = state.text.includes("\r\n") ? text.replaceAll("\n", "\r\n") : text;
      file.change({ text: ends, document: null }, "text");
    });
    const value = ((state.document && checked.value?.text) || state.text).replaceAll("\r\n", "\n");
    return h("textarea.data.source", { key: `text ${current}`, "aria-label": "YAML", readonly: !current, spellcheck: "false", autocapitalize: "off", wrap: "off", value, oninput });
  }

  /**
   * @param {Outline} outline
   * @param {Diagnostic[]} problems
   */
  #graph(outline, problems) {
    const wrong = new Set(problems.filter(({ severity }) => severity === "error").map((problem) => this.#owner(problem, outline)));
    const nodes = outline.nodes((entry) => wrong.has(entry));
    const editing = { move: this.#move, connect: this.#connect, remove: this.#remove };
    return h("div.stage", null,
      this.#canvas.view({ nodes, boxes: arrange(nodes, this.file.state.positions).boxes, selection: this.#selection, select: this.#select, editing }),
      !nodes.length && h("p.hint", null, "Add a first step with the buttons above."));
  }

  /**
   * @param {Outline} outline
   * @returns {Child}
   */
  #inspector(outline) {
    const { step = "", edge } = this.#selection;
    const entry = outline.entries.get(step);
    /** @type {(title: string) => Child} */
    const top = (title) => h("header.actions", null,
      h("h2.grow", null, title),
      h("button.link", { onclick: () => this.#select({}) }, "Workflow settings"),
      h("button.danger", { onclick: this.#remove }, "Delete"));
    if (edge) return [top("Edge"), h("p", null, h("code", null, edge[1]), " runs after ", h("code", null, edge[0]), ".")].flat();
    if (!entry) {
      const form = new Form(outline.workflow, (change, gesture) => this.#edit(({ workflow }) => change(workflow), gesture));
      return [h("h2", null, "Workflow"), h("div.stack", null, workflowFields(form, this.#catalogue))];
    }
    const form = new Form(entry.step, (change, gesture) => this.#editStep(step, ({ step }) => change(step), `${step} ${gesture}`));
    return h("div.stack", null, top("Step"), stepFields(form, entry, outline, this.#catalogue, {
      setKind: (kind) => this.#editStep(step, (entry, outline) => outline.setKind(entry, kind)),
      setAfter: (after) => this.#editStep(step, (entry, outline) => outline.setAfter(entry, after)),
      rename: (id) => this.#editStep(step, (entry, outline, positions) => {
        outline.rename(entry, id);
        if (Object.hasOwn(positions, step)) positions[id] = positions[step];
        delete positions[step];
        if (this.#selection.step === step) this.#selection = { step: id };
      }),
    }));
  }
}

/** @param {number} line From 1. */
function selectLine(line) {
  const area = /** @type {HTMLTextAreaElement} */ (document.querySelector("textarea.source"));
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
  area.focus();
  area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  area.scrollTop = ((line - 1) / lines.length) * area.scrollHeight - area.clientHeight / 2;
}
