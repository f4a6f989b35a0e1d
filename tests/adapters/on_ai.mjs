import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { jsonSchema, Output, ToolLoopAgent } from "ai";

import { durable, idempotencyKey } from "../../sdk/typescript/src/ai/index.ts";
import { run } from "../../sdk/typescript/src/index.ts";
import { Turn } from "../../sdk/typescript/src/turn.ts";

const shop = process.env.SHOP;
const model = createOpenAICompatible({ name: "shop", baseURL: shop })("scripted");
const anything = jsonSchema({ type: "object" });
const tool = (execute, more) => ({ inputSchema: anything, execute, ...more });

async function post(name, body, result) {
  await fetch(`${shop}/tool/${name}`, { method: "POST", body: JSON.stringify(body) });
  return result;
}

if (process.argv.includes("between")) {
  const { step } = Turn.prototype;
  Turn.prototype.step = async function (name, work) {
    const result = await step.call(this, name, work);
    const body = JSON.stringify({ step: `${this.idempotencyKey} ${name}` });
    await fetch(`${shop}/stored`, { method: "POST", body });
    return result;
  };
}

const ship = tool(({ item }) => post("ship", { key: item }, `shipped ${item}`));
const clerk = new ToolLoopAgent({ model, tools: { ship } });
const tools = {
  delegate: tool(async ({ input }) => (await clerk.generate({ prompt: input })).text),
  order: tool(({ number }) => post("order", {}, `order ${number} is a secret lamp`)),
  policy: tool(() => post("policy", {}, "30 days")),
  refund: tool(({ order }) => post("refund", { key: idempotencyKey() }, `refunded ${order}`), {
    needsApproval: true,
  }),
  ship: tool(async ({ item }) => {
    throw new Error(await post("ship", { key: item }, `no ${item} left`));
  }),
};
const agent = new ToolLoopAgent({
  model,
  tools,
  output: process.argv.includes("typed") ? Output.object({ schema: anything }) : undefined,
  prepareCall: (call) => ({
    ...call,
    instructions: `Help the customer. It is ${Date.now()}.`,
    tools: { ...tools, whoami: tool(() => call.options) },
  }),
});

run(durable(agent, { deps: (turn) => turn.contextId }), { steering: true });
