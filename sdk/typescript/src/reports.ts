/** What a turn tells the operator: its usage, and its errors. */

import { inspect } from "node:util";

const MAX_MODEL_BYTES = 200;
/** The server keeps less than this of an error, from both ends. */
const KEPT_AT_EACH_END = 10_000;

/** What a call to a model took. */
export interface Usage {
  model?: string | undefined;
  inputTokens?: number | undefined;
  outputTokens?: number | undefined;
  /** In any currency, as long as all agents use the same. */
  cost?: number | undefined;
}

/** The same, with nothing left out. */
export type Sums = Record<"inputTokens" | "outputTokens" | "cost", number>;

/** The fields of a line that says what went wrong. */
export interface Failure {
  error: string;
  traceback: string;
}

/** Refuses here what the server would fail the task for. */
export function checkUsage(usage: Usage): Sums & { model: string } {
  const model = usage.model ?? "";
  if (Buffer.byteLength(model) > MAX_MODEL_BYTES || /\p{Cc}/u.test(model)) {
    throw new RangeError(`\`model\` is one line of at most ${MAX_MODEL_BYTES.toString()} bytes.`);
  }
  const amount = (name: keyof Sums, fits: (amount: number) => boolean, kind: string) => {
    const given = usage[name] ?? 0;
    if (fits(given) && given >= 0 && given <= Number.MAX_SAFE_INTEGER) return given;
    throw new RangeError(`\`${name}\` is a ${kind} number, zero or more.`);
  };
  return {
    model,
    inputTokens: amount("inputTokens", Number.isInteger, "whole"),
    outputTokens: amount("outputTokens", Number.isInteger, "whole"),
    cost: amount("cost", Number.isFinite, "finite"),
  };
}

/** Anything can be thrown, even something that throws when it is looked at. */
export function describe(thrown: unknown): Failure {
  try {
    if (!(thrown instanceof Error)) return { error: ends(inspect(thrown)), traceback: "" };
    return { error: ends(String(thrown)), traceback: ends(stacks(thrown)) };
  } catch {
    return { error: "An error that cannot be printed", traceback: "" };
  }
}

/** Not `inspect`, which would add the error's fields. An HTTP client's hold its request and keys. */
function stacks(error: Error, depth = 0): string {
  const own = error.stack ?? String(error);
  const { cause } = error;
  return cause instanceof Error && depth < 8 ? `${own}\nCaused by: ${stacks(cause, depth + 1)}` : own;
}

function ends(text: string): string {
  if (text.length <= 2 * KEPT_AT_EACH_END) return text;
  return text.slice(0, KEPT_AT_EACH_END) + text.slice(-KEPT_AT_EACH_END);
}
