"""Scripts for the puppet agent, and what its server is seen to do."""

import copy
import json
import sys
from pathlib import Path

from harness import message, state, text

COMPLETE = {"type": "complete"}
ASK = {"type": "ask", "text": "Q"}
DIE = ["die"]


def config(agent="", top=""):
    command = json.dumps([sys.executable, "-S", str(Path(__file__).parent / "puppet.py")])
    return f'{top}\n[[agent]]\nname = "puppet"\nprotocol = "jsonl"\ncommand = {command}\n{agent}\n'


def script(*start, fields=None, **later):
    """A message that scripts the first turn, and later ones by reason. `start_2` is a retry."""
    turns = {reason.replace("_", "#"): moves for reason, moves in later.items()}
    return message([{"data": {"start": list(start), **turns}}], **(fields or {}))


def answer(task, words="A", **fields):
    return message(words, taskId=task["id"], **fields)


def chunk(words, artifact="out", append=True):
    content = {"artifactId": artifact, "parts": [{"text": words}]}
    return {"type": "artifact", "artifact": content, "append": append}


def checkpoint(saved):
    return {"type": "checkpoint", "state": saved, "request": 1}


def gate(name="gate"):
    return ["gate", name]


def open_gate(server, name="gate"):
    (server.folder / name).touch()


def heard(server, kind="turn", task=None):
    """The lines of that type which the agent has been sent."""
    lines = (server.folder / "heard.jsonl").read_text().split("\n")[:-1]
    lines = [line for line in map(json.loads, lines) if line["type"] == kind]
    return [line for line in lines if task is None or line["taskId"] == task["id"]]


def outputs(task):
    return {artifact["artifactId"]: text(artifact) for artifact in task.get("artifacts", [])}


def outline(events):
    """Each event as its state, or as `+text` for an append and `=text` for a replacement."""
    lines = []
    for _, event in events:
        ((kind, body),) = event.items()
        if kind == "artifactUpdate":
            lines.append(("+" if body.get("append") else "=") + text(body["artifact"]))
        else:
            lines.append("message" if kind == "message" else state(body))
    return lines


def fold(events):
    """The status and artifacts that a client makes of a stream."""
    (_, first), *updates = copy.deepcopy(events)
    status = first["task"]["status"]
    artifacts = {each["artifactId"]: each for each in first["task"].get("artifacts", [])}
    for _, event in updates:
        if update := event.get("statusUpdate"):
            status = update["status"]
        elif (update := event["artifactUpdate"]).get("append"):
            artifacts[update["artifact"]["artifactId"]]["parts"] += update["artifact"]["parts"]
        else:
            artifacts[update["artifact"]["artifactId"]] = update["artifact"]
    return status, list(artifacts.values())


def replay(server, task, after=1):
    headers = {"Last-Event-ID": str(after)}
    with server.stream("SubscribeToTask", headers=headers, id=task["id"]) as events:
        return list(events)


def streamed(server, message):
    with server.stream("SendStreamingMessage", message=message) as events:
        return list(events)
