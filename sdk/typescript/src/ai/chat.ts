/**
 * Keeps the conversation in the context's memory.
 *
 * An exchange is a request and all that follows it, over any pauses, up to the answer. Memory holds
 * one list of entries, each of an exchange: its request, each finished tool call, and at last all
 * its messages. The list only grows, so tasks side by side lose nothing.
 */

import type { ModelMessage } from "ai";

import type { Message } from "../content.ts";
import { ServerError } from "../link.ts";
import type { Turn } from "../turn.ts";
import { promptOf, wordsOf } from "./prompt.ts";

const KEY = "taskkeep.ai";

/** The task's checkpoint. */
export interface State {
  /** Names the exchange. */
  of: string;
  /** How many entries came before it. */
  seen: number;
  /** Whether the task's output has text. */
  spoke: boolean;
  /** What each call of `receive` gave in that turn. */
  heard?: { turn: string; calls: Message[][] };
  paused?: { messages: ModelMessage[]; approvals: string[] };
}

export interface ToolCall {
  toolName: string;
  input: unknown;
  result: string;
}

interface Entry {
  of: string;
  note: string;
  request?: string;
  /** Words that steered it. */
  more?: string;
  tool?: ToolCall;
  messages?: ModelMessage[];
}

export class Chat {
  readonly state: State;
  /** The same in every attempt, whatever other tasks have added since. */
  readonly earlier: ModelMessage[];
  readonly #turn: Turn<State>;
  readonly #noted: Set<string>;
  readonly #heard: Message[][];
  #hearings = 0;

  static async open(turn: Turn<State>): Promise<Chat> {
    return new Chat(turn, (await turn.memory.get<Entry[]>(KEY)) ?? []);
  }

  private constructor(turn: Turn<State>, entries: Entry[]) {
    const saved = turn.checkpoint;
    // Under steering, a task can take another turn after it has answered.
    const goesOn = saved && !entries.some(({ of, messages }) => of === saved.of && messages);
    const fresh = { of: turn.idempotencyKey, seen: entries.length, spoke: Boolean(saved) };
    this.state = goesOn ? saved : fresh;
    this.earlier = recalled(entries.slice(0, this.state.seen));
    this.#turn = turn;
    const { heard } = this.state;
    this.#heard = heard?.turn === turn.idempotencyKey ? heard.calls : [];
    this.state.heard = { turn: turn.idempotencyKey, calls: this.#heard };
    this.#noted = new Set(entries.filter(({ of }) => of === this.state.of).map(({ note }) => note));
  }

  noteRequest(request: string): Promise<void> {
    return this.#commit({ note: "request", request });
  }

  /**
   * The messages that steer the task, the same at the same call in every attempt. The server
   * repeats only the calls since the checkpoint, and a retry here starts at the top.
   */
  async hear(): Promise<ModelMessage[]> {
    const messages = (this.#heard[this.#hearings++] ??= await this.#turn.receive());
    for (const each of messages) {
      await this.#commit({ note: `heard ${each.messageId}`, more: wordsOf(promptOf(each)) });
    }
    return messages.map((each) => ({ role: "user", content: promptOf(each) }));
  }

  noteTool(step: string, tool: ToolCall): Promise<void> {
    return this.#commit({ note: `${this.#turn.idempotencyKey} ${step}`, tool });
  }

  noteRefusal(): Promise<void> {
    return this.#commit({ note: "refused" });
  }

  /** It is committed with the turn's ending. */
  noteAnswer(messages: ModelMessage[]): void {
    this.#turn.memory.append(KEY, { of: this.state.of, note: "answer", messages });
  }

  async #commit(entry: Omit<Entry, "of">): Promise<void> {
    if (this.#noted.has(entry.note)) return;
    this.#noted.add(entry.note);
    this.#turn.memory.append(KEY, { of: this.state.of, ...entry });
    try {
      await this.#turn.save(this.state);
    } catch (error) {
      // Refused while a model is streaming. The next checkpoint then takes the entry along.
      if (!(error instanceof ServerError)) throw error;
    }
  }
}

function recalled(entries: Entry[]): ModelMessage[] {
  const exchanges = new Map<string, Entry[]>();
  for (const entry of entries) exchanges.set(entry.of, [...(exchanges.get(entry.of) ?? []), entry]);
  return [...exchanges.values()].flatMap((own, n) => own.at(-1)?.messages ?? unanswered(own, n));
}

function unanswered(entries: Entry[], exchange: number): ModelMessage[] {
  const tools = entries.flatMap(({ tool }) => tool ?? []);
  // What the model refused once, it would refuse in every later prompt.
  const refused = entries.some(({ note }) => note === "refused");
  if (refused && !tools.length) return [];
  const said = entries.flatMap(({ request, more }) => request ?? more ?? []);
  const request = refused ? "(A request that failed.)" : said.join("\n");
  const calls = tools.flatMap(({ toolName, input, result }, n): ModelMessage[] => {
    const call = { toolCallId: `earlier_${String(exchange)}_${String(n)}`, toolName };
    const output = { type: "text", value: result } as const;
    return [
      { role: "assistant", content: [{ type: "tool-call", ...call, input }] },
      { role: "tool", content: [{ type: "tool-result", ...call, output }] },
    ];
  });
  return [{ role: "user", content: request }, ...calls];
}
