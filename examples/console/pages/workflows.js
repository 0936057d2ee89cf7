// The project's workflows, agents' drafts and the presets.

import { Live, call, withQuery } from "../api.js";
import { h, withValue } from "../dom.js";
import { count } from "../format.js";
import { Action, badge, code, diagnostics, dialog, empty, failure, field, heading, loaded, notice, select } from "../ui.js";

/** @import { Catalogue, Input, Page, Visit, Workflow } from "../types.js" */

/** @typedef {{ name: string, about: string, added: boolean }} Preset */

const SHOWN_AT_ONCE = 100;

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function workflows({ me }) {
  /** @type {Live<Catalogue & { presets: Preset[], drafts: { name: string }[] }>} */
  const live = new Live(async () => {
    const parts = await Promise.all((me.admin ? ["workflows", "presets", "drafts"] : ["workflows"]).map((path) => call("GET", path)));
    return Object.assign({ presets: [], drafts: [] }, ...parts);
  });
  const adding = new Action();
  /** @type {ReturnType<typeof starter> | undefined} */
  let starting;
  let search = "";
  let chosen = "";

  /** @param {Workflow} workflow */
  const row = (workflow) => h("li.row", { key: workflow.name },
    h("div.grow", null,
      h("p", null, h("strong", null, workflow.name), " ", !workflow.enabled && badge("", "Disabled")),
      h("small", null, `${count(workflow.steps, "step")} · ${workflow.on.join(", ") || "started by hand"}`)),
    h("div.actions", null,
      me.admin && workflow.file && h("a.button", { href: withQuery("#/edit", { file: workflow.file, workflow: workflow.name }), "aria-label": `Edit ${workflow.name}` }, "Edit"),
      workflow.may_start && workflow.enabled && h("button", { "aria-label": `Run ${workflow.name}`, onclick: () => (starting = starter(workflow, () => (starting = undefined))) }, "Run")));

  /** @param {Preset} preset */
  function presetCard({ name, about, added }) {
    const add = () => adding.run(() => call("POST", `presets/${(chosen = name)}`).finally(() => live.refresh()));
    return h("li.card.stack", { key: name },
      h("strong", null, name),
      h("p.muted.grow", null, code(about)),
      chosen === name && failure(adding.error),
      h("div.actions", null, added ? badge("succeeded", "Added") : h("button", { "aria-label": `Add ${name}`, disabled: adding.busy, onclick: add }, "Add")));
  }

  return {
    title: () => "Workflows",
    update: ({ type }) => type === "refresh" && live.refresh(),
    view: () => loaded(live, ({ workflows, problems, presets, drafts, layout }) => {
      const found = workflows.filter(({ name }) => name.includes(search.trim().toLowerCase()));
      const open = (/** @type {{ file: string }} */ { file }) => (location.hash = withQuery("#/edit", { file }));
      return [
        heading("Workflows",
          workflows.length > 12 && h("input", { type: "search", "aria-label": "Find a workflow", placeholder: "Find", value: search, oninput: withValue((text) => (search = text)) }),
          me.admin && ["bundle", "single-file"].includes(layout ?? "") && h("a.button.primary", { href: "#/edit" }, "New workflow")),
        problems.length > 0 && notice("waits", h("p", null, "The files have problems, so their last good version is still in force."), diagnostics(problems, open)),
        drafts.length > 0 && h("section.stack", null,
          h("h2", null, "Drafts from agents"),
          h("ul.card.rows", null, drafts.map(({ name }) => h("li.row", { key: name },
            h("div.grow", null, h("p", null, h("strong", null, name)), h("small", null, "It cannot run until an admin activates it.")),
            h("a.button", { href: `#/drafts/${name}`, "aria-label": `Review ${name}` }, "Review")))),
          h("h2", null, "In force")),
        found.length ? h("ul.card.rows", null, found.slice(0, SHOWN_AT_ONCE).map(row)) : empty(search ? "No workflow matches" : "No workflows yet", !search && "An admin can add a preset, or build one in the editor."),
        found.length > SHOWN_AT_ONCE && h("p.muted", null, `${found.length - SHOWN_AT_ONCE} more: find one by its name.`),
        presets.length > 0 && layout === "bundle" && h("section.stack", null,
          h("h2", null, "Presets"),
          h("ul.tiles", null, presets.map(presetCard))),
        starting?.(),
      ];
    }),
  };
}

/**
 * The form that starts a run, made from the workflow's inputs.
 * @param {Workflow} workflow
 * @param {() => void} onclose
 */
export function starter(workflow, onclose) {
  const action = new Action();
  // If the answer is lost and the person tries again, the key makes it the same run.
  let key = randomKey();
  let message = "";
  const typed = new Map(workflow.inputs.map((input) => [input.name, String(input.default ?? "")]));
  const changed = () => (key = randomKey());

  const onsubmit = () => action.run(async () => {
    const inputs = Object.fromEntries(workflow.inputs.flatMap(({ name, type }) => {
      const text = typed.get(name);
      return text ? [[name, type === "string" ? text : type === "number" ? Number(text) : text === "true"]] : [];
    }));
    location.hash = `#/runs/${(await call("POST", "runs", { workflow: workflow.name, message, inputs, key })).id}`;
  });

  /** @param {Input} input */
  function control({ name, type, required, choices, default: fallback }) {
    const value = typed.get(name) ?? "";
    const set = (/** @type {string} */ text) => (typed.set(name, text), changed());
    const options = choices.length ? choices.map(String) : type === "boolean" ? ["true", "false"] : undefined;
    const optional = !required && fallback === null;
    return field(name, options
      ? select(fallback === null ? ["", ...options] : options, value, set, { required })
      : h("input", { type: type === "number" ? "number" : "text", step: "any", required, value, oninput: withValue(set) }), optional && "Optional");
  }

  return () => dialog(`Run ${workflow.name}`, { submit: "Start", busy: action.busy, onsubmit, onclose },
    field("Message", h("textarea", { rows: 4, value: message, oninput: withValue((text) => ((message = text), changed())) }), "What the agents are asked to do."),
    workflow.inputs.map(control),
    failure(action.error));
}
