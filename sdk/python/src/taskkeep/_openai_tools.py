"""Makes steps of the tools that the OpenAI Agents SDK runs in this process.

Each is wrapped in place. Outside a durable run the wrappers do nothing.
"""

import functools
import inspect
import json
from collections.abc import Callable, Iterable
from typing import Any

from agents import (
    ApplyPatchTool,
    AsyncComputer,
    Computer,
    ComputerTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    ShellTool,
    ToolOriginType,
)
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext

from ._adapter import Run, current_run
from ._chat import ToolCall
from ._values import pack


def wrap_tools(tools: Iterable[Any]) -> None:
    for tool in tools:
        match tool:
            case FunctionTool() if not isinstance(tool.on_invoke_tool, _SteppedTool):
                tool.on_invoke_tool = _SteppedTool(tool)
            case CustomTool():
                _wrap(tool, "on_invoke_tool", tool.name, lambda context, text: {"input": text})
            case ShellTool(executor=executor) if executor:
                _wrap(tool, "executor", tool.name, lambda r: {"commands": r.data.action.commands})
            case LocalShellTool():
                _wrap(tool, "executor", tool.name, lambda r: r.data.action.model_dump(mode="json"))
            case ApplyPatchTool():
                for method in ("create_file", "update_file", "delete_file"):
                    _wrap(tool.editor, method, tool.name, _patch)
            case ComputerTool(computer=Computer() | AsyncComputer()):
                for method in Computer.__abstractmethods__:
                    _wrap(tool.computer, method, f"computer.{method}", _gesture, remember=False)


def _patch(operation: Any) -> dict[str, Any]:
    return {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}


def _gesture(*args: Any, **kwargs: Any) -> list[Any]:
    return [args, kwargs]


def _wrap(
    owner: Any, method: str, name: str, arguments: Callable[..., Any], remember: bool = True
) -> None:
    """The SDK awaits whatever can be awaited, so a plain function may become a step too."""
    own = getattr(owner, method, None)
    if own is None or hasattr(own, "taskkeep_step"):
        return

    async def outcome(*args: Any, **kwargs: Any) -> list[Any]:
        # The model reads the error and goes on from there, so it is a result too.
        try:
            result = own(*args, **kwargs)
            return [_storable(await result if inspect.isawaitable(result) else result), None]
        except Exception as error:
            return [None, str(error) or type(error).__name__]

    async def step(run: Run, *args: Any, **kwargs: Any) -> Any:
        asked = arguments(*args, **kwargs)
        result, error = await run.tool(name, asked, lambda: outcome(*args, **kwargs))
        if remember:
            await run.remember(ToolCall("", name, json.dumps(asked), error or str(result)))
        if error:
            raise RuntimeError(error)
        return result

    @functools.wraps(own)
    def stepped(*args: Any, **kwargs: Any) -> Any:
        run = current_run()
        # Inside a step the caller may be the user's own code, which expects no coroutine.
        return step(run, *args, **kwargs) if run and not run.in_step else own(*args, **kwargs)

    vars(stepped)["taskkeep_step"] = True
    setattr(owner, method, stepped)


class _SteppedTool:
    def __init__(self, tool: FunctionTool) -> None:
        self._invoke, self._name = tool.on_invoke_tool, tool.qualified_name
        origin = get_function_tool_origin(tool)
        self._is_agent = origin is not None and origin.type == ToolOriginType.AGENT_AS_TOOL

    def __getattr__(self, name: str) -> Any:
        """The SDK keeps marks of its own on the function."""
        return getattr(object.__getattribute__(self, "_invoke"), name)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        if not (run := current_run()):
            return await self._invoke(context, arguments)

        async def invoke() -> Any:
            result = await self._invoke(context, arguments)
            run.raise_outage()
            return result

        async def invoke_to_store() -> Any:
            return _storable(await invoke())

        if self._is_agent:
            # As a step it would hide an approval inside it, which the SDK passes up on the side.
            with run.grouped(self._name, parsed(arguments)):
                return await invoke()
        result = await run.tool(self._name, parsed(arguments), invoke_to_store)
        await run.remember(
            ToolCall(context.tool_call_id, context.tool_name, arguments, str(result))
        )
        return result


def _storable(result: Any) -> Any:
    """The model reads any other object as its `str`."""
    try:
        pack(result, "A tool's result")
    except TypeError:
        return str(result)
    return result


def parsed(arguments: str | None) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments
