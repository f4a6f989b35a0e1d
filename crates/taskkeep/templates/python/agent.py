"""An agent that asks a question, and survives a crash at any point. Run it: taskkeep serve"""

import asyncio
import secrets

from taskkeep import Ending, Turn, run


async def place_order(gift: str) -> str:
    """Stands in for a call that costs money."""
    print(f"Ordering {gift!r}")
    return secrets.token_hex(3)


async def agent(turn: Turn) -> Ending:
    if turn.reason == "start":
        # Nothing runs during the pause. The answer starts a new turn, with this checkpoint.
        return turn.ask("Who is it for?", checkpoint={"gift": turn.text})

    gift = turn.checkpoint["gift"]
    # After a crash the turn runs again, but a step that has finished is skipped.
    order = await turn.step("order", place_order, gift)
    await turn.write(f"Order {order}: {gift}\n")

    await turn.status("Wrapping it")
    await asyncio.sleep(2)  # Time to try a kill -9.
    await turn.write(f"Wrapped for {turn.text}.\n")
    return turn.complete()


if __name__ == "__main__":
    run(agent)
