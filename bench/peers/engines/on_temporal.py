"""The benchmark's jobs on Temporal. One process is the worker and the client."""

import asyncio
import uuid
from datetime import timedelta
from functools import partial

import shared
import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

kilobyte, mark = activity.defn(shared.kilobyte), activity.defn(shared.mark)
step = partial(workflow.execute_activity, start_to_close_timeout=timedelta(minutes=1))
# Only a time-out tells the server that an activity's worker has died.
short_step = partial(
    step,
    start_to_close_timeout=timedelta(seconds=1),
    retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=10)),
)


@workflow.defn
class Job:
    answer = ""

    @workflow.run
    async def run(self, text: str) -> str:
        match text.split(" "):
            case ["steps", count]:
                for _ in range(int(count)):
                    await step(kilobyte)
            case ["fan", count]:
                run = workflow.execute_child_workflow
                ended = await asyncio.gather(*(run(Job.run, "hello") for _ in range(int(count))))
                return f"fan {ended.count('hello')}"
            case ["hold", file]:
                await short_step(mark, args=[file, "first", 0])
                await short_step(mark, args=[file, "second", 3600])
            case ["ask"]:
                await workflow.wait_condition(lambda: bool(self.answer))
                return self.answer
        return text

    @workflow.signal
    def tell(self, text: str) -> None:
        self.answer = text


async def connect() -> Client:
    while True:
        try:
            client = await Client.connect("127.0.0.1:7233")
            await client.count_workflows()
            return client
        except (RuntimeError, RPCError):
            await asyncio.sleep(0.02)


async def handle(client: Client, path: list[str], text: str) -> str:
    start = partial(client.start_workflow, Job.run, task_queue="jobs", request_eager_start=True)
    match path:
        case ["job", "run"]:
            return await (await start(text, id=str(uuid.uuid4()))).result()
        case ["job", "run", "send"]:
            await start(text, id=str(uuid.uuid4()))
        case ["pause", key, "ask"]:
            await start("ask", id=key)
        case ["pause", key, "answer"]:
            paused = client.get_workflow_handle(key)
            await paused.signal(Job.tell, text)
            return await paused.result()
    return text


async def main() -> None:
    client = await connect()
    async with Worker(
        client,
        task_queue="jobs",
        workflows=[Job],
        activities=[kilobyte, mark],
        workflow_runner=UnsandboxedWorkflowRunner(),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    ):
        await shared.serve(partial(handle, client))


uvloop.run(main())
