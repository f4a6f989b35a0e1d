"""Makes the moves that its task's first message lists. teammate.mjs is its twin.

That message is a JSON object: for each `reason` of a turn, its moves. A move is a verb and its
arguments. What a move gives is written as a line of JSON. If the moves end, the task completes.
Given a scenario of test_team_scenarios.py as an argument, it plays that on the test double.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import taskkeep
from taskkeep.testing import LocalTask

IS_LOCAL = len(sys.argv) > 1


class Crash(BaseException):
    pass


async def agent(turn):
    async def gate(name):
        Path(f"{name}.reached").touch()
        while not Path(name).exists():
            await asyncio.sleep(0.005)

    def crash_once(label):
        if not Path(label).exists():
            Path(label).touch()
            raise Crash if IS_LOCAL else os._exit(1)

    def unless_fixed(label):
        if not Path(label).exists():
            raise KeyError(f"{label} is not fixed")

    def pay(name):
        with Path("ledger").open("a") as ledger:
            print(name, file=ledger)

    async def attempt(*move):
        try:
            await play([move])
        except Exception as error:
            return str(error)

    async def receive(timeout):
        return [taskkeep.text_of(message) for message in await turn.receive(timeout)]

    async def stop_listening():
        listener = asyncio.create_task(turn.receive(3600))
        await turn.memory.get("a round trip")
        listener.cancel()

    async def spawn(name, key, program):
        await turn.spawn(name, json.dumps(program), key=key)

    async def results():
        tasks = [await turn.read_task(child.id) for child in turn.children]
        return ["".join(map(taskkeep.text_of, task.get("artifacts", []))) for task in tasks]

    async def relay():
        """Passes a child's question up, and the answer down."""
        if turn.reason == "answer":
            await turn.answer(turn.checkpoint, *turn.message["parts"])
            return turn.join()
        for child in turn.children:
            if child.state == "input-required":
                question = (await turn.read_task(child.id))["status"]["message"]
                return turn.ask(*question["parts"], checkpoint=child.id)

    async def context(last):
        return [taskkeep.text_of(it) for it in (await turn.read_context(last=last))["messages"]]

    def child(key):
        return next((each for each in turn.children if each.key == key), key)

    verbs = {
        "get": lambda key, last=None: turn.memory.get(key, "nothing", last),
        "set": turn.memory.set,
        "append": turn.memory.append,
        "delete": turn.memory.delete,
        "save": lambda: turn.save(1),
        "unless resumed": lambda *moves: None if turn.resumed else play(moves),
        "step": lambda name, *moves: turn.step(name, play, moves),
        "gate": gate,
        "crash once": crash_once,
        "bug": unless_fixed,
        "pay": pay,
        "use": lambda model, tokens: turn.usage(
            model=model, input_tokens=tokens, cost=tokens / 100
        ),
        "need auth": turn.need_auth,
        "try": attempt,
        "see": lambda name: [getattr(turn, name)],
        "context": context,
        "receive": receive,
        "stop listening": stop_listening,
        "spawn": spawn,
        "spawn again": lambda name: spawn(name, "again", program),
        "children": lambda: [[it.key, it.agent, it.state] for it in turn.children],
        "results": results,
        "answer": lambda key, text: turn.answer(child(key), text),
        "cancel": lambda key: turn.cancel(child(key)),
        "relay": relay,
        "ask": lambda question, schema=None: turn.ask(question, schema=schema),
        "join": turn.join,
        "wait": turn.wait,
        "reply": turn.reply,
        "fail": turn.fail,
    }

    async def play(moves):
        for verb, *arguments in moves:
            given = verbs[verb](*arguments)
            if asyncio.iscoroutine(given):
                given = await given
            if isinstance(given, taskkeep.Ending):
                return given
            if given is not None:
                await turn.write(json.dumps(given) + "\n")

    program = json.loads(taskkeep.text_of([*turn.history, turn.message][0]))
    return await play(program.get(turn.reason, [])) or turn.complete()


def play_locally(scenario):
    memory, outcomes = {}, []
    for step in scenario:
        try:
            if "send" in step:
                task = LocalTask(agent, memory=memory, agents={"mate": agent})
                for text in step.get("steer", []):
                    task.steer(text)
                task.send(json.dumps(step["send"]))
            else:
                task.send(step["answer"])
        except Crash:
            task.retry()
        while task.joining:
            try:
                task.wake()
            except Crash:
                task.retry()
        outcomes.append([task.state, task.output])
    print(json.dumps(outcomes))


if IS_LOCAL:
    play_locally(json.loads(sys.argv[1]))
else:
    taskkeep.run(agent, **json.loads(os.environ.get("OPTIONS", "{}")))
