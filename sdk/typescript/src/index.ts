/**
 * Write a durable A2A agent as one function, which `taskkeep serve` runs.
 *
 * ```ts
 * run(async (turn) => {
 *   await turn.write(turn.text.toUpperCase());
 *   return turn.complete();
 * });
 * ```
 *
 * `taskkeep/testing` runs the same function in a unit test, with no server.
 *
 * @module
 */

export { data, file, link, textOf } from "./content.ts";
export type { Artifact, Content, Message, Part, Task } from "./content.ts";
export type { Attachment } from "./files.ts";
export { ServerError } from "./link.ts";
export type { Child, StopReason } from "./link.ts";
export type { Memory } from "./memory.ts";
export type { Usage } from "./reports.ts";
export { run } from "./stdio.ts";
export type { Options } from "./stdio.ts";
export type { Agent, Context, Ending, Turn } from "./turn.ts";
