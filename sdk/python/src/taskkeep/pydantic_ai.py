"""Runs a Pydantic AI agent durably: `run(durable(agent))`."""

from ._extras import require

require("pydantic-ai", "pydantic-ai-slim", (2, 85), (3, 0))

import functools
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, nullcontext
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_ai import (
    Agent,
    AgentRunResult,
    DeferredToolRequests,
    RunContext,
    ToolDefinition,
    ToolDenied,
    UserError,
)
from pydantic_ai import messages as m
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ToolsetTool
from pydantic_core import to_json, to_jsonable_python

from ._adapter import Adapter, Answered, Paused, PerTurn, Run, current_run
from ._approvals import describe, question, verdicts
from ._calls import Calls, current_calls
from ._chat import Exchange, ToolCall
from ._files import File

__all__ = ["Durability", "durable"]

_REQUESTS = TypeAdapter(DeferredToolRequests)


def durable(agent: Agent[Any, Any], *, deps: PerTurn | None = None, **options: Any) -> Adapter:
    """An agent for `run`. `deps` makes each turn's dependencies. `options` go to `agent.run`."""
    if not isinstance(agent, Agent):
        raise TypeError(f"durable() takes a pydantic_ai.Agent, but got {type(agent).__name__}.")
    try:
        if (model := options.get("model") or agent.model) is None:
            raise UserError("It has no model. Pass model= to Agent or to durable().")
        infer_model(model)
    except UserError as error:
        raise SystemExit(f"The agent cannot start: {error}") from None
    _wrap_inner_runs()
    return _PydanticAI(agent, deps, options)


class Durability(BaseDurabilityCapability[Any]):
    """Makes steps of an agent's calls. `durable` adds it to each run."""

    engine_spec = DurabilityEngineSpec(
        engine_name="taskkeep",
        durable_unit_noun="step",
        durable_container_noun="turn",
        codec=JSON_CODEC,
    )

    @property
    def in_durable_context(self) -> bool:
        return current_calls() is not None

    def get_durable_operation_backend(self) -> "_Backend":
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        return _Backend(agent_name=self.name, default_model_id=self.default_model_id, config=config)


class _Backend(JournalCallableOperationBackend[None]):
    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[Any, ...],
        config: None,
    ) -> object:
        calls = current_calls()
        if calls is None or isinstance(operation_id, EventStreamHandlerId):
            return await body()
        if isinstance(operation_id, ModelRequestId):
            parameters = next(p for p in cache_key if isinstance(p, ModelRequestParameters))
            aloud = parameters.output_mode == "text" or (
                parameters.output_object is None and parameters.allow_text_output
            )
            agent = name.partition("__")[0]
            asked = _without(cache_key, RunContext, ModelRequestParameters, dict, type(None))
            return await calls.model(agent, asked, lambda: _reported(calls, body), aloud=aloud)
        if isinstance(operation_id, ToolsetCallToolId):
            tool = next((each for each in cache_key if isinstance(each, str)), name)
            asked = _without(cache_key, RunContext, ToolsetTool, ToolDefinition)
            return await calls.tool(tool, asked, body)
        return await calls.step(name, _plain(cache_key), body)


def _without(key: tuple[Any, ...], *kinds: type) -> Any:
    """The key's layout is not promised, so all of it counts but what a retry may fairly change."""
    return _plain([each for each in key if not isinstance(each, kinds)])


async def _reported(calls: Calls, request: Callable[[], Awaitable[Any]]) -> Any:
    result = await request()
    # It is a ModelResponse as JSON, alone or with what the run needs beside it.
    response = result.get("response", result)
    used = response["usage"]
    await calls.report(response["model_name"], used["input_tokens"], used["output_tokens"])
    return result


# They differ between two attempts at the same call.
_VOLATILE = {"timestamp", "run_id", "conversation_id"}


def _plain(value: Any) -> Any:
    """What tells a call from others, as JSON. An object with no JSON form counts by its type."""
    if isinstance(value, RunContext):
        return [value.run_step, value.tool_call_id]
    if isinstance(value, m.ModelRequest | m.ModelResponse):
        return _gist([value])
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, map(_plain, value)))
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, BaseModel) or (is_dataclass(value) and hasattr(value, "__dict__")):
        return _plain({k: v for k, v in vars(value).items() if k not in _VOLATILE})
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda v: type(v).__name__)


def _gist(messages: list[m.ModelMessage]) -> list[Any]:
    """A conversation without its instructions, which may hold the time of day."""
    return [
        [
            part.part_kind,
            *(_plain(getattr(part, f, None)) for f in ("tool_name", "args", "content")),
        ]
        for message in messages
        for part in message.parts
        if not isinstance(part, m.SystemPromptPart)
    ]


class _PydanticAI(Adapter):
    memory_key = "taskkeep.pydantic_ai"
    model_errors = (ModelAPIError,)

    def __init__(self, agent: Agent[Any, Any], deps: PerTurn | None, options: Any) -> None:
        super().__init__(deps)
        self._agent, self._options = agent, options

    async def start(self, run: Run, prompt: list[str | File]) -> Answered | Paused:
        return await self._run(run, [], user_prompt=_content(prompt))

    async def resume(self, run: Run, state: Any) -> Answered | Paused:
        requests = _REQUESTS.validate_python(state["requests"])
        answers = verdicts(run.turn, len(requests.approvals))
        results = requests.build_results(
            approvals={
                call.tool_call_id: True if verdict.approved else ToolDenied(verdict.why_not)
                for call, verdict in zip(requests.approvals, answers, strict=True)
            }
        )
        return await self._run(run, _load(state["messages"]), deferred_tool_results=results)

    async def _run(self, run: Run, so_far: list[m.ModelMessage], **given: Any) -> Answered | Paused:
        agent, options = self._agent, dict(self._options)
        history = [message for each in run.chat.earlier for message in _recalled(each)]
        if history and not run.chat.earlier[0].messages:
            # Pydantic AI adds system prompts only to an empty history.
            prompts = await agent.system_prompt_parts(deps=run.deps, model=options.get("model"))
            history[0].parts = [*prompts, *history[0].parts]
        durability = Durability(name=agent.name or "agent", event_stream_handler=_stream_text)
        options["capabilities"] = [*options.get("capabilities", ()), _Conversing(run), durability]
        options |= {"message_history": [*history, *so_far], "deps": run.deps, **given}
        with _toolsets_with_ids(agent, options):
            result = await _run_with_approvals(agent, options)
        messages = m.ModelMessagesTypeAdapter.dump_python(
            [*so_far, *result.new_messages()], mode="json"
        )
        output = result.output
        if not isinstance(output, DeferredToolRequests):
            return Answered(to_jsonable_python(output), messages)
        if output.calls:
            raise UserError(f"Tool {output.calls[0].tool_name} is external, so nothing can run it.")
        calls = [describe(call.tool_name, call.args_as_dict()) for call in output.approvals]
        requests = _REQUESTS.dump_python(output, mode="json")
        return Paused(question(calls), {"messages": messages, "requests": requests})


class _Conversing(AbstractCapability[Any]):
    """Feeds in the messages that steer the task, and remembers each tool's result."""

    def __init__(self, run: Run) -> None:
        self._run = run

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if Agent.is_model_request_node(node):
            heard = [_content(each) for each in await self._run.chat.hear()]
            if heard:
                node.request.parts = [*node.request.parts, *map(m.UserPromptPart, heard)]
        return node

    async def after_tool_execute(
        self, ctx: RunContext[Any], *, call: m.ToolCallPart, tool_def: Any, args: Any, result: Any
    ) -> Any:
        value = result.return_value if isinstance(result, m.ToolReturn) else result
        text = m.ToolReturnPart(call.tool_name, value).model_response_str()
        arguments = call.args_as_json_str()
        await self._run.remember(ToolCall(call.tool_call_id, call.tool_name, arguments, text))
        return result


async def _stream_text(ctx: RunContext[Any], events: AsyncIterable[m.AgentStreamEvent]) -> None:
    calls = current_calls()
    async for event in events:
        if calls and isinstance(event, m.PartStartEvent) and isinstance(event.part, m.TextPart):
            await calls.say(event.part.content)
        elif calls and isinstance(delta := getattr(event, "delta", None), m.TextPartDelta):
            await calls.say(delta.content_delta)


async def _run_with_approvals(agent: Agent[Any, Any], options: Any) -> AgentRunResult[Any]:
    output_type = [options.get("output_type", agent.output_type), DeferredToolRequests]
    result: AgentRunResult[Any]
    try:
        result = await agent.run(infer_name=False, **options | {"output_type": output_type})
    except UserError as error:
        # Raised before anything runs. Such an agent has to list the type itself.
        if not str(error).startswith("Cannot set a custom run `output_type`"):
            raise
    else:
        return result
    result = await agent.run(infer_name=False, **options)
    return result


@functools.cache
def _wrap_inner_runs() -> None:
    """Every way to run an agent goes through `iter`, and nothing else tells us of a tool's run."""
    iterate: Any = Agent.iter

    @functools.wraps(iterate)
    @asynccontextmanager
    async def stepped(agent: Agent[Any, Any], *args: Any, **options: Any) -> AsyncIterator[Any]:
        run, own = current_run(), options.get("capabilities") or ()
        with ExitStack() as stack:
            has_it = any(isinstance(each, Durability) for each in own)
            if run and run.in_tool and not (has_it or Durability.from_agent(agent)):
                options["capabilities"] = [*own, Durability(name=agent.name or "agent")]
                stack.enter_context(_toolsets_with_ids(agent, options))
            async with iterate(agent, *args, **options) as steps:
                yield steps

    Agent.iter = stepped  # type: ignore[method-assign, assignment]


def _toolsets_with_ids(agent: Agent[Any, Any], options: Any) -> AbstractContextManager[None]:
    """The engine makes steps only for the kinds of toolset that it knows, and only with an id."""
    # The first holds the agent's own tools, and is the only one that an override leaves.
    toolsets = [*agent.toolsets[1:], *(options.pop("toolsets", None) or ())]
    named = [
        DynamicToolset(_giving(toolset), per_run_step=False, id=f"toolset-{place}")
        for place, toolset in enumerate(toolsets)
    ]
    return agent.override(toolsets=named) if named else nullcontext()


def _giving(toolset: AbstractToolset[Any]) -> Callable[[RunContext[Any]], AbstractToolset[Any]]:
    return lambda ctx: toolset


def _content(prompt: list[str | File]) -> list[m.UserContent]:
    return [
        each
        if isinstance(each, str)
        else m.BinaryContent(each.content or b"", media_type=each.media_type)
        for each in prompt
    ]


def _load(messages: list[Any]) -> list[m.ModelMessage]:
    return m.ModelMessagesTypeAdapter.validate_json(to_json(messages))


def _recalled(exchange: Exchange) -> list[m.ModelMessage]:
    if exchange.messages is not None:
        return _load(exchange.messages)
    messages: list[m.ModelMessage] = [m.ModelRequest([m.UserPromptPart(exchange.request)])]
    for call in exchange.tools:
        messages.append(m.ModelResponse([m.ToolCallPart(call.name, call.arguments, call.id)]))
        messages.append(m.ModelRequest([m.ToolReturnPart(call.name, call.result, call.id)]))
    return messages
