// What waits for a vote.

import { Live, call, withQuery } from "../api.js";
import { h } from "../dom.js";
import { requestCard, requestKey } from "../request.js";
import { empty, heading, loaded, tabs } from "../ui.js";

/** @import { Page, Request, Run, Visit } from "../types.js" */

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function inbox({ query }) {
  const filter = { all: query.has("all"), before: query.get("before") };
  /**
   * A card keeps its place for as long as the page is open, and new ones go last. Otherwise another request's Approve
   * could slide under a finger.
   * @type {Map<string, Request & { may_vote: boolean }>}
   */
  const cards = new Map();
  /** @type {Map<string, Live<Run>>} */
  const runs = new Map();

  const list = new Live(async () => {
    /** @type {{ requests: (Request & { may_vote: boolean })[], next: string | null }} */
    const page = await call("GET", withQuery("inbox", { ...filter, limit: 20 }));
    const listed = new Set(page.requests.map(requestKey));
    for (const request of page.requests) cards.set(requestKey(request), request);
    await Promise.all([...cards].filter(([key, card]) => !listed.has(key) && !card.closed).map(async ([key, card]) => {
      /** @type {Run} */
      const run = await call("GET", `runs/${card.run}`);
      const now = run.steps.flatMap((step) => step.requests).find(({ number }) => number === card.number);
      cards.set(key, { ...(now ?? { ...card, closed: "withdrawn" }), may_vote: run.may_vote.includes(card.number) });
    }));
    return page;
  });

  /** @param {Request} request */
  const runOf = (request) => {
    const key = requestKey(request);
    if (!runs.has(key)) runs.set(key, new Live(() => call("GET", `runs/${request.run}`)));
    return runs.get(key)?.value;
  };

  return {
    title: () => "Inbox",
    update: ({ type }) => ["request", "refresh"].includes(type) && list.refresh(),
    view: () => h("div.narrow.stack", null,
      heading("Inbox"),
      h("div.toolbar", null, tabs([["Waiting for me", "#/inbox", !filter.all], ["Everyone's", "#/inbox?all", filter.all]])),
      loaded(list, ({ next }) => [
        cards.size
          ? [...cards.values()].map((card) => requestCard(card, { mayVote: card.may_vote, run: () => runOf(card), voted: () => list.refresh() }))
          : empty(filter.all ? "Nothing is waiting" : "Nothing is waiting for you", "When a run needs a decision, it appears here at once."),
        next && h("div.actions.pager", null, h("a.button", { href: withQuery("#/inbox", { ...filter, before: next }) }, "Older")),
      ])),
  };
}
