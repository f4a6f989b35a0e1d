/** Tells a model's outage from its refusal. */

import { APICallError, LoadAPIKeyError, RetryError } from "ai";

import type { Ending, Turn } from "../turn.ts";

const LONGEST_BACKOFF = 60;

/** A model's stream ended before its answer did. */
export class CutShort extends Error {}

export function isOutage(error: unknown): boolean {
  const call = failedCall(error);
  if (!call) return error instanceof CutShort;
  // With a status of success, or none, it is the connection that broke.
  const status = call.statusCode ?? 0;
  return status < 400 || status === 408 || status === 429 || status >= 500;
}

/** Runs the turn again when the provider says, or else after a time that doubles. */
export function postponed(turn: Turn, error: unknown): Ending {
  const { statusCode = 0, responseHeaders } = failedCall(error) ?? {};
  const cause = statusCode >= 400 ? `HTTP ${String(statusCode)}` : "no complete answer";
  const after = seconds(responseHeaders?.["retry-after"]) ?? backoff(turn);
  return turn.fail(`The model is unavailable (${cause}).`, { retry: true, after });
}

/** A provider misses its key only at the first call. The task then waits for a restart. */
export function waitingForAKey(turn: Turn, error: unknown): Ending | undefined {
  if (!(error instanceof Error)) return undefined;
  // The SDK replaces the gateway's error with a plain one.
  const gateway = error.name.startsWith("Gateway") && error.message.includes("AI_GATEWAY_API_KEY");
  if (!gateway && !LoadAPIKeyError.isInstance(error)) return undefined;
  const fix = gateway ? "Set AI_GATEWAY_API_KEY." : error.message;
  console.error(`Task ${turn.taskId} waits for a restart with an API key: ${fix}`);
  return turn.fail("The agent has no API key.", { retry: true, after: backoff(turn) });
}

function backoff(turn: Turn): number {
  return Math.min(2 ** (turn.attempt - 1), LONGEST_BACKOFF);
}

/** Why the provider refused, in words for the client, if that is what the error says. */
export function refusal(error: unknown): string | undefined {
  const call = failedCall(error);
  if (!call) return undefined;
  const status = `HTTP ${String(call.statusCode)}`;
  // The provider's words for these may quote the key.
  return call.statusCode === 401 || call.statusCode === 403
    ? `The model refused the agent's API key (${status}).`
    : `The model refused the request (${status}): ${call.message.slice(0, 300)}`;
}

function failedCall(error: unknown): APICallError | undefined {
  if (APICallError.isInstance(error)) return error;
  if (RetryError.isInstance(error)) return failedCall(error.lastError);
  return error instanceof Error ? failedCall(error.cause) : undefined;
}

function seconds(header: string | undefined): number | undefined {
  if (!header) return undefined;
  return [Number(header), (Date.parse(header) - Date.now()) / 1000].find(Number.isFinite);
}
