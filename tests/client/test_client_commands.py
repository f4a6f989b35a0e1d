"""The commands in a pipe. `agent` is each kind of server, over each binding."""

import base64
import json
import stat
import subprocess

import pytest
from client_rig import finish, text_of, turns


def test_a_completed_task_prints_its_text_and_nothing_else(user, agent):
    result = user.run("send", agent.url, "echo héllo", *agent.flags)
    assert (result.stdout.decode(), result.stderr) == ("héllo\n", "")
    assert user.run("watch", "last", *agent.flags).stdout == result.stdout
    assert user.run("get", "last", *agent.flags).stdout == result.stdout


def test_the_exit_status_tells_the_state(user, agent):
    for words, status, said in [
        ("fail out of paper", 3, "failed: out of paper"),
        ("reject not my job", 4, "rejected: not my job"),
        ("auth", 7, "auth-required: Sign in to the CRM"),
    ]:
        result = user.run("send", agent.url, words, *agent.flags, status=status)
        assert result.stderr.splitlines()[0] == said
        assert result.stdout == (b"" if status == 7 else b"so far\n")


def test_a_plain_message_and_last_words_are_the_result(user, agent):
    assert user.run("send", agent.url, "reply hi", *agent.flags).stdout == b"hi\n"
    assert user.json("list") == []
    assert user.run("send", agent.url, "complete 42", *agent.flags).stdout == b"42\n"


def test_each_pause_is_answered_in_the_same_task(user, agent):
    asked = user.run("send", agent.url, "ask Who?|When?", *agent.flags, status=6)
    task = user.last()
    assert asked.stdout == b"draft\n"
    assert asked.stderr == f"input-required: Who?\nTo go on: taskkeep reply {task['id']} TEXT\n"
    again = user.run("reply", task["id"][:8], "Acme", *agent.flags, status=6)
    assert again.stderr.startswith("input-required: When?\n")
    assert user.run("reply", "last", "now", *agent.flags).stdout == b"draft for Acme and now\n"

    (done,) = user.json("list")
    assert (done["id"], done["status"]["state"]) == (task["id"], "TASK_STATE_COMPLETED")
    answer = next(m for m in user.last()["history"] if m["parts"] == [{"text": "Acme"}])
    assert answer["metadata"]["inReplyTo"] == task["status"]["message"]["messageId"]


def test_async_then_cancel(user, agent, gate):
    sent = user.run("send", agent.url, f"gate {gate}", "--async", *agent.flags)
    (task_id,) = sent.stdout.decode().split()
    user.wait_for_text("before")
    watching = user.start("watch", task_id, *agent.flags)
    for _ in range(2):
        canceled = user.run("cancel", "last", *agent.flags)
        assert canceled.stdout.decode() == f"{task_id} canceled\n"
    assert finish(watching, status=5).stdout == b"before\n"


def test_json_streams_each_event_as_it_comes(user, agent, gate):
    sending = user.start("send", agent.url, f"gate {gate}", "-o", "json", *agent.flags)
    assert "task" in json.loads(sending.stdout.readline())
    gate.touch()
    last = [json.loads(line) for line in sending.stdout][-1]
    assert (last.get("task") or last["statusUpdate"])["status"]["state"] == "TASK_STATE_COMPLETED"
    assert sending.wait(60) == 0
    assert text_of(user.last()) == "before\nafter\n"


def test_list_asks_the_agent_and_hands_over_the_ids(user, stranger, agent):
    context = f"context of {user.home}"
    for words, status in [("echo one", 0), ("ask Who?", 6), ("echo two", 0)]:
        user.run("send", agent.url, words, "--context-id", context, status=status)
    listing = ["list", agent.url, "--context-id", context, *agent.flags]
    assert len(stranger.json(*listing, "--limit", 2)) == 2
    (paused,) = stranger.json(*listing, "--status", "input-required")
    rows = stranger.run(*listing).stdout.decode().splitlines()
    assert [row.split(maxsplit=3)[3] for row in rows] == ["echo two", "ask Who?", "echo one"]
    assert stranger.run("reply", paused["id"], "me").stdout == b"draft for me\n"
    assert "--ref" in user.error("reply", paused["id"], "too late")


def test_the_same_text_twice_is_two_tasks(user, taskkeep_server):
    for _ in range(2):
        user.run("send", taskkeep_server.url, "echo twin")
    assert len({task["id"] for task in user.json("list")}) == 2
    assert len(turns(taskkeep_server.folder, "echo twin")) == 2


def test_a_message_carries_stdin_files_data_and_references(user, taskkeep_server):
    url = taskkeep_server.url
    user.run("send", url, stdin="\ufeffecho earlier".encode())
    earlier = user.last()
    assert text_of(earlier) == "earlier"
    (user.folder / "a b.png").write_bytes(b"\x89PNG")
    (user.folder / "saved.json").write_bytes(b'\xef\xbb\xbf{\r\n "a": 1\r\n}\r\n')
    flags = ["--file", user.folder / "a b.png", "--data", "[9007199254740993]"]
    result = user.run("send", url, "mirror", *flags, "--data", "saved.json", "--ref", "last")
    message = json.loads(result.stdout)
    assert message["referenceTaskIds"] == [earlier["id"]]
    assert message["parts"][1:] == [
        {
            "raw": base64.b64encode(b"\x89PNG").decode(),
            "filename": "a b.png",
            "mediaType": "image/png",
        },
        {"data": [9007199254740993]},
        {"data": {"a": 1}},
    ]


def test_authorize_takes_the_credential_from_stdin_and_keeps_no_copy(user, taskkeep_server):
    paused = user.run("send", taskkeep_server.url, "auth", status=7)
    assert "To go on: taskkeep authorize " in paused.stderr
    assert "stdin is empty" in user.error("authorize", "last")
    done = user.run("authorize", "last", stdin=b"hunter2hunter2\r\n")
    assert done.stdout == b"14 characters\n"
    assert "hunter2" not in json.dumps(user.last())
    assert all(b"hunter2" not in path.read_bytes() for path in user.home.iterdir())


def test_another_server_is_answered_in_words(user, sdk_server):
    assert "taskkeep reply " in user.run("send", sdk_server.url, "auth", status=7).stderr
    assert "takes no credential" in user.error("authorize", "last", stdin=b"secret")
    assert user.run("reply", "last", "signed in").stdout == b"signed in\n"


def test_an_answer_is_not_given_to_a_question_that_was_never_seen(user, stranger, taskkeep_server):
    user.run("send", taskkeep_server.url, "ask Ship it?|Delete it all?", status=6)
    task_id = user.last()["id"]
    stranger.run("reply", task_id, "sure", "--agent-card", taskkeep_server.url, status=6)
    assert 'now asks "Delete it all?"' in user.error("reply", "last", "yes")
    assert user.run("reply", "last", "no").stdout == b"draft for sure and no\n"


def test_binary_output_goes_into_a_pipe_exactly(user, serving):
    server = serving('[[agent]]\nname = "bytes"\ncommand = ["printf", "a\\\\377\\\\000b"]')
    assert user.run("send", server.url, "go").stdout == b"a\xff\0b"
    assert list(user.folder.iterdir()) == []


def test_a_timeout_leaves_the_task_running(user, taskkeep_server, gate):
    user.run("send", taskkeep_server.url, f"gate {gate}", "--async")
    line = user.error("watch", "last", "--timeout", "100ms")
    gate.touch()
    command = line.split("taskkeep ")[-1].split()
    assert user.run(*command).stdout == b"before\nafter\n"


def test_a_reader_that_goes_away_is_no_error(user, taskkeep_server):
    sending = user.start("send", taskkeep_server.url, "echo unread")
    sending.stdout.close()
    assert (sending.wait(60), sending.stderr.read()) == (141, b"")


def test_concurrent_commands_share_one_private_journal(user, taskkeep_server):
    sends = [user.start("send", taskkeep_server.url, f"echo {n}") for n in range(12)]
    assert [int(finish(send).stdout) for send in sends] == list(range(12))
    states = [task["status"]["state"] for task in user.json("list")]
    assert states == ["TASK_STATE_COMPLETED"] * 12
    modes = [stat.S_IMODE(path.stat().st_mode) for path in [user.home, *user.home.iterdir()]]
    assert modes == [0o700, 0o600]


def test_the_journal_defaults_to_the_state_folder(user, taskkeep_server):
    env = {"TASKKEEP_HOME": "", "HOME": str(user.folder)}
    user.run("send", taskkeep_server.url, "echo x", env=env)
    assert (user.folder / ".local/state/taskkeep/journal.db").exists()


@pytest.mark.parametrize("path", ["/", "/rpc", "/.well-known/agent-card.json"])
def test_an_agent_is_found_by_any_of_its_addresses(user, sdk_server, path):
    address = sdk_server.url.removeprefix("http://") + path
    assert b"Name       on the SDK\n" in user.run("card", address).stdout
    assert user.run("send", address, "echo found").stdout == b"found\n"


def test_bash_completes_the_commands(user):
    script = user.run("completions", "bash").stdout
    script += b'\nCOMP_WORDS=(taskkeep wa); COMP_CWORD=1; _taskkeep taskkeep wa; echo "$COMPREPLY"'
    assert subprocess.run(["bash"], input=script, capture_output=True).stdout == b"watch\n"


def test_each_kind_of_part_is_printed_or_saved(user, site):
    artifacts = {
        "notes": [{"text": "one ", "filename": "notes.md"}, {"text": "two"}],
        "facts": [{"data": {"n": 9007199254740993}}, {"url": f"{site.url}/big.zip"}],
        "chart": [{"raw": "AAE=", "mediaType": "image/png"}, {"raw": "Ag=="}],
    }
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}}
    task["artifacts"] = [{"artifactId": name, "parts": parts} for name, parts in artifacts.items()]
    site.offer(site.url)
    site.pages["/message:send"] = (200, {}, {"task": task})
    printed = user.run("send", site.url, "x", "--save", ".").stdout.decode()
    assert printed == f'one two\n{{"n":9007199254740993}}\n{site.url}/big.zip\n'
    saved = {path.name: path.read_bytes() for path in user.folder.iterdir()}
    assert saved == {"notes.md": b"one two", "chart.png": b"\0\1\2"}
    assert site.requests[-1].path == "/message:send"
