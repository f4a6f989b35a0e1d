"""The kinds of work that are measured, and who runs each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from . import Json, chores, jobs, page, rates, tokens
from .trial import Trial

Unit = Callable[[float], str]


@dataclass(frozen=True)
class Row:
    table: str
    """Rows with the same title are the columns of one table."""
    measure: Callable[[Trial], Json]
    """Gives one round's sample, which has each figure unless nothing that was tried worked."""
    figures: Mapping[str, tuple[str, Unit]]
    """Each figure's key in a sample, with its label and its unit."""
    servers: Sequence[str]
    once: bool = False
    """It is slow, or its sample is already a median, so by default it has one round."""


def _rate(label: str) -> dict[str, tuple[str, Unit]]:
    return {"value": (label, page.number)}


def _time(label: str, **more: str) -> dict[str, tuple[str, Unit]]:
    return {key: (each, page.duration) for key, each in {"value": label, **more}.items()}


def _ours(*kinds: str) -> list[str]:
    return [f"taskkeep-{kind}" if kind != "rust" else "taskkeep" for kind in kinds]


def _tokens(count: int, servers: list[str]) -> Row:
    figures = _time("Delay of a token, p99", median="Median")
    figures["bytes"] = "Bytes written for each", page.number
    figures["processor"] = "The server's processor time for each", page.duration
    title = f"{count:,} tasks, each with a token of 4 bytes every {tokens.GAP_MILLISECONDS} ms"
    return Row(title, partial(tokens.streams, count=count), figures, servers)


_A2A, _ENGINES = "Beside other A2A servers", "Beside durable engines"
_PROTOCOL = ["protocol-memory", "protocol-sqlite"]
_IN_PYTHON = ["taskkeep-python", "restate-python", "dbos-python", "temporal-python"]
_IN_TYPESCRIPT = [name.replace("python", "typescript") for name in _IN_PYTHON]
_SENDS = partial(rates.sends, clients=64)
_AT_64 = _rate("Tasks a second, 64 clients")

ROWS = {
    "steps-64": Row(
        _ENGINES,
        partial(_SENDS, text="steps 10"),
        _rate("Runs of ten steps a second, 64 clients"),
        [*_IN_PYTHON, *_IN_TYPESCRIPT, "taskkeep", "release-python", "release-typescript"],
    ),
    "steps-1": Row(
        _ENGINES,
        partial(rates.sends, clients=1, text="steps 10"),
        _rate("1 client"),
        [*_IN_PYTHON, *_IN_TYPESCRIPT, "taskkeep"],
        once=True,
    ),
    "pause": Row(_ENGINES, jobs.pause, _time("Pause and answer"), _IN_PYTHON, once=True),
    "fan": Row(
        _ENGINES, partial(jobs.fan, children=100), _time("100 children"), _IN_PYTHON, once=True
    ),
    "restart": Row(_ENGINES, jobs.restart, _time("Restart to resumed work"), _IN_PYTHON, once=True),
    "send-64": Row(
        _A2A,
        _SENDS,
        _AT_64,
        [
            *_ours("rust", "python"),
            *("lf-memory", *_PROTOCOL, "js-memory", "python-memory", "python-sqlite"),
        ],
    ),
    "send-1": Row(
        _A2A,
        partial(rates.sends, clients=1),
        _rate("1 client"),
        [*_ours("rust", "python", "hybrid"), "lf-memory", "protocol-sqlite"],
    ),
    "get": Row(_A2A, rates.gets, _rate("GetTask a second"), ["taskkeep", *_PROTOCOL], once=True),
    "chunks-10k": Row(
        _A2A,
        partial(rates.chunks, count=10_000),
        _time("10,000 chunks"),
        [*_ours("rust", "python", "typescript"), *_PROTOCOL, "release-python"],
    ),
    "tokens-200": _tokens(200, [*_ours("rust", "python"), "release"]),
    "tokens-1000": _tokens(1000, ["taskkeep", "release"]),
    "bindings": Row("Each binding", _SENDS, _AT_64, _ours("rust", "rest", "grpc", "0.3", "mcp")),
    "upstream": Row("An agent behind the server", _SENDS, _AT_64, _ours("rust", "upstream")),
    "kinds": Row(
        "Other agents, and the other store",
        _SENDS,
        _AT_64,
        _ours("typescript", "text", "postgres"),
        once=True,
    ),
    "adapters": Row(
        "A model call with its tool call",
        chores.adapter,
        _time("What the adapter adds", bare="The framework alone"),
        ["pydantic-ai", "openai-agents", "langgraph", "ai-sdk"],
        once=True,
    ),
    "webhooks": Row(
        "Webhooks",
        chores.webhooks,
        _time("From a send to its ending's call") | {"rate": ("Endings a second", page.number)},
        _ours("python"),
        once=True,
    ),
    "commands": Row(
        "The client commands",
        chores.commands,
        _time("`send`", get="`get`", list="`list`", chunks="`send`, with 10,000 chunks"),
        _ours("rust"),
        once=True,
    ),
    "asks": Row(
        "Questions and answers on one task",
        chores.asks,
        _time("1,000 turns") | {"growth": ("Against 100", page.number)},
        _ours("rust", "python"),
        once=True,
    ),
    "timers": Row(
        f"{chores.TIMERS:,} timers due at once",
        chores.timers,
        _time("The slowest new task meanwhile", all="Until all have completed"),
        _ours("python"),
        once=True,
    ),
}
