"""The benchmark's jobs on DBOS: `on_dbos.py POSTGRES_URL`."""

import sys

import shared
import uvloop
from dbos import DBOS, SetWorkflowID, WorkflowHandleAsync

DBOS(
    config={
        "name": "bench",
        "system_database_url": sys.argv[1],
        "log_level": "ERROR",
        "notification_coalesce_sec": 0.001,
    }
)
kilobyte, mark = DBOS.step()(shared.kilobyte), DBOS.step()(shared.mark)
# The handle of a workflow that this process started gives its result with no polling.
paused: dict[str, WorkflowHandleAsync[str]] = {}


@DBOS.workflow()
async def job(text: str) -> str:
    match text.split(" "):
        case ["steps", count]:
            for _ in range(int(count)):
                await kilobyte()
        case ["fan", count]:
            children = [await DBOS.start_workflow_async(job, "hello") for _ in range(int(count))]
            return f"fan {[await child.get_result() for child in children].count('hello')}"
        case ["hold", file]:
            await mark(file, "first", 0)
            await mark(file, "second", 3600)
        case ["ask"]:
            return await DBOS.recv_async()
    return text


async def handle(path: list[str], text: str) -> str:
    match path:
        case ["job", "run"]:
            return await job(text)
        case ["job", "run", "send"]:
            await DBOS.start_workflow_async(job, text)
        case ["pause", key, "ask"]:
            with SetWorkflowID(key):
                paused[key] = await DBOS.start_workflow_async(job, "ask")
        case ["pause", key, "answer"]:
            await DBOS.send_async(key, text)
            return await paused.pop(key).get_result()
    return text


async def main() -> None:
    DBOS.launch()
    await shared.serve(handle)


uvloop.run(main())
