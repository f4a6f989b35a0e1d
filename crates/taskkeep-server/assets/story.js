// Follows one task's log and its private entries.

import { read } from "./api.js";
import { PAUSED, stateOf } from "./format.js";
import { Output } from "./output.js";

export class Story {
  /** Every status that the task has had. */
  statuses = [];
  /** Attempts, steps, errors and the like. */
  entries = [];
  /** By artifact id. */
  outputs = new Map();
  /** Each stretch between two things that the client said: the outputs as they were `before` it
   * and, once it is over, `after`. */
  replies = [];
  /** The events up to this one were taken over from a failed task. */
  copied = 0;
  #events = 0;
  /** What private entries say of a status, by the number of its event. */
  #marks = new Map();

  constructor(id) {
    this.id = id;
  }

  get state() {
    return this.statuses.at(-1).state;
  }

  get scope() {
    return { owner: this.task.owner, agent: this.task.agent };
  }

  get isBehind() {
    return this.#events < this.task.events;
  }

  get isPaused() {
    return PAUSED.includes(this.state);
  }

  get hasEnded() {
    return this.task.activity === "ended" && !this.isBehind;
  }

  async advance() {
    const seen = { events: this.#events, entries: this.entries.length };
    const { task, retriedAs, updates, entries } = await read("task", { id: this.id, ...seen });
    Object.assign(this, { task, retriedAs });
    entries.forEach((entry) => this.#note(entry));
    for (const update of updates) {
      if (update.type === "output") this.#write(update);
      else this.#set(update);
      this.#events = update.event;
    }
  }

  #note(entry) {
    const { type, event, attempt, retry, name } = entry;
    const mark = (fields) => this.#marks.set(event, { ...this.#marks.get(event), ...fields });
    this.entries.push(entry);
    if (type === "crashed") mark({ crashed: attempt });
    if (type === "started" && retry) mark({ attempt });
    if (type === "operator") mark({ operator: name });
    if (type === "retried") this.copied = event;
  }

  #write(update) {
    const id = update.artifact.artifactId;
    if (!this.outputs.has(id)) this.outputs.set(id, new Output());
    this.outputs.get(id).write(update, update.event <= this.copied);
    this.replies.at(-1).event ??= update.event;
  }

  #set(update) {
    this.statuses.push({
      ...update,
      state: stateOf(update.state),
      ...this.#marks.get(update.event),
    });
    if (!update.byClient) return;
    const before = new Map([...this.outputs].map(([id, output]) => [id, output.snapshot()]));
    if (this.replies.length) this.replies.at(-1).after = before;
    this.replies.push({ before, at: update.at });
  }
}
