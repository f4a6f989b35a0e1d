"""The packages behind the real server."""

import base64
import hashlib
import json
import random
from pathlib import Path

import pytest

from harness import message, state, text, wait_for


@pytest.fixture
def server(serve, probe):
    return serve("serve", "--protocol", "jsonl", "--", *probe)


def said(task):
    return task["status"]["message"]["parts"]


def test_parts_return_unchanged_and_can_be_read_later(server):
    assert server.http.get(f"{server.url}/.well-known/agent-card.json").json()["version"] == "7.0"
    parts = [{"text": "echo"}, {"data": [2**53 + 1, None]}, {"raw": "/wA=", "filename": "a.bin"}]
    first = server.send(message(parts))
    assert first["artifacts"][0]["parts"] == parts

    def read(task_id):
        asked = message([{"text": "read"}, {"data": task_id}], contextId=first["contextId"])
        return said(server.send(asked))[0]["data"]

    task, context = read(first["id"])
    assert task["artifacts"] == first["artifacts"]
    assert context["messages"] == first["history"]
    assert read("unknown")[0] is None


def test_a_checkpoint_is_carried_through_authorization_and_a_timer(server):
    task = server.send(message("pauses"))
    assert state(task) == "auth-required"
    url = f"{server.url}/tasks/{task['id']}:authorize"
    server.http.post(url, json={"credential": "12345"}).raise_for_status()
    assert said(server.reach(task, "rejected", "failed")) == [{"data": [1, 5]}]


def test_steps_run_once_and_their_output_appears_once_through_three_crashes(server):
    task = server.send(message("steps"))
    assert (state(task), text(task["artifacts"][0])) == ("completed", "ab AB 4")
    assert [(server.folder / name).read_text() for name in "ab"] == ["x", "x"]


def test_cancel_reaches_the_agent_and_a_failure_stays_private(server):
    hanging = server.send(message("hang"), returnImmediately=True)
    wait_for(lambda: "message" in server.get(hanging)["status"])

    failed = server.send(message("raise"))
    assert state(failed) == "failed"
    assert "secret detail" not in str(failed)
    wait_for(lambda: "secret detail" in server.log)

    assert state(server.call("CancelTask", id=hanging["id"])) == "canceled"
    wait_for((server.folder / "cleaned").exists)
    assert (server.folder / "stop_reason").read_text() == "canceled"


@pytest.mark.parametrize(
    ("reason", "settings"),
    [("timeout", 'turn_timeout = "1s"'), ("shutdown", "")],
)
def test_the_agent_learns_why_it_is_stopped(serve, probe, reason, settings):
    agent = f'name = "a"\nprotocol = "jsonl"\ncommand = {json.dumps(list(map(str, probe)))}'
    server = serve(config=f'shutdown_grace = "10ms"\n[[agent]]\n{agent}\n{settings}')
    task = server.send(message("hang"), returnImmediately=True)
    wait_for(lambda: "message" in server.get(task)["status"])
    if reason == "shutdown":
        server.stop()
    wait_for((server.folder / "cleaned").exists)
    assert (server.folder / "stop_reason").read_text() == reason


def test_types_come_back_in_another_process(server):
    task = server.send(message("typed"))
    assert said(task) == [{"data": [True, True]}]
    server.restart()
    assert said(server.send(message("typed", taskId=task["id"]))) == [{"data": True}]
    assert (server.folder / "s").read_text() == "x"


def test_an_outage_is_waited_out_for_more_attempts_than_a_crash_gets(server):
    task = server.reach(server.send(message("outage")), "completed", "failed")
    assert (state(task), (server.folder / "s").read_text()) == ("completed", "x")


def test_half_a_surrogate_pair_becomes_one_replacement_character(server):
    task = server.send(message("half a pair"))
    assert text(task["artifacts"][0]) == "a\ufffdb"
    assert said(task) == [{"data": {"\ufffd": "\\ud83d"}}]


def test_an_emoji_that_is_split_between_writes_stays_whole(serve, typescript_probe):
    server = serve("serve", "--protocol", "jsonl", "--", *typescript_probe)
    task = server.send(message([{"text": "slices"}, {"data": "a🙂🎈b"}]))
    assert text(task["artifacts"][0]) == "a🙂🎈b"


def test_the_output_of_nested_steps_stands_once_through_two_crashes(server):
    task = server.send(message([{"text": "nested"}, {"data": "die"}]))
    assert (state(task), text(task["artifacts"][0])) == ("completed", "abc 2")
    assert [(server.folder / name).read_text() for name in ("inner", "outer")] == ["x", "xx"]


def test_a_step_that_failed_can_be_tried_again(server):
    assert state(server.send(message("failing steps"))) == "completed"


def test_a_save_is_refused_only_while_a_step_is_writing(server):
    refusal = (
        'Cannot save while step "s" is writing: after a crash, it would write the same output '
        "again. Save before or after the step."
    )
    assert said(server.send(message("save in step"))) == [{"text": refusal}]


@pytest.mark.parametrize("mode", ["pieces", "paths"])
def test_files_arrive_byte_for_byte_and_can_be_echoed(serve, probe, mode):
    server = serve("serve", "--protocol", "jsonl", "--", *probe, mode)
    contents = {"large.bin": random.randbytes(3_000_001), "small.bin": b"\xff\x00"}
    parts = [
        {"raw": base64.b64encode(content).decode(), "filename": name, "mediaType": "image/png"}
        for name, content in contents.items()
    ]

    files = said(server.send(message([{"text": "files"}, *parts])))[0]["data"]
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    assert {file["name"]: file["sha256"] for file in files} == digests
    if mode == "paths":
        paths = [Path(file["path"]) for file in files]
        assert all(path.is_absolute() for path in paths)
        wait_for(lambda: not any(path.exists() for path in paths), "the files to be deleted")
    else:
        assert [file["path"] for file in files] == [None, None]

    paused = server.send(message([{"text": "ask"}, *parts]))
    for asked in (
        message([{"text": "echo"}, *parts]),
        message("echo history", taskId=paused["id"]),
    ):
        same = server.send(asked)["artifacts"][0]["parts"][1:] == parts
        assert same


def test_a_turn_that_blocks_the_loop_and_is_canceled_costs_later_tasks_nothing(server):
    blocker = server.send(message("spin"), returnImmediately=True)
    wait_for((server.folder / "spinning").exists)
    server.call("CancelTask", id=blocker["id"])
    later = [server.send(message("echo"), returnImmediately=True) for _ in range(5)]
    assert {state(server.reach(task, "completed", "failed")) for task in later} == {"completed"}


def test_a_child_that_is_piped_into_stdout_ends(serve, typescript_probe):
    server = serve("serve", "--protocol", "jsonl", "--", *typescript_probe)
    task = server.send(message("piped child"), returnImmediately=True)
    assert state(server.reach(task, "completed", "failed")) == "completed"
    wait_for(lambda: " 100000" in server.log)


def test_usage_counts_once_and_an_error_keeps_its_traceback_through_a_restart(server):
    task = server.send(message("spend"))
    assert state(task) == "failed"
    assert "secret detail" not in json.dumps(task)
    server.restart()
    timeline = server.http.get(f"{server.url}/console/api/task", params={"id": task["id"]}).json()
    assert timeline["task"]["usage"] == [
        {"model": "large", "inputTokens": 30, "outputTokens": 2, "cost": 0.2},
        {"model": "small", "inputTokens": 5, "outputTokens": 0},
    ]
    steps = {entry["name"]: entry for entry in timeline["entries"] if entry["type"] == "step"}
    assert [steps[name]["usage"][0]["inputTokens"] for name in "ab"] == [10, 20]
    error, failed_step = timeline["entries"][-1], steps["<b>last</b>"]
    assert "secret detail" in error["detail"]
    assert "spend" in error["traceback"]
    assert (failed_step["attempt"], failed_step["error"]["message"]) == (2, error["detail"])
