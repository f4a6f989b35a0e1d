"""The parts of the benchmark commands. They need Linux, Python 3.10 or later, and wrk."""

from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

Json = dict[str, Any]


class Fault(Exception):
    """A measurement could not be made, or a server's answer was wrong."""
