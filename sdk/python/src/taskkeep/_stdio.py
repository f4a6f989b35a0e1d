"""Speaks the server's `jsonl` protocol on stdin and stdout."""

import asyncio
import contextlib
import io
import json
import os
import select
import stat
import sys
import threading
import time
import traceback
from typing import Any, Literal, cast

from ._content import encode
from ._files import FileMode, Pieces, check_file_mode
from ._link import Line, ServerError, StopReason
from ._loop import run_loop
from ._reports import describe
from ._sync import Agent, is_async, take_turn

_EXIT_GRACE_SECONDS = 2.0
_BATCH_BYTES = 64 << 10
# How long a turn that writes without a break keeps the event loop.
_BURST_SECONDS = 0.0005
_DECODER = json.JSONDecoder()


def run(
    agent: Agent,
    *,
    slots: int | None = None,
    style: Literal["task", "hybrid", "message"] | None = None,
    card: dict[str, Any] | None = None,
    files: FileMode = "pieces",
    conversation: Literal["parallel", "queue", "interrupt"] | None = None,
    steering: bool = False,
) -> None:
    """Take turns from the server until it closes stdin.

    `slots` is how many run at once: 256 for an async agent and 32 for a plain one, unless given.
    `card` is a partial A2A agent card.
    `conversation` says what a new message does to a context's unfinished task.
    With `steering`, a task takes messages while it works: see `Turn.receive`.
    `taskkeep.toml` overrides those, and `style`.
    With `files="paths"`, attachments come as files on the server's disk, not in memory.
    """
    if (protocol := os.environ.pop("TASKKEEP_PROTOCOL", None)) != "jsonl":
        sys.exit(
            'This agent needs protocol = "jsonl" in taskkeep.toml, or --protocol jsonl.'
            if protocol
            else "This is a taskkeep agent. Start it with `taskkeep serve` beside its "
            f"taskkeep.toml, or with `taskkeep serve --protocol jsonl -- python3 {sys.argv[0]}`."
        )
    if slots is None:
        slots = 256 if is_async(agent) else 32
    if slots < 1:
        raise ValueError(f"slots must be at least 1, but is {slots}.")
    check_file_mode(files)
    ready = {"type": "ready", "protocol": 1, "features": ["steps", "ping", files]}
    ready |= {"slots": slots, "style": style, "card": card}
    # An adapter of a framework has a default of its own.
    conversation = conversation or getattr(agent, "conversation", None)
    ready |= {"conversation": conversation, "steering": steering}
    incoming, outgoing = _take_stdio()
    threading.Thread(target=_exit_after_hangup, args=(os.dup(incoming),), daemon=True).start()
    run_loop(_serve(agent, {k: v for k, v in ready.items() if v}, incoming, outgoing))


def _take_stdio() -> tuple[int, int]:
    """Moves the protocol off descriptors 0 and 1, out of reach of prints and child processes."""
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return incoming, outgoing


def _exit_after_hangup(incoming: int) -> None:
    """Ends the process even if a turn blocks the event loop, or a thread will not stop."""
    poller = select.poll()
    # A socket that the server has closed only for writing gives the second.
    poller.register(incoming, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    poller.poll()
    time.sleep(_EXIT_GRACE_SECONDS)
    os._exit(0)


async def _serve(agent: Agent, ready: Line, incoming: int, outgoing: int) -> None:
    loop = asyncio.get_running_loop()
    writer = _Writer()
    reader = _Reader(agent, writer)
    output, _ = await loop.connect_write_pipe(lambda: writer, io.FileIO(outgoing, "w"))
    if stat.S_ISSOCK(os.fstat(outgoing).st_mode):
        # asyncio takes anything to read there for a hangup, but stdin may be the same socket.
        loop.remove_reader(outgoing)
    # The line break ends anything that was printed before `run`.
    writer.put(b"\n" + encode(ready))
    await loop.connect_read_pipe(lambda: reader, io.FileIO(incoming))
    await reader.closed.wait()
    await reader.stop_all()
    output.close()


class _Writer(asyncio.Protocol):
    """Sends the lines of one pass of the event loop in one write."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._batch = bytearray()
        self._flush_is_due = False
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._pong_is_waiting = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)
        # So that having room means that the pipe has taken everything.
        self._transport.set_write_buffer_limits(0)

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._pong_is_waiting = False
        self._has_room.set()

    def put(self, line: bytes) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self.loop.call_soon(self._flush_as_due)
        self._batch += line
        self._batch += b"\n"
        if len(self._batch) >= _BATCH_BYTES:
            self._flush()

    async def drain(self) -> None:
        # Yields, so that the line is out before the agent blocks, and a cancel gets in.
        await asyncio.sleep(0)
        if not self._has_room.is_set():
            await self._has_room.wait()

    def drain_at_once(self) -> bool:
        """Whether the pipe has taken everything."""
        self._flush()
        return self._has_room.is_set()

    def pong(self) -> None:
        self.put(b'{"type":"pong"}')
        self._flush()
        self._pong_is_waiting = not self._has_room.is_set()

    async def drain_pong(self) -> None:
        """With no pong, the server takes it that no turn sent after the ping has started."""
        if self._pong_is_waiting:
            await self._has_room.wait()

    def _flush_as_due(self) -> None:
        self._flush_is_due = False
        self._flush()

    def _flush(self) -> None:
        batch, self._batch = self._batch, bytearray()
        if batch and not self._transport.is_closing():
            self._transport.write(batch)


class _Link:
    """One running turn."""

    task: "asyncio.Task[None]"

    def __init__(self, turn: str, writer: _Writer) -> None:
        self.stop_reason: StopReason | None = None
        self.ended = False
        self._opening = b'{"turn":%b,' % encode(turn)
        self._writer = writer
        self._requests: dict[int, asyncio.Future[Line]] = {}
        self._last_request = 0
        self._burst_ends = 0.0

    def require_running(self) -> None:
        if self.stop_reason:
            raise asyncio.CancelledError
        if self.ended:
            raise RuntimeError("This turn has ended. Await all of its work before returning.")

    def send(self, line: Line) -> None:
        self.require_running()
        self._writer.put(self._opening + _fields(line))

    async def drain(self) -> None:
        if time.monotonic() > self._burst_ends or not self._writer.drain_at_once():
            await self._writer.drain()
            self._burst_ends = time.monotonic() + _BURST_SECONDS

    async def request(self, line: Line) -> Any:
        self.require_running()
        self._last_request = number = self._last_request + 1
        self._writer.put(b'%b"request":%d,%b' % (self._opening, number, _fields(line)))
        pending = self._requests[number] = asyncio.Future(loop=self._writer.loop)
        result = await pending
        if result.get("error") is not None:
            raise ServerError(result["error"])
        return result.get("value")

    def resolve(self, result: Line) -> None:
        pending = self._requests.pop(result["request"], None)
        if pending and not pending.done():
            pending.set_result(result)

    def cancel(self, reason: StopReason) -> None:
        if not self.stop_reason:
            self.stop_reason = reason
            # Soon, not now: a task that is canceled before its first step never runs at all.
            self.task.get_loop().call_soon(self._interrupt)

    def _interrupt(self) -> None:
        self.task.cancel()
        self._drop_requests()

    def end(self, line: Line) -> None:
        self._writer.put(self._opening + _fields({"type": "stopped"} if self.stop_reason else line))
        self.ended = True
        self._drop_requests()

    def _drop_requests(self) -> None:
        for pending in self._requests.values():
            pending.cancel()


def _fields(line: Line) -> bytes:
    """The line, without its opening brace.

    The frequent ones are put together here: a bare string is encoded several times as fast as an
    object is.
    """
    match line["type"], len(line):
        case "write", 2:
            return b'"type":"write","text":%b}' % encode(line["text"])
        case "step_start", 2:
            return b'"type":"step_start","name":%b}' % encode(line["name"])
        case "step", 3:
            name, value = encode(line["name"]), encode(line["value"])
            return b'"type":"step","name":%b,"value":%b}' % (name, value)
        case "complete", 1:
            return b'"type":"complete"}'
        case _:
            return encode(line)[1:]


class _Reader(asyncio.Protocol):
    """Starts, answers and cancels turns as the server's lines arrive."""

    def __init__(self, agent: Agent, writer: _Writer) -> None:
        self.closed = asyncio.Event()
        self._agent = agent
        self._on_loop = is_async(agent)
        self._writer = writer
        self._partial = bytearray()
        self._links: dict[str, _Link] = {}
        # For turns whose `turn` line has not come yet.
        self._pieces: dict[str, Pieces] = {}

    def data_received(self, data: bytes) -> None:
        self._partial += data
        # Only new bytes are searched, so a long line costs no more than its length.
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                self._dispatch(_decode(line))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    async def stop_all(self) -> None:
        links = list(self._links.values())
        for link in links:
            link.cancel("shutdown")
        await asyncio.gather(*(link.task for link in links), return_exceptions=True)

    def _dispatch(self, line: Line) -> None:
        kind, turn = line["type"], line.get("turn", "")
        if kind == "result":
            if link := self._links.get(turn):
                link.resolve(line)
        elif kind == "ping":
            # In line with the turns: after those that came before it have started, and no others.
            self._writer.loop.call_soon(self._writer.pong)
        elif kind == "piece":
            self._pieces.setdefault(turn, Pieces()).add(line["file"], line["raw"])
        elif kind == "cancel" and self._pieces.pop(turn, None):
            self._writer.put(encode({"turn": turn, "type": "stopped"}))
        elif kind == "turn":
            pieces = self._pieces.pop(turn, None)
            started = self._links[turn] = _Link(turn, self._writer)
            started.task = self._writer.loop.create_task(self._run(line, pieces, started))
        elif kind == "cancel" and (link := self._links.get(turn)):
            link.cancel(line["reason"])

    async def _run(self, given: Line, pieces: Pieces | None, link: _Link) -> None:
        try:
            await self._writer.drain_pong()
            if "error" in given:
                link.end({"type": "fail", "text": given["error"]})
            else:
                if pieces:
                    await pieces.restore(given)
                link.end(await take_turn(self._agent, self._on_loop, given, link))
        except BaseException as error:  # even `sys.exit()` fails one task, and not its neighbours
            safe_words = [{"text": "The agent hit an unexpected error."}]
            link.end({"type": "fail", "parts": safe_words, **describe(error)})
            if not (link.stop_reason and isinstance(error, asyncio.CancelledError)):
                with contextlib.suppress(OSError):
                    report = traceback.format_exc()
                    sys.stderr.write(f"Task {given.get('taskId')} failed:\n{report}")
        finally:
            del self._links[given["turn"]]


def _decode(raw: bytearray) -> Line:
    try:
        line: Line = _DECODER.raw_decode(raw.decode())[0]
    except ValueError:
        # Python refuses a huge integer. That must cost one turn, and not the process.
        rough = json.loads(raw, parse_int=lambda digits: int(digits[:20]))
        return {**rough, "error": "The input holds an integer with more digits than Python reads."}
    return line
