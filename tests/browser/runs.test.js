import assert from "node:assert/strict";
import fs from "node:fs";

import { button, consoleTest, field, inspect, menu, node, sees } from "./harness.js";

const title = (page) => page.getByRole("heading", { level: 1 });
const panel = (page) => page.getByRole("region", { name: "Step" });

const CHANGE = `
name: fix-bug
max_runtime: 1h
roles: {maintainers: [operator, maintainer]}
defaults: {environment: branch, agent: echo}
steps:
  - {id: reproduce, prompt: 'Reproduce: \${{ paseo.prompt }}'}
  - {id: fix, kind: command, run: "sed -i 's/items.length - 1/items.length/' export.js"}
  - id: checks
    kind: parallel
    steps:
      - {id: review, prompt: Review the change.}
      - {id: tests, kind: command, run: echo 42 passed}
  - id: approve
    kind: decision
    title: 'Ship the fix for: \${{ paseo.prompt }}'
    body: The tests say \${{ steps.tests.outputs.stdout }}
    role: maintainers
    approvals: 2
    due: 2d
    loop_to: fix
  - {id: announce, prompt: Announce it.}
`;
const EXPORT = "export function rows(items) {\n  return items.slice(0, items.length - 1);\n}\n";

function commit(server) {
  for (const args of [["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]]) server.tool("git", ...args);
}

consoleTest("a voter sees the diff, and someone outside the role cannot vote", { "fix-bug": CHANGE, "export.js": EXPORT }, async (server) => {
  commit(server);
  const run = await server.run("fix-bug", "the export drops its last row");
  const voter = await server.signIn("maintainer", "#/inbox");
  await sees(voter.locator(".diff .removed"), "items.length - 1");
  await sees(voter.locator(".diff .added"), "items.length);");
  await sees(voter, "due in 2 days");
  await voter.getByText("The results that this covers").click();
  await sees(voter.locator("details"), "I read: Review the change.");
  await voter.getByText("The results that this covers").click();
  await field(voter, "Note").fill("Matches the report.");
  await button(voter, "Approve").click();
  await sees(voter, "1 of 2 approvals");

  const outsider = await server.signIn("outsider", "#/inbox");
  await sees(outsider, "Nothing is waiting for you");
  await inspect(outsider, "inbox-empty");
  await outsider.goto(`${server.url}/#/runs/${run.id}`);
  await sees(outsider, "This is not waiting for you");
  assert.equal(await outsider.getByRole("button", { name: /Approve|Reject|Cancel/ }).count(), 0);
  const { step, digest } = run.steps.flatMap((step) => step.requests)[0];
  const answer = await outsider.evaluate(async ([id, vote]) => {
    const { call } = await import("./console/api.js");
    return call("POST", `runs/${id}/votes`, vote).catch((problem) => problem.body);
  }, [run.id, { step, digest, outcome: "approve" }]);
  assert.deepEqual([answer.status, answer.code], [403, "not_a_voter"]);
  assert.equal((await server.call("GET", `runs/${run.id}`)).status, "waiting");

  const admin = await server.signIn("operator", "#/inbox");
  await sees(admin, "Matches the report.");
  await inspect(admin, "inbox");
  await admin.getByRole("link", { name: "fix-bug" }).click();
  await node(admin, "review").click();
  await sees(panel(admin), "I read: Review the change.");
  await inspect(admin, "run-waiting");
  await button(admin, "Approve").click();
  await sees(title(outsider), "Succeeded");
});

consoleTest("a vote on a checkout that has changed is refused, and the change is shown", { "fix-bug": CHANGE, "export.js": EXPORT }, async (server) => {
  commit(server);
  const run = await server.run("fix-bug", "the export drops its last row");
  const voter = await server.signIn("maintainer", `#/runs/${run.id}`);
  await sees(voter.locator(".diff"), "export.js");
  fs.writeFileSync(`${run.steps.flatMap((step) => step.requests)[0].snapshot.dir}/late.js`, "added after the asking\n");
  await button(voter, "Approve").click();
  await sees(voter.locator("article.settled").getByRole("alert"), "has changed");
  await sees(voter.locator("article.open .added"), "added after the asking");
  await sees(voter.locator("article.open"), "0 of 2 approvals");
});

const MARKUP = `<img src=x onerror="alert(1)"><script>alert(2)</script><a href="javascript:alert(3)">link</a>`;
const ASK = `
name: ask
max_runtime: 1h
steps:
  - {id: say, environment: here, agent: echo, prompt: '\${{ paseo.prompt }}'}
  - {id: tell, environment: here, agent: replier, prompt: '\${{ paseo.prompt }}', allow_outputs: [{type: manual.reply}]}
  - {id: ok, kind: decision, title: '\${{ paseo.prompt }}', body: '\${{ steps.say.text }}'}
`;

consoleTest("markup from users and agents is shown as text", { ask: ASK }, async (server) => {
  const run = await server.run("ask", `${MARKUP} \u202eesrever`);
  const page = await server.signIn("operator");
  const inert = async (place) => {
    await sees(place, MARKUP);
    assert.equal(await page.locator("main img, main script, main a[href^=javascript]").count(), 0);
  };
  await inert(page);
  await page.goto(`${server.url}/#/inbox`);
  await inert(page.locator("article"));
  await sees(page, "⟨U+202E⟩esrever");
  await field(page, "Note").fill(MARKUP);
  await button(page, "Reject").click();
  await inert(page.getByRole("list", { name: "Votes" }));
  await page.goto(`${server.url}/#/runs/${run.id}`);
  await node(page, "say").click();
  await inert(panel(page));
  await node(page, "tell").click();
  await sees(panel(page), `Reply: ${MARKUP}`);
  await inert(panel(page));

  // If the console ever tried to parse markup, the browser would refuse.
  const page2 = await server.visit(server.url);
  page2.removeAllListeners("console");
  await assert.rejects(page2.evaluate((markup) => (document.body.innerHTML = markup), MARKUP), /TrustedHTML/);
});

const FRAGILE = `
name: fragile
max_runtime: 1h
defaults: {environment: here}
steps:
  - {id: count, kind: command, run: echo once >> count.txt}
  - id: work
    kind: command
    run: until test -e stop; do echo still working; sleep 0.1; done; test -e fixed
  - {id: last, kind: command, run: test -e ready, on_failure: {command_failed: suspend}}
`;

consoleTest("a run is watched live, cancelled, retried and resumed", { fragile: FRAGILE }, async (server) => {
  const page = await server.signIn("operator", "#/workflows");
  await button(page, "Run fragile").click();
  await button(page, "Start").click();
  await sees(panel(page).locator(".stream"), "still working");
  await sees(node(page, "work"), "Running");
  await inspect(page, "run-live");
  await button(page, "Cancel run").click();
  await sees(title(page), "Cancelled");

  // A run cannot be retried until its command has stopped.
  await server.call("GET", `runs/${page.url().split("/").at(-1)}?wait=60`);
  server.write("stop", "");
  await button(page, "Retry").click();
  await sees(title(page), "Failed");
  await inspect(page, "run-failed");
  assert.equal(server.read("count.txt"), "once\n");

  server.write("fixed", "");
  await menu(page, "Step to show").selectOption("count");
  await sees(panel(page), "Succeeded");
  await button(page, "Retry from this step").click();
  await sees(title(page), "Suspended");
  assert.equal(server.read("count.txt"), "once\nonce\n");

  server.write("ready", "");
  await button(page, "Resume").click();
  await sees(title(page), "Succeeded");
});

const gate = (name, passes) => `name: ${name}\non: manual.run\nmax_runtime: 1h\nfilters: {from_users: [somebody]}\nsteps: [{id: only, kind: gate, gate: '${passes}'}]\n`;

consoleTest("the activity is filtered and paged, and says why an event was dropped", { passes: gate("passes", true), fails: gate("fails", false) }, async (server) => {
  const page = await server.signIn("operator");
  await sees(page, "No runs yet");
  for (let n = 1; n <= 55; n++) await server.run(n % 11 ? "passes" : "fails", `Request number ${n}.`);
  await sees(page, "Request number 55.");
  assert.equal(await page.locator(".run-row").count(), 50);
  await page.getByRole("link", { name: "Older" }).click();
  await sees(page, "Request number 1.");
  assert.equal(await page.locator(".run-row").count(), 5);
  await menu(page, "State").selectOption("failed");
  await sees(page, "Request number 44.");
  assert.equal(await page.locator(".run-row").count(), 5);
  await inspect(page, "activity");
  await menu(page, "Workflow").selectOption("passes");
  await sees(page, "No run matches");

  await page.getByRole("link", { name: "Dropped events" }).click();
  await sees(page, "No dropped events");
  await assert.rejects(server.call("POST", "manual-runs", { projectSlug: "p", trigger: "passes", actor: "operator", deliveryKey: "k" }));
  await sees(page, "operator may not start passes");
  await inspect(page, "dropped");
  await menu(page, "Reason").selectOption("no_project_route");
  await sees(page, "No dropped events");

  await page.goto(`${server.url}/#/runs/00000000-0000-7000-8000-000000000000`);
  await sees(page.getByRole("alert"), "There is no run");
  await inspect(page, "missing");

  await page.goto(server.url);
  await sees(page, "Request number 55.");
  await server.stop();
  await sees(page, "connection to the server is lost");
  await server.start(new URL(server.url).host);
  await server.run("passes", "After the restart.");
  await sees(page, "After the restart.");
});
