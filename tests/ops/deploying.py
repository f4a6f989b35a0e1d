"""Deploys `shop.py` beside a server, and reloads it."""

import json
import re
import signal
import sys
from pathlib import Path

from harness import ROOT, message, text, wait_for

SDK = {"PYTHONPATH": str(ROOT / "sdk/python/src")}
SOURCE = Path(__file__).with_name("shop.py").read_text()


def agent(more="", name="shop", command=(sys.executable, "-S", "shop.py")):
    command = json.dumps(command)
    return f'[[agent]]\nname = "{name}"\nprotocol = "jsonl"\ncommand = {command}\n{more}\n'


def replace(path, content):
    """In one step, so that a watcher sees one change."""
    (draft := path.with_name(".draft")).write_text(content)
    draft.rename(path)


def deploy(folder, version="1", bug=False, broken=False):
    source = SOURCE.replace('VERSION = "1"', f'VERSION = "{version}"')
    source = source.replace("BUG = False", f"BUG = {bug}")
    replace(folder / "shop.py", "import missing_module\n" * broken + source)


def outcomes(server):
    return re.findall(r"(?:INFO reloaded|the reload failed.*)(?=\n)", server.log)


def reload(server, config=None):
    """Sends SIGHUP, and returns why the reload failed, if it did."""
    if config is not None:
        (server.folder / "taskkeep.toml").write_text(config)
    before = len(outcomes(server))
    server.process.send_signal(signal.SIGHUP)
    (outcome,) = wait_for(lambda: outcomes(server)[before:], "the reload")
    return outcome if "failed" in outcome else None


def said(task):
    return text(task["status"]["message"])


def ask(server, words, path="", **fields):
    return said(server.send(message(words, **fields), path))


def ledger(folder):
    """Each step that has been run, as its order and its process."""
    lines = (folder / "ledger").read_text().split("\n")[:-1] if (folder / "ledger").exists() else []
    return [tuple(line.rsplit(" ", 1)) for line in lines]


def start_slow_step(server, order="slow", path=""):
    """A task whose step runs until the file `gate` exists."""
    task = server.send(message(order), path, returnImmediately=True)
    wait_for(lambda: order in dict(ledger(server.folder)), "the slow step")
    return task
