"""The benchmark's agent on a2a-sdk: `a2a_sdk_agent.py [SQLITE_FILE | POSTGRES_URL]`."""

import socket
import sys
from typing import Any

import uvicorn
from a2a.helpers.proto_helpers import new_task
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.cluster import DatabaseTaskEventStream, VersionedDatabaseTaskStore
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TaskState
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette


class Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id and context.message
        ids = context.task_id, context.context_id
        task = new_task(*ids, TaskState.TASK_STATE_WORKING, history=[context.message])
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, *ids)
        text = context.get_user_input()
        if text.startswith("chunks "):
            for chunk in range(int(text.removeprefix("chunks "))):
                await updater.add_artifact([Part(text=f"{chunk:020}")], "echo", append=chunk > 0)
        else:
            await updater.add_artifact([Part(text=text)], "echo")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError("The benchmark cancels nothing.")


def sqlite_store(file: str) -> TaskStore:
    def skip_syncs(connection: Any, _record: object) -> None:
        cursor = connection.cursor()
        cursor.execute("PRAGMA journal_mode = WAL")
        cursor.execute("PRAGMA synchronous = NORMAL")
        cursor.close()

    engine = create_async_engine(f"sqlite+aiosqlite:///{file}", connect_args={"timeout": 30})
    event.listen(engine.sync_engine, "connect", skip_syncs)
    return DatabaseTaskStore(engine)


def handler(location: str = "") -> DefaultRequestHandler:
    card = AgentCard(name="bench", capabilities=AgentCapabilities(streaming=True))
    if location.startswith("postgres://"):
        # Otherwise a user named taskkeep would find the table `tasks` in taskkeep's schema.
        options = {"server_settings": {"search_path": "public"}}
        url = location.replace("postgres", "postgresql+asyncpg", 1)
        engine = create_async_engine(url, connect_args=options)
        shared, events = VersionedDatabaseTaskStore(engine), DatabaseTaskEventStream(engine)
        return DefaultRequestHandler(Agent(), shared, card, event_stream=events)
    store = sqlite_store(location) if location else InMemoryTaskStore(use_copying=False)
    return DefaultRequestHandler(Agent(), store, card)


def main() -> None:
    app = Starlette(routes=create_jsonrpc_routes(handler(*sys.argv[1:]), "/"))
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
    config = uvicorn.Config(
        app, loop="uvloop", http="httptools", log_level="warning", proxy_headers=False
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
