/** Copies an agent so that its calls are steps. */

import { ToolLoopAgent } from "ai";
import type { ToolLoopAgentSettings, ToolSet } from "ai";

import { callsInTheRunningTool } from "./calls.ts";
import type { Calls } from "./calls.ts";
import type { Steering } from "./steering.ts";

export type Settings = ToolLoopAgentSettings<unknown, ToolSet>;
type Looping = ToolLoopAgent<unknown, ToolSet>;
type Method = (this: Looping, options: unknown) => unknown;

let wrapped = false;

/** It is wrapped after its own hooks, which may choose other tools or models. */
export function stepped(settings: Settings, calls: Calls, steering?: Steering): Looping {
  return new ToolLoopAgent<unknown, ToolSet>({
    // The SDK's own retries would hold a slot while they wait.
    maxRetries: 0,
    // By default it logs each error, with the whole prompt.
    onError: () => undefined,
    ...settings,
    prepareCall: async (call) => {
      const prepared = (await settings.prepareCall?.(call)) ?? call;
      const { prepareStep } = prepared as Pick<Settings, "prepareStep">;
      const withSteps: Settings["prepareStep"] = async (step) => {
        const heard = (await steering?.hear(step.responseMessages)) ?? [];
        const messages = [...step.messages, ...heard];
        const own = await prepareStep?.({ ...step, messages });
        const model = calls.model(own?.model ?? step.model);
        return { ...own, model, messages: own?.messages ?? messages };
      };
      return { ...prepared, tools: calls.tools(prepared.tools ?? {}), prepareStep: withSteps };
    },
  });
}

/** Nothing else tells us of an agent that a tool runs. Outside a durable tool they act as before. */
export function wrapInnerRuns(): void {
  if (wrapped) return;
  wrapped = true;
  const methods = ToolLoopAgent.prototype as unknown as Record<"generate" | "stream", Method>;
  for (const name of ["generate", "stream"] as const) {
    const own = methods[name];
    methods[name] = function (options) {
      const calls = callsInTheRunningTool();
      return own.call(calls ? stepped(this.settings, calls) : this, options);
    };
  }
}
