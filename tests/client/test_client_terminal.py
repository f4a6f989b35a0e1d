"""The commands as a person sees them, through a pseudo-terminal."""

import re

from client_rig import JSONL_AGENT, Terminal
from scenarios import HOSTILE

from harness import wait_for


def test_text_and_progress_show_while_the_task_runs(user, agent, gate):
    terminal = Terminal(user, "send", agent.url, f"gate {gate}", *agent.flags)
    terminal.expect("before")
    terminal.expect("working: at the gate")
    gate.touch()
    assert terminal.finish() == [f"task {user.last()['id']}", "before", "after", "completed"]


def test_it_prompts_for_each_answer_and_goes_on(user, agent):
    terminal = Terminal(user, "send", agent.url, "ask Who?|When?", *agent.flags)
    for count, keys in enumerate(["\n", "Acme\n", "now\n"], start=1):
        wait_for(lambda count=count: terminal.raw.count(b"> ") == count)
        terminal.type(keys)
    assert terminal.finish()[1:] == [
        "draft",
        "input-required: Who?",
        "> ",
        "> Acme",
        "input-required: When?",
        "> now",
        " for Acme and now",
        "completed",
    ]


def test_a_credential_is_typed_unseen(user, taskkeep_server):
    terminal = Terminal(user, "send", taskkeep_server.url, "auth")
    wait_for(lambda: not terminal.echoes())
    terminal.type("hunter2\n")
    assert terminal.finish()[-2:] == ["7 characters", "completed"]
    assert b"hunter2" not in terminal.raw


def test_a_request_for_a_credential_can_be_declined_or_left(user, taskkeep_server):
    terminal = Terminal(user, "send", taskkeep_server.url, "auth")
    wait_for(lambda: not terminal.echoes())
    terminal.type("\x03")
    assert f"  answer: taskkeep authorize {user.last()['id']}" in terminal.finish(130)

    terminal = Terminal(user, "watch", "last")
    wait_for(lambda: not terminal.echoes())
    terminal.type("\n")
    terminal.expect("> ")
    terminal.type("no thanks\n")
    assert terminal.finish()[-3:] == ["> no thanks", "no thanks", "completed"]


def test_ctrl_c_detaches_and_cancels_nothing(user, taskkeep_server, gate):
    terminal = Terminal(user, "send", taskkeep_server.url, f"gate {gate}")
    terminal.expect("at the gate")
    terminal.type("\x03")
    screen, task_id = terminal.finish(130), user.last()["id"]
    assert screen[-2:] == [
        f"  watch:  taskkeep watch {task_id}",
        f"  cancel: taskkeep cancel {task_id}",
    ]
    gate.touch()
    assert user.run("watch", task_id).stdout == b"before\nafter\n"


def test_ctrl_d_leaves_the_question_open(user, taskkeep_server):
    terminal = Terminal(user, "send", taskkeep_server.url, "ask Who?")
    terminal.expect("> ")
    terminal.type("\x04")
    assert terminal.finish(6)[-1] == f"To go on: taskkeep reply {user.last()['id']} TEXT"


def test_a_crash_and_the_text_that_it_takes_back_are_shown(user, serving, gate):
    server = serving(JSONL_AGENT)
    terminal = Terminal(user, "send", server.url, f"revise {gate}")
    terminal.expect("first try")
    server.kill()
    terminal.expect("reconnecting")
    gate.touch()
    server.start()
    assert terminal.finish()[1:] == [
        "kept, first try",
        "── out was revised, and now reads ──",
        "kept, second try",
        "completed",
    ]


def test_files_and_binary_output_are_saved(user, taskkeep_server):
    screen = Terminal(user, "send", taskkeep_server.url, 'files ["a.bin"]').finish()
    assert screen[1:] == ["Saved ./a.bin (5 B)", "completed"]
    Terminal(user, "send", taskkeep_server.url, "binary").finish()
    saved = {path.name: path.read_bytes() for path in user.folder.iterdir()}
    assert saved == {"a.bin": b"\xff0end", "out": bytes(range(256))}


def test_no_control_code_from_an_agent_reaches_the_terminal(user, taskkeep_server, site):
    def shown(status, *args):
        terminal = Terminal(user, *args)
        if args[0] == "send" and status == 3:
            terminal.expect("> ")
            terminal.type("go on\n")
        terminal.finish(status)
        ours = r"\x1b\[(0|2|3\d)m|\r\x1b\[2K|\r\n"
        rest = re.sub(ours, "", terminal.raw.decode())
        assert "title" in rest
        assert not re.search(r"[\x00-\x1f\x7f-\x9f]", rest), args

    shown(3, "send", taskkeep_server.url, "hostile")
    shown(0, "get", "last", "--history", 9)
    shown(0, "get", "last", "-o", "json")
    site.offer(site.url, name=HOSTILE, skills=[{"name": HOSTILE, "examples": [HOSTILE]}])
    site.pages["/message:send"] = (400, {}, {"error": {"message": HOSTILE}})
    site.pages["/tasks?pageSize=50"] = (200, {}, {"tasks": [{"id": HOSTILE}]})
    shown(0, "card", site.url)
    shown(1, "send", site.url, "x")
    shown(0, "list", site.url)
    shown(0, "list")


def test_an_answer_that_the_terminal_cut_short_is_not_sent(user, taskkeep_server):
    terminal = Terminal(user, "send", taskkeep_server.url, "ask Who?")
    terminal.expect("> ")
    terminal.type("x" * 5000 + "\n")
    terminal.expect("cut that line short")
    terminal.type("Acme\n")
    assert terminal.finish()[-2:] == [" for Acme", "completed"]
