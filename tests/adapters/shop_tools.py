"""The tools that each framework's support agent has. Run as a program, it is an MCP server."""

import asyncio
import json
import os
import sys
import time
import urllib.request

import offline  # noqa: F401
import taskkeep

SHOP = os.environ["SHOP"]


def instructions():
    """They differ in every call, as those with the time of day do."""
    return f"Help the customer. It is {time.time()}."


def post(name, path="tool/", **body):
    request = urllib.request.Request(f"{SHOP}/{path}{name}", json.dumps(body).encode())
    urllib.request.urlopen(request).close()


def stop_after_each(owner, method, name_of):
    """With the flag `between`, the whole process waits for the shop once a step is stored."""
    own = getattr(owner, method)

    async def stopping(self, *args, **kwargs):
        result = await own(self, *args, **kwargs)
        post("stored", path="", step=name_of(self, *args))
        return result

    if "between" in sys.argv:
        setattr(owner, method, stopping)


stop_after_each(taskkeep.Turn, "step", lambda turn, name, *_: f"{turn.idempotency_key} {name}")


async def order(number: int) -> str:
    await asyncio.to_thread(post, "order")
    return f"order {number} is a secret lamp"


async def policy() -> str:
    await asyncio.to_thread(post, "policy")
    return "30 days"


async def refund(order: int) -> str:
    await asyncio.to_thread(post, "refund", key=taskkeep.idempotency_key())
    return f"refunded {order}"


def ship(item: str) -> str:
    post("ship", key=item)
    return f"shipped {item}"


if __name__ == "__main__":
    from mcp.server import MCPServer

    server = MCPServer("warehouse")
    server.tool()(ship)
    server.run()
