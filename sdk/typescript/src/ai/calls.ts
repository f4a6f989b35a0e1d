/** Makes a step of each model call and each tool call of a run. */

import { AsyncLocalStorage } from "node:async_hooks";
import { createHash } from "node:crypto";

import { gateway, wrapLanguageModel } from "ai";
import type { LanguageModel, LanguageModelMiddleware, ToolExecutionOptions, ToolSet } from "ai";

import type { Turn } from "../turn.ts";
import { pack } from "../values.ts";
import type { Chat } from "./chat.ts";
import { CutShort, isOutage } from "./outages.ts";

type Call = Parameters<NonNullable<LanguageModelMiddleware["wrapStream"]>>[0];
type Stream = Awaited<ReturnType<Call["doStream"]>>["stream"];
type StreamPart = Stream extends ReadableStream<infer Part> ? Part : never;
type Tokens = Extract<StreamPart, { type: "finish" }>["usage"];
type Execute = (input: unknown, options: ToolExecutionOptions<unknown>) => unknown;

/** `calls` is for an agent that the tool runs. */
const runningTool = new AsyncLocalStorage<{ key: string; calls: Calls }>();

export function callsInTheRunningTool(): Calls | undefined {
  return runningTool.getStore()?.calls;
}

/** In a tool of a `durable` agent: the same each time this call runs, and in no other call. */
export function idempotencyKey(): string {
  const key = runningTool.getStore()?.key;
  if (key) return key;
  throw new Error("idempotencyKey() works only in a tool that a durable agent is running.");
}

/**
 * A step is named by what its call asks, never by its place in the run. So calls may start in any
 * order, and changed code cannot be handed another call's result.
 */
export class Calls {
  /** Whether the task's output has text. */
  spoke: boolean;
  readonly #turn: Turn;
  readonly #chat: Chat;
  /** The step of the tool that these calls are inside, if any. Their text is then private. */
  readonly #within: string;
  readonly #counts = new Map<string, number>();
  /** What must end the run, though the SDK would only tell the model about it. */
  #trouble: { error: unknown } | undefined;

  constructor(turn: Turn, chat: Chat, within = "") {
    this.spoke = chat.state.spoke;
    this.#turn = turn;
    this.#chat = chat;
    this.#within = within;
  }

  throwTrouble(): void {
    if (this.#trouble) throw this.#trouble.error;
  }

  model(model: LanguageModel): LanguageModel {
    const provider = globalThis.AI_SDK_DEFAULT_PROVIDER ?? gateway;
    return wrapLanguageModel({
      model: typeof model === "string" ? provider.languageModel(model) : model,
      middleware: {
        wrapStream: async (call) => ({ stream: streamOf(await this.#stream(call)) }),
        wrapGenerate: (call) => this.#ask("generate", call, () => this.#generate(call)),
      },
    });
  }

  tools(tools: ToolSet): ToolSet {
    const stepped = Object.entries(tools).map(([name, tool]) => {
      const own = tool.execute?.bind(tool) as Execute | undefined;
      const execute: Execute | undefined = own && ((...call) => this.#use(name, own, ...call));
      return [name, { ...tool, execute }];
    });
    return Object.fromEntries(stepped) as ToolSet;
  }

  async #ask<T>(label: string, call: Call, work: () => Promise<T>): Promise<T> {
    this.throwTrouble();
    const name = this.#name(label, gist(call.params.prompt));
    try {
      return await this.#turn.step(name, work);
    } catch (error) {
      // A second try in this attempt is the same call, and a later attempt will look for its name.
      this.#release(name);
      throw error;
    }
  }

  async #generate(call: Call) {
    const { content, finishReason, usage, warnings, providerMetadata } = await call.doGenerate();
    await this.#report(call, usage);
    return { content, finishReason, usage, warnings, providerMetadata };
  }

  async #stream(call: Call): Promise<StreamPart[]> {
    const aloud = !this.#within && call.params.responseFormat?.type !== "json";
    const parts = await this.#ask("model", call, () => this.#listen(call, aloud));
    this.spoke ||= aloud && parts.some((part) => part.type === "text-delta" && part.delta);
    return parts;
  }

  async #listen(call: Call, aloud: boolean): Promise<StreamPart[]> {
    const { stream } = await call.doStream();
    const parts: StreamPart[] = [];
    let gap = this.spoke ? "\n\n" : "";
    try {
      for await (const part of stream) {
        if (part.type === "error") throw part.error;
        if (part.type !== "raw") parts.push(part);
        if (aloud && part.type === "text-delta" && part.delta) {
          await this.#turn.write(gap + part.delta);
          gap = "";
        }
      }
    } catch (cause) {
      throw new CutShort("The model's stream broke.", { cause });
    }
    const finish = parts.find((part) => part.type === "finish");
    if (!finish) throw new CutShort("The model's stream ended before its answer did.");
    await this.#report(call, finish.usage);
    return parts;
  }

  /** Inside the model call's step, so that a replay skips both. */
  async #report(call: Call, { inputTokens, outputTokens }: Tokens): Promise<void> {
    const used = { inputTokens: inputTokens.total, outputTokens: outputTokens.total };
    try {
      await this.#turn.usage({ model: call.model.modelId, ...used });
    } catch (error) {
      // A provider's odd figure must not cost the answer.
      if (!(error instanceof RangeError)) throw error;
      console.error(`Task ${this.#turn.taskId}: usage is not reported: ${error.message}`);
    }
  }

  async #use(
    toolName: string,
    execute: Execute,
    input: unknown,
    options: ToolExecutionOptions<unknown>,
  ): Promise<unknown> {
    // The call's id is not in the name, since a model that is asked again makes new ids.
    const name = this.#name(`tool ${toolName}`, input);
    const key = `${this.#turn.idempotencyKey}-${digest(name)}`;
    let outcome;
    try {
      outcome = await this.#turn.step(name, async () => {
        await this.#turn.status(`Calling ${toolName}`);
        const calls = new Calls(this.#turn, this.#chat, name);
        const ended = await runningTool.run({ key, calls }, outcomeOf, () => execute(input, options));
        calls.throwTrouble();
        return ended;
      });
      const { value = outcome.error ?? null } = outcome;
      const result = typeof value === "string" ? value : JSON.stringify(value);
      const call = { toolName, input: storable(input), result };
      if (!this.#within) await this.#chat.noteTool(name, call);
    } catch (error) {
      this.#trouble = { error };
      throw error;
    }
    if (outcome.error !== undefined) throw new Error(outcome.error);
    return outcome.value;
  }

  #name(label: string, asked: unknown): string {
    const name = `${label} ${digest([this.#within, asked])}`;
    const count = (this.#counts.get(name) ?? 0) + 1;
    this.#counts.set(name, count);
    return `${name} ${String(count)}`;
  }

  #release(name: string): void {
    const stem = name.slice(0, name.lastIndexOf(" "));
    this.#counts.set(stem, (this.#counts.get(stem) ?? 1) - 1);
  }
}

/** A tool's error is a result too: the model reads it, and goes on from there. */
async function outcomeOf(execute: () => unknown): Promise<{ value?: unknown; error?: string }> {
  try {
    let value = await execute();
    if (Symbol.asyncIterator in Object(value)) {
      for await (const latest of value as AsyncIterable<unknown>) value = latest;
    }
    return { value: storable(value) };
  } catch (error) {
    if (isOutage(error)) throw error;
    return { error: error instanceof Error ? error.message : String(error) };
  }
}

/** The model reads any other object as its JSON. */
export function storable<T>(value: T): T {
  try {
    pack(value, "A value");
    return value;
  } catch {
    return JSON.parse(JSON.stringify(value)) as T;
  }
}

/** Without instructions, which may hold the time of day, or the order in which tools ended. */
function gist(prompt: Call["params"]["prompt"]): string[][] {
  return prompt.flatMap(({ role, content }) =>
    role === "system" ? [] : [[role, ...content.map((part) => JSON.stringify(part)).sort()]],
  );
}

function digest(value: unknown): string {
  return createHash("sha256").update(JSON.stringify([value])).digest("hex").slice(0, 24);
}

function streamOf(parts: StreamPart[]): Stream {
  return new ReadableStream({
    start(controller) {
      for (const part of parts) controller.enqueue(part);
      controller.close();
    },
  });
}
