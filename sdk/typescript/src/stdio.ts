/** Speaks the server's `jsonl` protocol on stdin and stdout. */

import { setTimeout } from "node:timers/promises";

import { checkFileMode, Pieces } from "./files.ts";
import type { FileMode } from "./files.ts";
import { decode, encode } from "./json.ts";
import { isAbort, ServerError, stopError } from "./link.ts";
import type { Act, Given, LastLine, Link, StopReason } from "./link.ts";
import { readLines, takeStdio, Writer } from "./pipes.ts";
import { describe } from "./reports.ts";
import { takeTurn } from "./turn.ts";
import type { Agent } from "./turn.ts";

const EXIT_GRACE_MS = 2000;

/** `taskkeep.toml` overrides `style`, `card`, `conversation` and `steering`. */
export interface Options {
  /** How many turns run at once: 256 unless given. */
  slots?: number;
  style?: "task" | "hybrid" | "message";
  /** A partial A2A agent card. */
  card?: Record<string, unknown>;
  /** With `"paths"`, attachments come as files on the server's disk, not in memory. */
  files?: FileMode;
  /** What a new message does to a context's unfinished task. */
  conversation?: "parallel" | "queue" | "interrupt";
  /** Whether a task takes messages while it works: see `turn.receive`. */
  steering?: boolean;
}

interface Result {
  request: number;
  value?: unknown;
  error?: string;
}

type Incoming = { turn: string } & (
  | ({ type: "turn" } & Given)
  | { type: "piece"; file: number; raw: string }
  | ({ type: "result" } & Result)
  | { type: "cancel"; reason: StopReason }
);

/** Take turns from the server until it closes stdin, and then exit. */
export function run<State>(agent: Agent<State>, options: Options = {}): void {
  const { slots = 256, style, card, files = "pieces", steering } = options;
  // An adapter of a framework has a default of its own.
  const conversation = options.conversation ?? (agent as Options).conversation;
  requireServer();
  if (!Number.isInteger(slots) || slots < 1) throw new RangeError("slots must be at least 1.");
  checkFileMode(files);
  const { input, output } = takeStdio();
  const writer = new Writer(output);
  const links = new Map<string, StdioLink>();
  // For turns whose `turn` line has not come yet.
  const piecesByTurn = new Map<string, Pieces>();

  // A promise that one turn forgot must not take down its neighbours.
  process.on("unhandledRejection", (error) => {
    if (!isAbort(error)) console.error("Unhandled rejection:", error);
  });
  output.on("error", () => process.exit(0));
  const features = ["steps", "ping", files];
  const ready = { type: "ready", protocol: 1, features, slots, style, card, conversation, steering };
  // The line break ends anything that was printed before `run`.
  writer.put(`\n${encode(ready)}`);

  readLines(input, (text) => {
    const line = decode(text) as Incoming | { type: "ping" };
    switch (line.type) {
      case "ping":
        writer.pong();
        break;
      case "piece": {
        const pieces = piecesByTurn.get(line.turn) ?? new Pieces();
        piecesByTurn.set(line.turn, pieces);
        pieces.add(line.file, line.raw);
        break;
      }
      case "turn": {
        const pieces = piecesByTurn.get(line.turn);
        piecesByTurn.delete(line.turn);
        const link = new StdioLink(line.turn, writer);
        links.set(line.turn, link);
        link.done = link.run(agent, line, pieces).finally(() => links.delete(line.turn));
        break;
      }
      case "result":
        links.get(line.turn)?.resolve(line);
        break;
      case "cancel":
        if (piecesByTurn.delete(line.turn)) {
          writer.put(encode({ turn: line.turn, type: "stopped" }));
        }
        links.get(line.turn)?.cancel(line.reason);
    }
  });
  input.on("close", () => {
    for (const link of links.values()) link.cancel("shutdown");
    const stopped = Promise.all([...links.values()].map((link) => link.done));
    void Promise.race([stopped, setTimeout(EXIT_GRACE_MS)]).then(() => process.exit(0));
  });
}

function requireServer(): void {
  const protocol = process.env.TASKKEEP_PROTOCOL;
  delete process.env.TASKKEEP_PROTOCOL;
  if (protocol === "jsonl") return;
  console.error(
    protocol
      ? 'This agent needs protocol = "jsonl" in taskkeep.toml, or --protocol jsonl.'
      : "This is a taskkeep agent. Start it with `taskkeep serve` beside its taskkeep.toml, " +
          "or with `taskkeep serve --protocol jsonl -- COMMAND`.",
  );
  process.exit(1);
}

/** One running turn. */
class StdioLink implements Link {
  done = Promise.resolve();
  stopReason: StopReason | undefined;
  readonly #turn: string;
  readonly #writer: Writer;
  /** Made when it is first needed, since it costs more than the rest of a short turn. */
  #abort: AbortController | undefined;
  readonly #requests = new Map<number, (result: Result) => void>();
  #lastRequest = 0;
  #ended = false;

  constructor(turn: string, writer: Writer) {
    this.#turn = turn;
    this.#writer = writer;
  }

  get signal(): AbortSignal {
    return (this.#abort ??= new AbortController()).signal;
  }

  async run<State>(agent: Agent<State>, given: Given, pieces?: Pieces): Promise<void> {
    try {
      // With no pong, the server takes it that no turn sent after the ping has started.
      if (this.#writer.waitingPong) await this.#writer.waitingPong;
      if (pieces) await pieces.restore(given);
      this.#throwIfCanceled();
      this.#end(await takeTurn(agent, given, this));
    } catch (error) {
      const parts = [{ text: "The agent hit an unexpected error." }];
      this.#end({ type: "fail", parts, ...describe(error) });
      if (this.stopReason && isAbort(error)) return;
      console.error("Task %s failed:", given.taskId, error);
    }
  }

  requireRunning(): void {
    this.#throwIfCanceled();
    if (this.#ended) throw new Error("This turn has ended. Await all of its work before returning.");
  }

  send(act: Act & { request?: number }): void {
    this.requireRunning();
    this.#writer.put(encode({ turn: this.#turn, ...act }));
  }

  drain(): Promise<void> {
    return this.#writer.drain();
  }

  async request(act: Act): Promise<unknown> {
    const request = ++this.#lastRequest;
    this.send({ ...act, request });
    const result = await new Promise<Result>((resolve) => this.#requests.set(request, resolve));
    this.#throwIfCanceled();
    if (typeof result.error === "string") throw new ServerError(result.error);
    return result.value ?? null;
  }

  resolve(result: Result): void {
    this.#requests.get(result.request)?.(result);
    this.#requests.delete(result.request);
  }

  cancel(reason: StopReason): void {
    this.stopReason ??= reason;
    (this.#abort ??= new AbortController()).abort(stopError(reason));
    for (const request of this.#requests.keys()) this.resolve({ request });
  }

  #throwIfCanceled(): void {
    if (this.stopReason) this.signal.throwIfAborted();
  }

  #end(line: LastLine): void {
    const last = this.stopReason ? { type: "stopped" } : line;
    this.#writer.put(encode({ turn: this.#turn, ...last }));
    this.#ended = true;
  }
}
