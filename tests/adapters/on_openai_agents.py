import os
import sys
from functools import partial

import shop_tools as shop
from agents import (
    Agent,
    GuardrailFunctionOutput,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunContextWrapper,
    function_tool,
    output_guardrail,
    set_default_openai_client,
)
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from pydantic import BaseModel

from taskkeep import run
from taskkeep.openai_agents import durable


class Bill(BaseModel):
    total: int


@function_tool
def whoami(ctx: RunContextWrapper[str], about: str) -> str:
    return ctx.context


@output_guardrail
def no_secrets(ctx, agent, output):
    return GuardrailFunctionOutput(None, tripwire_triggered="secret" in output)


client = AsyncOpenAI(base_url=shop.SHOP, api_key="none", max_retries=0)
model = OpenAIChatCompletionsModel("scripted", client)
if "responses" in sys.argv:
    set_default_openai_client(client, use_for_tracing=False)
    model = "scripted"
refund = function_tool(shop.refund, needs_approval=True)
clerk = Agent("clerk", model=model, tools=[function_tool(shop.ship)])
cashier = Agent("cashier", model=model, tools=[function_tool(shop.refund, needs_approval=True)])
program = {"command": sys.executable, "args": [shop.__file__], "env": dict(os.environ)}
warehouse = partial(MCPServerStdio, program, client_session_timeout_seconds=60)
packer = Agent("packer", model=model, mcp_servers=[warehouse(require_approval="always")])
agent = Agent(
    "support",
    model=model,
    instructions=lambda ctx, agent: shop.instructions(),
    tools=[
        *map(function_tool, (shop.order, shop.policy)),
        refund,
        whoami,
        clerk.as_tool("delegate", "Ships"),
        cashier.as_tool("till", "Refunds"),
        cashier.as_tool("safe", "Refunds", run_config=RunConfig(workflow_name="Its own")),
        packer.as_tool("pack", "Ships"),
    ],
    handoffs=[cashier],
    mcp_servers=[warehouse()] if "mcp" in sys.argv else [],
    output_type=Bill if "typed" in sys.argv else None,
    output_guardrails=[no_secrets] if "checked" in sys.argv else [],
)

run(durable(agent, deps=lambda turn: turn.context_id), steering=True)
