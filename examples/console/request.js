// The card on which a person sees what is asked, and votes.

import { call } from "./api.js";
import { h, withValue } from "./dom.js";
import { count, words } from "./format.js";
import { ancestors } from "./layout.js";
import { Action, badge, failure, field, fold, section, verbatim, when } from "./ui.js";

/** @import { Child } from "./dom.js" */
/** @import { Request, Run, Step } from "./types.js" */

/** @type {Record<string, [button: string, past: string]>} */
const OUTCOMES = {
  approve: ["Approve", "Approved"],
  request_changes: ["Request changes", "Changes requested"],
  reject: ["Reject", "Rejected"],
  cancel: ["Cancel the run", "Cancelled"],
};

/** @param {string} outcome */
const verdict = (outcome) => badge(outcome, OUTCOMES[outcome]?.[1] ?? words(outcome));

/** @param {Request} request */
export const requestKey = (request) => `${request.run} ${request.number}`;

/** @type {Map<string, { note: string, action: Action }>} Kept across pages, so that a look at the run loses no note. */
const ballots = new Map();

/**
 * @param {Request} request
 * @param {object} context
 * @param {boolean} context.mayVote
 * @param {() => Run | undefined} context.run Asked for only when the results are unfolded.
 * @param {() => void} context.voted
 */
export function requestCard(request, { mayVote, run, voted }) {
  const key = requestKey(request);
  const approvals = request.votes.filter((vote) => vote.outcome === "approve").length;
  return h("article.card.request.stack", { key, class: request.closed ? "settled" : "open", "aria-label": request.title },
    h("header", null,
      h("div", null,
        h("h2", null, request.title),
        h("p.muted", null,
          h("a", { href: `#/runs/${request.run}` }, request.workflow), ` · ${request.step} · asked `, when(request.asked_at),
          !request.closed && request.due !== null && [" · due ", when(request.due)],
          request.escalated && " · escalated")),
      request.closed ? verdict(request.closed) : badge("waiting", `${approvals} of ${count(request.approvals, "approval")}`)),
    request.body && verbatim(request.body),
    request.snapshot && section(`Changes${request.snapshot.branch ? ` on ${request.snapshot.branch}` : ""} · ${request.snapshot.commit.slice(0, 10)}`,
      Object.entries(request.snapshot.remotes ?? {}).map(([name, url]) => h("p.muted", null, `The remote ${name} is ${url}`)),
      request.snapshot.diff ? diff(request.snapshot.diff) : h("p.muted", null, "No file has changed.")),
    !request.closed && fold(`results ${key}`, "The results that this covers", () => results(request, run())),
    votes(request),
    failure(ballots.get(key)?.action.error),
    !request.closed && (mayVote ? ballot(request, voted) : h("p.muted", null, waitingFor(request))));
}

/** @param {Request} request */
function waitingFor(request) {
  const left = request.voters.filter((voter) => !request.votes.some((vote) => vote.person === voter));
  return `This is not waiting for you. Who may vote: ${left.join(", ") || "nobody else"}.`;
}

/** @param {Request} request */
export const votes = (request) =>
  request.votes.length > 0 && h("ul.votes", { "aria-label": "Votes" }, request.votes.map((vote) =>
    h("li", null, h("strong", null, vote.person), verdict(vote.outcome), h("small", null, when(vote.at)), vote.note && h("p", null, vote.note))));

/**
 * @param {Request} request
 * @param {() => void} voted
 */
function ballot(request, voted) {
  const key = requestKey(request);
  const state = ballots.get(key) ?? { note: "", action: new Action() };
  ballots.set(key, state);
  /** @param {string} outcome */
  const vote = (outcome) => {
    if (outcome === "cancel" && !confirm("Cancel the whole run?")) return;
    const { step, digest } = request;
    return state.action.run(() => call("POST", `runs/${request.run}/votes`, { step, digest, outcome, note: state.note }).finally(voted));
  };
  /** @type {Record<string, string>} */
  const looks = { approve: "primary", reject: "danger", cancel: "link" };
  const hint = request.outcomes.includes("request_changes") && "If the work is sent back, this is the feedback that it gets.";
  return h("div.stack", { key: "ballot" },
    field("Note", h("textarea", { rows: 2, value: state.note, oninput: withValue((note) => (state.note = note)) }), hint),
    h("div.actions.ballot", null, request.outcomes.map((outcome) =>
      h("button", { class: looks[outcome], disabled: state.action.busy, onclick: () => vote(outcome) }, OUTCOMES[outcome][0]))));
}

/**
 * @param {Request} request
 * @param {Run | undefined} run
 * @returns {Child}
 */
function results(request, run) {
  if (!run) return h("p.muted", null, "Loading…");
  const before = ancestors(run.steps, request.step);
  const groups = new Set(run.steps.map((step) => step.parent));
  const shown = run.steps.filter((step) => before.has(step.id) && !groups.has(step.id) && (step.text || hasOutput(step)));
  if (!shown.length) return h("p.muted", null, "No earlier step has a result.");
  return shown.map((step) => section(step.id, step.text && verbatim(step.text), hasOutput(step) && output(step.outputs)));
}

/** @param {Pick<Step, "outputs">} step */
export const hasOutput = ({ outputs }) => outputs !== null && !(outputs?.constructor === Object && !Object.keys(outputs).length);

/**
 * A result. JSON would fold a log or an essay into one line, so fields like that are shown apart.
 * @param {unknown} value
 */
export function output(value) {
  const fields = value?.constructor === Object ? Object.entries(value) : [];
  const long = fields.filter(([, text]) => typeof text === "string" && text.includes("\n"));
  if (!long.length) return verbatim(value);
  const rest = fields.filter((field) => !long.includes(field));
  return h("div.part", null, rest.length > 0 && verbatim(Object.fromEntries(rest)), long.map(([name, text]) => [h("code.muted", null, name), verbatim(text)]));
}

/** @param {string} text A unified diff. */
function diff(text) {
  /** @type {{ kind: string, text: string }[]} */
  const runs = [];
  let header = true;
  for (const line of text.replace(/\n$/, "").split("\n")) {
    // Inside a hunk, `--- x` is a removed line and not a file's name.
    if (line.startsWith("diff ")) header = true;
    else if (line.startsWith("@@")) header = false;
    const kind = header ? "file" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same");
    const last = runs.at(-1);
    if (last?.kind === kind) last.text += `${line}\n`;
    else runs.push({ kind, text: `${line}\n` });
  }
  return h("pre.diff", { tabindex: 0 }, h("code", null, runs.map((run) => h("span", { class: run.kind }, run.text))));
}
