// A workflow's steps and their order, read from its file's data and written straight back to it. The canvas and the
// inspector both go through here, and whatever else the file holds is never looked at.

import { ancestors } from "../layout.js";

/** @import { GraphNode } from "../layout.js" */
/** @import { Yaml } from "../types.js" */

/**
 * @typedef {object} Entry
 * @property {string} id
 * @property {Yaml} step
 * @property {Yaml[]} siblings The list that it is in.
 * @property {Entry | undefined} parent
 * @property {string} path As diagnostics name it, from the workflow.
 * @property {string[]} after
 * @property {string[]} implied What `after` is when it is not written.
 */

const PROCESS = ["environment", "max_runtime", "env", "github", "output"];
const EACH = ["for_each", "max_items", "max_parallel"];
/** @type {Record<string, { keys: string[], start: Yaml }>} The keys of each kind, and those that it cannot do without. */
export const KINDS = {
  agent: {
    keys: [...PROCESS, ...EACH, "agent", "prompt", "idle_timeout", "allow_outputs", "auto_archive", "title", "budget_usd", "tools", "session", "fallback"],
    start: { prompt: "${{ paseo.prompt }}\n\nWhen you are done, call hub.finish_execution.\n" },
  },
  command: { keys: [...PROCESS, ...EACH, "run", "stdin", "allow_failure", "repeatable"], start: { run: "" } },
  decision: {
    keys: ["title", "body", "role", "approvals", "allow_requester", "due", "escalate_to", "on_reject", "loop_to", "loop_max"],
    start: { title: "Go on?" },
  },
  gate: { keys: ["gate", "feedback", "sleep", "loop_to", "loop_max"], start: { gate: "" } },
  write: { keys: ["action", "with", "requires_decision", "effect_key"], start: { action: "git.push" } },
  parallel: { keys: ["steps", "join"], start: { steps: [] } },
  call: { keys: [...EACH, "workflow", "with"], start: { workflow: "" } },
};

/**
 * @param {unknown} value
 * @returns {value is Yaml}
 */
export const isMap = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @type {(value: unknown) => string[]} A key that takes one name or a list of them. */
export const names = (value) => [value ?? []].flat().map(String);

/** @param {Yaml} step */
export const kindOf = (step) => String(step.kind ?? "agent");

export class Outline {
  /** @type {Map<string, Entry>} In file order. */
  entries = new Map();
  /** @type {Yaml} */
  workflow;

  /** @param {Yaml} workflow */
  constructor(workflow) {
    this.workflow = workflow;
    this.#read(workflow, undefined);
  }

  /**
   * @param {Yaml} holder
   * @param {Entry | undefined} parent
   */
  #read(holder, parent) {
    const siblings = Array.isArray(holder.steps) ? holder.steps : [];
    siblings.forEach((step, index) => {
      if (!isMap(step) || typeof step.id !== "string" || this.entries.has(step.id)) return;
      const implied = parent ? [] : names(siblings[index - 1]?.id);
      const path = `${parent ? `${parent.path}.` : ""}steps[${index}]`;
      const entry = { id: step.id, step, siblings, parent, path, implied, after: "after" in step ? [...new Set(names(step.after))] : implied };
      this.entries.set(step.id, entry);
      this.#read(step, entry);
    });
  }

  /**
   * @param {(entry: Entry) => boolean} [isWrong]
   * @returns {GraphNode[]}
   */
  nodes(isWrong = () => false) {
    return [...this.entries.values()].map((entry) => {
      const { id, step, parent, after } = entry;
      const kind = kindOf(step);
      const agent = kind === "agent" && (step.agent ?? this.workflow.defaults?.agent);
      const detail = [agent, step.role, step.action, step.workflow].find((text) => typeof text === "string" && !text.includes("$"));
      const note = [isWrong(entry) ? "has a problem" : kind, detail].filter(Boolean).join(" · ");
      return { id, parent: parent?.id ?? null, after, loopTo: step.loop_to, note, tone: isWrong(entry) ? "bad" : kind === "decision" ? "asks" : "quiet" };
    });
  }

  /**
   * The steps that are done before this one starts, in file order.
   * @param {Entry} entry
   */
  ancestors(entry) {
    const before = ancestors(this.nodes(), entry.id);
    return [...this.entries.values()].filter((other) => before.has(other.id) && other !== entry);
  }

  /**
   * @param {Entry} entry
   * @param {string[]} after
   */
  setAfter({ step, implied }, after) {
    if ("after" in step || after.join() !== implied.join()) step.after = after;
  }

  /**
   * @param {string} kind
   * @param {Entry | undefined} anchor The step that it follows, or the parallel that it joins.
   * @returns {string} Its id.
   */
  add(kind, anchor) {
    const inside = anchor && kindOf(anchor.step) === "parallel" && kind !== "parallel";
    const holder = (inside ? anchor : anchor?.parent)?.step ?? this.workflow;
    let id = kind;
    for (let number = 2; this.entries.has(id); number++) id = `${kind}-${number}`;
    const step = { id, ...(kind !== "agent" && { kind }), ...structuredClone(KINDS[kind].start) };
    if (!Array.isArray(holder.steps)) holder.steps = [];
    holder.steps.push(step);
    const added = /** @type {Entry} */ (new Outline(this.workflow).entries.get(id));
    if (anchor && !inside) this.setAfter(added, [anchor.id]);
    return id;
  }

  /**
   * What followed the step then follows what it followed, so that no order is lost.
   * @param {Entry} gone
   */
  remove(gone) {
    gone.siblings.splice(gone.siblings.indexOf(gone.step), 1);
    for (const entry of new Outline(this.workflow).entries.values()) {
      const before = this.entries.get(entry.id)?.after ?? [];
      const after = [...new Set(before.flatMap((id) => (id === gone.id ? gone.after : id)))].filter((id) => id !== entry.id);
      if (after.join() !== entry.after.join()) this.setAfter(entry, after);
    }
  }

  /**
   * @param {Entry} entry
   * @param {string} kind
   */
  setKind({ step }, kind) {
    for (const key of KINDS[kindOf(step)]?.keys ?? []) if (!KINDS[kind].keys.includes(key)) delete step[key];
    if (kind === "agent") delete step.kind;
    else step.kind = kind;
    for (const [key, value] of Object.entries(KINDS[kind].start)) step[key] ??= structuredClone(value);
  }

  /**
   * Gives a step another id, and with it everything that refers to it.
   * @param {Entry} entry
   * @param {string} id
   */
  rename({ id: old, step }, id) {
    const literally = old.replace(/[^\w]/g, "\\$&");
    const reference = new RegExp(`(?<![\\w.-])(steps(?:\\.|\\[['"]))${literally}(?![\\w-])`, "g");
    const inExpression = (/** @type {string} */ text) => text.replace(reference, `$1${id}`);
    /** @type {(holder: Yaml, bare: (key: string) => boolean) => void} */
    const visit = (holder, bare) => {
      for (const [key, value] of Object.entries(holder)) {
        if (typeof value === "string") holder[key] = bare(key) ? inExpression(value) : value.replace(/\$\{\{.*?\}\}|\$<<.*?>>/gs, inExpression);
        else if (typeof value === "object" && value) visit(value, (inner) => key === "values" || ["if", "gate", "for_each"].includes(inner));
      }
    };
    visit(this.workflow, () => false);
    for (const { step } of this.entries.values()) {
      for (const key of ["after", "loop_to", "requires_decision", "session"]) {
        if (step[key] === old) step[key] = id;
        else if (Array.isArray(step[key])) step[key] = step[key].map((name) => (name === old ? id : name));
      }
    }
    step.id = id;
  }
}
