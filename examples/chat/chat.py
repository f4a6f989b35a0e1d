"""Streams tokens from any OpenAI-compatible endpoint. The server keeps the conversation."""

import os

import openai
from openai.types.chat import ChatCompletionMessageParam

from taskkeep import Ending, Turn, run, text_of

MODEL = os.environ.get("OPENAI_MODEL", "local")
REMEMBERED_EXCHANGES = 20

client = openai.AsyncOpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "none"),
    max_retries=0,  # The server retries, and remembers that across a restart.
)


async def conversation(turn: Turn) -> list[ChatCompletionMessageParam]:
    """Each completed task of this context is one question and its answer."""
    tasks = (await turn.read_context())["tasks"]
    answered = [task for task in tasks if task["status"]["state"] == "TASK_STATE_COMPLETED"]
    messages: list[ChatCompletionMessageParam] = []
    for task in answered[-REMEMBERED_EXCHANGES:]:
        answer = "".join(map(text_of, task.get("artifacts", [])))
        messages.append({"role": "user", "content": text_of(task["history"][0])})
        messages.append({"role": "assistant", "content": answer})
    return [*messages, {"role": "user", "content": turn.text}]


async def generate(turn: Turn) -> None:
    messages = await conversation(turn)
    # A cancel leaves this block, which closes the connection and so stops the model.
    async with await client.chat.completions.create(
        model=MODEL, messages=messages, stream=True
    ) as stream:
        async for chunk in stream:
            for choice in chunk.choices:
                await turn.write(choice.delta.content or "")
                if choice.finish_reason:
                    return
    raise ConnectionError("The stream ended before the answer did.")


async def agent(turn: Turn) -> Ending:
    try:
        await turn.step("generate", generate, turn)
    except (
        ConnectionError,
        openai.APIConnectionError,
        openai.InternalServerError,
        openai.RateLimitError,
    ) as error:
        print(f"Task {turn.task_id}: {client.base_url}: {error}")
        return turn.fail("The model is not answering.", retry=True)
    return turn.complete()


if __name__ == "__main__":
    run(agent, card={"defaultInputModes": ["text/plain"]})
