import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";

import { button, consoleTest, field, inspect, node, sees } from "./harness.js";

const FILES = { quick: "name: quick\nmax_runtime: 1h\nsteps: [{id: only, kind: gate, gate: 'true'}]\n" };

consoleTest("a link signs one browser in, until it is revoked", FILES, async (server) => {
  const run = await server.run("quick", "a private request");
  const stranger = await server.visit(`${server.url}/#/runs/${run.id}`);
  await sees(stranger, "Sign in with a link");
  assert.doesNotMatch(await stranger.content(), /private request|quick/);
  await inspect(stranger, "sign-in");

  const admin = await server.signIn("operator", "#/people");
  await stranger.goto(server.link);
  await sees(stranger, "has been used");

  await field(admin, "Name").fill("member");
  await button(admin, "Make a sign-in link").click();
  const member = await server.visit(await field(admin, "Link for member").inputValue());
  await inspect(admin, "people");
  await sees(member, "a private request");
  assert.doesNotMatch(member.url(), /pflow_/);

  await member.goto(`${server.url}/#/workflows`);
  await sees(member, "1 step · started by hand");
  assert.equal(await member.locator("main").getByRole("link").or(member.locator("main").getByRole("button")).count(), 0);
  await member.goto(`${server.url}/#/edit?file=.paseo/workflows/quick.yml`);
  await sees(member.getByRole("alert"), "Only an admin");

  await admin.reload();
  await button(admin, "Revoke member: Browser").click();
  await button(admin, "Revoke member: Browser").waitFor({ state: "detached" });
  await member.reload();
  await sees(member, "Sign in with a link");

  await button(admin, "Sign out").click();
  await sees(admin, "Sign in with a link");
  assert.deepEqual((await server.call("GET", "tokens")).tokens.map(({ kind }) => kind), ["api"]);
});

consoleTest("a page on another port gets nothing of the session, and cannot frame the console", FILES, async (server) => {
  const page = await server.signIn("operator");
  const heard = [];
  const other = http.createServer((request, response) => {
    heard.push(JSON.stringify(request.headers));
    response.setHeader("content-type", "text/html").end(`<iframe src="${server.url}/"></iframe>`);
  });
  await once(other.listen(0, "127.0.0.1"), "listening");
  page.removeAllListeners("console");
  await page.goto(`http://127.0.0.1:${other.address().port}/`).finally(() => other.close());
  assert.doesNotMatch(heard.join(), /pflow_|cookie/);
  assert.equal(await page.frames()[1].locator("#app").count(), 0);
  await page.evaluate((url) => fetch(`${url}/api/v1/runs`, { method: "POST", mode: "no-cors", credentials: "include", body: '{"workflow": "quick"}' }), server.url);
  assert.deepEqual((await server.call("GET", "runs")).runs, []);
});

const DRAFT = `name: triage
max_runtime: 1h
defaults: {environment: here}
steps:
  - id: sort
    agent: echo
    prompt: "Sort these failures by cause: \${{ paseo.prompt }}"
  - id: confirm
    kind: decision
    title: Go on?
    loop_to: sort
`;

consoleTest("a preset is added, and a draft is read and activated", FILES, async (server) => {
  const page = await server.signIn("operator", "#/workflows");
  await button(page, "Add review-gate").click();
  await button(page, "Run review-gate").waitFor();
  assert.ok(server.exists(".paseo/workflows/review-gate.yml") && server.exists(".paseo/tests/review-gate.yml"));

  server.write(".paseo/drafts/triage.yml", DRAFT);
  await page.getByRole("link", { name: "Review triage" }).waitFor();
  assert.equal(await button(page, "Run triage").count(), 0);
  await inspect(page, "workflows");
  await page.getByRole("link", { name: "Review triage" }).click();
  await node(page, "confirm").waitFor();
  await sees(page, "Agent launches");
  await inspect(page, "draft");
  await button(page, "Activate").click();
  await button(page, "Run triage").waitFor();

  server.write(".paseo/workflows/quick.yml", FILES.quick.replace("steps", "stesp"));
  await sees(page, "last good version is still in force");
  await inspect(page, "workflows-broken");
});
