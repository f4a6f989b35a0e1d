/**
 * Runs an agent of the Vercel AI SDK durably: `run(durable(agent))`.
 *
 * @module
 */

import { ToolLoopAgent } from "ai";
import type { ModelMessage } from "ai";

import { data } from "../content.ts";
import type { Agent, Ending, Turn } from "../turn.ts";
import { question, verdict } from "./approvals.ts";
import { Calls, storable } from "./calls.ts";
import { Chat } from "./chat.ts";
import type { State } from "./chat.ts";
import { isOutage, postponed, refusal, waitingForAKey } from "./outages.ts";
import { promptOf, wordsOf } from "./prompt.ts";
import { Steering } from "./steering.ts";
import { stepped, wrapInnerRuns } from "./stepped.ts";
import type { Settings } from "./stepped.ts";

export { idempotencyKey } from "./calls.ts";

export interface Options {
  /** Makes the call options that the agent's `prepareCall` gets, anew for each turn. */
  deps?: (turn: Turn) => unknown;
}

/** An agent for `run`, made from a `ToolLoopAgent`. */
export function durable(agent: { settings: object }, { deps }: Options = {}): Agent<State> {
  if (!(agent instanceof ToolLoopAgent) || !("settings" in ToolLoopAgent.prototype)) {
    throw new TypeError("durable() takes a ToolLoopAgent of AI SDK 7.1 or later: npm install ai@7");
  }
  const settings = agent.settings as Settings;
  wrapInnerRuns();
  const take = async (turn: Turn<State>): Promise<Ending> => {
    const chat = await Chat.open(turn);
    const options = await deps?.(turn);
    try {
      return await advance(turn, chat, settings, options);
    } catch (error) {
      if (turn.signal.aborted) throw error;
      const waiting = waitingForAKey(turn, error);
      if (waiting) return waiting;
      const why = isOutage(error) ? undefined : refusal(error);
      if (!why && !isOutage(error)) throw error;
      console.error(`Task ${turn.taskId}: the model call failed: ${String(error)}`);
      if (!why) return postponed(turn, error);
      await chat.noteRefusal();
      return turn.fail(why);
    }
  };
  return Object.assign(take, { conversation: "queue" });
}

async function advance(
  turn: Turn<State>,
  chat: Chat,
  settings: Settings,
  options: unknown,
): Promise<Ending> {
  const calls = new Calls(turn, chat);
  const soFar = await opening(turn, chat);
  const steering = new Steering(chat);
  const result = await stepped(settings, calls, steering).stream({
    messages: [...chat.earlier, ...soFar],
    options,
    abortSignal: turn.signal,
  });
  const asked = [];
  for await (const part of result.stream) {
    if (part.type === "error") throw part.error;
    if (part.type === "tool-approval-request" && !part.isAutomatic) asked.push(part);
  }
  calls.throwTrouble();
  const messages = storable([...soFar, ...steering.among(await result.responseMessages)]);
  if (asked.length) {
    const { words, schema } = question(asked.map(({ toolCall }) => toolCall));
    const paused = { messages, approvals: asked.map(({ approvalId }) => approvalId) };
    return turn.ask(words, { schema, checkpoint: { ...chat.state, spoke: calls.spoke, paused } });
  }
  for (const { toolName } of (await result.finalStep).toolCalls) {
    const tool = settings.tools?.[toolName];
    if (tool && tool.type !== "provider" && !tool.execute) {
      throw new Error(`Tool ${toolName} has no \`execute\`, so nothing can run it.`);
    }
  }
  const output: unknown = (settings.output as unknown) ? await result.output : "";
  if (typeof output === "string") await turn.write("", { last: true });
  else await turn.artifact("result", data(output));
  chat.noteAnswer(messages);
  return turn.complete();
}

/** The exchange's messages, up to the request or the answer that this turn brings. */
async function opening(turn: Turn<State>, chat: Chat): Promise<ModelMessage[]> {
  const { paused } = chat.state;
  if (!paused) {
    const content = promptOf(turn.message);
    await chat.noteRequest(wordsOf(content));
    return [{ role: "user", content }];
  }
  const content = paused.approvals.map((approvalId, n, all) => ({
    type: "tool-approval-response" as const,
    approvalId,
    ...verdict(turn, n, all.length),
  }));
  return [...paused.messages, { role: "tool", content }];
}
