/** What a turn and the server say to each other. */

import type { Artifact, Message, Metadata, Part } from "./content.ts";
import type { Failure, Sums } from "./reports.ts";

export type StopReason = "canceled" | "timeout" | "shutdown" | "lost";

/** The server could not do a read or a save, or refused it. */
export class ServerError extends Error {
  override name = "ServerError";
}

export interface Chunk {
  artifact: Artifact;
  append: boolean;
  lastChunk: boolean;
  /** It is streamed text, which a whole task has as one part. */
  written?: boolean;
}

export interface SavedStep {
  value: unknown;
  types?: unknown;
}

/** What a key of memory holds. */
export type Recalled = { single: SavedStep } | { items: SavedStep[] };

/** A task that this one has spawned. `readTask(child.id)` gives its results. */
export interface Child {
  id: string;
  key: string;
  agent: string;
  /** As this attempt began, such as `working`, `input-required` or `completed`. */
  state: string;
}

export interface Given {
  taskId?: string;
  contextId?: string;
  owner?: string;
  reason: "start" | "answer" | "authorized" | "timer" | "message" | "children";
  attempt: number;
  idempotencyKey: string;
  message: Message;
  history?: Message[];
  checkpoint?: unknown;
  checkpointTypes?: unknown;
  resumed?: boolean;
  credential?: string;
  acceptedOutputModes?: string[];
  metadata?: Metadata;
  extensions?: string[];
  traceparent?: string;
  tracestate?: string;
  replaces?: string;
  startedVersion?: string;
  children?: Child[];
  steps?: Record<string, SavedStep>;
}

export type Act =
  | { type: "status"; parts: Part[]; metadata?: Metadata }
  | ({ type: "artifact"; steps?: string[] } & Chunk)
  | { type: "checkpoint"; state: unknown; types?: unknown }
  | { type: "step_start"; name: string; steps?: string[] }
  | ({ type: "step"; name: string } & SavedStep)
  | ({ type: "step_failed"; name: string } & Partial<Failure>)
  | ({ type: "usage"; model: string; steps?: string[] } & Sums)
  | { type: "read"; task?: string; context?: true; memory?: string; last?: number }
  | ({ type: "remember"; key: string; items?: SavedStep[]; append?: boolean } & Partial<SavedStep>)
  | { type: "forget"; key: string }
  | { type: "receive"; seconds: number }
  | { type: "received" }
  | { type: "spawn"; agent: string; key?: string; parts: Part[] }
  | { type: "answer"; child: string; parts: Part[] }
  | { type: "cancel_child"; child: string };

export interface LastLine extends Partial<Failure> {
  type: "complete" | "reply" | "reject" | "fail" | "ask" | "need_auth" | "wait" | "join";
  parts?: Part[];
  schema?: object;
  checkpoint?: unknown;
  types?: unknown;
  seconds?: number;
  retry?: boolean;
  after?: number;
}

/** One turn's way to the server, or to what stands in for it in a test. */
export interface Link {
  readonly signal: AbortSignal;
  readonly stopReason: StopReason | undefined;
  /** Throws once the turn has been stopped or has ended, as `send` does. */
  requireRunning(): void;
  send(act: Act): void;
  drain(): Promise<void>;
  request(act: Act): Promise<unknown>;
}

/** What `turn.signal` aborts with. */
export function stopError(reason: StopReason): DOMException {
  return new DOMException(`The turn was stopped: ${reason}.`, "AbortError");
}

export function isAbort(error: unknown): boolean {
  return error instanceof Error && error.name === "AbortError";
}
