"""One server's turn at one row."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from . import Fault, calls, load
from .cli import progress
from .process import Process, throwaway_postgres

Sender = Callable[[str, int, int, str], load.Load]
"""Takes a URL, a number of clients, the seconds, and the text of each message."""


def by_wrk(call: Callable[[str], calls.Call]) -> Sender:
    return lambda url, clients, seconds, text: load.repeat(url, [call(text)], clients, seconds)


@dataclass(frozen=True)
class Server:
    label: str
    start: Callable[["Trial"], Iterator[Process]]
    """Gives its processes. Clients call the last."""
    keeps: str = "synced"
    """`synced`, `unsynced` or `memory`: where a task is when its reply is sent."""
    peers: str | None = None
    """The folder of bench/peers that it is built from."""
    needs: str | None = None
    """The folder of bench/peers whose runtime it uses, so that both have the same."""
    send: Sender = field(default_factory=lambda: by_wrk(calls.send))
    warm_up_seconds: int = 1
    release: bool = False
    """Whether it runs from --release-dir."""
    slow: bool = False
    """It is so far behind that one round says enough."""

    @property
    def ours(self) -> bool:
        return not self.peers and not self.release

    @property
    def engine(self) -> bool:
        return self.peers == "engines"


@dataclass
class Trial:
    server: Server
    binaries: Path
    checkout: Path
    """Holds the Python and TypeScript packages that go with the binaries."""
    cache: Path
    folder: Path
    """Empty at first, for the store."""
    seconds: int
    stream_limit: int
    lasting: ExitStack
    """Is closed when the trial ends."""
    chunks: int = 0
    """The most chunks that a task will have."""

    @contextmanager
    def running(self) -> Iterator[Process]:
        """Starts the server, on the same store each time. Leaving kills all its processes."""
        with ExitStack() as stack:
            processes = [stack.enter_context(each) for each in self.server.start(self)]
            try:
                yield processes[-1]
            except (Fault, OSError):
                progress("".join(line for each in processes for line in each.log))
                raise

    @cached_property
    def postgres(self) -> str:
        (self.folder / "secret").write_text(secrets.token_hex(32))
        return self.lasting.enter_context(throwaway_postgres())
