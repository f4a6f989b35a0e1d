"""The agent that the MCP clients are tried against."""

import asyncio
import json
from pathlib import Path

from taskkeep import file, run


async def agent(turn):
    if turn.reason == "authorized":
        return turn.complete(f"Paid with {len(turn.credential)} characters")
    if turn.reason == "answer":
        await turn.write("Roses for ")
        await turn.write(turn.text or json.dumps(turn.data))
        return turn.complete()
    match turn.text:
        case "hello":
            return turn.reply("Hello")
        case "roses":
            return turn.ask("Who are they for?")
        case "form":
            return turn.ask("How many?", schema=turn.data)
        case "buy":
            return turn.need_auth("Which card?")
        case "wilt":
            return turn.fail("They wilted")
        case "photo":
            picture, bill = file(b"png", "a.png", "image/png"), file(b"pdf", "a b.pdf")
            await turn.artifact("photo", picture, bill)
        case "catalog":
            for page in range(300):
                await turn.write(f"{page:1000}")
                await turn.status(f"Page {page}")
        case "slow":
            await turn.status("Cutting")
            while not await asyncio.to_thread(Path("gate").exists):
                await asyncio.sleep(0.02)
            await turn.write("Cut")
    return turn.complete()


run(agent, style="hybrid")
