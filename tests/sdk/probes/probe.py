"""Does what the first line of each message names. probe.mjs is its twin."""

import asyncio
import contextlib
import datetime
import hashlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import taskkeep


def mark(name):
    with Path(name).open("a") as marks:
        marks.write("x")


async def steps(turn):
    """Dies at another point in each of four attempts."""

    async def work(name):
        mark(name)
        await turn.write(name)
        return name.upper()

    def die_on(attempt):
        if turn.attempt == attempt:
            os._exit(1)

    first = await turn.step("a", work, "a")
    die_on(1)
    await turn.save("after a")
    die_on(3)
    second = await turn.step("b", work, "b")
    die_on(2)
    await turn.write(f" {first}{second} {turn.attempt}")
    return turn.complete()


async def spend(turn):
    """Calls two models at once and a third outside any step, dies once, and then raises."""
    both = asyncio.Barrier(2)

    async def call(model, tokens):
        await both.wait()
        await turn.usage(model=model, input_tokens=tokens, output_tokens=1, cost=0.1)

    await asyncio.gather(turn.step("a", call, "large", 10), turn.step("b", call, "large", 20))
    await turn.usage(model="small", input_tokens=5)
    with contextlib.suppress(ValueError):
        await turn.usage(model="small", cost=float("nan"))
    await turn.step("stored", int)
    if turn.attempt == 1:
        os._exit(1)
    await turn.step("<b>last</b>", int, "secret detail")


async def nested(turn):
    """With the data `die`, it dies inside the outer step, and then after it."""

    def die_on(attempt):
        if turn.data == "die" and turn.attempt == attempt:
            os._exit(1)

    async def inner():
        mark("inner")
        await turn.write("b")
        return 1

    async def outer():
        mark("outer")
        await turn.write("a")
        value = await turn.step("inner", inner)
        die_on(1)
        await turn.write("c")
        return value + 1

    value = await turn.step("outer", outer)
    die_on(2)
    await turn.write(f" {value}")


async def failing_steps(turn):
    """One name, for a step that raises, one that times out, and one that works."""
    with contextlib.suppress(ValueError):
        await turn.step("s", int, "x")
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(turn.step("s", asyncio.Event().wait), 0.01)
    await turn.step("s", int, "7")


async def save_in_step(turn):
    async def work():
        await turn.write("x")
        await turn.save("inside")

    try:
        await turn.step("s", work)
    except RuntimeError as error:
        await turn.save("after")
        return turn.reply(str(error))


async def typed(turn):
    """Says whether a step's result and two checkpoints are what went in, after a crash."""
    value = {"at": (datetime.datetime(2030, 1, 2), {1: b"\xff"}), "odd": ["\ud83d", 10**5000]}
    if turn.reason == "answer":
        return turn.reply(taskkeep.data(turn.checkpoint == [value]))
    result = await turn.step("s", lambda: mark("s") or value)
    if turn.attempt == 1:
        await turn.save(value)
        os._exit(1)
    return turn.ask(taskkeep.data([result == value, turn.checkpoint == value]), checkpoint=[value])


async def leave():
    sys.exit(1)


def describe_files(turn):
    described = [
        {"name": file.name, "sha256": hashlib.sha256(file.content).hexdigest(), "path": file.path}
        for file in turn.files
    ]
    return turn.reply(taskkeep.data(described))


async def agent(turn):
    match turn.text.partition("\n")[0]:
        case "echo":
            await turn.artifact("echo", *turn.message["parts"])
        case "noise":
            print('{"type": "ready"} printed', end="")
            subprocess.run(["sh", "-c", "cat; printf 'from a child'"], check=True)
        case "raise":
            raise ValueError("secret detail")
        case "unsendable":
            circle = []
            circle.append(circle)
            return turn.ask("Well?", checkpoint=circle)
        case "exit":
            sys.exit(1)
        case "exit in gather":
            await asyncio.gather(leave(), asyncio.sleep(0))
        case "exit on a signal":
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, sys.exit, 3)
        case "half a pair":
            await turn.write("a\ud83db")
            return turn.complete(taskkeep.data({"\udc00": "\\ud83d"}))
        case "typed":
            return await typed(turn)
        case "recall":
            return turn.reply(taskkeep.data([turn.checkpoint, await turn.step("s", mark, "s")]))
        case "outage" if turn.attempt < 8:
            await turn.step("s", mark, "s")
            return turn.fail("429", retry=True, after=0.01)
        case "hang":
            try:
                await turn.status("hanging")
                await asyncio.Event().wait()
            finally:
                Path("stop_reason").write_text(turn.stop_reason)
                mark("cleaned")
        case "block":
            await turn.status("blocking")
            time.sleep(600)
        case "spin":
            mark("spinning")
            time.sleep(600)
        case "big":
            await turn.write("x" * 4_000_000)
        case "mark":
            mark("marked")
        case "flood":
            for _ in range(200):
                await turn.write("x" * 65536)
                mark("flooded")
        case "read":
            found = [await turn.read_task(turn.data), await turn.read_context()]
            return turn.reply(taskkeep.data(found))
        case "pauses" if turn.reason == "start":
            return turn.need_auth("Sign in", checkpoint=1)
        case "pauses" if turn.reason == "authorized":
            return turn.wait(0.01, checkpoint=[turn.checkpoint, len(turn.credential)])
        case "pauses":
            return turn.reject(taskkeep.data(turn.checkpoint))
        case "steps":
            return await steps(turn)
        case "spend":
            await spend(turn)
        case "nested":
            await nested(turn)
        case "failing steps":
            await failing_steps(turn)
        case "save in step":
            return await save_in_step(turn)
        case "hang in step":
            await turn.step("s", asyncio.Event().wait)
        case "files":
            return describe_files(turn)
        case "ask":
            return turn.ask("And?")
        case "echo history":
            await turn.artifact("echo", *turn.history[0]["parts"])
    return turn.complete()


def plain_agent(turn):
    while turn.text == "hang":
        try:
            turn.status("hanging")
            turn.canceled.wait()
        except asyncio.CancelledError:
            Path("stop_reason").write_text(turn.stop_reason)
            mark("cleaned")
            raise
    return turn.complete()


print("before run", end="", flush=True)
options = {"files": "paths"} if "paths" in sys.argv else {}
taskkeep.run(
    plain_agent if "plain" in sys.argv else agent, slots=7, card={"version": "7.0"}, **options
)
