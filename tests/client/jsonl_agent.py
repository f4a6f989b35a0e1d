"""Plays the scenarios as a jsonl agent."""

import json
import sys
import threading
import time
from pathlib import Path

from scenarios import play

writing = threading.Lock()


def say(line):
    with writing:
        print(json.dumps(line), flush=True)


def run(turn):
    messages = [m for m in turn["history"] if m["role"] == "ROLE_USER"] + [turn["message"]]
    acts = play(messages, turn["attempt"], turn.get("credential"))
    if turn.get("resumed"):
        next(act for act in acts if act["type"] == "checkpoint")
    for act in acts:
        if act["type"] == "gate":
            while not Path(act["path"]).exists():
                time.sleep(0.01)
        elif act["type"] == "sleep":
            time.sleep(act["seconds"])
        else:
            say({**act, "turn": turn["turn"]})


say({"type": "ready", "protocol": 1, "slots": 64})
for line in map(json.loads, sys.stdin):
    if line["type"] == "turn":
        threading.Thread(target=run, args=(line,), daemon=True).start()
    elif line["type"] == "cancel":
        say({"type": "stopped", "turn": line["turn"]})
