// Does what the first line of each message names. probe.py is its twin.

import { execFileSync } from "node:child_process";
import { appendFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

import { data, run } from "taskkeep";
import "taskkeep/testing";

const mark = (name) => appendFileSync(name, "x");

/** Dies at another point in each of four attempts. */
async function steps(turn) {
  const work = (name) =>
    turn.step(name, async () => {
      mark(name);
      await turn.write(name);
      return name.toUpperCase();
    });
  const dieOn = (attempt) => turn.attempt === attempt && process.exit(1);

  const first = await work("a");
  dieOn(1);
  await turn.save("after a");
  dieOn(3);
  const second = await work("b");
  dieOn(2);
  await turn.write(` ${first}${second} ${turn.attempt}`);
}

const acts = {
  steps,
  echo: (turn) => turn.artifact("echo", turn.message.parts),
  noise() {
    process.stdout.write('{"type": "ready"} printed');
    execFileSync("sh", ["-c", "cat; printf 'from a child'"], { stdio: "inherit" });
  },
  raise() {
    void Promise.reject(new Error("forgotten"));
    throw new Error("secret detail");
  },
  unsendable(turn) {
    const circle = [];
    circle.push(circle);
    return turn.ask("Well?", { checkpoint: circle });
  },
  async hang(turn) {
    try {
      await turn.status("hanging");
      await setTimeout(600_000, null, { signal: turn.signal });
    } finally {
      mark("cleaned");
    }
  },
  async block(turn) {
    await turn.status("blocking");
    await setTimeout(600_000);
  },
  async flood(turn) {
    for (let count = 0; count < 200; count++) {
      await turn.write("x".repeat(65536));
      mark("flooded");
    }
  },
  read: async (turn) => turn.reply(data([await turn.readTask(turn.data), await turn.readContext()])),
  pauses(turn) {
    if (turn.reason === "start") return turn.needAuth("Sign in", { checkpoint: 1 });
    if (turn.reason === "timer") return turn.reject(data(turn.checkpoint));
    return turn.wait({ seconds: 0.01, checkpoint: [turn.checkpoint, turn.credential.length] });
  },
};

process.stdout.write("before run");
run(async (turn) => (await acts[turn.text.split("\n", 1)[0]]?.(turn)) ?? turn.complete(), {
  slots: 7,
  card: { version: "7.0" },
});
