"""The servers that are compared, and how each is started."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import ROOT, Fault, calls, engines, grpc, model
from .process import Process, bench_server, configured_server
from .trial import Server, Trial, by_wrk

Start = Callable[[Trial], Iterator[Process]]


def _rust(trial: Trial, style: str = "task") -> Iterator[Process]:
    yield bench_server(trial.binaries, trial.folder, style)


def _postgres(trial: Trial) -> Iterator[Process]:
    command = [str(trial.binaries / "examples/bench_server"), trial.postgres, "127.0.0.1:0"]
    yield Process(command, trial.folder, {"TASKKEEP_SECRET_FILE": "secret"})


def _serve(trial: Trial, agent: str, env: Mapping[str, str] | None = None) -> Process:
    config = f'push.allow = ["127.0.0.1"]\n[[agent]]\nname = "bench"\n{agent}\n'
    return configured_server(trial.binaries, trial.folder, config, trial.checkout, env)


def _jsonl(*command: str | Path) -> str:
    return f'protocol = "jsonl"\ncommand = {json.dumps(list(map(str, command)))}'


def _set_up(path: str) -> Path:
    if not (ROOT / path).exists():
        raise Fault(f"{path} is missing. Run scripts/setup.")
    return ROOT / path


def _node(script: str, *arguments: Path, node: Path | str = "node") -> str:
    loader = _set_up("node_modules/tsx/dist/loader.mjs")
    return _jsonl(node, "--import", loader, ROOT / "bench" / script, *arguments)


def _python(trial: Trial) -> Iterator[Process]:
    yield _serve(trial, _jsonl(sys.executable, ROOT / "bench/python_agent.py"))


def _typescript(trial: Trial) -> Iterator[Process]:
    package = trial.checkout / "sdk/typescript/src/index.ts"
    yield _serve(trial, _node("node_agent.js", package, node=trial.cache / engines.NODE))


def _cat(trial: Trial) -> Iterator[Process]:
    yield _serve(trial, 'command = ["cat"]')


def _upstream(trial: Trial) -> Iterator[Process]:
    yield (behind := bench_server(trial.binaries, trial.folder / "behind"))
    yield _serve(trial, f'upstream = "{behind.url}"')


def _framework(name: str) -> Start:
    def start(trial: Trial) -> Iterator[Process]:
        python, script = _set_up("target/venv/bin/python"), ROOT / "bench/framework_agent.py"
        agent = _node("framework_agent.js") if name == "ai" else _jsonl(python, script, name)
        url = trial.lasting.enter_context(model.serving())
        yield _serve(trial, agent, {"MODEL": url, "OPENAI_AGENTS_DISABLE_TRACING": "1"})

    return start


def _a2a_server_lf(trial: Trial) -> Iterator[Process]:
    yield Process([trial.cache / "rust/target/release/a2a-server-lf"], trial.folder)


def _a2a_protocol_server(*store: str) -> Start:
    def start(trial: Trial) -> Iterator[Process]:
        # Every task allocates its whole queue, and a stream that overruns the queue is cut.
        capacity = str(trial.chunks + 8)
        program = trial.cache / "rust/target/release/a2a-protocol-server"
        yield Process([program, capacity, *store], trial.folder)

    return start


def _a2a_js(trial: Trial) -> Iterator[Process]:
    command = ["node", str(trial.cache / "node/agent.js")]
    yield Process(command, trial.folder, {"NODE_ENV": "production"})


def _a2a_sdk(*store: str) -> Start:
    def start(trial: Trial) -> Iterator[Process]:
        yield Process(
            [trial.cache / "python/bin/python", trial.cache / "python/a2a_sdk_agent.py", *store],
            trial.folder,
            {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"},
        )

    return start


# Node needs longer to compile its hot code.
_NODE_WARM_UP = 2


def _engine(
    label: str, start: Callable[[Trial, str], Iterator[Process]], script: str, slow: bool = False
) -> Server:
    return Server(
        label,
        lambda trial: start(trial, script),
        peers="engines",
        send=by_wrk(calls.job),
        # They take fewer requests a second than taskkeep does, and so warm more slowly.
        warm_up_seconds=2 * _NODE_WARM_UP if script.endswith(".js") else 1,
        slow=slow,
    )


SERVERS = {
    "taskkeep": Server("taskkeep, Rust agent", _rust),
    "taskkeep-hybrid": Server("taskkeep, Rust agent, hybrid", partial(_rust, style="hybrid")),
    "taskkeep-postgres": Server("taskkeep, Rust agent, PostgreSQL", _postgres),
    "taskkeep-python": Server("taskkeep, Python agent", _python),
    "taskkeep-typescript": Server(
        "taskkeep, TypeScript agent", _typescript, warm_up_seconds=_NODE_WARM_UP, needs="engines"
    ),
    "taskkeep-text": Server("taskkeep, `cat` as its agent", _cat),
    "taskkeep-upstream": Server("taskkeep, the Rust agent as `upstream`", _upstream),
    "taskkeep-rest": Server("taskkeep, over REST", _rust, send=by_wrk(calls.rest)),
    "taskkeep-grpc": Server("taskkeep, over gRPC", _rust, send=grpc.send),
    "taskkeep-0.3": Server("taskkeep, over A2A 0.3", _rust, send=by_wrk(calls.old)),
    "taskkeep-mcp": Server("taskkeep, over MCP", _rust, send=by_wrk(calls.mcp)),
    "pydantic-ai": Server("Pydantic AI", _framework("pydantic_ai")),
    "openai-agents": Server("OpenAI Agents", _framework("openai_agents")),
    "langgraph": Server("LangGraph", _framework("langgraph")),
    "ai-sdk": Server("Vercel AI SDK", _framework("ai")),
    "lf-memory": Server("a2a-server-lf 0.6.0, memory", _a2a_server_lf, "memory", "rust"),
    "protocol-memory": Server(
        "a2a-protocol-server 0.15.0, memory", _a2a_protocol_server(), "memory", "rust"
    ),
    "protocol-sqlite": Server(
        "a2a-protocol-server 0.15.0, SQLite", _a2a_protocol_server("tasks.db"), "unsynced", "rust"
    ),
    "js-memory": Server(
        "@a2a-js/sdk 1.3.0, memory", _a2a_js, "memory", "node", warm_up_seconds=3, slow=True
    ),
    "python-memory": Server("a2a-sdk 1.4.1, memory", _a2a_sdk(), "memory", "python"),
    "python-sqlite": Server(
        "a2a-sdk 1.4.1, SQLite", _a2a_sdk("tasks.db"), "unsynced", "python", slow=True
    ),
    "restate-python": _engine("Restate 1.8.1, Python", engines.restate, "on_restate.py"),
    "restate-typescript": _engine("Restate 1.8.1, TypeScript", engines.restate, "on_restate.js"),
    "dbos-python": _engine("DBOS 3.9.0, Python", engines.dbos, "on_dbos.py", slow=True),
    "dbos-typescript": _engine("DBOS 5.3.0, TypeScript", engines.dbos, "on_dbos.js", slow=True),
    "temporal-python": _engine(
        "Temporal's dev server, Python", engines.temporal, "on_temporal.py", slow=True
    ),
    "temporal-typescript": _engine(
        "Temporal's dev server, TypeScript", engines.temporal, "on_temporal.js", slow=True
    ),
}
SERVERS |= {
    name.replace("taskkeep", "release"): replace(
        SERVERS[name], label=SERVERS[name].label.replace("taskkeep", "the release"), release=True
    )
    for name in ("taskkeep", "taskkeep-python", "taskkeep-typescript")
}
