"""The benchmark's agent on taskkeep's Python package."""

from taskkeep import Ending, Turn, run


async def agent(turn: Turn) -> Ending:
    if turn.text.startswith("chunks "):
        for chunk in range(int(turn.text.removeprefix("chunks "))):
            await turn.write(f"{chunk:020}")
    else:
        await turn.artifact("echo", turn.text)
    return turn.complete()


if __name__ == "__main__":
    run(agent)
