import os
import sys

import shop_tools as shop
from fastmcp.client.transports import StdioTransport
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, NativeOutput, RunContext, Tool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from taskkeep import run
from taskkeep.pydantic_ai import durable


class Bill(BaseModel):
    total: int


client = AsyncOpenAI(base_url=shop.SHOP, api_key="none", max_retries=0)
model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
clerk = Agent(model, toolsets=[FunctionToolset([shop.ship])])
toolsets = [FunctionToolset([shop.policy])]
if "mcp" in sys.argv:
    toolsets.append(MCPToolset(StdioTransport(sys.executable, [shop.__file__], dict(os.environ))))
agent = Agent(
    model,
    instructions=shop.instructions,
    tools=[shop.order, Tool(shop.refund, requires_approval=True)],
    toolsets=toolsets,
    output_type=NativeOutput(Bill) if "typed" in sys.argv else str,
)


@agent.tool
def whoami(ctx: RunContext[str], about: str) -> str:
    return ctx.deps


@agent.tool_plain
async def delegate(input: str) -> str:
    return (await clerk.run(input)).output


if "checked" in sys.argv:
    agent.output_validator(lambda output: output.upper())

run(durable(agent, deps=lambda turn: turn.context_id), steering=True)
