"""A Pydantic AI agent on any OpenAI-compatible endpoint. The server keeps the conversation."""

import os

from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from taskkeep import run
from taskkeep.pydantic_ai import durable

client = AsyncOpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "none"),
    max_retries=0,  # The server retries, and remembers that across a restart.
)
provider = OpenAIProvider(openai_client=client)
agent = Agent(OpenAIChatModel(os.environ.get("OPENAI_MODEL", "local"), provider=provider))

if __name__ == "__main__":
    run(durable(agent))
