"""Each example with its own taskkeep.toml, behind the real server."""

import json
import os
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, message, state, text, wait_for
from taskkeep.testing import LocalTask

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(serve, tmp_path):
    def start(name, **env):
        config, store = EXAMPLES / name / "taskkeep.toml", tmp_path / f"{name}.db"
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env["PYTHONPATH"] = str(ROOT / "sdk/python/src")
        return serve("serve", "--config", config, "--store", store, env=env)

    return start


def question(task):
    assert state(task) == "input-required", task["status"]
    return text(task["status"]["message"])


def output(task):
    assert state(task) == "completed", task["status"]
    return "".join(map(text, task["artifacts"]))


def test_a_graph_keeps_its_interrupts_across_restarts(example):
    server = example("langgraph")
    task = server.send(message("Refund the lamp"))
    assert "How much" in question(task)
    assert "How much" in question(server.send(message("Plenty", taskId=task["id"])))
    server.restart()
    assert "Approve a refund of $250?" in question(server.send(message("$250", taskId=task["id"])))
    done = server.send(message("yes", taskId=task["id"]))
    assert output(done) == "The refund of $250 is approved.\n"


def test_a_graph_resumes_after_its_last_finished_node_and_uses_an_answer_once(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "langgraph")
    import refunds

    asked, interrupt = [], refunds.interrupt

    def crash_at_the_first_approval(question):
        asked.append(question.split()[0])
        if asked.count("Approve") == 1:
            raise ConnectionError
        return interrupt(question)

    monkeypatch.setattr(refunds, "interrupt", crash_at_the_first_approval)
    task = LocalTask(refunds.agent).send("Refund the lamp")
    with pytest.raises(ConnectionError):
        task.send("250")
    assert task.retry().said.startswith("Approve a refund of $250?")
    assert task.send("no").output == "The refund of $250 is declined.\n"
    assert asked == ["How", "How", "Approve", "Approve", "Approve"]


class ScriptedModel(BaseHTTPRequestHandler):
    """Streams each token put in `tokens`. True finishes the answer, and False breaks it off."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = [each["content"] for each in request["messages"]]
        self.server.prompts.append([c if isinstance(c, str) else c[0]["text"] for c in said])
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while isinstance(token := self.server.tokens.get(timeout=PATIENCE), str):
            self.event({"delta": {"content": token}})
        if token:
            self.event({"delta": {}, "finish_reason": "stop"})
            self.wfile.write(b"0\r\n\r\n")
        self.close_connection = True

    def event(self, choice):
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "local"}
        event = f"data: {json.dumps(chunk | {'choices': [{'index': 0, **choice}]})}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel) as endpoint:
        endpoint.prompts, endpoint.tokens = [], queue.Queue()
        threading.Thread(target=endpoint.serve_forever).start()
        yield endpoint
        endpoint.shutdown()


def test_the_chat_streams_retries_a_broken_answer_and_keeps_its_context(example, model):
    server = example("chat", OPENAI_BASE_URL=f"http://127.0.0.1:{model.server_port}/v1")

    def chat(said, context, *tokens):
        for token in tokens:
            model.tokens.put(token)
        return server.send(message(said, contextId=context), returnImmediately=True)

    first = chat("I am Blue Team", "one", "Hel")
    assert text(wait_for(lambda: server.get(first).get("artifacts"))[0]) == "Hel"
    for token in (False, "Hi, ", "Blue Team", True):
        model.tokens.put(token)
    assert output(server.reach(first, "completed", "failed")) == "Hi, Blue Team"

    server.restart()
    server.reach(chat("Who am I?", "one", "Blue Team", True), "completed")
    server.reach(chat("Who am I?", "two", "No idea", True), "completed")
    assert model.prompts[2:] == [["I am Blue Team", "Hi, Blue Team", "Who am I?"], ["Who am I?"]]


def test_a_research_team_fans_out_and_relays_a_question_through_a_restart(example):
    server = example("delegate")
    task = server.send(message("Venus, Mercury, Vulcan"))
    assert question(task) == "Which Mercury?"
    server.restart()
    assert "does not fit" in question(server.send(message([{"data": "cork"}], taskId=task["id"])))
    done = server.send(message([{"data": "Mercury (metal)"}], taskId=task["id"]))
    assert sorted(output(done).splitlines()) == [
        "Mercury: A metal that is liquid at room temperature.",
        "Venus: The hottest planet.",
        "Vulcan: (rejected)",
    ]
