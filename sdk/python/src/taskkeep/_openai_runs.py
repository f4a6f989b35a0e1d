"""Makes steps of the model calls of every run of the OpenAI Agents SDK inside a durable one.

Hand-offs, sub-agents and MCP servers bring models and tools that are known only during a run, and
a sub-agent may have a config of its own. So the methods that every run goes through are wrapped.
Outside a durable run the wrappers do nothing.
"""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from agents import Agent, Model, ModelProvider, ModelResponse, RunConfig, Runner, Usage
from agents.run import CallModelData, ModelInputData
from openai.types.responses import Response, ResponseCompletedEvent
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from ._adapter import current_run
from ._openai_tools import wrap_tools
from ._outages import CutShort

_USAGE = TypeAdapter(Usage)
# Holds the name of the agent that is calling its model, and whether it has guardrails, until the
# answer comes. It is empty for a model that the user's code calls with no run.
_ASKING: ContextVar[list[tuple[str, bool]]] = ContextVar("taskkeep_asking")
_connecting: WeakKeyDictionary[Any, asyncio.Lock] = WeakKeyDictionary()
_connected: WeakSet[Any] = WeakSet()


@functools.cache
def wrap_runs() -> None:
    run, run_streamed, get_all_tools = Runner.run, Runner.run_streamed, Agent.get_all_tools

    @functools.wraps(run)
    async def stepped_run(starting_agent: Any, *args: Any, **options: Any) -> Any:
        with _inner_run(starting_agent, options):
            return await run(starting_agent, *args, **options)

    @functools.wraps(run_streamed)
    def stepped_run_streamed(starting_agent: Any, *args: Any, **options: Any) -> Any:
        with _inner_run(starting_agent, options):
            return run_streamed(starting_agent, *args, **options)

    @functools.wraps(get_all_tools)
    async def stepped_tools(agent: Agent[Any], *args: Any, **kwargs: Any) -> Any:
        if not current_run():
            return await get_all_tools(agent, *args, **kwargs)
        await _connect(agent.mcp_servers)
        tools = await get_all_tools(agent, *args, **kwargs)
        wrap_tools(tools)
        return tools

    for owner, name, wrapper in (
        (Runner, "run", staticmethod(stepped_run)),
        (Runner, "run_streamed", staticmethod(stepped_run_streamed)),
        (Agent, "get_all_tools", stepped_tools),
    ):
        setattr(owner, name, wrapper)


@contextmanager
def _inner_run(agent: Agent[Any], options: dict[str, Any]) -> Iterator[None]:
    """Gives a stepped config to a run that a tool, a guardrail or a hook starts without one."""
    run, config = current_run(), options.get("run_config") or {}
    if not run or isinstance(getattr(config, "model_provider", None), _Provider):
        yield
        return
    options["run_config"] = stepped_config(
        RunConfig(**config) if isinstance(config, dict) else config
    )
    with nullcontext() if run.in_tool else run.grouped("run", agent.name):
        yield


async def _connect(servers: list[Any]) -> None:
    """The SDK leaves this to the program, and here the program is `run`."""
    for server in servers:
        async with _connecting.setdefault(server, asyncio.Lock()):
            if server not in _connected and getattr(server, "session", None) is None:
                await server.connect()
                _connected.add(server)


def stepped_config(config: RunConfig) -> RunConfig:
    async def before_model(call: CallModelData[Any]) -> ModelInputData:
        if isinstance(model := config.model or call.agent.model, Model):
            _wrap_model(model)
        guarded = any(by.input_guardrails or by.output_guardrails for by in (call.agent, config))
        _ASKING.set([(call.agent.name, guarded)])
        if config.call_model_input_filter is None:
            return call.model_data
        filtered = config.call_model_input_filter(call)
        return await filtered if inspect.isawaitable(filtered) else filtered

    provider = _Provider(config.model_provider)
    return replace(config, model_provider=provider, call_model_input_filter=before_model)


class _Provider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Model:
        return _wrap_model(self._inner.get_model(model_name))


def _wrap_model(model: Model) -> Model:
    if not isinstance(getattr(model.get_response, "__self__", None), _SteppedModel):
        stepped = _SteppedModel(model)
        vars(model).update(get_response=stepped.get, stream_response=stepped.stream)
    return model


class _SteppedModel:
    def __init__(self, model: Model) -> None:
        self._get: Any = model.get_response
        self._stream: Any = model.stream_response
        self._name = str(getattr(model, "model", ""))

    async def get(self, *args: Any, **kwargs: Any) -> Any:
        if not ((calls := current_run()) and _ASKING.get(None)):
            return await self._get(*args, **kwargs)

        async def ask() -> Any:
            response = await self._get(*args, **kwargs)
            await calls.report(
                self._name, response.usage.input_tokens, response.usage.output_tokens
            )
            output = [_dumped(item) for item in response.output]
            usage = _USAGE.dump_python(response.usage, mode="json")
            return {"output": output, "usage": usage, "id": response.response_id}

        stored = await self._step(ask, *args, **kwargs)
        output = Response.model_construct(output=stored["output"]).output
        return ModelResponse(output, _USAGE.validate_python(stored["usage"]), stored["id"])

    async def stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if not ((calls := current_run()) and _ASKING.get(None)):
            async with aclosing(self._stream(*args, **kwargs)) as events:
                async for event in events:
                    yield event
            return

        async def ask() -> Any:
            completed = None
            async with aclosing(self._stream(*args, **kwargs)) as events:
                async for event in events:
                    if event.type == "response.output_text.delta":
                        await calls.say(event.delta)
                    elif event.type == "response.completed":
                        completed = event
            if completed is None:
                raise CutShort("The model's stream ended before its response was complete.")
            if used := completed.response.usage:
                await calls.report(self._name, used.input_tokens, used.output_tokens)
            return _dumped(completed)

        yield ResponseCompletedEvent.model_construct(**await self._step(ask, *args, **kwargs))

    async def _step(
        self,
        ask: Any,
        system_instructions: Any,
        input: Any,
        model_settings: Any,
        tools: Any,
        output_schema: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        calls, asking = current_run(), _ASKING.get()
        assert calls
        # Only by now has a provider made its computer.
        wrap_tools(tools)
        agent, guarded = asking[0]
        # Text that a guardrail has yet to pass must not reach the client.
        aloud = not guarded and (output_schema is None or output_schema.is_plain_text())
        stored = await calls.model(agent, to_jsonable_python(input), ask, aloud=aloud)
        asking.clear()
        return stored


def _dumped(value: Any) -> Any:
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
