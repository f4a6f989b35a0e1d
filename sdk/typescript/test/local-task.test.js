import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { data, file, link, ServerError, textOf } from "../src/index.ts";
import { decode, encode } from "../src/json.ts";
import { LocalTask } from "../src/testing.ts";

function crashOn(turn, attempt) {
  if (turn.attempt === attempt) throw new Error("crash");
}

async function retried(task, times) {
  await assert.rejects(task.send("go"), /crash/);
  for (let done = 1; done < times; done++) await assert.rejects(task.retry(), /crash/);
  return task.retry();
}

test("each pause leads to a turn with its reason and checkpoint", async () => {
  const task = new LocalTask(async (turn) => {
    await turn.write(`${turn.reason} ${turn.checkpoint} ${turn.text} ${turn.credential ?? "-"};`);
    return {
      start: turn.ask("Who?", { checkpoint: 0 }),
      answer: turn.needAuth("Sign in"),
      authorized: turn.wait({ seconds: 60, checkpoint: 2 }),
      timer: turn.complete("Done"),
    }[turn.reason];
  });
  await task.send("a");
  assert.deepEqual([task.state, task.said], ["input-required", "Who?"]);
  assert.equal((await task.send("b")).state, "auth-required");
  assert.equal((await task.authorize("key")).waitSeconds, 60);
  assert.deepEqual([(await task.wake()).state, task.said], ["completed", "Done"]);
  assert.equal(task.output, "start null a -;answer 0 b -;authorized 0 b key;timer 2 b -;");
  await assert.rejects(task.send("c"), /completed, and is not waiting for a message/);
});

test("parts come in and go out", async () => {
  const task = new LocalTask(async (turn) => {
    const [attached, linked] = turn.files;
    assert.deepEqual([linked.url, linked.content], ["https://example.com/a", undefined]);
    await turn.status(["Reading", "🙂".slice(0, 1)]);
    await turn.artifact("copy", file(attached.content.reverse(), attached.name));
    return turn.reply(`${turn.text}|${turn.data + 1n}`);
  });
  const files = [file(Uint8Array.of(255, 0), "a.bin"), link("https://example.com/a")];
  await task.send(["one", "two", data(2n ** 70n), ...files]);
  assert.deepEqual([task.said, task.notes], [`one\ntwo|${2n ** 70n + 1n}`, ["Reading\n\ufffd"]]);
  assert.deepEqual(task.artifacts.get("copy").parts, [file(Uint8Array.of(0, 255), "a.bin")]);
});

test("earlier work can be read", async () => {
  const messages = [{ role: "ROLE_USER", parts: [{ text: "before" }] }];
  const artifact = { artifactId: "a", parts: [{ text: "ch" }, { text: "unks" }] };
  const tasks = [{ id: "t", artifacts: [artifact] }];
  const agent = async (turn) => {
    assert.equal(await turn.readTask("unknown"), null);
    assert.deepEqual(await turn.readContext(), { messages, tasks });
    return turn.reply(textOf((await turn.readTask("t")).artifacts[0]));
  };
  assert.equal((await new LocalTask(agent, { messages, tasks }).send("x")).said, "chunks");
});

test("a step gives the same value when it runs and when it is skipped", async () => {
  const [calls, seen] = [[], []];
  const agent = async (turn) => {
    seen.push(await turn.step("constructor", () => calls.push(1) && new Date(0)));
    seen.push(await turn.step("nothing", () => void calls.push(2)));
    crashOn(turn, 1);
    return turn.complete();
  };
  await retried(new LocalTask(agent), 1);
  const once = [new Date(0), undefined];
  assert.deepEqual({ calls, seen }, { calls: [1, 2], seen: [...once, ...once] });
});

test("a step that threw can be tried again", async () => {
  const agent = async (turn) => {
    const parse = (text) => turn.step("parse", () => JSON.parse(text));
    await assert.rejects(parse("x"), SyntaxError);
    return turn.reply(await parse('"fine"'));
  };
  assert.equal((await new LocalTask(agent).send("go")).said, "fine");
});

test("nested and concurrent steps each replay their own output", async () => {
  const calls = [];
  const agent = async (turn) => {
    const spell = (word) =>
      turn.step(word, async () => {
        calls.push(word);
        for (const letter of word) await turn.write(letter, { artifact: word });
      });
    await turn.step("both", async () => {
      await Promise.all([spell("left"), spell("right")]);
      crashOn(turn, 1);
    });
    crashOn(turn, 2);
    return turn.complete();
  };
  assert.equal((await retried(new LocalTask(agent), 2)).output, "leftright");
  assert.deepEqual(calls, ["left", "right"]);
});

test("a checkpoint covers the output of a step that was skipped", async () => {
  const agent = async (turn) => {
    await turn.step("a", () => turn.write("a"));
    crashOn(turn, 1);
    await turn.save(1);
    await turn.step("b", () => turn.write("b"));
    crashOn(turn, 2);
    crashOn(turn, 3);
    return turn.complete();
  };
  assert.equal((await retried(new LocalTask(agent), 3)).output, "ab");
});

test("a refused save stores nothing, and works once the step has failed", async () => {
  const task = new LocalTask(async (turn) => {
    const work = async () => {
      await turn.save("before any output");
      await turn.write("x");
      await turn.save("refused");
    };
    await assert.rejects(turn.step("a", work), ServerError);
    assert.equal(task.checkpoint, "before any output");
    await turn.save("after");
    return turn.complete();
  });
  assert.equal((await task.send("go")).checkpoint, "after");
});

test("work that outlives its step writes outside it", async () => {
  const agent = async (turn) => {
    let end, late;
    const ended = new Promise((resolve) => (end = resolve));
    await turn.step("a", () => void (late = ended.then(() => turn.write("late"))));
    end();
    await late;
    crashOn(turn, 1);
    return turn.complete();
  };
  assert.equal((await retried(new LocalTask(agent), 1)).output, "");
});

test("files come as paths that last for one turn", async () => {
  const paths = [];
  const parts = [file(Buffer.of(255, 0), "a.bin"), file(Buffer.of(), "b"), link("a:b")];
  const agent = async (turn) => {
    if (turn.reason === "start") {
      const [attached, empty, linked] = turn.files;
      paths.push(attached.path);
      assert.deepEqual(readFileSync(attached.path), Buffer.of(255, 0));
      writeFileSync(attached.path, "read on first use");
      assert.deepEqual([`${attached.content}`, empty.content.length], ["read on first use", 0]);
      assert.deepEqual([attached.name, linked.path], ["a.bin", undefined]);
      return turn.ask("More?");
    }
    assert.equal(existsSync(paths[0]), false);
    const earlier = turn.history[0].parts;
    assert.equal("raw" in earlier[0], false);
    paths.push(earlier[0].path);
    assert.deepEqual((await turn.readContext()).messages[0].parts, parts);
    await turn.artifact("copy", earlier);
    return turn.complete(earlier[0]);
  };
  const task = await new LocalTask(agent, { files: "paths" }).send(parts);
  await task.send("yes");
  assert.deepEqual(task.artifacts.get("copy").parts, parts);
  assert.deepEqual(task.history.at(-1).parts, [parts[0]]);
  assert.equal(existsSync(paths[1]), false);
});

test("a path that the turn was not given is not read", async () => {
  const task = new LocalTask((turn) => turn.reply(turn.data), { files: "paths" });
  const parts = [data({ path: fileURLToPath(import.meta.url) }), file(Buffer.of(1), "x")];
  await assert.rejects(task.send(parts), /Content is a string or a part/);
});

test("an unknown way to get files is refused", () => {
  assert.throws(() => new LocalTask(Number, { files: "path" }), /must be "pieces" or "paths"/);
});

test("a retry can be put off", async () => {
  const task = new LocalTask((turn) =>
    turn.attempt === 1 ? turn.fail("429", { retry: true, after: 60 }) : turn.complete(),
  );
  await task.send("go");
  assert.deepEqual([task.state, task.said, task.retryAfter], ["working", "429", 60]);
  await task.retry();
  assert.deepEqual([task.state, task.retryAfter], ["completed", undefined]);
});

test("a turn that is stopped is told why", async () => {
  const states = { canceled: "canceled", timeout: "failed", shutdown: "working", lost: "working" };
  for (const [reason, state] of Object.entries(states)) {
    const seen = [];
    const task = new LocalTask(async (turn) => {
      if (seen.length > 0) return turn.reply(`${turn.attempt}`);
      seen.push(turn.stopReason);
      await once(turn.signal, "abort");
      seen.push(turn.stopReason);
      await turn.write("too late");
    });
    const sent = task.send("go");
    task.stop(reason);
    await sent;
    assert.deepEqual([task.state, task.output, seen], [state, "", [undefined, reason]]);
    assert.throws(() => task.stop(), /no running turn/);
    if (state === "working") assert.equal((await task.retry()).said, reason === "lost" ? "2" : "1");
  }
});

test("half of a pair waits for its other half, in its own artifact", async () => {
  const [high, low] = "🙂".split("");
  const task = await new LocalTask(async (turn) => {
    await turn.write(`a${high}`, { artifact: "joined" });
    await turn.write(`b${high}`, { artifact: "never" });
    await turn.write(`c${high}`, { artifact: "last", last: true });
    await turn.write(`d${high}`, { artifact: "replaced" });
    await turn.artifact("replaced", "e");
    await turn.step("low", () => turn.write(low, { artifact: "joined" }));
    const broken = () => turn.write(high, { artifact: "failed" }).then(() => JSON.parse("x"));
    await assert.rejects(turn.step("high", broken), SyntaxError);
    await turn.write("f", { artifact: "failed" });
    return turn.complete();
  }).send("go");
  const texts = [...task.artifacts.values()].map(textOf);
  assert.deepEqual(texts, ["a🙂", "b\ufffd", "c\ufffd", "e", "f"]);
});

test("a mistake is named", async () => {
  const mistakes = [
    [(turn) => turn.step("a", () => turn.step("a", Number)), /Step "a" already ran/],
    [(turn) => turn.step("a", () => turn.write("x").then(() => turn.save(1))), /"a" is writing/],
    [(turn) => void turn.ask("Who?"), /returned undefined. It must return an ending/],
    [(turn) => turn.reply({ price: 1 }), /Make one with data\(\)/],
    [(turn) => turn.wait(5), /wait needs { seconds }/],
    [(turn) => turn.fail("429", { after: 1 }), /needs `retry: true`/],
  ];
  for (const [agent, problem] of mistakes) {
    await assert.rejects(new LocalTask(agent).send("go"), problem);
  }
});

test("only integers that a number cannot hold become bigints", () => {
  const text = String.raw`[9007199254740991,-9007199254740993,0.12345678901234566,1e+21,"\\",9007199254740993,"\":9007199254740993"]`;
  const value = [2 ** 53 - 1, -(2n ** 53n) - 1n, 0.12345678901234566, 1e21, "\\", 2n ** 53n + 1n];
  assert.deepEqual(decode(text), [...value, '":9007199254740993']);
  assert.equal(encode(decode(text)), text);
});

test("usage counts once through a retry, and refuses what cannot be summed", async () => {
  const task = new LocalTask(async (turn) => {
    await turn.step("ask", () => turn.usage({ model: "m", inputTokens: 10, cost: 0.1 }));
    await turn.usage({ model: "m", outputTokens: 2, cost: 0.2 });
    await assert.rejects(turn.usage({ inputTokens: 1.5 }), /`inputTokens` is a whole number/);
    return turn.attempt === 1 ? turn.fail("Again", { retry: true }) : turn.complete();
  });
  await (await task.send("go")).retry();
  assert.deepEqual(task.usage.get("m"), { inputTokens: 10, outputTokens: 2, cost: 0.3 });
});
