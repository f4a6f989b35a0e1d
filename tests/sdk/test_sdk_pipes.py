"""What the packages do with their pipes. The test plays the server, to control each line."""

import json
import os
import select
import subprocess

import pytest

DEADLINE = 60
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

    def assert_serving(self):
        self.send(turn("next", "nothing"))
        assert self.read() == {"turn": "next", "type": "complete"}


def turn(name, text, *parts):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}, *parts]}
    fixed = {"type": "turn", "reason": "start", "attempt": 1, "idempotencyKey": "k"}
    return {**fixed, "turn": name, "taskId": f"task-{name}", "message": message}


def cancel(name):
    return {"type": "cancel", "turn": name, "reason": "canceled"}


@pytest.fixture
def start(tmp_path):
    started = []

    def start(command):
        agent = AgentProcess(command, tmp_path)
        started.append(agent.process)
        assert agent.line() == b"before run"
        ready = {"type": "ready", "protocol": 1, "slots": 7, "card": {"version": "7.0"}}
        assert agent.read() == ready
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
def test_an_exception_fails_one_turn_and_only_the_log_says_why(agent, fault):
    agent.send(turn("neighbour", "hang"))
    assert agent.read()["type"] == "status"
    agent.send(turn("t", fault))
    assert agent.read() == {"turn": "t", "type": "fail", "parts": [{"text": SAFE_FAILURE}]}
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
        assert agent.read()["type"] == "artifact"
        assert agent.marks("flooded") < read + 10
        if read == 0:
            # A round trip of this much input gives an unchecked writer time to run far ahead.
            agent.send(*[cancel("x" * 1000)] * 20_000)
    assert agent.read()["type"] == "complete"


def check_cancel(agent):
    agent.send(turn("t", "hang"))
    assert agent.read()["type"] == "status"
    agent.assert_serving()
    agent.send(cancel("t"))
    assert agent.read() == {"turn": "t", "type": "stopped"}
    assert (agent.marks("cleaned"), agent.log()) == (1, "")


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
