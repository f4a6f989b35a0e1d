"""Asks a question, and then works until the test makes the file `finish`."""

import time
from pathlib import Path

from taskkeep import run


def agent(turn):
    if turn.reason == "start":
        return turn.ask("Which colour?", checkpoint=turn.text)
    Path("started").touch()
    while not Path("finish").exists():
        time.sleep(0.01)
    turn.write(f"{turn.checkpoint} it {turn.text}")
    return turn.complete()


run(agent)
