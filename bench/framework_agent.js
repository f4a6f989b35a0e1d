// An agent on the Vercel AI SDK. To `bare` it runs without the adapter.

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { jsonSchema, ToolLoopAgent } from "ai";

import { durable } from "../sdk/typescript/src/ai/index.ts";
import { run } from "../sdk/typescript/src/index.ts";

const existing = new ToolLoopAgent({
  model: createOpenAICompatible({ name: "bench", baseURL: process.env.MODEL })("instant"),
  tools: { look_up: { inputSchema: jsonSchema({ type: "object" }), execute: () => "x".repeat(1000) } },
});
const adapted = durable(existing);

run(async (turn) => {
  if (turn.text !== "bare") return adapted(turn);
  await turn.write(await (await existing.stream({ prompt: "bare" })).text);
  return turn.complete();
});
