// Follows one task's log, and tells it as messages and notes.

import { read } from "./api.js";
import { PAUSED, STATES, clock, el, number, stateOf } from "./dom.js";
import { Artifact, arrange, content } from "./parts.js";

const MAX_ENTRIES = 300;

export class Story {
  /** Every event but the chunks. */
  steps = [];
  artifacts = new Map();
  #seen = 0;
  #entries = el("div.story");
  #outputs = el("div.artifacts");

  constructor(id) {
    this.id = id;
  }

  get state() {
    return this.steps.at(-1).state;
  }

  get isBehind() {
    return this.#seen < this.record.seq;
  }

  get hasEnded() {
    return this.record.phase === "ended" && !this.isBehind;
  }

  async advance() {
    const { record, pages } = await read("task", { id: this.id, after: this.#seen });
    this.record = record;
    for (const { last, events } of pages) {
      for (const event of events.slice(Math.max(0, events.length - (last - this.#seen)))) {
        this.#apply(event);
      }
      this.#seen = last;
    }
  }

  #apply({ submitted, resumed, status, chunk }) {
    if (chunk) {
      const id = chunk.artifact.artifactId;
      if (!this.artifacts.has(id)) this.artifacts.set(id, new Artifact());
      this.artifacts.get(id).write(chunk);
      return;
    }
    const { at, message, metadata = {} } = submitted ?? resumed ?? status;
    const state = status ? stateOf(status.state) : submitted ? "submitted" : "working";
    const counted = (value) => Number.isInteger(value) && value;
    const [crashed, attempt] = [counted(metadata.crashedAttempt), counted(metadata.attempt)];
    this.steps.push({ at, state, message, crashed, attempt, byClient: !status });
  }

  /** With `isBrief`, progress notes are left out. */
  drawEntries(isBrief) {
    const isTold = (step) =>
      step.byClient ||
      step.state !== "working" ||
      step.crashed ||
      (!isBrief && (step.message || step.attempt));
    const told = this.steps.filter(isTold);
    const hidden = told.length - MAX_ENTRIES;
    const draw = (step) => (step.node ??= entry(step, this.record.scope));
    const gap = el("p.note", `${number(hidden)} entries are not shown`);
    arrange(
      this.#entries,
      hidden > 0 ? [draw(told[0]), gap, ...told.slice(1 - MAX_ENTRIES).map(draw)] : told.map(draw),
    );
    return this.#entries;
  }

  drawArtifacts() {
    const isLive = this.record.phase === "running";
    arrange(
      this.#outputs,
      [...this.artifacts.values()].map((artifact) => artifact.draw(isLive)),
    );
    return this.#outputs;
  }
}

export function bubble(message, at, { owner, agent }, state) {
  const isClient = message.role === "ROLE_USER";
  const asks = PAUSED.includes(state) ? " asks" : "";
  return el(
    `div.message.${isClient ? "client" : (state ?? "reply")}`,
    el("header", el("b", isClient ? owner || "client" : agent), asks, clock(at)),
    content(message),
  );
}

function entry({ at, state, message, crashed, attempt, byClient }, scope) {
  const note = (tone, title, said) =>
    el(`div.note.${tone}`, el("div", title && el("b", title), said && content(said)), clock(at));
  if (byClient) return message ? bubble(message, at, scope) : note("auth-required", "Authorized");
  if (crashed) return note("failed", `Attempt ${crashed} crashed`, message);
  if (state === "working") return note(state, attempt && `Attempt ${attempt} started`, message);
  if (PAUSED.includes(state) && message) return bubble(message, at, scope, state);
  return el("div.story", message && bubble(message, at, scope, state), note(state, STATES[state]));
}
