"""An agent that the tests copy, edit and deploy. Each paid step leaves a line in `ledger`."""

import asyncio
import os
from pathlib import Path

from taskkeep import Turn, run

VERSION = "1"
BUG = False


async def pay(order: str) -> str:
    with open("ledger", "a") as ledger:
        print(order, os.getpid(), file=ledger)
    while order.startswith("slow") and not Path("gate").exists():
        await asyncio.sleep(0.01)
    return order


async def shop(turn: Turn):
    order = turn.text
    if order == "ask":
        return turn.ask("Which?")
    if order.startswith("$"):
        return turn.complete(os.environ.get(order[1:], "unset"))
    if order == "count":
        turn.memory.append("seen", turn.task_id)
        return turn.complete(str(len(await turn.memory.get("seen"))))
    await turn.step("pay", pay, order)
    if BUG:
        raise KeyError(f"no price for {order}")
    return turn.complete(f"{VERSION} since {turn.started_version}")


run(shop, card={"version": VERSION})
