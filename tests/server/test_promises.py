"""The promises of docs/guarantees.md that one owner can see, against the real binary."""

import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from moves import (
    ASK,
    COMPLETE,
    DIE,
    answer,
    checkpoint,
    chunk,
    config,
    fold,
    gate,
    heard,
    open_gate,
    outline,
    outputs,
    replay,
    script,
    streamed,
)

from harness import RpcError, open_tables, state, text, wait_for


@contextmanager
def failing(server, calls, error):
    """Makes the server's system calls fail. `kill -9` alone cannot tell if a write was synced."""
    log = server.folder / "strace.log"
    command = ["strace", "-f", f"-etrace={calls}", f"-einject={calls}:error={error}"]
    with log.open("w") as stderr:
        strace = subprocess.Popen([*command, "-p", str(server.process.pid)], stderr=stderr)
    try:
        wait_for(lambda: "attached" in log.read_text(), "strace to attach")
        yield lambda: log.read_text().count("(INJECTED)")
    finally:
        strace.terminate()
        strace.wait()


@pytest.mark.parametrize("fault", [("fsync,fdatasync", "EIO"), ("pwrite64", "ENOSPC")])
def test_p1_nothing_is_seen_until_it_is_synced(server, fault):
    running = server.send(script(gate(), chunk("a"), COMPLETE), returnImmediately=True)
    wait_for(lambda: heard(server))
    request = script(COMPLETE)
    with server.stream("SubscribeToTask", id=running["id"]) as events:
        next(events)
        with failing(server, *fault) as failures:
            with pytest.raises(RpcError, match="again later"):
                server.send(request)
            assert len(heard(server)) == 1

            before = failures()
            open_gate(server)
            wait_for(lambda: failures() > before + 2, "the turn's commit to fail")
            task = server.get(running)
            assert (state(task), outputs(task)) == ("working", {})

            server.kill()
        with pytest.raises(httpx.TransportError):
            next(events)
    server.start()
    assert outputs(server.reach(running, "completed")) == {"out": "a"}


def test_service_returns_by_itself_when_the_disk_does(server):
    running = server.send(script(gate(), chunk("a"), COMPLETE), returnImmediately=True)
    request = script(COMPLETE)
    with failing(server, "pwrite64", "ENOSPC"):
        open_gate(server)
        with pytest.raises(RpcError):
            server.send(request)
    assert state(server.send(request)) == "completed"
    assert outputs(server.reach(running, "completed")) == {"out": "a"}
    assert server.call("ListTasks")["totalSize"] == 2


def test_p2_a_task_acknowledged_just_before_a_kill_ends_without_help(server):
    task = server.send(script(gate(), COMPLETE), returnImmediately=True)
    server.kill()
    open_gate(server)
    server.start()
    assert server.reach(task, "completed")["history"] == task["history"]


def test_p2_a_task_that_may_not_resume_fails_with_a_reason(serve):
    server = serve(config=config('on_crash = "fail"\nslots = 1'))
    started = server.send(script(chunk("a"), checkpoint(1), gate()), returnImmediately=True)
    queued = server.send(script(COMPLETE), returnImmediately=True)
    wait_for(lambda: heard(server, "result"))
    assert state(server.get(queued)) == "submitted"
    server.restart()
    failed = server.reach(started, "failed")
    assert "server stopped" in text(failed["status"]["message"])
    assert outputs(failed) == {"out": "a"}
    server.reach(queued, "completed")
    assert [turn["attempt"] for turn in heard(server)] == [1, 1]


def test_p3_a_terminal_task_reads_the_same_for_ever(server):
    task = server.send(script(chunk("a"), COMPLETE, chunk("late"), {"type": "fail"}))
    for attempt in (server.send, lambda message: streamed(server, message)):
        with pytest.raises(RpcError, match="referenceTaskIds") as refusal:
            attempt(answer(task))
        assert refusal.value.code == -32004
    with pytest.raises(RpcError) as refusal:
        server.call("CancelTask", id=task["id"])
    assert refusal.value.code == -32002
    server.kill()

    database = open_tables(server.folder / "taskkeep.db")
    for change in (
        "UPDATE tasks SET state = 2",
        "UPDATE log SET events = '[]'",
        "DELETE FROM log",
        "INSERT INTO log SELECT max(at) + 1, 0, '[]' FROM log",
    ):
        with pytest.raises(sqlite3.IntegrityError):
            database.execute(change)
    database.close()
    assert server.start().get(task) == task


def test_p4_a_pause_holds_no_slot_and_outlives_the_server(serve):
    server = serve(config=config("slots = 1"))
    pauses = [{**ASK, "checkpoint": 7}, {"type": "need_auth", "text": "Q", "checkpoint": 8}]
    tasks = [server.send(script(pause, answer=[COMPLETE])) for pause in pauses]
    server.restart()
    assert [state(server.get(task)) for task in tasks] == ["input-required", "auth-required"]
    assert [state(server.send(answer(task))) for task in tasks] == ["completed", "completed"]
    turns = [(turn["reason"], turn["checkpoint"], turn["resumed"]) for turn in heard(server)[2:]]
    assert turns == [("answer", 7, False), ("answer", 8, False)]


def test_p4_a_pause_can_be_answered_the_instant_that_it_shows(server):
    task = server.send(script(ASK, answer=[ASK]), returnImmediately=True)
    for number in range(500):
        while state(server.call("GetTask", id=task["id"], historyLength=0)) != "input-required":
            pass
        server.send(answer(task, str(number)), returnImmediately=True, historyLength=0)
    server.reach(task, "input-required")
    assert [text(turn["message"]) for turn in heard(server)[1:]] == [str(n) for n in range(500)]


def test_p5_every_observer_sees_the_same_events_and_they_fold_to_the_task(server):
    # More than the sockets hold, so that the reader which waits has to catch up from the store.
    flood = ["repeat", 3000, chunk("x" * 3000)]
    moves = [gate(), flood, {"type": "status", "text": "half"}, chunk("b", "other"), COMPLETE]
    with server.stream("SendStreamingMessage", message=script(*moves)) as sender:
        sent = [next(sender), next(sender)]
        task = sent[0][1]["task"]
        with server.stream("SubscribeToTask", id=task["id"]) as slow:
            opening = next(slow)
            open_gate(server)
            sent += sender
            waited = [opening, *slow]
    assert [number for number, _ in sent] == list(range(1, 3006))
    assert waited[1:] == sent[2:]
    assert replay(server, task) == sent
    done = server.get(task)
    for events in (sent, waited, replay(server, task, after=1500)):
        assert fold(events) == (done["status"], done["artifacts"])


def test_p6_a_resent_message_makes_one_task_and_one_run(server):
    request = script(gate(), chunk("a"), COMPLETE)
    with server.stream("SendStreamingMessage", message=request):
        pass
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(server.send, request) for _ in range(4)]
        stream = pool.submit(streamed, server, request)
        open_gate(server)
    task = waits[0].result()
    assert [wait.result() for wait in waits] == [task] * 4
    assert outline(stream.result()) == ["submitted", "working", "=a", "completed"]
    server.restart()
    assert server.send(dict(reversed(request.items()))) == task
    assert (len(heard(server)), server.call("ListTasks")["totalSize"]) == (1, 1)


def test_p6_a_resent_answer_is_not_taken_for_the_next_question(server):
    task = server.send(script(ASK, answer=[ASK]))
    reply = answer(task)
    paused_again = server.send(reply)
    server.restart()
    assert server.send(reply) == paused_again
    assert len(heard(server)) == 2


def test_p6_the_same_id_with_other_content_is_another_message(server):
    first, second = (script(chunk(w), COMPLETE, fields={"messageId": "m1"}) for w in "ab")
    assert [outputs(server.send(each)) for each in (first, second)] == [{"out": "a"}, {"out": "b"}]


def test_dedup_can_be_turned_off(serve):
    server, request = serve(config=config(top="dedup = false")), script(COMPLETE)
    assert server.send(request)["id"] != server.send(request)["id"]


def test_p7_each_ending_means_what_it_says_and_keeps_the_output(serve):
    server = serve(config=config('max_attempts = 1\nturn_timeout = "3s"'))
    endings = [
        ({"type": "reject", "text": "no"}, "rejected", "no"),
        ({"type": "fail", "text": "broke"}, "failed", "broke"),
        ({"type": "stopped"}, "failed", "stopped before"),
        (gate(), "failed", "timed out"),
        (DIE, "failed", "process died"),
    ]
    for move, expected, reason in endings:
        task = server.send(script(chunk("kept"), move))
        assert (state(task), outputs(task)) == (expected, {"out": "kept"})
        assert reason in text(task["status"]["message"])
    assert [line["reason"] for line in heard(server, "cancel")] == ["timeout"]


def test_p7_cancel_stops_the_agent_and_drops_what_it_sends_later(server):
    request = script(["tick"], chunk("late"), COMPLETE)
    with server.stream("SendStreamingMessage", message=request) as stream:
        events = [next(stream) for _ in range(5)]
        canceled = server.call("CancelTask", id=events[0][1]["task"]["id"])
        events += stream
    assert fold(events) == (canceled["status"], canceled["artifacts"])
    assert (state(canceled), list(outputs(canceled))) == ("canceled", ["ticks"])
    assert wait_for(lambda: heard(server, "cancel"))[0]["reason"] == "canceled"
    server.send(script(COMPLETE))
    assert server.call("CancelTask", id=canceled["id"]) == canceled


def test_p7_of_cancel_and_completion_one_wins(server):
    for _ in range(60):
        task = server.send(script(COMPLETE), returnImmediately=True)
        try:
            winner = state(server.call("CancelTask", id=task["id"]))
        except RpcError as refusal:
            winner = {-32002: "completed"}[refusal.code]
        assert outline(replay(server, task)) == ["submitted", "working", winner]
