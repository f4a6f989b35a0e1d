// Does what the first line of each message names. probe.py is its twin.

import { execFileSync, spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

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

/** Calls two models at once and a third outside any step, dies once, and then throws. */
async function spend(turn) {
  const call = (name, inputTokens) =>
    turn.step(name, async () => {
      await setTimeout(1);
      await turn.usage({ model: "large", inputTokens, outputTokens: 1, cost: 0.1 });
    });
  await Promise.all([call("a", 10), call("b", 20)]);
  await turn.usage({ model: "small", inputTokens: 5 });
  await turn.usage({ model: "small", cost: NaN }).catch(() => undefined);
  await turn.step("stored", () => 0);
  if (turn.attempt === 1) process.exit(1);
  await turn.step("<b>last</b>", () => BigInt("secret detail"));
}

/** With the data `die`, it dies inside the outer step, and then after it. */
async function nested(turn) {
  const dieOn = (attempt) => turn.data === "die" && turn.attempt === attempt && process.exit(1);
  const inner = async () => {
    mark("inner");
    await turn.write("b");
    return 1;
  };
  const outer = async () => {
    mark("outer");
    await turn.write("a");
    const value = await turn.step("inner", inner);
    dieOn(1);
    await turn.write("c");
    return value + 1;
  };

  const value = await turn.step("outer", outer);
  dieOn(2);
  await turn.write(` ${value}`);
}

/** Says whether a step's result and two checkpoints are what went in, after a crash. */
async function typed(turn) {
  const value = { at: [new Date(5), new Map([[1n, Buffer.of(255)]])], odd: ["\ud83d", 1e20] };
  const same = isDeepStrictEqual;
  if (turn.reason === "answer") return turn.reply(data(same(turn.checkpoint, [value])));
  const result = await turn.step("s", () => mark("s") ?? value);
  if (turn.attempt === 1) {
    await turn.save(value);
    process.exit(1);
  }
  const found = [same(result, value), same(turn.checkpoint, value)];
  return turn.ask(data(found), { checkpoint: [value] });
}

function circle() {
  const list = [];
  list.push(list);
  return list;
}

const acts = {
  steps,
  spend,
  nested,
  typed,
  recall: async (turn) => turn.reply(data([turn.checkpoint, await turn.step("s", () => mark("s"))])),
  async outage(turn) {
    await turn.step("s", () => mark("s"));
    if (turn.attempt < 8) return turn.fail("429", { retry: true, after: 0.01 });
  },
  async "half a pair"(turn) {
    await turn.write("a\ud83db");
    return turn.complete(data({ "\udc00": "\\ud83d" }));
  },
  async slices(turn) {
    for (const unit of turn.data.split("")) await turn.write(unit);
  },
  async "piped child"() {
    const child = spawn("seq", ["100000"]);
    child.stdout.pipe(process.stdout);
    await once(child, "close");
  },
  spin() {
    mark("spinning");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 600_000);
  },
  big: (turn) => turn.write("x".repeat(4_000_000)),
  mark: () => mark("marked"),
  /** One name, for a step that throws, one that times out, and one that works. */
  async "failing steps"(turn) {
    await turn.step("s", () => JSON.parse("x")).catch(() => null);
    const signal = AbortSignal.timeout(10);
    await turn.step("s", () => setTimeout(600_000, null, { signal })).catch(() => null);
    await turn.step("s", () => 7);
  },
  async "save in step"(turn) {
    try {
      await turn.step("s", () => turn.write("x").then(() => turn.save("inside")));
    } catch (error) {
      await turn.save("after");
      return turn.reply(error.message);
    }
  },
  "hang in step": (turn) =>
    turn.step("s", () => setTimeout(600_000, null, { signal: turn.signal })),
  files(turn) {
    const describe = ({ name, content, path = null }) => {
      return { name, sha256: createHash("sha256").update(content).digest("hex"), path };
    };
    return turn.reply(data(turn.files.map(describe)));
  },
  ask: (turn) => turn.ask("And?"),
  "echo history": (turn) => turn.artifact("echo", turn.history[0].parts),
  echo: (turn) => turn.artifact("echo", turn.message.parts),
  noise() {
    process.stdout.write('{"type": "ready"} printed');
    execFileSync("sh", ["-c", "cat; printf 'from a child'"], { stdio: "inherit" });
  },
  raise() {
    void Promise.reject(new Error("forgotten"));
    throw new Error("secret detail");
  },
  unsendable: (turn) => turn.ask("Well?", { checkpoint: circle() }),
  async hang(turn) {
    try {
      await turn.status("hanging");
      await setTimeout(600_000, null, { signal: turn.signal });
    } finally {
      writeFileSync("stop_reason", turn.stopReason);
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
  files: process.argv.includes("paths") ? "paths" : undefined,
});
