/** Hands its task to another A2A agent, passes that agent's questions up, and returns its output. */

import { run } from "taskkeep";
import type { Ending, Message, Task, Turn } from "taskkeep";

/** The child's JSON-RPC address. */
const CHILD_URL = process.env.CHILD_URL ?? "http://127.0.0.1:8430/";
const FIRST_POLL_SECONDS = 0.25;
const LONGEST_POLL_SECONDS = 60;

interface State {
  childId: string;
  polls: number;
}

interface Answer {
  task?: Task;
  message?: Message;
}

class Unreachable extends Error {}

async function call<T>(method: string, params: object, signal: AbortSignal): Promise<T> {
  const response = await fetch(CHILD_URL, {
    method: "POST",
    headers: { "Content-Type": "application/json", "A2A-Version": "1.0" },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    signal: AbortSignal.any([signal, AbortSignal.timeout(30_000)]),
  }).catch(() => undefined);
  if (!response || response.status >= 500) throw new Unreachable();
  const { result, error } = (await response.json()) as { result: T; error?: { message: string } };
  if (error) throw new Error(`${method} to the child: ${error.message}`);
  return result;
}

/** Sends the client's message on: the first one starts the child's task, and the rest answer it. */
function forward(turn: Turn<State>): Promise<Answer> {
  const message = {
    // The same in each attempt, so a child on taskkeep takes a resend as the same message.
    messageId: turn.idempotencyKey,
    taskId: turn.checkpoint?.childId,
    role: "ROLE_USER",
    parts: turn.message.parts,
  };
  const params = { message, configuration: { returnImmediately: true } };
  return turn.step("forward", () => call<Answer>("SendMessage", params, turn.signal));
}

function pollLater(turn: Turn<State>, { childId, polls }: State): Ending {
  const seconds = Math.min(FIRST_POLL_SECONDS * 1.5 ** polls, LONGEST_POLL_SECONDS);
  return turn.wait({ seconds, checkpoint: { childId, polls: polls + 1 } });
}

/** Makes this task follow the child's. */
async function follow(turn: Turn<State>, child: Task, polls: number): Promise<Ending> {
  const said = child.status.message?.parts;
  const state = child.status.state;
  if (state === "TASK_STATE_SUBMITTED" || state === "TASK_STATE_WORKING") {
    return pollLater(turn, { childId: child.id, polls });
  }
  for (const { artifactId, parts, description, metadata } of child.artifacts ?? []) {
    await turn.artifact(artifactId, parts, { description, metadata });
  }
  switch (state) {
    case "TASK_STATE_INPUT_REQUIRED":
      return turn.ask(said ?? "The other agent needs more input.", {
        checkpoint: { childId: child.id, polls: 0 },
      });
    case "TASK_STATE_COMPLETED":
      return turn.complete(said);
    case "TASK_STATE_REJECTED":
      return turn.reject(said);
    default:
      return turn.fail([`The other agent's task is in ${state}.`, ...(said ?? [])]);
  }
}

run<State>(async (turn) => {
  const waiting = turn.reason === "timer" ? turn.checkpoint : null;
  try {
    if (waiting) {
      const child = await call<Task>("GetTask", { id: waiting.childId }, turn.signal);
      return await follow(turn, child, waiting.polls);
    }
    const { task, message } = await forward(turn);
    return task ? await follow(turn, task, 0) : turn.complete(message?.parts);
  } catch (error) {
    if (!(error instanceof Unreachable)) throw error;
    if (waiting) return pollLater(turn, waiting);
    return turn.fail("The other agent cannot be reached.", { retry: true });
  }
});
