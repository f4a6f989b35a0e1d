"""The steps that every engine runs, and Restate's HTTP paths for the engines that have none."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

PORT = 9080


async def kilobyte() -> str:
    return "x" * 1000


async def mark(file: str, step: str, then_sleep: float) -> None:
    with open(file, "a") as marks:
        print(step, time.time(), file=marks)
    await asyncio.sleep(then_sleep)


async def serve(handle: Callable[[list[str], str], Awaitable[str]]) -> None:
    """`handle` gets the words of the path, and the request's text."""
    import uvicorn

    async def app(scope: Any, receive: Any, send: Any) -> None:
        text = json.loads((await receive())["body"])
        body = json.dumps(await handle(scope["path"].split("/")[1:], text)).encode()
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    config = uvicorn.Config(app, port=PORT, lifespan="off", log_level="error", access_log=False)
    await uvicorn.Server(config).serve()
