"""`serve --watch`, `env_file`, the exception at the terminal, and a debugger."""

import itertools
import json
import socket
import sys

from deploying import SDK, SOURCE, agent, ask, deploy, outcomes, reload, replace, said
from operating import KEYS, taskkeep

from client.client_rig import User
from harness import PATIENCE, free_port, message, wait_for


def test_watch_reloads_on_an_edit_and_on_nothing_else(serve, tmp_path):
    def reloads_after(edit):
        before = len(outcomes(server))
        edit()
        return wait_for(lambda: outcomes(server)[before:], "a reload")[0]

    deploy(tmp_path)
    (tmp_path / ".gitignore").write_text("ledger\n")
    (tmp_path / ".env").write_text("A=1")
    (tmp_path / "prompts").mkdir()
    server = serve("serve", "--watch", config=agent('env_file = ".env"'), env=SDK)
    assert ask(server, "order") == "1 since 1"
    assert "failed" in reloads_after(lambda: deploy(tmp_path, 2, broken=True))
    assert ask(server, "order") == "1 since 1"
    reloads_after(lambda: deploy(tmp_path, 3))
    assert ask(server, "order") == "3 since 3"
    reloads_after(lambda: replace(tmp_path / ".env", "A=22"))
    assert ask(server, "$A") == "22"
    reloads_after(lambda: (tmp_path / "prompts/system.md").touch())
    causes = [line.split("since ")[1] for line in server.log.split("\n") if "reloading" in line]
    assert [cause.split()[0] for cause in dict.fromkeys(causes)] == [
        "shop.py",
        ".env",
        "prompts/system.md",
    ]


def test_env_file_is_under_env_and_over_the_servers_own(serve, tmp_path):
    deploy(tmp_path)
    lines = ["# keys", "export A=file", "B=file", "C='a $b # c'", 'D="two', 'lines"', "E=${A}/x"]
    (tmp_path / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig")
    config = agent('env_file = ".env"\nenv = { B = "table" }')
    server = serve(config=config, env={**SDK, "C": "server"})
    got = [ask(server, f"${name}") for name in "ABCDE"]
    assert got == ["file", "table", "a $b # c", "two\nlines", "file/x"]

    (tmp_path / ".env").write_text("A=1\r\rKEY='hush\n")
    assert ".env, line 3: expected NAME=VALUE" in reload(server)
    refusal = taskkeep(tmp_path, "serve", status=1).stderr
    assert "line 3" in refusal and "hush" not in refusal + server.log


def test_a_local_send_shows_the_exception_and_an_owner_is_not_told(serve, tmp_path):
    deploy(tmp_path, bug=True)
    server, user = serve(config=agent(), env=SDK), User(tmp_path)
    told = user.run("send", server.url, "pens", status=3).stderr
    assert "Traceback" in told and told.count("KeyError: 'no price for pens'") == 1
    assert reload(server, agent(KEYS)) is None
    told = user.run("send", server.url, "ink", status=3, env={"TASKKEEP_TOKEN": "bob-key"}).stderr
    assert "failed" in told.lower() and "KeyError" not in told


class Debugger:
    """Speaks the Debug Adapter Protocol, as an editor does."""

    def __init__(self, port):
        def connect():
            try:
                return socket.create_connection(("127.0.0.1", port), PATIENCE)
            except ConnectionRefusedError:
                return None

        self.pipe = wait_for(connect, "debugpy to listen").makefile("rwb")
        self.numbers, self.heard = itertools.count(1), []

    def send(self, command, **arguments):
        request = {"seq": next(self.numbers), "type": "request", "command": command}
        body = json.dumps({**request, "arguments": arguments}).encode()
        self.pipe.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.pipe.flush()

    def expect(self, name):
        """The body of that event, or of the response to that command."""
        while not (
            found := [it for it in self.heard if name == it.get("event", it.get("command"))]
        ):
            length = int(self.pipe.readline().split()[1])
            self.heard.append(json.loads(self.pipe.read(length + 2)))
        return found[0].get("body")

    def call(self, command, **arguments):
        self.send(command, **arguments)
        return self.expect(command)


def test_a_debugger_holds_a_turn_at_a_breakpoint(serve, tmp_path):
    deploy(tmp_path)
    port = free_port()
    command = [sys.executable, "-m", "debugpy", "--listen", str(port), "shop.py"]
    config = agent('turn_timeout = "1ms"\nprocesses = 2', command=command)
    server = serve("serve", "--debug", config=config, env=SDK)
    debugger = Debugger(port)
    debugger.call("initialize", adapterID="python")
    debugger.send("attach", justMyCode=True)
    debugger.expect("initialized")
    line = SOURCE.split("\n").index("    if BUG:") + 1
    source = {"path": str(tmp_path / "shop.py")}
    debugger.call("setBreakpoints", source=source, breakpoints=[{"line": line}])
    debugger.call("configurationDone")

    task = server.send(message("two pencils"), returnImmediately=True)
    thread = debugger.expect("stopped")["threadId"]
    frame = debugger.call("stackTrace", threadId=thread)["stackFrames"][0]["id"]
    assert debugger.call("evaluate", expression="order", frameId=frame)["result"] == "'two pencils'"
    debugger.call("continue", threadId=thread)
    assert said(server.reach(task, "completed", "failed")) == "1 since 1"
