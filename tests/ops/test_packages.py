"""The wheel and the systemd unit, around the binary under test."""

import os
import shutil
import subprocess
import sys

import pytest

import harness
from harness import BIN, ROOT, message, state, text

AGENT = """
import taskkeep

async def agent(turn):
    await turn.write(f"{turn.text[::-1]} {taskkeep.__file__}")
    return turn.complete()

taskkeep.run(agent)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_one_pip_install_runs_the_demo_and_an_agent(serve, tmp_path, monkeypatch):
    venv, pip = tmp_path / "venv", [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    build = ["wheel", "--no-build-isolation", "--no-deps", "-w", tmp_path, ROOT / "packaging/wheel"]
    run(*pip, *build, env={**os.environ, "TASKKEEP_BIN": BIN})
    (wheel,) = tmp_path.glob("taskkeep-*-py3-none-*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*pip, "--python", venv / "bin/python", "install", "--no-index", wheel)

    monkeypatch.setenv("PATH", f"{venv / 'bin'}:{os.defpath}")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(harness, "BIN", "taskkeep")
    assert "checked, and held" in run("taskkeep", "demo", cwd=tmp_path).stdout
    (tmp_path / "agent.py").write_text(AGENT)
    task = serve("serve", "--protocol", "jsonl", "--", "python3", "agent.py").send(message("live"))
    assert state(task) == "completed"
    assert text(task["artifacts"][0]).startswith(f"evil {venv}")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = (ROOT / "packaging/taskkeep.service").read_text()
    (tmp_path / "taskkeep.service").write_text(unit.replace("/usr/local/bin/taskkeep", BIN))
    # It only warns of a key or a value that it cannot read.
    checked = run("systemd-analyze", "verify", tmp_path / "taskkeep.service")
    assert "taskkeep.service" not in checked.stdout + checked.stderr
