"""Large events, as our own client gets them. tests/interop has the official clients."""

import json
import os
import subprocess

from moves import COMPLETE, chunk, gate, open_gate, outputs, script

from harness import BIN, PATIENCE, text, wait_for


def test_a_late_subscriber_gets_2_mb_of_small_chunks_and_then_200_kb_in_one(server):
    moves = [["repeat", 20_000, chunk("x" * 100)], gate(), chunk("y" * 200_000, "one"), COMPLETE]
    task = server.send(script(*moves), returnImmediately=True)
    wait_for(lambda: outputs(server.get(task)) == {"out": "x" * 2_000_000})
    command = [BIN, "watch", task["id"], "--agent-card", server.url, "-o", "json"]
    env = {**os.environ, "TASKKEEP_HOME": str(server.folder / "home")}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as watch:
        first = json.loads(watch.stdout.readline())
        open_gate(server)
        updates = [json.loads(line) for line in watch.stdout]
        assert watch.wait(PATIENCE) == 0
    assert outputs(first["task"]) == {"out": "x" * 2_000_000}
    assert text(updates[0]["artifactUpdate"]["artifact"]) == "y" * 200_000
