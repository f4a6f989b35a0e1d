"""The official clients that cannot share this process: JavaScript, and Python's 0.3 release."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT

HERE = Path(__file__).parent


def tell(*command):
    told = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert (told.returncode, told.stdout) == (0, "told\n"), told.stderr[-4000:]


def python_with_v03():
    wanted, home = HERE / "requirements-v03.txt", ROOT / "target/venv-v03"
    installed = home / wanted.name
    if not installed.exists() or installed.read_text() != wanted.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", home], check=True)
        pip = [sys.executable, "-m", "pip", "--python", home]
        subprocess.run([*pip, "install", "-q", "--no-compile", "-r", wanted], check=True)
        installed.write_text(wanted.read_text())
    return home / "bin/python"


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_the_official_javascript_client(painter, binding):
    tell("node", HERE / "story.mjs", painter.url, painter.key, binding)


def test_the_official_python_client_of_0_3(painter):
    tell(python_with_v03(), HERE / "story_v03.py", painter.url, painter.key)
