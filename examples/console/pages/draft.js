// An agent's draft, for an admin to read before it can run.

import { Live, call } from "../api.js";
import { Canvas } from "../canvas.js";
import { h } from "../dom.js";
import { Outline } from "../editor/outline.js";
import { arrange } from "../layout.js";
import { Action, badge, diagnostics, failure, heading, loaded, notice, section } from "../ui.js";

/** @import { Diagnostic, Page, Visit, Yaml } from "../types.js" */

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function draft({ id }) {
  const path = `drafts/${encodeURIComponent(id)}`;
  /**
   * It is read once, and activated by version, so what comes into force is what was on the page.
   * @type {Live<{ text: string, version: string, document: Yaml | null, diagnostics: Diagnostic[], report: string | null }>}
   */
  const live = new Live(() => call("GET", path));
  const canvas = new Canvas();
  const action = new Action();
  /** @type {(method: string, path: string, body?: object) => Promise<void>} */
  const settle = (method, path, body) => action.run(() => call(method, path, body).then(() => (location.hash = "#/workflows")));

  return {
    title: () => id,
    view: () => loaded(live, ({ text, version, document, diagnostics: problems, report }) => {
      const nodes = new Outline(document ?? {}).nodes(() => false);
      const broken = problems.some(({ severity }) => severity === "error");
      return [
        heading([id, badge("waiting", "Draft")],
          h("button.danger", { disabled: action.busy, onclick: () => confirm("Delete this draft?") && settle("DELETE", path) }, "Discard"),
          h("button.primary", { disabled: action.busy || broken, onclick: () => settle("POST", `${path}/activate`, { version }) }, "Activate")),
        h("p.muted", null, "An agent wrote this. It can use only the project's named agents, and does nothing until it is activated."),
        failure(action.error),
        problems.length > 0 && notice(broken ? "bad" : "waits", diagnostics(problems)),
        report && h("div.card.whole", null, section("What it can do", h("pre.data.columns", { tabindex: 0 }, report))),
        h("div.card.split", null,
          canvas.view({ nodes, boxes: arrange(nodes, {}).boxes, selection: {}, select() {} }),
          h("div.panel.stack.whole", null, section("The file", h("pre.data", { tabindex: 0 }, text)))),
      ];
    }),
  };
}
