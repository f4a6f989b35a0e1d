"""Runs an agent of the OpenAI Agents SDK durably: `run(durable(agent))`."""

from ._extras import require

require("openai-agents", "openai-agents", (0, 30), (0, 31))

import base64
from typing import Any

from agents import (
    Agent,
    Model,
    RunConfig,
    RunHooks,
    Runner,
    RunResultStreaming,
    RunState,
    ToolApprovalItem,
)
from openai import APIError, OpenAIError
from pydantic_core import to_jsonable_python

from ._adapter import Adapter, Answered, Paused, PerTurn, Run
from ._approvals import DECLINED, describe, question, verdicts
from ._chat import Exchange
from ._files import File
from ._openai_runs import stepped_config, wrap_runs
from ._openai_tools import parsed

__all__ = ["durable"]


def durable(
    agent: Agent[Any],
    *,
    deps: PerTurn | None = None,
    run_config: RunConfig | None = None,
    max_turns: int | None = 10,
) -> Adapter:
    """An agent for `run`. `deps` makes the run's context, anew for each turn."""
    if not isinstance(agent, Agent):
        raise TypeError(f"durable() takes an agents.Agent, but got {type(agent).__name__}.")
    config = run_config or RunConfig()
    if not isinstance(model := config.model or agent.model, Model):
        try:
            config.model_provider.get_model(model)
        except OpenAIError as error:
            raise SystemExit(f"The agent cannot start: {error}") from None
    wrap_runs()
    return _OpenAIAgents(agent, deps, stepped_config(config), max_turns)


class _OpenAIAgents(Adapter):
    memory_key = "taskkeep.openai_agents"
    model_errors = (APIError,)

    def __init__(
        self, agent: Agent[Any], deps: PerTurn | None, config: RunConfig, max_turns: int | None
    ) -> None:
        super().__init__(deps)
        self._agent, self._config, self._max_turns = agent, config, max_turns

    async def start(self, run: Run, prompt: list[str | File]) -> Answered | Paused:
        request = _request(prompt)
        history = [item for each in run.chat.earlier for item in _recalled(each)]
        return await self._run(run, request, [*history, request])

    async def resume(self, run: Run, state: Any) -> Answered | Paused:
        paused = await RunState.from_json(self._agent, state["run"], context_override=run.deps)
        asked = paused.get_interruptions()
        for item, verdict in zip(asked, verdicts(run.turn, len(asked)), strict=True):
            if verdict.approved:
                paused.approve(item)
            else:
                paused.reject(item, rejection_message=verdict.why_not)
        return await self._run(run, state["request"], paused)

    async def _run(self, run: Run, request: Any, given: Any) -> Answered | Paused:
        steering = _Steering(run)
        result = await self._stream(run, given, steering)
        while steering.heard:
            state = result.to_state()
            # A message that came before the question approves nothing.
            for item in state.get_interruptions():
                state.reject(item, rejection_message=DECLINED)
            state.add_input(steering.heard)
            steering = _Steering(run)
            result = await self._stream(run, state, steering)
        if result.interruptions:
            paused = result.to_state()
            calls = [_described(item) for item in paused.get_interruptions()]
            stored = _without_context(paused.to_json(context_serializer=lambda context: {}))
            return Paused(question(calls), {"request": request, "run": stored})
        items = [i.to_input_item() for i in result.new_items if not isinstance(i, ToolApprovalItem)]
        return Answered(
            to_jsonable_python(result.final_output), to_jsonable_python([request, *items])
        )

    async def _stream(self, run: Run, given: Any, steering: "_Steering") -> RunResultStreaming:
        result = steering.result = Runner.run_streamed(
            self._agent,
            given,
            context=None if isinstance(given, RunState) else run.deps,
            max_turns=self._max_turns,
            hooks=steering,
            run_config=self._config,
        )
        try:
            async for _ in result.stream_events():
                pass
        except BaseException:
            result.cancel()
            raise
        return result


class _Steering(RunHooks[Any]):
    """Stops the run before its next model call if a message has come, so that it can be added."""

    result: RunResultStreaming

    def __init__(self, run: Run) -> None:
        self._chat = run.chat
        self.heard: list[Any] = []

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        # A run that a tool's result ends takes no more input.
        if agent.tool_use_behavior == "run_llm_again" and (came := await self._chat.hear()):
            self.heard += map(_request, came)
            self.result.cancel("after_turn")


def _without_context(value: Any) -> Any:
    """It may hold a credential. The SDK stores a mapping as it is, for paused sub-agents too."""
    if isinstance(value, list):
        return [_without_context(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "$schemaVersion" in value and isinstance(value.get("context"), dict):
        value = value | {"context": value["context"] | {"context": None}}
    return {key: _without_context(each) for key, each in value.items()}


def _described(item: ToolApprovalItem) -> str:
    return describe(item.name or "a tool", parsed(item.arguments))


def _request(prompt: list[str | File]) -> dict[str, Any]:
    return {"role": "user", "content": [_content(each) for each in prompt]}


def _content(piece: str | File) -> dict[str, str]:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    url = f"data:{piece.media_type};base64,{base64.b64encode(piece.content or b'').decode()}"
    if piece.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "file_data": url, "filename": piece.name or "file"}


def _recalled(exchange: Exchange) -> list[Any]:
    if exchange.messages is not None:
        return exchange.messages
    items = [{"role": "user", "content": exchange.request}]
    for call in exchange.tools:
        asked = {"name": call.name, "arguments": call.arguments}
        items.append({"type": "function_call", "call_id": call.id, **asked})
        items.append({"type": "function_call_output", "call_id": call.id, "output": call.result})
    return items
