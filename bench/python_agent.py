"""The benchmark's agent on taskkeep's Python package."""

import asyncio
import time

from taskkeep import Ending, Turn, run


async def kilobyte() -> str:
    return "x" * 1000


async def mark(file: str, step: str, then_sleep: float = 0) -> None:
    with open(file, "a") as marks:
        print(step, time.time(), file=marks)
    await asyncio.sleep(then_sleep)


async def tokens(turn: Turn, count: int, gap: float) -> None:
    """Each holds the time, as those of the Rust agent do."""
    began = time.monotonic()
    for number in range(count):
        await asyncio.sleep(began + number * gap - time.monotonic())
        await turn.write(f"{int(time.time() * 10_000) % 65536:04x}")


async def agent(turn: Turn) -> Ending:
    match turn.text.split(" "):
        case ["chunks", count]:
            for chunk in range(int(count)):
                await turn.write(f"{chunk:020}")
        case ["tokens", count, milliseconds]:
            await tokens(turn, int(count), int(milliseconds) / 1000)
        case ["steps", count]:
            for step in range(int(count)):
                await turn.step(f"step {step}", kilobyte)
            await turn.artifact("echo", turn.text)
        case ["ask"]:
            return turn.ask("Go on?")
        case ["fan", count] if turn.reason == "start":
            keys = map(str, range(int(count)))
            await asyncio.gather(*(turn.spawn("bench", "hello", key=key) for key in keys))
            return turn.join()
        case ["fan", _]:
            done = sum(child.state == "completed" for child in turn.children)
            await turn.artifact("echo", f"fan {done}")
        case ["hold", file]:
            await turn.step("first", mark, file, "first")
            await turn.step("second", mark, file, "second", 3600)
        case ["wake", at] if turn.reason == "start":
            return turn.wait(max(float(at) - time.time(), 0))
        case _:
            await turn.artifact("echo", turn.text)
    return turn.complete()


if __name__ == "__main__":
    run(agent)
