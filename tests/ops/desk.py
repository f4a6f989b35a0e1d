"""An agent for the console's tests. The first word of a task's request says what it does."""

import asyncio
from pathlib import Path

from taskkeep import Turn, run


async def gate(name: str = "gate") -> None:
    while not Path(name).exists():
        await asyncio.sleep(0.01)


async def chat(turn: Turn, _: str):
    if turn.reason == "start":
        await turn.write("We have **two** plans:\n\n- basic\n")
        await gate()
        await turn.write("- pro\n")
        return turn.ask("Which plan?")

    async def guess():
        await turn.write("A wrong guess")
        raise ValueError

    try:
        await turn.step("guess", guess)
    except ValueError:
        await turn.write(f"You chose `{turn.text}`.")
    return turn.complete()


async def ask(turn: Turn, question: str):
    return turn.ask(question) if turn.reason == "start" else turn.complete(f"Noted: {turn.text}")


async def order(turn: Turn, item: str):
    async def pay():
        with open("ledger", "a") as ledger:
            print(item, 0, file=ledger)
        await turn.usage(model="small", input_tokens=100, output_tokens=20, cost=0.25)

    async def ship():
        if not Path("fixed").exists():
            raise KeyError(item) if item.startswith("item") else TimeoutError("<b>late</b>")

    await turn.step("pay <i>once</i>", pay)
    await turn.step("ship", ship)
    return turn.complete("Shipped")


async def team(turn: Turn, depth: str):
    if turn.reason == "start":
        await turn.usage(model="large", input_tokens=1000, cost=2)
        for key in "ab"[: int(depth)]:
            await turn.spawn("desk", f"team {int(depth) - 1}", key=key)
        return turn.join()
    return turn.complete()


async def desk(turn: Turn):
    request = [*turn.history, turn.message][0]["parts"][0]["text"]
    verb, _, rest = request.partition(" ")
    if verb == "hold":
        await gate()
    work = {"chat": chat, "ask": ask, "order": order, "team": team}.get(verb)
    return await work(turn, rest) if work else turn.reply(rest or verb)


run(desk)
