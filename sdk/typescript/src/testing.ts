/**
 * Unit-test an agent with no server.
 *
 * ```ts
 * const task = await new LocalTask(agent).send("a kite");
 * assert.equal(task.said, "Who is it for?");
 * await task.send("the team");
 * assert.equal(task.output, "A kite for the team.");
 * ```
 *
 * @module
 */

import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout } from "node:timers/promises";

import { textOf, toParts } from "./content.ts";
import type { Artifact, Content, Message, Part, Task } from "./content.ts";
import { checkFileMode, givenParts } from "./files.ts";
import type { FileMode } from "./files.ts";
import { roundTrip } from "./json.ts";
import { isAbort, ServerError, stopError } from "./link.ts";
import type { Act, Given, LastLine, Link, StopReason } from "./link.ts";
import { hasEnded, isPaused, LocalFamily } from "./local-family.ts";
import type { Handle } from "./local-family.ts";
import { LocalOutput } from "./local-output.ts";
import { LocalInbox, LocalMemory, misfit, schemaIn, withSchema } from "./local-ties.ts";
import type { Sums } from "./reports.ts";
import { CHECKPOINT, takeTurn } from "./turn.ts";
import type { Agent } from "./turn.ts";
import { pack, unpack } from "./values.ts";

const STATES = {
  complete: "completed",
  reply: "completed",
  reject: "rejected",
  fail: "failed",
  ask: "input-required",
  need_auth: "auth-required",
  wait: "working",
  join: "working",
} as const;
const STATES_AFTER_A_STOP = {
  canceled: "canceled",
  timeout: "failed",
  shutdown: "working",
  lost: "working",
} as const;

/** `messages` and `tasks` are the earlier work that the agent can read. */
export interface Surroundings {
  owner?: string;
  messages?: Message[];
  tasks?: Task[];
  /** As in `run`. */
  files?: FileMode;
  /** The context's memory. Tasks that are given one map share it. */
  memory?: Map<string, unknown>;
  /** The agents that can be spawned, by name. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- each has its own checkpoint
  agents?: Record<string, Agent<any>>;
  /** What `turn.replaces` gives. */
  replaces?: string;
  /** What `turn.startedVersion` gives. */
  startedVersion?: string;
}

/** What a task's turns use of it, and a test does not. */
interface Ties {
  inbox: LocalInbox;
  family: LocalFamily<LocalTask>;
  hear(messages: Message[]): void;
  readChildren(): Task[];
}

/**
 * One task, in memory. Each method runs one turn, and returns the task.
 *
 * An exception in the agent is thrown in the test. It stands for a crash: `retry()` goes on.
 */
export class LocalTask<State = unknown> {
  readonly id = randomUUID();
  readonly contextId = randomUUID();
  state: "submitted" | "canceled" | (typeof STATES)[keyof typeof STATES] = "submitted";
  /** The text of the last ending: a question, a reply or last words. */
  said = "";
  /** The text of each progress report. */
  readonly notes: string[] = [];
  artifacts = new Map<string, Artifact>();
  readonly history: Message[] = [];
  /** By model. */
  readonly usage = new Map<string, Sums>();
  checkpoint: State | null = null;
  /** Set if the last turn ended with `wait`. */
  waitSeconds: number | undefined;
  /** Set if the last attempt ended with a `fail` that has `after`. */
  retryAfter: number | undefined;
  /** Whether the last turn ended with `join`. */
  joining = false;
  /** What has been committed to the context's memory. */
  readonly memory: Map<string, unknown>;

  readonly #agent: Agent<State>;
  readonly #surroundings: Surroundings;
  readonly #ties: Ties = {
    inbox: new LocalInbox(),
    family: new LocalFamily((agent) => this.#makeChild(agent)),
    hear: (messages) => this.history.push(...messages.filter((it) => !this.history.includes(it))),
    readChildren: () => this.#ties.family.members.map(({ task }) => task.#asTask()),
  };
  #lastWords: Part[] = [];
  #unfinished: LocalTurn<State> | undefined;
  #running: LocalAttempt<State> | undefined;

  constructor(agent: Agent<State>, surroundings: Surroundings = {}) {
    checkFileMode(surroundings.files ?? "pieces");
    this.#agent = agent;
    this.#surroundings = surroundings;
    this.memory = surroundings.memory ?? new Map<string, unknown>();
  }

  /** The text of all the artifacts. */
  get output(): string {
    return [...this.artifacts.values()].map(textOf).join("");
  }

  /** The JSON Schema of the question that the task is paused on. */
  get schema(): unknown {
    return this.state === "input-required" ? schemaIn(this.#lastWords) : undefined;
  }

  /** The tasks that it has spawned, by key. */
  get children(): Map<string, LocalTask> {
    return new Map(this.#ties.family.members.map(({ key, task }) => [key, task]));
  }

  /** Start the task, or answer its pause. Data that does not fit `schema` leaves it paused. */
  async send(content: Content): Promise<this> {
    const isNew = this.state === "submitted";
    if (!isNew && !isPaused(this.state)) throw this.#notWaitingFor("a message");
    const parts = toParts(content);
    this.#say("ROLE_USER", parts);
    const problem = this.schema ? await misfit(this.schema, parts) : undefined;
    if (!problem) return this.#start(isNew ? "start" : "answer");
    this.said = problem;
    return this;
  }

  /**
   * Send a message for `turn.receive`: before `send`, or while the turn runs. If the task is in a
   * wait or a join, the message gets a turn now.
   */
  async steer(content: Content): Promise<this> {
    if (hasEnded(this.state) || isPaused(this.state)) throw this.#notWaitingFor("steering");
    this.#ties.inbox.unread.push(newMessage("ROLE_USER", toParts(content)));
    return this.joining || this.waitSeconds !== undefined ? this.#giveATurn() : this;
  }

  /** Answer `needAuth`. */
  async authorize(credential: string): Promise<this> {
    if (this.state !== "auth-required") throw this.#notWaitingFor("a credential");
    return this.#start("authorized", credential);
  }

  /** Let the time of a `wait` pass. After a `join`, let the children take their turns. */
  async wake(): Promise<this> {
    if (this.joining && (await this.#tryToJoin())) return this;
    if (this.waitSeconds !== undefined) return this.#start(this.joining ? "children" : "timer");
    throw this.#notWaitingFor(this.joining ? "children that can get any further" : "a timer");
  }

  /** After an exception, a `fail` with `retry` or a shutdown, run the turn again. */
  async retry(): Promise<this> {
    if (!this.#unfinished) throw this.#notWaitingFor("a retry");
    return this.#attempt(this.#unfinished);
  }

  /** Stop the running turn. */
  stop(reason: StopReason = "canceled"): void {
    if (!Object.hasOwn(STATES_AFTER_A_STOP, reason)) {
      throw new RangeError(`The reason is one of ${Object.keys(STATES_AFTER_A_STOP).join(", ")}.`);
    }
    if (!this.#running) throw new Error(`The task is ${this.state}, with no running turn to stop.`);
    this.#running.stop(reason);
  }

  #notWaitingFor(what: string): Error {
    return new Error(`The task is ${this.state}, and is not waiting for ${what}.`);
  }

  #say(role: Message["role"], parts: Part[]): void {
    this.history.push(newMessage(role, parts));
  }

  #giveATurn(): Promise<this> {
    const oldest = this.#ties.inbox.unread.splice(0, 1);
    this.#ties.hear(oldest);
    return this.#start("message", undefined, oldest[0]);
  }

  #makeChild(name: string): Handle<LocalTask> {
    const { owner, agents = {} } = this.#surroundings;
    const agent = Object.hasOwn(agents, name) ? agents[name] : undefined;
    if (!agent) throw new ServerError(`No agent is named "${name}". Give it in \`agents\`.`);
    const task = new LocalTask<unknown>(agent, { owner, agents });
    return {
      task,
      send: (parts) => task.send(parts),
      tryToJoin: () => task.#tryToJoin(),
      dismiss: () => {
        if (hasEnded(task.state)) return;
        [task.state, task.joining] = ["canceled", false];
        task.waitSeconds = task.#unfinished = undefined;
        task.#ties.family.cancelAll();
      },
    };
  }

  async #tryToJoin(): Promise<boolean> {
    const isOver = await this.#ties.family.run();
    if (isOver) await this.#start("children");
    return isOver;
  }

  #asTask(): Task {
    const state = `TASK_STATE_${this.state.toUpperCase().replace("-", "_")}`;
    const words = this.#lastWords;
    const message = words.length > 0 ? newMessage("ROLE_AGENT", words) : undefined;
    const artifacts = [...this.artifacts.values()];
    return { id: this.id, status: { state, message }, artifacts, history: this.history };
  }

  #start(reason: Given["reason"], credential?: string, own?: Message): Promise<this> {
    const message = own ?? this.history.findLast(({ role }) => role === "ROLE_USER");
    if (!message) throw this.#notWaitingFor("a turn");
    const given = {
      taskId: this.id,
      contextId: this.contextId,
      owner: this.#surroundings.owner ?? "tester",
      reason,
      credential,
      replaces: this.#surroundings.replaces,
      startedVersion: this.#surroundings.startedVersion,
      attempt: 0,
      idempotencyKey: randomUUID(),
      message,
      history: this.history.slice(0, this.history.indexOf(message)),
    };
    [this.state, this.said, this.waitSeconds] = ["working", "", undefined];
    [this.joining, this.#lastWords] = [false, []];
    return this.#attempt(new LocalTurn(this, given, this.#surroundings, this.#ties));
  }

  async #attempt(turn: LocalTurn<State>): Promise<this> {
    [this.#unfinished, this.retryAfter] = [turn, undefined];
    const given = turn.beginAttempt();
    const attempt = (this.#running = new LocalAttempt(turn));
    const take = () => takeTurn(this.#agent, given, attempt);
    let isDisplaced = false;
    try {
      const usesPaths = this.#surroundings.files === "paths";
      const ending = roundTrip(await (usesPaths ? withFilesOnDisk(given, take) : take()));
      if (!attempt.stopReason) isDisplaced = this.#end(turn, ending);
    } catch (error) {
      if (!(attempt.stopReason && isAbort(error))) throw error;
    } finally {
      [attempt.hasEnded, this.#running] = [true, undefined];
    }
    if (attempt.stopReason) this.#stopped(turn, attempt.stopReason);
    if (hasEnded(this.state)) this.#ties.family.cancelAll();
    return isDisplaced ? this.#giveATurn() : this;
  }

  #stopped(turn: LocalTurn<State>, reason: StopReason): void {
    this.state = STATES_AFTER_A_STOP[reason];
    if (this.state !== "working") this.#unfinished = undefined;
    else if (reason === "shutdown") turn.given.attempt -= 1;
  }

  /** Returns whether an unread message takes the ending's place. */
  #end(turn: LocalTurn<State>, ending: LastLine): boolean {
    const { parts = [] } = ending;
    this.said = textOf({ parts });
    if (ending.retry) {
      this.retryAfter = ending.after;
      return false;
    }
    this.#unfinished = undefined;
    this.state = STATES[ending.type];
    this.#ties.inbox.endTurn();
    if (this.state !== "failed") turn.memory.commit();
    const isOrderly = this.state !== "failed" && this.state !== "rejected";
    if (isOrderly) turn.output.takeBack();
    if ("checkpoint" in ending) {
      this.checkpoint = unpack(ending.checkpoint, ending.types, CHECKPOINT) as State;
    }
    if (isOrderly && this.#ties.inbox.unread.length > 0) {
      this.state = "working";
      return true;
    }
    [this.waitSeconds, this.joining] = [ending.seconds, ending.type === "join"];
    this.#lastWords = withSchema(parts, ending.schema);
    if (parts.length > 0) this.#say("ROLE_AGENT", this.#lastWords);
    return false;
  }
}

function newMessage(role: Message["role"], parts: Part[]): Message {
  return { messageId: randomUUID(), role, parts };
}

/** Gives each `raw` part of a `turn` line a `path` instead, which lasts until `work` ends. */
async function withFilesOnDisk<T>(given: Given, work: () => Promise<T>): Promise<T> {
  const folder = mkdtempSync(resolve(tmpdir(), "taskkeep-"));
  try {
    for (const [number, part] of givenParts(given).entries()) {
      if (part.raw === undefined) continue;
      part.path = join(folder, number.toString());
      writeFileSync(part.path, part.raw, "base64");
      delete part.raw;
    }
    return await work();
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Stands in for the server through the attempts of one turn. */
class LocalTurn<State> {
  readonly given: Given;
  readonly output: LocalOutput;
  readonly #task: LocalTask<State>;
  readonly #surroundings: Surroundings;
  readonly #ties: Ties;
  memory: LocalMemory;
  /** Reports outside any step since the checkpoint: this attempt's, and those it has yet to repeat. */
  #made: string[] = [];
  #earlier: string[] = [];

  constructor(task: LocalTask<State>, given: Given, surroundings: Surroundings, ties: Ties) {
    this.#ties = ties;
    this.memory = new LocalMemory(task.memory);
    this.given = given;
    this.output = new LocalOutput(task.artifacts);
    this.#task = task;
    this.#surroundings = surroundings;
  }

  beginAttempt(): Given {
    this.given.attempt += 1;
    this.output.beginAttempt();
    [this.#earlier, this.#made] = [[...this.#earlier, ...this.#made], []];
    this.memory = new LocalMemory(this.#task.memory);
    this.#ties.inbox.beginAttempt();
    this.given.children = this.#ties.family.beginAttempt();
    const { value: checkpoint, types: checkpointTypes } = pack(this.#task.checkpoint, CHECKPOINT);
    const steps = Object.fromEntries(this.output.finished);
    return roundTrip({ ...this.given, steps, checkpoint, checkpointTypes });
  }

  apply(act: Act): void {
    if (act.type === "status") {
      this.#task.notes.push(textOf(act));
    } else if (act.type === "artifact") {
      this.output.write(act, act.steps);
    } else if (act.type === "step_start") {
      this.output.start(act.name, act.steps);
    } else if (act.type === "step") {
      this.output.finish(act.name, { value: act.value, types: act.types });
    } else if (act.type === "step_failed") {
      this.output.fail(act.name);
    } else if (act.type === "usage") {
      this.#report(act);
    } else if (act.type === "checkpoint") {
      this.#made = [];
      this.output.checkpoint();
      this.#task.checkpoint = unpack(act.state, act.types, CHECKPOINT) as State;
      this.given.resumed = true;
      this.memory.commit();
      this.#ties.inbox.checkpoint();
    } else if (act.type === "remember" || act.type === "forget") {
      this.memory.change(act);
    } else if (act.type === "received") {
      this.#ties.inbox.take();
    } else if (act.type === "answer") {
      this.#ties.family.answer(act, this.given.idempotencyKey);
    } else if (act.type === "cancel_child") {
      this.#ties.family.cancel(act.child);
    }
  }

  #report(act: Act & { type: "usage" }): void {
    if (!act.steps) {
      const report = JSON.stringify(act);
      this.#made.push(report);
      const repeated = this.#earlier.indexOf(report);
      if (repeated >= 0) {
        this.#earlier.splice(repeated, 1);
        return;
      }
    }
    const sums = this.#task.usage.get(act.model) ?? { inputTokens: 0, outputTokens: 0, cost: 0 };
    for (const name of ["inputTokens", "outputTokens", "cost"] as const) {
      sums[name] = Number((sums[name] + act[name]).toFixed(9));
    }
    this.#task.usage.set(act.model, sums);
  }

  /** The result of any request but `receive`. */
  result(act: Act): unknown {
    if (act.type === "spawn") return this.#ties.family.spawn(act, this.given.idempotencyKey);
    if (act.type !== "read") return null;
    if (act.memory !== undefined) return this.memory.read(act.memory, act.last);
    const { messages = [], tasks = [] } = this.#surroundings;
    if (!act.context) {
      return [...tasks, ...this.#ties.readChildren()].find(({ id }) => id === act.task) ?? null;
    }
    const own = this.#task.history.filter((said) => said !== this.given.message);
    // The task itself is one of the last, and a request with its reply another.
    const others = (act.last ?? Infinity) - 1;
    const latest = <T>(all: T[], count: number) => (count > 0 ? all.slice(-count) : []);
    return { messages: [...latest(messages, 2 * others), ...own], tasks: latest(tasks, others) };
  }

  offer(isPatient: boolean): Message[] | undefined {
    const messages = this.#ties.inbox.offer(isPatient);
    this.#ties.hear(messages ?? []);
    return messages;
  }
}

/** The link of one attempt. What the attempt leaves running cannot reach the next. */
class LocalAttempt<State> implements Link {
  stopReason: StopReason | undefined;
  hasEnded = false;
  readonly #turn: LocalTurn<State>;
  readonly #abort = new AbortController();
  #receives = 0;

  constructor(turn: LocalTurn<State>) {
    this.#turn = turn;
  }

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  stop(reason: StopReason): void {
    this.stopReason ??= reason;
    this.#abort.abort(stopError(reason));
  }

  requireRunning(): void {
    this.signal.throwIfAborted();
    if (!this.hasEnded) return;
    throw new Error("This turn has ended. Await all of its work before returning.");
  }

  send(act: Act): void {
    this.requireRunning();
    this.#turn.apply(roundTrip(act));
  }

  drain(): Promise<void> {
    return Promise.resolve();
  }

  async request(act: Act): Promise<unknown> {
    this.send(act);
    if (act.type !== "receive") return roundTrip(this.#turn.result(roundTrip(act)));
    const [deadline, call] = [Date.now() + act.seconds * 1000, ++this.#receives];
    // An aborted call must not outlive the next.
    while (call === this.#receives) {
      const messages = this.#turn.offer(Date.now() < deadline);
      if (messages) return roundTrip(messages);
      await setTimeout(1);
      this.signal.throwIfAborted();
      if (this.hasEnded) break;
    }
    return new Promise(() => undefined);
  }
}
