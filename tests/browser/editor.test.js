import assert from "node:assert/strict";

import { PHONE, button, consoleTest, field, inspect, menu, node, sees } from "./harness.js";

const inspector = (page) => page.getByRole("region", { name: "Inspector" });
const problems = (page) => page.locator('[aria-label="Problems"][aria-busy="false"]');
const edge = (page, from, to) => page.locator(`[data-edge="${from} ${to}"]`);
const runsAfter = (page, id) => inspector(page).getByRole("checkbox", { name: id, exact: true });

async function centre(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

async function drag(page, [x, y], [toX, toY]) {
  await page.mouse.move(x, y);
  await page.mouse.down();
  await page.mouse.move(toX, toY, { steps: 4 });
  await page.mouse.up();
}

async function addStep(page, kind, id) {
  await button(page, `Add ${kind} step`).click();
  await node(page, kind).waitFor();
  await field(page, "Id").fill(id);
  await field(page, "Id").press("Enter");
  await node(page, id).waitFor();
}

async function save(page) {
  await button(page, "Save").click();
  await page.getByText("Saved", { exact: true }).waitFor();
}

const HELLO = "name: hello\nmax_runtime: 1h\nsteps:\n  - {id: say, environment: here, agent: echo, prompt: Hello}\n";

consoleTest("a workflow is built, run, rejected once, and approved by two people", { hello: HELLO }, async (server) => {
  const admin = await server.signIn("operator", "#/workflows");
  await admin.getByRole("link", { name: "New workflow" }).click();
  await field(admin, "Name").fill("ship");
  await menu(admin, "Default environment").selectOption("here");
  await menu(admin, "Default agent").selectOption("echo");
  await field(admin, "New role").fill("team");
  await button(admin, "Add role").click();
  await field(admin, "People in team").pressSequentially("first, second");
  await field(admin, "New input").fill("tone");
  await button(admin, "Add input").click();
  await field(admin, "Choices of tone").fill("plain, formal");
  await admin.getByRole("checkbox", { name: "tone is required" }).check();

  await addStep(admin, "agent", "draft");
  await field(admin, "Prompt").fill("Write: ");
  await button(admin, "prompt").click();
  await admin.keyboard.type("\nTone: ");
  await button(admin, "inputs.tone").click();
  await addStep(admin, "decision", "review");
  await field(admin, "Title").fill("Publish it?");
  await button(admin, "draft.text").click();
  await menu(admin, "Role").selectOption("team");
  await admin.getByRole("spinbutton", { name: "Approvals" }).fill("2");
  await menu(admin, "Sends work back to").selectOption("draft");
  await menu(admin, "On rejection").selectOption("rework");
  await addStep(admin, "command", "publish");
  await field(admin, "Shell command").fill("cat > published.txt");
  await button(admin, "draft.text").click();
  await node(admin, "draft").click();
  await field(admin, "Prompt").press("Control+End");
  await admin.keyboard.type("\nFeedback: ");
  await button(admin, "loop.feedback").click();
  await sees(problems(admin), "No problems found.");
  await save(admin);
  await inspect(admin, "editor");
  server.cli("check");

  const first = await server.signIn("first", "#/inbox");
  const second = await server.signIn("second", "#/inbox", PHONE);
  await sees(first, "Nothing is waiting for you");
  await button(admin, "Run").click();
  await field(admin, "Message").fill("the release notes");
  await menu(admin, "tone").selectOption("formal");
  await inspect(admin, "start");
  await button(admin, "Start").click();

  // Nobody reloads a page from here on.
  const open = (page) => page.locator("article.open");
  await sees(open(first), /I read: Write: the release notes\s+Tone: formal/);
  // An inbox keeps only the settled cards that it has shown open.
  await open(second).waitFor();
  await field(first, "Note").fill("Shorter, please");
  await button(first, "Reject").click();
  for (const page of [first, second]) await sees(page.locator("article.settled"), "Shorter, please");
  await sees(open(second), "Feedback: Shorter, please");
  await sees(node(admin, "draft"), "pass 2");

  await button(open(second), "Approve").tap();
  await sees(open(first), "1 of 2 approvals");
  await sees(open(first).getByRole("list", { name: "Votes" }), "second");
  await sees(open(second), "This is not waiting for you");
  assert.ok(!server.exists("published.txt"));
  await button(open(first), "Approve").click();

  await sees(admin.getByRole("heading", { level: 1 }), "Succeeded");
  assert.match(server.read("published.txt"), /Feedback: Shorter, please/);
});

const COMMENTED = `# Builds and checks.
name: pipeline
max_runtime: 1h   # plenty
limits: {max_loop: 3}
defaults: {environment: here, agent: echo}

steps:
  # The first.
  - id: build
    prompt: Build
    idle_timeout: 5m  # not in the form

  # The second.
  - id: lint
    prompt: |
      Lint \${{ steps.build.text }}
        and mind the steps.build in this sentence.

  - id: test
    if: "steps.build.status == 'succeeded'"
    prompt: Test
`;
const EDIT = "#/edit?file=.paseo/workflows/pipeline.yml&workflow=pipeline";

consoleTest("saving changes only what was edited", { pipeline: COMMENTED }, async (server) => {
  const page = await server.signIn("operator", EDIT);
  await node(page, "build").click();
  await sees(inspector(page), "idle_timeout");
  await field(page, "Id").fill("make");
  await field(page, "Id").press("Enter");
  await save(page);
  const renamed = COMMENTED.replace("id: build", "id: make").replace("steps.build.text", "steps.make.text").replace("steps.build.status", "steps.make.status");
  assert.equal(server.read(".paseo/workflows/pipeline.yml"), renamed);

  await button(page, "YAML").click();
  await problems(page).waitFor();
  assert.equal(await field(page, "YAML").inputValue(), renamed);
  await field(page, "YAML").fill(`${renamed}  - id: typed\n    promt: By hand\n`);
  await sees(problems(page), "promt");
  await inspect(page, "editor-yaml");
  await button(page, "Save").click();
  await page.getByRole("alert").waitFor();
  assert.equal(server.read(".paseo/workflows/pipeline.yml"), renamed);
  await button(page, "Graph").click();
  await sees(node(page, "typed"), "has a problem");
  await button(page, "Undo").click();
  await node(page, "typed").waitFor({ state: "detached" });

  await node(page, "test").click();
  await field(page, "Prompt").fill("Test harder");
  server.write(".paseo/workflows/pipeline.yml", `${renamed}# Someone else's line.\n`);
  await button(page, "Save").click();
  await sees(page.getByRole("alert"), "has changed");
  assert.equal(server.read(".paseo/workflows/pipeline.yml"), `${renamed}# Someone else's line.\n`);
});

consoleTest("each event meets the page that the last one left, with no frame between them", { pipeline: COMMENTED }, async (server) => {
  const page = await server.signIn("operator", EDIT);
  await node(page, "build").click();
  await sees(inspector(page), "idle_timeout");
  await page.evaluate(() => void (window.requestAnimationFrame = () => 0));

  for (const dismiss of [() => button(page, "Close").click(), () => page.keyboard.press("Escape")]) {
    await button(page, "Run").click();
    assert.equal(await page.locator("dialog[open]").count(), 1);
    await dismiss();
    assert.equal(await page.locator("dialog").count(), 0);
    assert.equal(await page.locator(":focus").innerText(), "Run");
  }

  await node(page, "test").click();
  assert.equal(await field(page, "Prompt").inputValue(), "Test");
  await field(page, "Prompt").fill("Test harder");
  await runsAfter(page, "build").check();
  await runsAfter(page, "lint").uncheck();
  // The click that leaves the field makes the rename, and still counts.
  await field(page, "Id").fill("verify");
  await node(page, "build").click();
  assert.equal(await field(page, "Prompt").inputValue(), "Build");
  await save(page);
  const expected = COMMENTED.replace("id: test", "id: verify").replace("prompt: Test", "prompt: Test harder\n    after: [build]");
  assert.equal(server.read(".paseo/workflows/pipeline.yml"), expected);
});

consoleTest("the canvas and the inspector are the same data", { pipeline: COMMENTED }, async (server) => {
  const page = await server.signIn("operator", EDIT);
  await node(page, "test").click();
  assert.ok(await runsAfter(page, "lint").isChecked());
  await drag(page, await centre(node(page, "build").locator(".port")), await centre(node(page, "test")));
  assert.ok(await runsAfter(page, "build").isChecked());

  await page.mouse.click(...(await centre(edge(page, "lint", "test").locator(".grip"))));
  await page.keyboard.press("Delete");
  await edge(page, "lint", "test").waitFor({ state: "detached" });
  await node(page, "test").click();
  assert.ok(!(await runsAfter(page, "lint").isChecked()));

  await node(page, "build").click();
  await runsAfter(page, "test").check();
  await edge(page, "test", "build").waitFor({ state: "attached" });
  await sees(problems(page), /cycle|each other/);
  await runsAfter(page, "test").uncheck();
  await sees(problems(page), "No problems found.");

  const offset = () => page.evaluate(() => {
    const [from, to] = ["build", "test"].map((id) => document.querySelector(`[data-step="${id}"]`).getBoundingClientRect());
    return [Math.round(to.x - from.x), Math.round(to.y - from.y)];
  });
  const automatic = await offset();
  const [x, y] = await centre(node(page, "test"));
  await drag(page, [x, y], [x + 40, y + 90]);
  assert.deepEqual(await offset(), [automatic[0] + 40, automatic[1] + 90]);
  await save(page);
  await page.reload();
  await sees(problems(page), "No problems found.");
  assert.deepEqual(await offset(), [automatic[0] + 40, automatic[1] + 90]);
  assert.match(server.read(".paseo/workflows/pipeline.yml"), /id: test[^]*after: \[build\]/);

  const before = await node(page, "build").boundingBox();
  await drag(page, [before.x - 60, before.y], [before.x - 20, before.y + 30]);
  assert.equal(Math.round((await node(page, "build").boundingBox()).x - before.x), 40);
  await button(page, "Auto-layout").click();
  assert.deepEqual(await offset(), automatic);
  await button(page, "Zoom out").click();
  assert.ok((await node(page, "build").boundingBox()).width < before.width);

  // By keyboard alone. What followed the deleted step keeps its place in the order.
  await node(page, "test").click();
  await runsAfter(page, "build").uncheck();
  await runsAfter(page, "lint").check();
  await node(page, "lint").getByRole("button").focus();
  await page.keyboard.press("Delete");
  await node(page, "lint").waitFor({ state: "detached" });
  await edge(page, "build", "test").waitFor({ state: "attached" });
});

consoleTest("shortcuts work after a button has gone, and undoing past a save is unsaved work", { pipeline: COMMENTED }, async (server) => {
  const page = await server.signIn("operator", EDIT);
  await node(page, "test").click();
  await button(page, "Delete").click();
  await page.keyboard.press("Control+s");
  await page.getByText("Saved", { exact: true }).waitFor();
  assert.doesNotMatch(server.read(".paseo/workflows/pipeline.yml"), /id: test/);
  await page.keyboard.press("Control+z");
  assert.equal(await node(page, "test").count(), 1);

  const [dialog] = await Promise.all([page.waitForEvent("dialog"), page.getByRole("link", { name: "Inbox" }).click()]);
  assert.match(dialog.message(), /without saving/);
  await sees(page, "Nothing is waiting for you");
});

const PLACED = { build: { x: 0, y: 0 }, lint: { x: 220, y: 90 }, test: { x: 30, y: 200 } };
const LAYOUT = { pipeline: COMMENTED, ".paseo/layout/pipeline.json": JSON.stringify(PLACED) };
const layout = (server, workflow) => JSON.parse(server.read(`.paseo/layout/${workflow}.json`));

consoleTest("a save that moved nothing keeps the positions that someone else has saved", LAYOUT, async (server) => {
  const page = await server.signIn("operator", EDIT);
  await node(page, "test").click();
  const theirs = { ...PLACED, lint: { x: 400, y: 90 } };
  server.write(".paseo/layout/pipeline.json", JSON.stringify(theirs));
  await field(page, "Prompt").fill("Test harder");
  await save(page);
  assert.deepEqual(layout(server, "pipeline"), theirs);

  await node(page, "test").getByRole("button").press("ArrowRight");
  await save(page);
  assert.deepEqual(layout(server, "pipeline").test, { x: 42, y: 200 });
});

consoleTest("positions follow a step or a workflow that is renamed", LAYOUT, async (server) => {
  const page = await server.signIn("operator", EDIT);
  await node(page, "test").click();
  await field(page, "Id").fill("verify");
  // A drag that begins by renaming its step moves nothing.
  const [x, y] = await centre(node(page, "test"));
  await drag(page, [x, y], [x + 20, y]);
  await save(page);
  const placed = { build: PLACED.build, lint: PLACED.lint, verify: PLACED.test };
  assert.deepEqual(layout(server, "pipeline"), placed);

  await node(page, "build").click();
  await button(page, "Workflow settings").click();
  await field(page, "Name").fill("by-form");
  await save(page);
  assert.deepEqual(layout(server, "by-form"), placed);

  // Saved before the server has read what was typed.
  await button(page, "YAML").click();
  await problems(page).waitFor();
  let release;
  const held = new Promise((resolve) => (release = resolve));
  await page.route("**/file/check", (route) => held.then(() => route.continue()));
  await field(page, "YAML").fill((await field(page, "YAML").inputValue()).replace("by-form", "by-text"));
  await button(page, "Save").click();
  release();
  await page.getByText("Saved", { exact: true }).waitFor();
  assert.deepEqual(layout(server, "by-text"), placed);

  await page.reload();
  assert.deepEqual(await node(page, "lint").evaluate(({ style }) => [style.left, style.top]), ["220px", "90px"]);
});

const SINGLE = `environments:
  - {name: box, kind: daemon, daemon: box, cwd: /srv}  # the only one
triggers:
  - name: one
    on: manual.run
    max_runtime: 1h
    filters: {from_users: [operator]}
    steps: [{id: a, environment: box, agent: {provider: codex}, prompt: [{text: First}]}]
  - name: two
    on: manual.run
    max_runtime: 1h
    filters: {from_users: [operator]}
    steps:
      - id: b
        environment: box
        agent: {provider: codex}
        prompt:
          - text: Second
`;

consoleTest("a workflow inside hub.yml is edited there", { ".paseo/hub.yml": SINGLE }, async (server) => {
  const page = await server.signIn("operator", "#/workflows");
  await page.getByRole("link", { name: "Edit two" }).click();
  await node(page, "b").click();
  await field(page, "Prompt, part 1").fill("Edited");
  await save(page);
  assert.equal(server.read(".paseo/hub.yml"), SINGLE.replace("Second", "Edited"));
});

const steps = Array.from({ length: 200 }, (_, n) => `  - {id: s${n}, kind: gate, gate: 'true', after: [${n < 5 ? "" : `s${n - 5}, s${n - (n % 5) - 1}`}]}\n`);

consoleTest("a graph of 200 steps is edited and watched", { big: `name: big\nmax_runtime: 1h\nsteps:\n${steps.join("")}` }, async (server) => {
  const page = await server.signIn("operator", "#/edit?file=.paseo/workflows/big.yml");
  await sees(problems(page), "No problems found.");
  await button(page, "Fit").click();
  await node(page, "s199").click();
  await field(page, "Stage").pressSequentially("last");
  await save(page);
  const run = await server.run("big");
  assert.equal(run.steps[199].stage, "last");
  await page.goto(`${server.url}/#/runs/${run.id}`);
  await page.locator(".node.good").nth(199).waitFor();
  await inspect(page, "run-large");
});
