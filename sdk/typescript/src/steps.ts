/** Tells the server where each step of an attempt begins and ends, and keeps their names. */

import { AsyncLocalStorage } from "node:async_hooks";

import type { Chunk, Link, SavedStep } from "./link.ts";
import { checkUsage, describe } from "./reports.ts";
import type { Failure, Usage } from "./reports.ts";
import { pack, unpack } from "./values.ts";

/** One run or skip of a step. A second try under the same name is another. */
export interface Step {
  readonly name: string;
  readonly owner: Steps;
  readonly around: Step[];
  state: "open" | "finished" | "failed";
  /** Set once its work has begun, and never rejects. */
  ended?: Promise<unknown>;
  /** Whether the agent got its result. */
  delivered?: true;
}

/** The steps that the running code was started inside, outermost first. Some may have ended. */
const stepsAround = new AsyncLocalStorage<Step[]>();

export class Steps {
  readonly #saved: Map<string, SavedStep>;
  readonly #link: Link;
  readonly #latest = new Map<string, Step>();

  constructor(saved: Record<string, SavedStep>, link: Link) {
    this.#saved = new Map(Object.entries(saved));
    this.#link = link;
  }

  /** This attempt's steps around the running code. */
  around(): Step[] {
    return stepsAround.getStore()?.filter(({ owner }) => owner === this) ?? [];
  }

  /** Drops what a failed step's leftover work writes, as the rest of it was taken back. */
  sendOutput(chunk: Chunk, around: Step[]): void {
    if (isLeftover(around)) this.#link.requireRunning();
    else this.#link.send({ type: "artifact", ...chunk, steps: open(around) });
  }

  sendUsage(usage: Usage): void {
    this.#link.send({ type: "usage", ...checkUsage(usage), steps: open(this.around()) });
  }

  /** For what a retry would miss, since it skips the step. */
  refuseInside(what: string): void {
    const step = this.around().findLast(({ state }) => state !== "finished");
    if (step) throw new Error(`${what} inside step "${step.name}". Do it before or after.`);
  }

  async run(name: string, work: () => unknown): Promise<unknown> {
    this.#link.requireRunning();
    const around = this.around();
    let last = this.#latest.get(name);
    // A second try of a failed step comes to the steps inside it again.
    while (last?.state === "open") {
      if (!isOrphan(last) || around.includes(last)) throw nameTaken(name);
      await last.ended;
      last = this.#latest.get(name);
    }
    if (last?.state === "finished" && !isOrphan(last)) {
      if (last.delivered) throw nameTaken(name);
      return this.#result(last);
    }
    this.#link.send({ type: "step_start", name, steps: open(around) });
    const step: Step = { name, owner: this, around, state: "open" };
    this.#latest.set(name, step);
    if (this.#saved.has(name)) {
      step.state = "finished";
    } else {
      const running = this.#work(step, work);
      step.ended = running.catch(() => undefined);
      await running;
    }
    return this.#result(step);
  }

  /** For when the agent returns without waiting for them. */
  abandonTheOpen(): void {
    for (const step of [...this.#latest.values()].reverse()) {
      if (step.state === "open") this.#fail(step);
    }
  }

  async #work(step: Step, work: () => unknown): Promise<void> {
    let value: unknown;
    try {
      value = await stepsAround.run([...step.around, step], work);
    } catch (error) {
      this.#fail(step, describe(error));
      throw error;
    }
    const stored = toStore(step, value);
    this.#saved.set(step.name, stored);
    step.state = "finished";
    await this.#link.request({ type: "step", name: step.name, ...stored });
  }

  #fail(step: Step, why?: Failure): void {
    step.state = "failed";
    try {
      this.#link.send({ type: "step_failed", name: step.name, ...why });
    } catch {
      // A turn that is canceled or over can send nothing. That must not hide the step's own error.
    }
  }

  /** The first attempt reads it from what is stored too, and so sees what a retry would. */
  #result(step: Step): unknown {
    const { value, types } = this.#saved.get(step.name) ?? {};
    const { refused } = Object(types) as { refused?: string };
    if (refused) throw new TypeError(`${refused} The step has run, and will not run again.`);
    const result = unpack(value, types, resultOf(step));
    step.delivered = true;
    return result;
  }
}

/** Whether code inside these steps is what remains of one that failed. */
export function isLeftover(around: Step[]): boolean {
  return around.findLast(({ state }) => state !== "finished")?.state === "failed";
}

function isOrphan(step: Step): boolean {
  return step.around.some(({ state }) => state === "failed");
}

/** The names of those that are open, if any are. */
function open(steps: Step[]): string[] | undefined {
  const names = steps.filter(({ state }) => state === "open").map(({ name }) => name);
  return names.length > 0 ? names : undefined;
}

/** A refusal is stored in place of the result, since the work is done and must not repeat. */
function toStore(step: Step, value: unknown): SavedStep {
  try {
    return pack(value, resultOf(step));
  } catch (refusal) {
    return { value: null, types: { refused: (refusal as TypeError).message } };
  }
}

function resultOf({ name }: Step): string {
  return `The result of step "${name}"`;
}

function nameTaken(name: string): Error {
  return new Error(`Step "${name}" already ran in this turn. Give each its own name.`);
}
