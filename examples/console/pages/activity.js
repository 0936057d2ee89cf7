// Runs, and events that started none.

import { Live, call, withQuery } from "../api.js";
import { h } from "../dom.js";
import { sentence, words } from "../format.js";
import { badge, code, empty, heading, loaded, select, tabs, when } from "../ui.js";

/** @import { Catalogue, DroppedEvent, Page, RunListing, Visit } from "../types.js" */

const STATUSES = ["running", "waiting", "suspended", "succeeded", "failed", "timed_out", "halted", "cancelled", "rejected"];
/** @type {Record<string, string>} */
const REASONS = {
  no_project_route: "Nothing listens to where it came from",
  configuration_unavailable: "Its connection was not ready",
  no_trigger_for_source: "No workflow starts on this event",
  trigger_filters_rejected: "Filters ruled it out",
};

/** @param {boolean} runs */
const kinds = (runs) => tabs([["Runs", "#/", runs], ["Dropped events", "#/dropped", !runs]]);

/**
 * @param {string} path
 * @param {Record<string, string | null>} filter
 * @param {string | null} next
 */
const pager = (path, filter, next) =>
  (filter.before || next) && h("div.actions.pager", null,
    filter.before && h("a.button", { href: withQuery(path, { ...filter, before: null }) }, "Newest"),
    next && h("a.button", { href: withQuery(path, { ...filter, before: next }) }, "Older"));

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function activity({ query }) {
  const filter = { workflow: query.get("workflow"), status: query.get("status"), before: query.get("before") };
  /** @type {Live<{ runs: RunListing[], next: string | null }>} */
  const list = new Live(() => call("GET", withQuery("runs", filter)), 700);
  /** @type {Live<Catalogue>} */
  const catalogue = new Live(() => call("GET", "workflows"));
  const narrow = (/** @type {string} */ name) => (/** @type {string} */ value) =>
    (location.hash = withQuery("#/", { ...filter, before: null, [name]: value }));

  /** @param {RunListing} run */
  const row = (run) => h("li", { key: run.id }, h("a.row.run-row", { href: `#/runs/${run.id}` },
    h("span", null, badge(run.status)),
    h("strong.clip", null, run.workflow),
    h("span.clip.muted.preview", null, run.preview),
    h("small", null, when(run.created_at))));

  const nothing = () => Object.values(filter).some(Boolean)
    ? empty("No run matches", h("a", { href: "#/" }, "Show all runs"))
    : empty("No runs yet", "Runs appear here as they start. ", h("a", { href: "#/workflows" }, "Start a workflow"), " to see one.");

  return {
    title: () => "Activity",
    update: ({ type }) => ["run", "refresh"].includes(type) && list.refresh(),
    view: () => [
      heading("Activity"),
      h("div.toolbar", null, kinds(true), h("div.actions", null,
        select([["", "All workflows"], ...(catalogue.value?.workflows.map(({ name }) => name) ?? [])], filter.workflow ?? "", narrow("workflow"), { "aria-label": "Workflow" }),
        select([["", "Any state"], ...STATUSES.map((status) => /** @type {[string, string]} */ ([status, words(status)]))], filter.status ?? "", narrow("status"), { "aria-label": "State" }))),
      loaded(list, ({ runs, next }) => [runs.length ? h("ul.card.rows", null, runs.map(row)) : nothing(), pager("#/", filter, next)]),
    ],
  };
}

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function dropped({ query }) {
  const filter = { reason: query.get("reason"), before: query.get("before") };
  /** @type {Live<{ events: DroppedEvent[], next: string | null }>} */
  const list = new Live(() => call("GET", withQuery("dropped-events", filter)), 700);

  /** @param {DroppedEvent} event */
  const row = (event) => h("li.row", { key: event.id },
    h("div.grow", null,
      h("p", null, h("strong", null, event.events.join(", ")), event.sender && h("span.muted", null, ` from ${event.sender}`)),
      h("p", null, REASONS[event.reason] ?? words(event.reason)),
      event.detail && h("p.muted", null, code(sentence(event.detail))),
      event.unmatched.filter(({ why }) => why !== event.detail).map(({ workflow, why }) => h("p.muted", null, `${workflow}: `, code(why)))),
    h("small", null, when(event.created_at)));

  return {
    title: () => "Dropped events",
    update: ({ type }) => type === "refresh" && list.refresh(),
    view: () => [
      heading("Activity"),
      h("div.toolbar", null, kinds(false), h("div.actions", null,
        select([["", "Any reason"], ...Object.entries(REASONS)], filter.reason ?? "", (reason) => (location.hash = withQuery("#/dropped", { reason })), { "aria-label": "Reason" }))),
      loaded(list, ({ events, next }) => [
        events.length ? h("ul.card.rows", null, events.map(row)) : empty("No dropped events", "When a message or a webhook starts no run, the reason is listed here."),
        pager("#/dropped", filter, next),
      ]),
    ],
  };
}
