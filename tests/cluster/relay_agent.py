"""Does as each message says. It waits on files, so that a test sets the pace."""

import asyncio
import os
from pathlib import Path

from taskkeep import run

NODE = os.environ.get("NODE", "")


async def agent(turn):
    if turn.text.startswith("add "):
        await turn.write(NODE, artifact=turn.text.removeprefix("add "))
        return turn.ask("More?")
    if turn.text == "stream":
        try:
            for number in range(6):
                while number == 3 and not Path("go").exists():
                    await asyncio.sleep(0.01)
                await turn.write(f"{NODE}{number} ")
        except asyncio.CancelledError:
            Path(f"stopped on {NODE}").touch()
            raise
    return turn.complete()


run(agent)
