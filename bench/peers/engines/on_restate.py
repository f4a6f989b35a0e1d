"""The benchmark's jobs on Restate."""

import restate
from granian import Granian
from shared import PORT, kilobyte, mark

job, pause = restate.Service("job"), restate.VirtualObject("pause")


@job.handler()
async def run(ctx: restate.Context, text: str) -> str:
    match text.split(" "):
        case ["steps", count]:
            for step in range(int(count)):
                await ctx.run_typed(f"step {step}", kilobyte)
        case ["fan", count]:
            children = [ctx.service_call(run, "hello") for _ in range(int(count))]
            return f"fan {[await child for child in children].count('hello')}"
        case ["hold", file]:
            await ctx.run_typed("first", mark, file=file, step="first", then_sleep=0)
            await ctx.run_typed("second", mark, file=file, step="second", then_sleep=3600)
    return text


@pause.handler()
async def ask(ctx: restate.ObjectContext, text: str) -> str:
    ctx.set("asked", text)
    return text


@pause.handler()
async def answer(ctx: restate.ObjectContext, text: str) -> str:
    return text if await ctx.get("asked") else "Nothing was asked."


app = restate.app([job, pause])

if __name__ == "__main__":
    Granian(
        "on_restate:app",
        port=PORT,
        interface="asgi",
        http="2",
        loop="uvloop",
        log_enabled=False,
    ).serve()
