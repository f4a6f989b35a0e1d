"""Plain commands as agents."""

import base64
import os
import random

import pytest
from moves import outline, outputs

from harness import is_alive, message, state, text, wait_for


@pytest.fixture
def shell(serve):
    return lambda script: serve("serve", "--", "sh", "-c", script)


def file(name, content):
    return {"raw": base64.b64encode(content).decode(), "filename": name}


def content(artifact):
    return b"".join(base64.b64decode(part["raw"]) for part in artifact["parts"])


def test_a_command_needs_no_config_and_gets_the_text_only_on_stdin(serve):
    server = serve("serve", "--", "wc", "-w")
    task = server.send(message("one $(touch two) `three`"))
    assert (state(task), outputs(task)["output"].strip()) == ("completed", "4")
    assert not (server.folder / "two").exists()


def test_stdout_streams_as_it_comes_and_a_split_character_stays_whole(shell):
    server = shell(r"printf 'a\303'; until [ -e go ]; do sleep 0.01; done; printf '\251'")
    with server.stream("SendStreamingMessage", message=message("")) as events:
        assert outline(next(events) for _ in range(3))[2] == "=a"
        (server.folder / "go").touch()
        *rest, ending = outline(events)
    assert ("".join(rest).replace("+", ""), ending) == ("é", "completed")


def test_output_that_turns_out_to_be_binary_is_all_bytes(shell, tmp_path):
    data = b"text at first " * 50_000 + random.Random(1).randbytes(3_000_000)
    (tmp_path / "data").write_bytes(data)
    (artifact,) = shell("cat data").send(message("x" * 1_000_000))["artifacts"]
    assert content(artifact) == data


def test_a_failure_keeps_its_output_and_its_stderr_is_for_operators(shell):
    server = shell("echo so far; head -c 200000 /dev/zero | tr '\\0' x >&2; echo trace >&2; exit 3")
    task = server.send(message(""))
    assert (state(task), outputs(task)) == ("failed", {"output": "so far\n"})
    assert text(task["status"]["message"]) == "The command failed (exit status: 3)."
    wait_for(lambda: "trace" in server.log)
    (error,) = server.http.get(f"{server.url}/console/api/task?id={task['id']}").json()["entries"]
    assert error["traceback"].endswith("xxtrace")


def test_files_go_in_and_come_out_and_no_name_leaves_its_folder(shell):
    server = shell(
        'cp "$TASKKEEP_INPUTS"/* "$TASKKEEP_OUTPUTS"; ln -s /etc/hosts "$TASKKEEP_OUTPUTS"'
    )
    big = random.Random(2).randbytes(5_000_000)
    names = ["../../up.png", "up.png", "C:\\x\\-rf", "..", "n" * 300]
    parts = [file(name, big if name == "up.png" else name.encode()) for name in names]
    task = server.send(message([*parts, {"data": [1]}]))
    assert {artifact["name"]: content(artifact) for artifact in task["artifacts"]} == {
        "up.png": b"../../up.png",
        "2-up.png": big,
        "rf": b"C:\\x\\-rf",
        "file": b"..",
        "n" * 200: b"n" * 300,
        "data.json": b"[1]",
    }


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_nothing_that_a_command_started_is_left_behind(shell, how):
    server = shell("trap '' TERM; echo run >> runs; sleep 600 & echo $TASKKEEP_INPUTS $$ $!; wait")
    task = server.send(message(""), returnImmediately=True)
    inputs, *pids = wait_for(lambda: outputs(server.get(task)))["output"].split()
    assert all(map(is_alive, pids))
    if how == "cancel":
        server.call("CancelTask", id=task["id"])
    else:
        server.kill()
    wait_for(lambda: not any(map(is_alive, pids)), "the processes to end")
    wait_for(lambda: not os.path.exists(inputs), "the inputs to be deleted")
    server.restart()
    server.reach(task, {"cancel": "canceled", "kill": "failed"}[how])
    assert (server.folder / "runs").read_text() == "run\n"


def test_cancel_gives_the_whole_group_time_to_tidy_up(shell):
    server = shell("(trap 'sleep 0.2; touch tidied; exit' TERM; sleep 600 & echo up; wait); true")
    task = server.send(message(""), returnImmediately=True)
    wait_for(lambda: outputs(server.get(task)))
    server.call("CancelTask", id=task["id"])
    assert wait_for((server.folder / "tidied").exists)


def test_a_command_that_leaves_a_child_running_still_ends(shell):
    task = shell("sleep 600 & echo $!").send(message(""))
    assert state(task) == "completed"
    wait_for(lambda: not is_alive(outputs(task)["output"].strip()))
