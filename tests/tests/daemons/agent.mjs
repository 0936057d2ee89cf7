// An ACP agent with no model. What it does is chosen by words in its prompt.
import { createInterface } from "node:readline";
import { existsSync, appendFileSync, readFileSync } from "node:fs";

const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const session = {
  modes: { currentModeId: "default", availableModes: [{ id: "default", name: "Default" }, { id: "plan", name: "Plan" }] },
  models: { currentModelId: "m1", availableModels: [{ modelId: "m1", name: "M1" }] },
};
let hub;
let cancelled = false;

async function callHub(name, args) {
  const headers = Object.fromEntries(hub.headers.map(({ name, value }) => [name, value]));
  await fetch(hub.url, {
    method: "POST",
    headers: { ...headers, "content-type": "application/json", accept: "application/json, text/event-stream" },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args } }),
  });
}

async function turn({ sessionId, prompt }) {
  const text = prompt.map((block) => block.text ?? "").join("");
  const say = (text) => {
    const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text } };
    send({ method: "session/update", params: { sessionId, update } });
  };
  if (text.startsWith("<paseo-system>")) return "end_turn";
  cancelled = false;
  const awaited = text.match(/^await (\S+)/)?.[1];
  while (awaited && !existsSync(awaited)) {
    if (cancelled) return "cancelled";
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  if (text.startsWith("work")) appendFileSync("passes.txt", "x");
  if (text.startsWith("judge") || text.startsWith("work")) {
    const passes = readFileSync("passes.txt").length;
    say(JSON.stringify({ done: passes % 2 === 0, reason: `${passes} passes` }));
    return "end_turn";
  }
  if (hub) await callHub("finish_execution", { output: { cwd: process.cwd(), variable: process.env.STEP_VARIABLE ?? "" } });
  say("done: ");
  say(text.split("\n")[0]);
  return "end_turn";
}

const methods = {
  initialize: () => ({ protocolVersion: 1, agentCapabilities: { loadSession: true, mcpCapabilities: { http: true } } }),
  "session/new": ({ mcpServers }) => {
    hub = mcpServers.find((server) => server.name === "hub");
    return { sessionId: crypto.randomUUID(), ...session };
  },
  "session/load": () => session,
  "session/prompt": async (params) => ({ stopReason: await turn(params) }),
  "session/cancel": () => (cancelled = true),
};

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = (await methods[method]?.(params)) ?? {};
  if (method && id !== undefined) send({ id, result });
});
