// An agent that asks a question, and survives a crash at any point. Run it: taskkeep serve

import { randomBytes } from "node:crypto";
import { setTimeout } from "node:timers/promises";

import { run } from "./taskkeep/index.ts";

/** Stands in for a call that costs money. */
function placeOrder(gift: string): string {
  console.log("Ordering %j", gift);
  return randomBytes(3).toString("hex");
}

run<{ gift: string }>(async (turn) => {
  if (!turn.checkpoint) {
    // Nothing runs during the pause. The answer starts a new turn, with this checkpoint.
    return turn.ask("Who is it for?", { checkpoint: { gift: turn.text } });
  }

  const { gift } = turn.checkpoint;
  // After a crash the turn runs again, but a step that has finished is skipped.
  const order = await turn.step("order", () => placeOrder(gift));
  await turn.write(`Order ${order}: ${gift}\n`);

  await turn.status("Wrapping it");
  await setTimeout(2000, null, { signal: turn.signal }); // Time to try a kill -9.
  await turn.write(`Wrapped for ${turn.text}.\n`);
  return turn.complete();
});
