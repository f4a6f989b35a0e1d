"""Plays the scenarios on the official Python SDK, with its in-memory task store.

Usage: sdk_agent.py LISTENING_FD [--no-streaming]
"""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, Role, TaskState
from google.protobuf.json_format import MessageToDict, ParseDict
from scenarios import play
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

STATES = {
    "status": TaskState.TASK_STATE_WORKING,
    "ask": TaskState.TASK_STATE_INPUT_REQUIRED,
    "need_auth": TaskState.TASK_STATE_AUTH_REQUIRED,
    "complete": TaskState.TASK_STATE_COMPLETED,
    "fail": TaskState.TASK_STATE_FAILED,
    "reject": TaskState.TASK_STATE_REJECTED,
}


class Scenarios(AgentExecutor):
    async def execute(self, context, event_queue):
        task, latest = context.current_task, context.message
        earlier = [m for m in task.history if m.role == Role.ROLE_USER] if task else []
        messages = [m for m in earlier if m.message_id != latest.message_id] + [latest]
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        for act in play([MessageToDict(message) for message in messages]):
            if act["type"] == "reply":
                reply = new_text_message(act["text"], context_id=context.context_id)
                await event_queue.enqueue_event(reply)
                return
            if task is None:
                task = new_task_from_user_message(latest)
                await event_queue.enqueue_event(task)
                await updater.start_work()
            await perform(act, updater)

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def perform(act, updater):
    if act["type"] == "gate":
        while not await asyncio.to_thread(Path(act["path"]).exists):
            await asyncio.sleep(0.01)
    elif act["type"] == "sleep":
        await asyncio.sleep(act["seconds"])
    elif act["type"] == "artifact":
        parts = [ParseDict(part, Part()) for part in act["artifact"]["parts"]]
        await updater.add_artifact(parts, act["artifact"]["artifactId"], append=act["append"])
    elif act["type"] in STATES:
        said = updater.new_agent_message([Part(text=act["text"])]) if "text" in act else None
        await updater.update_status(STATES[act["type"]], said)


def card(host):
    return {
        "name": "on the SDK",
        "description": "Plays scenarios",
        "version": "1",
        "supportedInterfaces": [
            {"url": f"http://{host}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
            {"url": f"http://{host}/v1", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"},
        ],
        "capabilities": {"streaming": "--no-streaming" not in sys.argv},
        "defaultInputModes": ["*/*"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "play", "name": "Play", "description": "Plays one", "tags": ["test"]}],
    }


async def serve_card(request):
    return JSONResponse(card(request.headers["host"]))


handler = DefaultRequestHandler(
    Scenarios(), InMemoryTaskStore(), ParseDict(card("localhost"), AgentCard())
)
routes = [
    Route("/.well-known/agent-card.json", serve_card),
    *create_jsonrpc_routes(handler, "/rpc"),
    *create_rest_routes(handler, path_prefix="/v1"),
]
server = uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="warning"))
server.run([socket.socket(fileno=int(sys.argv[1]))])
