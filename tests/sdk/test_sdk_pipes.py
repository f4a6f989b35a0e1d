"""What the packages do with their pipes. The test plays the server, to control each line."""

import base64
import hashlib
import json
import os
import random
import select
import signal
import socket
import subprocess

import pytest

from harness import wait_for

DEADLINE = 60
PING, PONG = {"type": "ping"}, {"type": "pong"}
SAFE_FAILURE = "The agent hit an unexpected error."


class AgentProcess:
    def __init__(self, command, folder):
        self.folder = folder
        self.unread = bytearray()
        with (folder / "stderr").open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, "TASKKEEP_PROTOCOL": "jsonl"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def line(self):
        while (end := self.unread.find(b"\n")) < 0:
            assert select.select([self.process.stdout], [], [], DEADLINE)[0], "no line came"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, self.log()
            self.unread += more
        line = self.unread[:end]
        del self.unread[: end + 1]
        return line

    def read(self):
        return json.loads(self.line())

    def send(self, *lines):
        for line in lines:
            text = line if isinstance(line, str) else json.dumps(line, ensure_ascii=False)
            self.process.stdin.write(text.encode() + b"\n")
        self.process.stdin.flush()

    def log(self):
        return (self.folder / "stderr").read_text()

    def marks(self, name):
        path = self.folder / name
        return len(path.read_text()) if path.exists() else 0

    def transcript(self, given):
        """Runs a turn and grants its requests. Returns its lines, with a chunk as its text."""
        self.send(given)
        lines = []
        while (line := self.read())["type"] != "complete":
            assert line.pop("turn") == given["turn"]
            assert line["type"] != "fail", self.log()
            if "request" in line:
                self.send({"type": "result", "turn": given["turn"], "request": line.pop("request")})
            if line["type"] == "artifact":
                line = (line["artifact"]["parts"][0]["text"], line.get("steps"))
            elif line["type"] == "write":
                line = (line["text"], line.get("steps"))
            lines.append(line)
        return lines

    def assert_serving(self):
        self.send(turn("next", "nothing"))
        assert self.read() == {"turn": "next", "type": "complete"}


def kind(line):
    """A `write` line is short for an `artifact` one."""
    return "artifact" if line["type"] == "write" else line["type"]


def turn(name, text, *parts):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}, *parts]}
    fixed = {"type": "turn", "reason": "start", "attempt": 1, "idempotencyKey": "k"}
    return {**fixed, "turn": name, "taskId": f"task-{name}", "message": message}


def cancel(name, reason="canceled"):
    return {"type": "cancel", "turn": name, "reason": reason}


def pieces(name, file, content, length=256 << 10):
    raw = base64.b64encode(content).decode()
    line = {"type": "piece", "turn": name, "file": file}
    return [{**line, "raw": raw[at : at + length]} for at in range(0, len(raw), length)]


def raw_part(content, **fields):
    return {"raw": base64.b64encode(content).decode(), **fields}


def described(name, content, path=None):
    return {"name": name, "sha256": hashlib.sha256(content).hexdigest(), "path": path}


@pytest.fixture
def start(tmp_path):
    started = []

    def start(command):
        agent = AgentProcess(command, tmp_path)
        started.append(agent.process)
        assert agent.line() == b"before run"
        ready = {"type": "ready", "protocol": 1, "slots": 7, "card": {"version": "7.0"}}
        files = "paths" if "paths" in command else "pieces"
        assert agent.read() == {**ready, "features": ["steps", "ping", files]}
        return agent

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def agent(start, probe):
    return start(probe)


@pytest.mark.parametrize(
    ("protocol", "advice"), [(None, "`taskkeep serve`"), ("text", 'protocol = "jsonl"')]
)
def test_a_wrong_start_is_explained(probe, protocol, advice):
    env = {**os.environ, **({"TASKKEEP_PROTOCOL": protocol} if protocol else {})}
    ran = subprocess.run(probe, env=env, input="", capture_output=True, text=True, timeout=DEADLINE)
    assert ran.returncode == 1
    assert advice in ran.stderr


def test_prints_and_child_processes_cannot_touch_the_protocol(agent):
    agent.send(turn("t", "noise"))
    assert agent.read() == {"turn": "t", "type": "complete"}
    agent.assert_serving()
    agent.process.stdin.close()
    agent.process.wait(DEADLINE)
    assert "printed" in agent.log()
    assert "from a child" in agent.log()


@pytest.mark.parametrize("fault", ["raise", "unsendable"])
def test_an_exception_fails_one_turn_and_only_operators_are_told_why(agent, fault):
    agent.send(turn("neighbour", "hang"))
    assert agent.read()["type"] == "status"
    agent.send(turn("t", fault))
    ending = agent.read()
    assert ("secret detail" in ending.pop("error")) == (fault == "raise")
    assert "probe." in ending.pop("traceback")
    assert ending == {"turn": "t", "type": "fail", "parts": [{"text": SAFE_FAILURE}]}
    agent.assert_serving()
    assert "Task task-t failed" in agent.log()
    assert ("secret detail" in agent.log()) == (fault == "raise")
    assert agent.marks("cleaned") == 0


def test_python_survives_sys_exit_and_an_integer_that_it_will_not_read(start, python_probe):
    agent = start(python_probe)
    agent.send(turn("t", "exit"))
    assert agent.read()["type"] == "fail"
    agent.send(json.dumps(turn("u", "echo", {"data": "N"})).replace('"N"', "9" * 5000))
    assert "more digits than Python reads" in agent.read()["text"]
    agent.assert_serving()


def test_sys_exit_inside_gather_fails_only_its_own_turn(start, python_probe):
    agent = start(python_probe)
    agent.send(turn("neighbour", "hang"))
    assert agent.read()["type"] == "status"
    agent.send(turn("t", "exit in gather"))
    assert agent.read()["parts"] == [{"text": SAFE_FAILURE}]
    agent.assert_serving()
    assert "SystemExit" in agent.log()
    assert agent.marks("cleaned") == 0


def test_sys_exit_in_a_signal_handler_ends_the_process(start, python_probe):
    agent = start(python_probe)
    agent.send(turn("t", "exit on a signal"))
    assert agent.read()["type"] == "complete"
    agent.process.send_signal(signal.SIGUSR1)
    assert agent.process.wait(DEADLINE) == 3


def test_stdin_and_stdout_can_be_one_socket(probe, tmp_path):
    ours, theirs = socket.socketpair()
    ours.settimeout(DEADLINE)
    env = {**os.environ, "TASKKEEP_PROTOCOL": "jsonl"}
    with theirs:
        process = subprocess.Popen(probe, cwd=tmp_path, env=env, stdin=theirs, stdout=theirs)
    try:
        with ours, ours.makefile() as lines:
            assert lines.readline() == "before run\n"
            assert json.loads(lines.readline())["type"] == "ready"
            for name in "tu":
                ours.sendall(json.dumps(turn(name, "nothing")).encode() + b"\n")
                assert json.loads(lines.readline()) == {"turn": name, "type": "complete"}
        assert process.wait(DEADLINE) == 0
    finally:
        process.kill()
        process.wait()


def test_a_pong_is_out_before_a_later_turn_blocks_the_loop_and_none_comes_after(agent):
    agent.send(PING, turn("t", "spin"), PING)
    assert agent.read() == PONG
    wait_for(lambda: agent.marks("spinning"))
    agent.process.kill()
    assert agent.unread + agent.process.stdout.read() == b""


def test_a_turn_waits_for_a_pong_that_is_behind_a_full_pipe(agent):
    agent.send(turn("t", "big"))
    assert select.select([agent.process.stdout], [], [], DEADLINE)[0]
    # Once this much input has gone in, the agent has read the turn before it.
    agent.send(PING, turn("u", "mark"), *[cancel("x" * 1000)] * 2000)
    assert agent.marks("marked") == 0
    assert [kind(agent.read()) for _ in range(4)] == ["artifact", "pong", *["complete"] * 2]
    assert agent.marks("marked") == 1


def test_what_was_stored_with_no_types_is_read_as_json(agent):
    looks_typed = {"value": "2030-01-02", "types": [[[], "Date"]], "refused": 2**70}
    saved = {"checkpoint": looks_typed, "steps": {"s": {"value": [looks_typed]}}}
    agent.send({**turn("t", "recall"), **saved})
    assert agent.read()["type"] == "step_start"
    assert agent.read()["parts"] == [{"data": [looks_typed, [looks_typed]]}]


def test_a_type_that_is_gone_is_an_error_and_no_second_run(agent):
    steps = {"s": {"value": {}, "types": [[[], "gone:Receipt"]]}}
    agent.send({**turn("t", "recall"), "steps": steps})
    assert [agent.read()["type"] for _ in range(2)] == ["step_start", "fail"]
    agent.assert_serving()
    assert "cannot be restored" in agent.log()
    assert "Receipt" in agent.log()
    assert agent.marks("s") == 0


def test_a_long_line_and_big_integers_come_back_exactly(agent):
    text = 'é🙂\u2028\r\0"\\' * 1_200_000
    sent = turn("t", "echo", {"text": text}, {"data": [2**53 + 1, -(10**30), 0.1, "9" * 20]})
    assert len(json.dumps(sent, ensure_ascii=False).encode()) > 20_000_000
    agent.send(sent)
    same = agent.read()["artifact"]["parts"] == sent["message"]["parts"]
    assert same


def test_each_of_many_turns_ends_once(agent):
    names = [str(number) for number in range(2000)]
    agent.send(*(turn(name, "nothing") for name in names))
    assert sorted(agent.read()["turn"] for _ in names) == sorted(names)
    agent.assert_serving()


def test_a_writer_waits_for_a_slow_server(agent):
    agent.send(turn("t", "flood"))
    for read in range(200):
        assert kind(agent.read()) == "artifact"
        assert agent.marks("flooded") < read + 10
        if read == 0:
            # A round trip of this much input gives an unchecked writer time to run far ahead.
            agent.send(*[cancel("x" * 1000)] * 20_000)
    assert agent.read()["type"] == "complete"


def check_cancel(agent):
    agent.send(turn("t", "hang"))
    assert agent.read()["type"] == "status"
    agent.assert_serving()
    agent.send(PING)
    assert agent.read() == PONG
    agent.send(cancel("t", "timeout"), cancel("t", "shutdown"))
    assert agent.read() == {"turn": "t", "type": "stopped"}
    assert (agent.marks("cleaned"), agent.log()) == (1, "")
    assert (agent.folder / "stop_reason").read_text() == "timeout"


def test_cancel_unwinds_the_agent(agent):
    check_cancel(agent)


def test_cancel_unwinds_a_plain_python_function(start, python_probe):
    check_cancel(start([*python_probe, "plain"]))


@pytest.mark.parametrize("act", ["hang", "read"])
def test_a_cancel_on_the_heels_of_its_turn_is_answered(agent, act):
    agent.send(turn("t", act), cancel("t"))
    while (kind := agent.read()["type"]) in ("status", "read"):
        pass
    assert kind == "stopped"


def test_an_error_from_the_server_is_raised(agent):
    agent.send(turn("t", "read", {"data": "id"}))
    request = agent.read()["request"]
    agent.send({"type": "result", "turn": "t", "request": request, "error": "disk full"})
    assert agent.read()["type"] == "fail"
    agent.assert_serving()
    assert "ServerError: disk full" in agent.log()


@pytest.mark.parametrize(("act", "cleaned"), [("hang", 1), ("block", 0)])
def test_the_process_exits_when_stdin_closes(agent, act, cleaned):
    agent.send(turn("t", act))
    assert agent.read()["type"] == "status"
    agent.process.stdin.close()
    assert agent.process.wait(DEADLINE) == 0
    assert agent.marks("cleaned") == cleaned


def test_steps_report_where_they_begin_and_end(agent):
    assert agent.transcript(turn("t", "nested")) == [
        {"type": "step_start", "name": "outer"},
        ("a", ["outer"]),
        {"type": "step_start", "name": "inner", "steps": ["outer"]},
        ("b", ["outer", "inner"]),
        {"type": "step", "name": "inner", "value": 1},
        ("c", ["outer"]),
        {"type": "step", "name": "outer", "value": 2},
        (" 2", None),
    ]


def test_a_finished_step_is_announced_and_not_run(agent):
    assert agent.transcript({**turn("t", "nested"), "steps": {"inner": {"value": 10}}}) == [
        {"type": "step_start", "name": "outer"},
        ("a", ["outer"]),
        {"type": "step_start", "name": "inner", "steps": ["outer"]},
        ("c", ["outer"]),
        {"type": "step", "name": "outer", "value": 11},
        (" 11", None),
    ]
    assert agent.marks("inner") == 0


def test_a_step_that_fails_frees_its_name(agent):
    start, failed = ({"type": kind, "name": "s"} for kind in ("step_start", "step_failed"))
    done = {"type": "step", "name": "s", "value": 7}
    lines = agent.transcript(turn("t", "failing steps"))
    for line in (lines[1], lines[3]):
        assert "Error" in line.pop("error")
        assert line.pop("traceback")
    assert lines == [start, failed, start, failed, start, done]


def test_a_cancel_inside_a_step_is_no_error(agent):
    agent.send(turn("t", "hang in step"))
    assert agent.read()["type"] == "step_start"
    agent.send(cancel("t"))
    assert agent.read() == {"turn": "t", "type": "stopped"}
    agent.assert_serving()
    assert agent.log() == ""


def test_a_refused_save_is_raised_in_the_agent(agent):
    agent.send(turn("t", "save in step"))
    *_, save = lines = [agent.read() for _ in range(3)]
    assert [kind(line) for line in lines] == ["step_start", "artifact", "checkpoint"]
    agent.send({"type": "result", "turn": "t", "request": save["request"], "error": "Cannot save"})
    assert agent.read()["type"] == "step_failed"
    agent.send({"type": "result", "turn": "t", "request": agent.read()["request"]})
    assert agent.read()["parts"] == [{"text": "Cannot save"}]


@pytest.mark.parametrize("length", [256 << 10, 99_999])
def test_the_pieces_of_several_files_and_turns_are_put_together(agent, length):
    first, second, other = (random.randbytes(size) for size in (1_000_000, 700_001, 500_001))
    lines = [
        *enumerate(pieces("t", 0, first, length)),
        *enumerate(pieces("t", 1, second, length)),
        *enumerate(pieces("u", 0, other, length)),
    ]
    agent.send(*(line for _, line in sorted(lines, key=lambda numbered: numbered[0])))
    agent.assert_serving()

    parts = [{"file": 1, "filename": "b"}, raw_part(b"x"), {"file": 0, "filename": "a"}]
    agent.send(turn("t", "files", *parts))
    files = [described("b", second), described("", b"x"), described("a", first)]
    assert agent.read()["parts"] == [{"data": files}]
    agent.send(turn("u", "echo", {"file": 0, "filename": "c"}))
    same = agent.read()["artifact"]["parts"][1] == raw_part(other, filename="c")
    assert same


def test_a_file_in_the_history_comes_in_pieces_too(agent):
    content = random.randbytes(300_000)
    history = [turn("t", "ask", {"file": 3})["message"]]
    agent.send(*pieces("t", 3, content), {**turn("t", "echo history"), "history": history})
    same = agent.read()["artifact"]["parts"][1] == raw_part(content)
    assert same


def test_other_turns_run_while_a_large_file_is_decoded(agent):
    content = random.randbytes(20_000_000)
    agent.send(*pieces("t", 0, content))
    agent.send(turn("t", "files", {"file": 0}), turn("quick", "nothing"))
    assert agent.read() == {"turn": "quick", "type": "complete"}
    assert agent.read()["parts"] == [{"data": [described("", content)]}]


@pytest.mark.parametrize("then", [[], [turn("t", "hang", {"file": 0})]], ids=["pieces", "turn"])
def test_a_cancel_before_the_agent_starts_is_answered_once(agent, then):
    agent.send(*pieces("t", 0, bytes(3_000_000)))
    agent.send(*then, cancel("t"), cancel("t"))
    assert agent.read() == {"turn": "t", "type": "stopped"}
    agent.assert_serving()
    assert (agent.marks("cleaned"), agent.log()) == (0, "")


def test_a_file_given_by_path_is_read_and_goes_back_as_raw(start, probe, tmp_path):
    agent, path, content = start([*probe, "paths"]), tmp_path / "given", random.randbytes(1000)
    path.write_bytes(content)
    part = {"path": str(path), "filename": "a"}
    agent.send(turn("t", "files", part))
    assert agent.read()["parts"] == [{"data": [described("a", content, str(path))]}]
    agent.send(turn("u", "echo", part))
    assert agent.read()["artifact"]["parts"][1] == raw_part(content, filename="a")
