// The form beside the canvas: the selected step, or else the workflow itself.

import { h } from "../dom.js";
import { words } from "../format.js";
import { checkbox, field, select } from "../ui.js";
import { fixed } from "./form.js";
import { KINDS, isMap, kindOf } from "./outline.js";

/** @import { Child } from "../dom.js" */
/** @import { Catalogue } from "../types.js" */
/** @import { Form } from "./form.js" */
/** @import { Entry, Outline } from "./outline.js" */

/** In a long workflow only the nearest steps get chips. */
const STEPS_WITH_CHIPS = 12;

/**
 * @param {Form} form
 * @param {Catalogue} catalogue
 * @returns {Child}
 */
export function workflowFields(form, { agents, environments }) {
  /** @type {(name: string) => (text: string) => unknown} */
  const typed = (name) => (text) => {
    const type = form.get(["inputs", name, "type"]);
    if (type === "number" && Number.isFinite(Number(text))) return Number(text);
    return type === "boolean" && ["true", "false"].includes(text) ? text === "true" : text;
  };
  const events = (/** @type {string} */ text) => (text.includes(",") ? text.split(",").map((event) => event.trim()).filter(Boolean) : text.trim());
  return [
    form.text("Name", ["name"]),
    form.text("Starts on", ["on"], { read: events, placeholder: "By hand only", hint: "Events such as manual.run or slack.mention." }),
    form.get(["on"]) !== undefined && form.list("Who may start it", ["filters", "from_users"]),
    form.text("Longest working time", ["max_runtime"], { placeholder: "2h" }),
    h("div.pair", null, form.choice("Default agent", ["defaults", "agent"], agents), form.choice("Default environment", ["defaults", "environment"], environments)),
    form.map("Roles", "role", "roles", [], (name) => form.list(`People in ${name}`, ["roles", name], { blank: [] })),
    form.map("Inputs", "input", "inputs", { type: "string" }, (name) => [
      field(`Type of ${name}`, select(["string", "number", "boolean"], String(form.get(["inputs", name, "type"])), (type) => form.set(["inputs", name, "type"], type))),
      form.list(`Choices of ${name}`, ["inputs", name, "choices"], { hint: "Separated by commas. With none, anything goes.", read: typed(name) }),
      form.text(`Default of ${name}`, ["inputs", name, "default"], { read: typed(name) }),
      form.flag(`${name} is required`, ["inputs", name, "required"]),
    ]),
    form.rest("steps"),
  ];
}

/**
 * @param {Form} form
 * @param {Entry} entry
 * @param {Outline} outline
 * @param {Catalogue} catalogue
 * @param {{ rename: (id: string) => void, setKind: (kind: string) => void, setAfter: (after: string[]) => void }} change
 * @returns {Child}
 */
export function stepFields(form, entry, outline, catalogue, change) {
  /** @param {Event} event */
  const rename = (event) => {
    const input = /** @type {HTMLInputElement} */ (event.target);
    const taken = input.value !== entry.id && outline.entries.has(input.value);
    input.setCustomValidity(taken ? "Another step has this id." : "");
    if (input.reportValidity() && input.value !== entry.id) change.rename(input.value);
  };
  const peers = [...outline.entries.values()].filter((other) => other.siblings === entry.siblings && other !== entry).map(({ id }) => id);
  const chips = chipsFor(entry, outline);
  return [
    h("div.pair", null,
      field("Id", h("input", { required: true, pattern: "[a-z][a-z0-9_\\-]*", title: "Lower-case letters, digits, - and _", autocapitalize: "off", value: entry.id, onchange: rename })),
      field("Kind", select(Object.keys(KINDS).map((kind) => /** @type {[string, string]} */ ([kind, words(kind)])), kindOf(entry.step), change.setKind))),
    h("fieldset", null,
      h("legend", null, "Runs after"),
      h("div.checks", null, [...new Set([...peers, ...entry.after])].map((id) =>
        checkbox(id, entry.after.includes(id), (on) => change.setAfter(on ? [...entry.after, id] : entry.after.filter((other) => other !== id)), { key: id }))),
      !entry.after.length && h("small", null, entry.parent ? `It starts with ${entry.parent.id}.` : "It starts at once.")),
    h("div.stack", { key: kindOf(entry.step) }, kindFields(form, entry, outline, catalogue, chips)),
    form.template("Only if", ["if"], [], { rows: 1, hint: "An expression. The step is skipped when it is false." }),
    form.text("Stage", ["stage"], { hint: "A label for display." }),
    form.rest("id", "kind", "after", "steps"),
  ];
}

/**
 * @param {Form} form
 * @param {Entry} entry
 * @param {Outline} outline
 * @param {Catalogue} catalogue
 * @param {string[]} chips
 * @returns {Child}
 */
function kindFields(form, entry, outline, { agents, environments, workflows }, chips) {
  const { defaults, roles } = outline.workflow;
  const earlier = outline.ancestors(entry);
  /** @type {(key: string) => string} */
  const inherited = (key) => (typeof defaults?.[key] === "string" ? `Default (${defaults[key]})` : "Default");
  const environment = () => form.choice("Environment", ["environment"], environments, inherited("environment"));
  const rewind = () => h("div.pair", null,
    form.choice("Sends work back to", ["loop_to"], earlier.map(({ id }) => id), "Nowhere"),
    form.number("Times at most", ["loop_max"], "2"));
  const given = () => form.map("With", "argument", "with", "", (name) =>
    typeof form.get(["with", name]) === "string" ? form.template(name, ["with", name], chips, { rows: 1 }) : fixed(name, form.get(["with", name])));

  switch (kindOf(entry.step)) {
    case "agent":
      return [
        h("div.pair", null, form.choice("Agent", ["agent"], agents, inherited("agent")), environment()),
        Array.isArray(form.get(["prompt"]))
          ? entry.step.prompt.map((/** @type {any} */ block, /** @type {number} */ index) => typeof block?.text === "string"
            ? form.template(`Prompt, part ${index + 1}`, ["prompt", index, "text"], chips, { rows: 6 })
            : fixed(`Prompt, part ${index + 1}`, block))
          : form.template("Prompt", ["prompt"], chips, { rows: 8 }),
        h("div.pair", null, form.text("Time limit", ["max_runtime"], { placeholder: "2h" }), form.number("Budget in dollars", ["budget_usd"])),
      ];
    case "command": {
      const argv = Array.isArray(form.get(["run"]));
      return [
        environment(),
        argv
          ? form.template("Program and arguments", ["run"], chips, { rows: 4, lines: true, hint: "One to a line." })
          : form.template("Shell command", ["run"], [], { rows: 3, hint: "Results reach a shell only by its standard input." }),
        form.template("Standard input", ["stdin"], chips),
        form.flag("Succeed whatever the exit code", ["allow_failure"]),
        form.flag("Safe to run again after a crash", ["repeatable"]),
      ];
    }
    case "decision": {
      const known = Object.keys(isMap(roles) ? roles : {});
      return [
        form.text("Title", ["title"]),
        form.template("Body", ["body"], chips, { rows: 4 }),
        h("div.pair", null, form.choice("Role", ["role"], known, "Whoever may start it"), form.number("Approvals", ["approvals"], "1")),
        !known.length && h("small", null, "Roles are named in the workflow's settings."),
        form.flag("Whoever started the run may vote", ["allow_requester"], true),
        rewind(),
        form.choice("On rejection", ["on_reject"], ["halt", "rework"], "Default (halt)"),
        h("div.pair", null, form.text("Due in", ["due"], { placeholder: "Never" }), form.choice("Then also ask", ["escalate_to"], known, "Nobody")),
      ];
    }
    case "gate":
      return [form.template("Passes if", ["gate"], chips, { bare: true }), form.template("Feedback", ["feedback"], chips), rewind()];
    case "write":
      return [
        form.text("Action", ["action"]),
        form.choice("Needs the approval of", ["requires_decision"], earlier.filter(({ step }) => kindOf(step) === "decision").map(({ id }) => id)),
        given(),
      ];
    case "parallel":
      return [form.choice("Waits for", ["join"], ["all", "any"], "Default (all)"), h("small", null, "Steps that you add while this is selected go inside it.")];
    case "call":
      return [form.choice("Workflow", ["workflow"], workflows.map(({ name }) => name)), given()];
    default:
      return null;
  }
}

/**
 * What a step can read: the request, and the results of the steps before it.
 * @param {Entry} entry
 * @param {Outline} outline
 */
function chipsFor(entry, outline) {
  const keys = (/** @type {unknown} */ map) => Object.keys(isMap(map) ? map : {});
  const results = outline.ancestors(entry).slice(-STEPS_WITH_CHIPS).flatMap(({ id, step }) => {
    const kind = kindOf(step);
    const known = { command: ["stdout", "exit_code"], decision: ["outcome", "note"] }[kind] ?? [];
    const fields = step.for_each ? [] : step.output ? keys(step.output.schema?.properties) : known;
    const whole = !fields.length && (step.for_each || step.output || ["write", "call"].includes(kind));
    return [
      ...(kind === "agent" && !step.for_each ? [`steps.${id}.text`] : []),
      ...(whole ? [`steps.${id}.outputs`] : []),
      ...fields.map((name) => `steps.${id}.outputs${/^[A-Za-z_][\w-]*$/.test(name) ? `.${name}` : `[${JSON.stringify(name)}]`}`),
    ];
  });
  const loops = [...outline.entries.values()].some(({ step }) => step.loop_to);
  return [
    "paseo.prompt",
    ...keys(outline.workflow.inputs).map((name) => `paseo.inputs.${name}`),
    ...results,
    ...(entry.step.for_each ? ["paseo.item"] : []),
    ...(loops ? ["paseo.loop.feedback"] : []),
  ];
}
