"""The packages behind the real server."""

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
