// One run, live.

import { Live, call } from "../api.js";
import { Canvas } from "../canvas.js";
import { afterDrawing, h, redrawLater } from "../dom.js";
import { count, dollars, duration, plain, sentence, words } from "../format.js";
import { arrange } from "../layout.js";
import { hasOutput, output, requestCard, votes } from "../request.js";
import { Action, badge, code, facts, failure, fold, heading, loaded, notice, section, select, tone, verbatim, when } from "../ui.js";

/** @import { Child } from "../dom.js" */
/** @import { Agent, Execution, Page, Run, Step, Update, Visit } from "../types.js" */

/** How much of a step's streamed activity is kept. */
const ACTIVITY_KEPT = 20_000;
const LAUNCHES_AT_A_TIME = 20;

/** @param {Run} run */
const isOver = (run) => !["running", "waiting", "suspended"].includes(run.status);

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function run({ id }) {
  const path = `runs/${encodeURIComponent(id)}`;
  /** @type {Live<Run & { graph: ReturnType<typeof graphOf> }>} */
  const live = new Live(() => call("GET", path).then((run) => ({ ...run, graph: graphOf(run) })));
  const canvas = new Canvas();
  const action = new Action();
  /** @type {Map<string, string>} */
  const activity = new Map();
  /** @type {Map<string, string | undefined>} */
  const statuses = new Map();
  /** @type {Set<number>} A request that is withdrawn while on the page stays, so that another cannot take its place unnoticed. */
  const seen = new Set();
  /** @type {string | undefined} Until a step is picked, the page follows the work. */
  let picked;
  let followed = "";
  let launches = LAUNCHES_AT_A_TIME;

  /** @type {(verb: string, body?: object) => Promise<void>} */
  const steer = (verb, body) => action.run(() => call("POST", `${path}/${verb}`, body).finally(() => live.refresh()));
  /** @type {(label: string, onclick: () => unknown, look?: string) => Child} */
  const button = (label, onclick, look) => h("button", { key: label, class: look, disabled: action.busy, onclick }, label);

  /** @param {Update} update */
  function update({ type, run, step = "", status, activity: sign }) {
    if (type !== "refresh" && run !== id) return;
    if (type === "step") {
      // What an earlier attempt did is not this one's.
      if (statuses.get(step) !== status && ["pending", "running"].includes(status ?? "")) activity.delete(step);
      statuses.set(step, status);
    }
    if (!sign) return void live.refresh();
    const before = activity.get(step) ?? "";
    const text = sign.kind === "tool" ? `${/[^\n]$/.test(before.slice(-1)) ? "\n" : ""}▸ ${sign.text}\n` : (sign.text ?? "");
    activity.set(step, (before + text).slice(-ACTIVITY_KEPT));
    redrawLater();
  }

  /**
   * @param {Run} run
   * @param {Step} step
   */
  function stepPanel(run, step) {
    const latest = step.executions.at(-1);
    const single = latest?.item === null && latest.pass === step.pass ? latest : undefined;
    const others = step.executions.filter((launch) => launch !== single).reverse();
    const costs = step.executions.flatMap((launch) => launch.usage?.cost_usd ?? []);
    const settled = step.requests.filter((request) => request.closed).reverse();
    const streamed = activity.get(step.id);
    const retriable = run.may_steer && isOver(run) && run.status !== "rejected" && step.status !== "pending";
    return h("div.panel.stack", { role: "region", "aria-label": "Step" },
      h("header.actions", null,
        select(run.steps.map(({ id }) => id), step.id, (id) => (picked = id), { class: "title", "aria-label": "Step to show" }),
        badge(step.status)),
      why(step, step.until !== null && [" Until ", when(step.until), "."]),
      facts([
        ["Kind", step.kind], ["Stage", step.stage], ["Agent", step.agent && agentName(step.agent)], ["Environment", step.environment],
        ["Pass", step.status !== "pending" && step.pass], ["Attempt", step.attempt > 0 && step.attempt],
        ["Time", latest ? duration(sum(step.executions.map(elapsed))) : null], ["Cost", costs.length > 0 && dollars(sum(costs))],
      ]),
      step.status === "pending" && h("p.muted", null, isOver(run) ? "It never started." : `It starts after ${step.after.join(", ") || step.parent || "the run does"}.`),
      (streamed || (step.status === "running" && latest)) && section("Activity",
        h("div.stream", { tabindex: 0 }, h("pre", null, streamed || "Nothing since this page was opened."))),
      work({ ...step, replies: single?.replies ?? [], notes: single?.notes ?? [] }),
      settled.length > 0 && section("Decisions", settled.map((request) =>
        h("div.stack", { key: request.number }, h("p", null, request.title, !request.votes.length && ` (${request.closed})`), votes(request)))),
      others.length > 0 && section(single ? "Earlier launches" : "Launches",
        others.slice(0, launches).map(launchFold),
        others.length > launches && h("button.link", { onclick: () => (launches *= 5) }, `Show more of ${others.length}`)),
      retriable && h("div.actions", null, button("Retry from this step", () => steer("retry", { from: step.id }))));
  }

  return {
    title: () => live.value?.workflow ?? "Run",
    follow: /^[0-9a-f-]{36}$/.test(id) ? id : undefined,
    update,
    view: () => loaded(live, (run) => {
      const step = run.steps.find(({ id }) => id === picked) ?? mostTelling(run);
      if (step && step.id !== followed) {
        followed = step.id;
        afterDrawing(() => canvas.reveal(followed));
      }
      const open = run.steps.flatMap((step) => step.requests).filter((request) => !request.closed);
      open.forEach(({ number }) => seen.add(number));
      const cards = run.steps.flatMap((step) => step.requests).filter(({ number, closed }) => seen.has(number) && (!closed || (closed === "withdrawn" && open.length)));
      const failed = isOver(run) && !["succeeded", "rejected"].includes(run.status);
      return [
        heading([run.workflow, badge(run.status)], run.may_steer && [
          run.status === "suspended" && button("Resume", () => steer("resume"), "primary"),
          failed && button("Retry", () => steer("retry"), "primary"),
          !isOver(run) && button("Cancel run", () => confirm("Cancel this run? Its agents are stopped.") && steer("cancel"), "danger"),
        ].flat()),
        facts([
          ["Started", when(run.created_at)], ["By", run.requester], ["Event", run.event],
          ["Time", duration((isOver(run) ? run.updated_at : Date.now()) - run.created_at)],
          ["Cost", run.cost_usd !== null && dollars(run.cost_usd)], ["Run", h("code", null, run.id)],
        ]),
        failure(action.error),
        !open.length && why(run),
        h("div.stack", { hidden: !open.length }, cards.map((request) =>
          requestCard(request, { mayVote: run.may_vote.includes(request.number), run: () => run, voted: () => live.refresh() }))),
        step && h("div.card.split", null,
          canvas.view({ ...run.graph, selection: { step: step.id }, select: ({ step }) => (picked = step) }),
          stepPanel(run, step)),
        h("div.card.stack", { role: "region", "aria-label": "Request and replies" },
          section("Request", run.prompt ? verbatim(run.prompt) : h("p.muted", null, "It came with no message.")),
          Object.keys(run.inputs).length > 0 && facts(Object.entries(run.inputs).map(([name, value]) => [name, plain(value)])),
          run.replies.length > 0 && section("Replies", run.replies.map(verbatim))),
      ];
    }),
  };
}

/** @param {Run} run */
function graphOf(run) {
  const nodes = run.steps.map((step) => ({
    id: step.id,
    parent: step.parent,
    after: step.after,
    tone: step.status === "pending" || step.status === "skipped" ? "idle" : tone(step.status),
    note: `${words(step.status)} · ${step.pass > 1 ? `pass ${step.pass}` : step.kind}`,
    preview: (step.message || step.text || (hasOutput(step) ? JSON.stringify(step.outputs) : "")).slice(0, 300),
  }));
  return { nodes, boxes: arrange(nodes, {}).boxes };
}

/**
 * The step that best explains where the run is.
 * @param {Run} run
 */
function mostTelling({ steps }) {
  const groups = new Set(steps.map((step) => step.parent));
  const plain = steps.filter((step) => !groups.has(step.id));
  const telling = ["busy", "waits", "bad"].map((wanted) => plain.find((step) => tone(step.status) === wanted)).find(Boolean);
  return telling ?? plain.findLast((step) => step.status === "succeeded") ?? steps.at(0);
}

/** @type {(subject: { status: string, reason: string | null, message: string | null }, more?: Child) => Child} */
const why = ({ status, reason, message }, more) =>
  (message || reason) && notice(tone(status), h("span.lines", null, code(sentence(message ?? words(reason ?? "")))), more);

/** @param {Pick<Execution, "prompt" | "outputs" | "text" | "replies" | "notes">} done */
const work = (done) => h("div.stack", null,
  done.notes.map((note) => notice("quiet", code(sentence(note)))),
  done.prompt && section("Prompt", verbatim(done.prompt)),
  done.text && section("Final message", verbatim(done.text)),
  hasOutput(done) && section("Output", output(done.outputs)),
  done.replies.length > 0 && section("Replies", done.replies.map(verbatim)));

/** @param {Execution} launch */
function launchFold(launch) {
  const status = launch.ended_at === null ? "running" : launch.reason === "stopped" ? "cancelled" : launch.reason ? "failed" : "succeeded";
  const name = `${launch.item === null ? "" : `Item ${launch.item}, `}pass ${launch.pass}, attempt ${launch.attempt}`;
  const { cost_usd: cost = null, input_tokens = 0, output_tokens = 0 } = launch.usage ?? {};
  return fold(launch.id, [sentence(name), " ", badge(status, words(launch.reason ?? status))], () => h("div.stack", null,
    why({ ...launch, status }),
    facts([
      ["Started", when(launch.started_at)], ["Time", duration(elapsed(launch))], ["Agent", launch.agent && agentName(launch.agent)],
      ["Cost", cost !== null && dollars(cost)], ["Used", input_tokens + output_tokens > 0 && count(input_tokens + output_tokens, "token")],
    ]),
    work(launch)));
}

/** @param {Agent} agent */
const agentName = ({ name, provider, model }) => [name ?? provider, model].filter(Boolean).join(" · ");

/** @param {Execution} launch */
const elapsed = (launch) => (launch.ended_at ?? Date.now()) - launch.started_at;

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
