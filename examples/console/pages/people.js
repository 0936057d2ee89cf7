// Who can sign in or call the API.

import { Live, call } from "../api.js";
import { h, withValue } from "../dom.js";
import { Action, badge, checkbox, failure, field, heading, loaded, notice, when } from "../ui.js";

/** @import { Page, Token, Visit } from "../types.js" */

/** @type {Record<string, string>} */
const KINDS = { api: "API token", link: "Unused link", session: "Browser" };

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function people({ me }) {
  /** @type {Live<{ tokens: Token[] }>} */
  const list = new Live(() => call("GET", "tokens"));
  const action = new Action();
  const form = { person: "", admin: false };
  /** @type {{ token: Token, url: string } | undefined} */
  let link;

  /** @param {Event} event */
  function invite(event) {
    event.preventDefault();
    return action.run(async () => {
      link = await call("POST", "sign-in-links", { ...form, person: form.person.trim() });
      Object.assign(form, { person: "", admin: false });
      list.refresh();
    });
  }

  /** @param {Token} token */
  const revoke = (token) => action.run(() => call("DELETE", `tokens/${token.id}`).finally(() => list.refresh()));

  /** @param {Token} token */
  const row = (token) => h("li.row", { key: token.id },
    h("div.grow", null,
      h("p", null, h("strong", null, token.person), " ", token.admin && badge("", "Admin")),
      h("small", null, `${token.id === me.id ? "This browser" : KINDS[token.kind]} · made `, when(token.created_at),
        token.expires_at !== null && [" · expires ", when(token.expires_at)])),
    token.id !== me.id && h("button.danger", { "aria-label": `Revoke ${token.person}: ${KINDS[token.kind]}`, onclick: () => revoke(token) }, "Revoke"));

  const selectAll = (/** @type {Event} */ event) => /** @type {HTMLInputElement} */ (event.target).select();
  return {
    title: () => "People",
    update: ({ type }) => type === "refresh" && list.refresh(),
    view: () => h("div.narrow.stack", null,
      heading("People"),
      loaded(list, ({ tokens }) => [
        h("form.card.stack", { onsubmit: invite },
          h("h2", null, "Let someone in"),
          field("Name", h("input", { required: true, autocapitalize: "off", value: form.person, oninput: withValue((name) => (form.person = name)) }), "As your workflows' roles name them."),
          checkbox("Admin: may edit workflows, and so run commands on this machine", form.admin, (admin) => (form.admin = admin)),
          h("div.actions", null, h("button.primary", { disabled: action.busy }, "Make a sign-in link")),
          link && notice("good", field(`Link for ${link.token.person}`,
            h("input", { key: link.url, readonly: true, value: link.url, onfocus: selectAll, mounted: (/** @type {HTMLElement} */ it) => it.focus() }),
            "It works once, within a day, for whoever opens it. Send it privately."))),
        failure(action.error),
        h("ul.card.rows", { "aria-label": "Access" }, tokens.map(row)),
      ])),
  };
}
