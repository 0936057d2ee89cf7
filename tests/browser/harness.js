// A real `paseo-flow serve` on a fresh project, and headless Chromium with a separate profile for each person.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import { after, test } from "node:test";

const { PASEO_TEST_CONSOLE_TOOLS, PASEO_TEST_CHROMIUM, PASEO_TEST_PROGRAM, PASEO_TEST_SCREENSHOTS } = process.env;
const require = createRequire(`${PASEO_TEST_CONSOLE_TOOLS}/`);
/** Long enough for a machine under heavy load. Only a failing test waits it out. */
const PATIENCE = 60_000;

const browser = await require("playwright-core").chromium.launch({
  executablePath: PASEO_TEST_CHROMIUM,
  args: ["--disable-gpu", "--disable-quic"],
  // Debian's launcher is a script that needs more of the machine's tools than a sandbox has.
  env: { ...process.env, PATH: "/usr/bin:/bin" },
});
after(() => browser.close());

export const PHONE = { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true };

const HUB = `
environments:
  here: {kind: local}
  branch: {kind: local, worktree: {mode: branch-off, newBranch: 'paseo/\${{ paseo.run.id }}', scope: run}}
agents:
  echo: {provider: command, options: {run: [sh, -c, 'printf "I read: "; cat'], finish: stdout}}
  replier: {provider: command, options: {run: [sh, -c, 'hub reply "Reply: $(cat)"; hub finish']}}
`;

class Server {
  root = fs.mkdtempSync(path.join(os.tmpdir(), "console-"));
  project = path.join(this.root, "project");
  #env = { ...process.env, XDG_DATA_HOME: path.join(this.root, "data") };
  contexts = [];
  /** What the browsers logged as errors, a breach of the content security policy included. */
  errors = [];

  write(file, text) {
    fs.mkdirSync(path.dirname(path.join(this.project, file)), { recursive: true });
    fs.writeFileSync(path.join(this.project, file), text);
  }

  read = (file) => fs.readFileSync(path.join(this.project, file), "utf8");
  exists = (file) => fs.existsSync(path.join(this.project, file));
  tool = (program, ...args) => execFileSync(program, args, { cwd: this.project, env: this.#env, encoding: "utf8", stdio: "pipe" }).trim();
  cli = (...args) => this.tool(PASEO_TEST_PROGRAM, ...args);

  async start(address = "127.0.0.1:0") {
    const args = ["serve", "--json", "--listen", address, "--as", "operator"];
    this.process = spawn(PASEO_TEST_PROGRAM, args, { cwd: this.project, env: { ...this.#env, PASEO_FLOW_LOG: "warn" }, stdio: ["ignore", "pipe", "inherit"] });
    let output = "";
    for await (const chunk of this.process.stdout) if ((output += chunk).endsWith("}\n")) break;
    ({ url: this.url, sign_in_url: this.link } = JSON.parse(output));
    this.token ??= this.cli("token", "create", "operator", "--admin");
  }

  async stop() {
    if (this.process?.kill()) await once(this.process, "exit");
  }

  async call(method, route, body) {
    const headers = { authorization: `Bearer ${this.token}`, "content-type": "application/json" };
    const response = await fetch(`${this.url}/api/v1/${route}`, { method, headers, body: JSON.stringify(body) });
    const answer = await response.json();
    assert.ok(response.ok, JSON.stringify(answer));
    return answer;
  }

  /** Starts a run, and waits until it ends or needs a person. */
  async run(workflow, message = "") {
    const { id } = await this.call("POST", "runs", { workflow, message });
    return this.call("GET", `runs/${id}?wait=60`);
  }

  /** A browser of its own at `url`. */
  async visit(url, options) {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
    this.contexts.push(context);
    context.setDefaultTimeout(PATIENCE);
    const page = await context.newPage();
    page.on("pageerror", (error) => this.errors.push(error.stack));
    page.on("console", (message) => message.type() === "error" && !message.text().startsWith("Failed to load resource") && this.errors.push(message.text()));
    page.on("dialog", (dialog) => (dialog.type() === "alert" && this.errors.push("a script raised an alert"), dialog.accept()));
    await page.goto(url);
    return page;
  }

  /** A browser in which `person` has followed their link, at `hash`. */
  async signIn(person, hash = "#/", options = {}) {
    const link = person === "operator" ? this.link : (await this.call("POST", "sign-in-links", { person })).url;
    const page = await this.visit(link, options);
    await page.getByRole("button", { name: "Sign out" }).waitFor();
    await page.goto(`${this.url}/${hash}`);
    return page;
  }
}

/** A test with a server of its own, whose project has these workflows and other files. */
export function consoleTest(name, files, body) {
  test(name, async () => {
    const server = new Server();
    server.write(".paseo/hub.yml", HUB);
    for (const [file, text] of Object.entries(files)) server.write(file.includes(".") ? file : `.paseo/workflows/${file}.yml`, text);
    try {
      await server.start();
      await body(server);
    } catch (error) {
      for (const page of server.contexts.flatMap((context) => context.pages())) console.error(await page.locator("body").innerText());
      console.error(server.errors);
      throw error;
    } finally {
      await Promise.all(server.contexts.map((context) => context.close()));
      await server.stop();
      fs.rmSync(server.root, { recursive: true, force: true });
    }
    assert.deepEqual(server.errors, []);
  });
}

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const field = (scope, name) => scope.getByRole("textbox", { name, exact: true });
export const menu = (scope, name) => scope.getByRole("combobox", { name, exact: true });
export const node = (page, id) => page.locator(`[data-step="${id}"]`);
export const sees = (scope, text) => scope.getByText(text).first().waitFor();

/** Checks a page at desktop and phone width, light and dark: nothing overflows, and axe finds no barrier. */
export async function inspect(page, name) {
  const original = page.viewportSize();
  await page.evaluate(fs.readFileSync(require.resolve("axe-core/axe.min.js"), "utf8"));
  for (const [size, viewport] of [["desktop", { width: 1280, height: 800 }], ["phone", PHONE.viewport]]) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
      await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
      if (PASEO_TEST_SCREENSHOTS) await page.screenshot({ path: `${PASEO_TEST_SCREENSHOTS}/${name}-${size}-${colorScheme}.png`, fullPage: true });
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} overflows on a ${size}`);
      const { violations } = await page.evaluate(() => window.axe.run({ runOnly: ["wcag2a", "wcag2aa", "wcag21aa"], preload: false }));
      assert.deepEqual(violations.flatMap(({ nodes }) => nodes.map(({ html, failureSummary }) => `${name}, ${colorScheme}: ${html} ${failureSummary}`)), []);
    }
  }
  await page.setViewportSize(original);
}
