/** What an agent is given, what it can do, and how it ends. */

import { once } from "node:events";

import { textOf, toParts } from "./content.ts";
import type { Content, Message, Metadata, Part, Task } from "./content.ts";
import { attachmentsOf, givenParts } from "./files.ts";
import type { Attachment } from "./files.ts";
import type { Child, Given, LastLine, Link, StopReason } from "./link.ts";
import { checkLast, Memory } from "./memory.ts";
import { Output } from "./output.ts";
import type { Usage } from "./reports.ts";
import { Steps } from "./steps.ts";
import { pack, unpack } from "./values.ts";

export const CHECKPOINT = "The checkpoint";
/** In seconds. It stands for `Infinity`, which JSON lacks. */
const LONGEST_WAIT = 1e9;

/** A function that takes a turn and returns its ending. `State` is the type of its checkpoint. */
export type Agent<State = unknown> = (turn: Turn<State>) => Ending | Promise<Ending>;

/** A conversation so far, oldest first. */
export interface Context {
  messages: Message[];
  tasks: Task[];
}

/** How a turn ends. Make one with a method of the turn, and return it. */
export class Ending {
  readonly line: LastLine;

  constructor(line: LastLine) {
    this.line = line;
  }
}

/** One run of an agent, from a client's message to an ending. */
export class Turn<State = unknown> {
  readonly taskId: string;
  readonly contextId: string;
  /** The authenticated caller. */
  readonly owner: string;
  /** Why this turn runs. */
  readonly reason: Given["reason"];
  /** 1, and one more each time that the turn runs again. */
  readonly attempt: number;
  /** The same in every attempt of this turn, and in no other turn. */
  readonly idempotencyKey: string;
  /** The client's latest message to this task. */
  readonly message: Message;
  /** The task's messages before that one. */
  readonly history: Message[];
  /** The task's last saved state as this attempt began. */
  readonly checkpoint: State | null;
  /** Whether an earlier attempt of this same turn saved the checkpoint. */
  readonly resumed: boolean;
  readonly acceptedOutputModes: string[];
  readonly metadata: Metadata;
  readonly extensions: string[];
  readonly traceparent: string | undefined;
  readonly tracestate: string | undefined;
  /** Under `conversation: "interrupt"`, the id of the task that this one displaced. */
  readonly replaces: string | undefined;
  /** The agent's `version` when the task began, if it had one. */
  readonly startedVersion: string | undefined;
  /** The task's children, in the order that they were spawned. */
  readonly children: Child[];
  /** The agent's private memory of this context. */
  readonly memory: Memory;

  readonly #given: Given;
  readonly #link: Link;
  readonly #steps: Steps;
  readonly #output: Output;
  readonly #paths: string[];
  #files: Attachment[] | undefined;
  #lastReceive: Promise<unknown> | undefined;

  constructor(given: Given, link: Link, steps: Steps, output: Output) {
    this.taskId = given.taskId ?? "";
    this.contextId = given.contextId ?? "";
    this.owner = given.owner ?? "";
    this.reason = given.reason;
    this.attempt = given.attempt;
    this.idempotencyKey = given.idempotencyKey;
    this.message = given.message;
    this.history = given.history ?? [];
    this.checkpoint = unpack(given.checkpoint, given.checkpointTypes, CHECKPOINT) as State | null;
    this.resumed = given.resumed ?? false;
    this.acceptedOutputModes = given.acceptedOutputModes ?? [];
    this.metadata = given.metadata ?? {};
    this.extensions = given.extensions ?? [];
    this.traceparent = given.traceparent;
    this.tracestate = given.tracestate;
    this.replaces = given.replaces;
    this.startedVersion = given.startedVersion;
    this.children = (given.children ?? []).map((child) => ({
      ...child,
      state: child.state.replace("TASK_STATE_", "").toLowerCase().replace("_", "-"),
    }));
    this.memory = new Memory(link, steps);
    this.#given = given;
    this.#link = link;
    this.#steps = steps;
    this.#output = output;
    this.#paths = givenParts(given).flatMap(({ path }) => path ?? []);
  }

  /** The text of the message. */
  get text(): string {
    return textOf(this.message);
  }

  /** The value of the message's first data part. */
  get data(): unknown {
    return this.message.parts.find((part) => "data" in part)?.data;
  }

  /** The files attached to the message. */
  get files(): Attachment[] {
    return [...(this.#files ??= attachmentsOf(this.message))];
  }

  /** What the client sent after `needAuth`. It is a getter so that logging a turn omits it. */
  get credential(): string | undefined {
    return this.#given.credential;
  }

  /** Aborts on a cancel. From then on, each async method rejects with its reason. */
  get signal(): AbortSignal {
    return this.#link.signal;
  }

  /** Why the turn is being stopped. After `shutdown` or `lost` the task goes on elsewhere. */
  get stopReason(): StopReason | undefined {
    return this.#link.stopReason;
  }

  /** Stream text onto the end of an artifact. Waits while the server is behind. */
  async write(text: string, { artifact = "output", last = false } = {}): Promise<void> {
    if (!text && !last) return;
    const named = { artifactId: artifact, name: artifact, parts: this.#parts(text) };
    this.#output.send({ artifact: named, append: true, lastChunk: last, written: true });
    await this.#link.drain();
  }

  /** Set the whole of the artifact `name`, or with `append` add to it. */
  async artifact(
    name: string,
    content: Content,
    options: { append?: boolean; last?: boolean; description?: string; metadata?: Metadata } = {},
  ): Promise<void> {
    const { append = false, last = true, description, metadata } = options;
    const artifact = { artifactId: name, name, description, metadata, parts: this.#parts(content) };
    this.#output.send({ artifact, append, lastChunk: last });
    await this.#link.drain();
  }

  /** Report progress. */
  async status(note: Content = [], { metadata }: { metadata?: Metadata } = {}): Promise<void> {
    this.#link.send({ type: "status", parts: this.#parts(note), metadata });
    await this.#link.drain();
  }

  /** Store a checkpoint. After a crash the turn gets it, with the output as it is now. */
  async save(state: State): Promise<void> {
    const { value, types } = pack(state, CHECKPOINT);
    await this.#link.request({ type: "checkpoint", state: value, types });
  }

  /** Call `work` and store its result. A retry of this turn gets that, and skips the call. */
  async step<T>(name: string, work: () => T | Promise<T>): Promise<T> {
    return (await this.#steps.run(name.toWellFormed(), work)) as T;
  }

  /**
   * Add to the task's usage. Call it inside the step that made the call. Outside a step, a report
   * that an earlier attempt of this turn made counts once.
   */
  async usage(usage: Usage): Promise<void> {
    this.#steps.sendUsage(usage);
    await this.#link.drain();
  }

  /** A task of the same owner, with its artifacts, or null if there is none. */
  async readTask(taskId: string): Promise<Task | null> {
    return (await this.#link.request({ type: "read", task: taskId })) as Task | null;
  }

  /**
   * What was said and done in this context, without this turn's own message. With `last`, only that
   * many of its latest tasks and exchanges, this task included.
   */
  async readContext({ last }: { last?: number } = {}): Promise<Context> {
    const line = { type: "read", context: true, last: checkLast(last) } as const;
    return (await this.#link.request(line)) as Context;
  }

  /**
   * The messages that have come for this task. With none, it waits up to `timeout` seconds for one.
   * A message that is never received gets a turn of its own. To stop listening, abort `signal`: a
   * promise that is only abandoned would still take the next message.
   */
  async receive(options: { timeout?: number; signal?: AbortSignal } = {}): Promise<Message[]> {
    const { timeout = 0, signal } = options;
    this.#steps.refuseInside("Messages cannot be received");
    if (!(timeout >= 0)) throw new RangeError("`timeout` is a number of seconds, zero or more.");
    const offer = async () => {
      signal?.throwIfAborted();
      const line = { type: "receive", seconds: Math.min(timeout, LONGEST_WAIT) } as const;
      const messages = await unlessAborted(this.#link.request(line), signal);
      this.#link.send({ type: "received" });
      return messages as Message[];
    };
    const received = this.#lastReceive?.then(offer, offer) ?? offer();
    this.#lastReceive = received;
    return received;
  }

  /**
   * Start a task of `agent` for the same owner, and return its id. The same `key` in the same turn
   * gives the same child. It is canceled if this task ends.
   */
  async spawn(agent: string, content: Content, { key }: { key?: string } = {}): Promise<string> {
    const parts = this.#parts(content);
    return (await this.#link.request({ type: "spawn", agent, key, parts })) as string;
  }

  /** Answer a child that is paused, once however often this turn is retried. */
  async answer(child: string | Child, content: Content): Promise<void> {
    await this.#link.request({ type: "answer", child: idOf(child), parts: this.#parts(content) });
  }

  /** Cancel a child, unless it has ended. */
  async cancel(child: string | Child): Promise<void> {
    await this.#link.request({ type: "cancel_child", child: idOf(child) });
  }

  /** The work is done. */
  complete(lastWords?: Content): Ending {
    return this.#ending({ type: "complete" }, lastWords);
  }

  /** A plain answer. Where there is a task, it completes the task. */
  reply(content: Content): Ending {
    return this.#ending({ type: "reply" }, content);
  }

  /** The agent declines the work. */
  reject(why?: Content): Ending {
    return this.#ending({ type: "reject" }, why);
  }

  /**
   * The work broke. With `retry`, the turn runs again as it would after a crash. With `after` too,
   * it runs again in that many seconds, until the config's `retry_for` is up.
   */
  fail(why?: Content, { retry = false, after }: { retry?: boolean; after?: number } = {}): Ending {
    if (after === undefined) return this.#ending({ type: "fail", retry }, why);
    if (!retry) throw new TypeError("`after` says when to retry, so it needs `retry: true`.");
    if (!Number.isFinite(after)) throw new RangeError("`after` is a finite number of seconds.");
    return this.#ending({ type: "fail", retry, after: Math.max(after, 0) }, why);
  }

  /**
   * Pause until the client answers. The answer is the next turn's message. With a JSON `schema`, an
   * answer's data must fit it, and is `turn.data`. Text is let through.
   */
  ask(question: Content, options: { schema?: object; checkpoint?: State } = {}): Ending {
    const { schema, checkpoint } = options;
    return this.#ending({ type: "ask", schema, ...toKeep(checkpoint) }, question);
  }

  /** Pause until the client sends a credential. */
  needAuth(what: Content, { checkpoint }: { checkpoint?: State } = {}): Ending {
    return this.#ending({ type: "need_auth", ...toKeep(checkpoint) }, what);
  }

  /** Take the next turn after this long, and hold nothing meanwhile. */
  wait({ seconds, checkpoint }: { seconds: number; checkpoint?: State }): Ending {
    if (!Number.isFinite(seconds)) throw new RangeError("wait needs { seconds }, a finite number.");
    return this.#ending({ type: "wait", seconds: Math.max(seconds, 0), ...toKeep(checkpoint) });
  }

  /** Take the next turn when all children have ended, or one pauses, or `timeout` seconds pass. */
  join({ timeout, checkpoint }: { timeout?: number; checkpoint?: State } = {}): Ending {
    if (!Number.isFinite(timeout ?? 0)) throw new RangeError("`timeout` is a finite number.");
    const seconds = timeout === undefined ? undefined : Math.max(timeout, 0);
    return this.#ending({ type: "join", seconds, ...toKeep(checkpoint) });
  }

  #ending(line: LastLine, content?: Content): Ending {
    return new Ending(content === undefined ? line : { ...line, parts: this.#parts(content) });
  }

  #parts(content: Content): Part[] {
    return toParts(content, this.#paths);
  }
}

function idOf(child: string | Child): string {
  return typeof child === "string" ? child : child.id;
}

async function unlessAborted<T>(result: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return result;
  const done = new AbortController();
  try {
    await Promise.race([result, once(signal, "abort", { signal: done.signal })]);
  } finally {
    done.abort();
  }
  signal.throwIfAborted();
  return result;
}

/** An ending with no checkpoint keeps the last one. */
function toKeep(checkpoint: unknown): Pick<LastLine, "checkpoint" | "types"> {
  if (checkpoint === undefined || checkpoint === null) return {};
  const { value, types } = pack(checkpoint, CHECKPOINT);
  return { checkpoint: value, types };
}

/** Runs one attempt, and returns the line that ends it. */
export async function takeTurn<State>(
  agent: Agent<State>,
  given: Given,
  link: Link,
): Promise<LastLine> {
  const steps = new Steps(given.steps ?? {}, link);
  const output = new Output(steps);
  const ending: unknown = await agent(new Turn<State>(given, link, steps, output));
  if (ending instanceof Ending) {
    steps.abandonTheOpen();
    output.flush();
    return ending.line;
  }
  throw new TypeError(
    `The agent returned ${typeof ending}. It must return an ending, ` +
      "as in `return turn.complete()` or `return turn.ask(...)`.",
  );
}
