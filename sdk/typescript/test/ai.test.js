// The AI SDK's adapter with no server. tests/adapters has the rest.

import assert from "node:assert/strict";
import { test } from "node:test";

import { APICallError, createGateway, jsonSchema, LoadAPIKeyError, ToolLoopAgent } from "ai";
import { convertArrayToReadableStream, MockLanguageModelV4 } from "ai/test";

import { durable } from "../src/ai/index.ts";
import { LocalTask } from "../src/testing.ts";

const usage = { inputTokens: { total: 10 }, outputTokens: { total: 3 } };

/** Ships what the request names, and then says the result. `failure` may give an error first. */
function shipper(failure) {
  const doStream = async ({ prompt }) => {
    const [last] = prompt.at(-1).content;
    const error = failure(last.type);
    if (error) throw error;
    const [id, input] = ["1", JSON.stringify({ item: last.text })];
    const parts = last.output
      ? ["start", "delta", "end"].map((at) => ({ type: `text-${at}`, id, delta: last.output.value }))
      : [{ type: "tool-call", toolCallId: id, toolName: "ship", input }];
    const finishReason = { unified: last.output ? "stop" : "tool-calls" };
    return { stream: convertArrayToReadableStream([...parts, { type: "finish", finishReason, usage }]) };
  };
  return new MockLanguageModelV4({ doStream });
}

function agent(model, shipped, settings) {
  const execute = ({ item }) => `shipped ${shipped[shipped.push(item) - 1]}`;
  const tools = { ship: { inputSchema: jsonSchema({ type: "object" }), execute } };
  return durable(new ToolLoopAgent({ model, tools, ...settings }));
}

test("a changed prompt is never handed the results of the old one", async (t) => {
  t.mock.method(console, "error", () => {});
  let wanted = "lamp";
  const busy = new APICallError({ message: "Busy", url: "", statusCode: 503 });
  const model = shipper((last) => last === "tool-result" && wanted === "lamp" && busy);
  const prepareCall = (call) => ({ ...call, messages: [{ role: "user", content: wanted }] });
  const shipped = [];
  const task = await new LocalTask(agent(model, shipped, { prepareCall })).send("go");
  wanted = "desk";
  assert.deepEqual([(await task.retry()).output, shipped], ["shipped desk", ["lamp", "desk"]]);
});

const lines = (log) => log.mock.calls.map((call) => String(call.arguments[0]));

test("a task waits for a provider's key, with one line in the log", async (t) => {
  const log = t.mock.method(console, "error", () => {});
  let missing = new LoadAPIKeyError({ message: "Set SHOP_API_KEY." });
  const task = await new LocalTask(agent(shipper(() => missing), [])).send("lamp");
  assert.match(lines(log).join("\n"), /^Task .* waits for .*: Set SHOP_API_KEY\.$/);
  missing = undefined;
  assert.equal((await task.retry()).output, "shipped lamp");
});

test("a task waits for the gateway's key", async (t) => {
  const log = t.mock.method(console, "error", () => {});
  const error = { type: "authentication_error", message: "No key." };
  const fetch = async () => Response.json({ error }, { status: 401 });
  const model = createGateway({ apiKey: "none", fetch })("any/model");
  const task = await new LocalTask(agent(model, [])).send("lamp");
  assert.equal(task.retryAfter, 1);
  assert.match(lines(log).join("\n"), /^Task .* waits for .*: Set AI_GATEWAY_API_KEY\.$/);
});
