import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import BIN, ROOT

AGENT = """
[[agent]]
name = "{name}"
command = {command}
protocol = "jsonl"

[[agent.extended_skill]]
id = "restore"
description = "Restores old paintings"
"""


@dataclass
class Painter:
    url: str
    key: str


@pytest.fixture
def painter(serve):
    """One of two agents, on a server that wants a key from `taskkeep key`."""
    printed = subprocess.run([BIN, "key", "ann"], check=True, capture_output=True, text=True).stdout
    key, entry = printed.split("\n", 1)
    command = json.dumps([sys.executable, str(Path(__file__).with_name("interop_agent.py"))])
    agents = [AGENT.format(name=name, command=command) for name in ("other", "painter")]
    server = serve(config="".join(agents) + entry, env={"PYTHONPATH": str(ROOT / "sdk/python/src")})
    yield Painter(f"{server.url}/painter", key)
    assert key not in server.log
