"""Streams, pauses, styles, contexts and timers."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from moves import (
    ASK,
    COMPLETE,
    DIE,
    answer,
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

from harness import RpcError, message, state, text, wait_for

REPLY = {"type": "reply", "text": "R"}
READ_CONTEXT = {"type": "read", "request": 1, "context": True}


def refusal(action, *args, **params):
    with pytest.raises(RpcError) as raised:
        action(*args, **params)
    return raised.value


def test_a_client_that_hangs_up_cancels_nothing(server):
    with server.stream("SendStreamingMessage", message=script(gate(), COMPLETE)) as events:
        task = next(events)[1]["task"]
    open_gate(server)
    assert state(server.reach(task, "completed", "canceled")) == "completed"


def test_a_stream_closes_at_a_question_and_an_answer_never_shows_the_old_pause(server):
    events = streamed(server, script(ASK, answer=[chunk("a"), COMPLETE]))
    assert outline(events) == ["submitted", "working", "input-required"]
    assert text(events[-1][1]["statusUpdate"]["status"]["message"]) == "Q"
    task = events[0][1]["task"]
    assert outline(streamed(server, answer(task))) == ["working", "=a", "completed"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_subscriber_to_a_paused_task_sees_the_rest_of_its_life(server, restart):
    task = server.send(script(ASK, answer=[chunk("a"), COMPLETE]))
    if restart:
        server.restart()
    with server.stream("SubscribeToTask", id=task["id"]) as events:
        assert next(events)[1] == {"task": task}
        server.send(answer(task))
        assert outline(events) == ["working", "=a", "completed"]


def test_a_replay_goes_through_a_pause_that_is_over_and_stops_at_one_that_is_not(server):
    task = server.send(script(chunk("a"), ASK, answer=[chunk("b"), ASK]))
    server.send(answer(task))
    assert outline(replay(server, task, after=3)) == [
        *["working", "input-required"],
        *["working", "+b", "input-required"],
    ]
    server.call("CancelTask", id=task["id"])
    assert outline(replay(server, task, after=8)) == ["canceled"]
    assert "Last-Event-ID" in refusal(replay, server, task, after=9).message


def test_history_holds_request_question_and_answer_once_and_no_progress(server):
    progress = {"type": "status", "text": "busy"}
    task = server.send(script(progress, ASK, answer=[gate(), {**COMPLETE, "text": "done"}]))
    server.send(answer(task), returnImmediately=True)
    during = server.get(task)
    assert [text(each) for each in during["history"]] == ["", "Q", "A"]
    assert (state(during), during["status"].get("message")) == ("working", None)
    open_gate(server)
    assert [text(each) for each in server.reach(task, "completed")["history"][2:]] == ["A", "done"]
    trimmed = server.call("GetTask", id=task["id"], historyLength=1)
    assert [text(each) for each in trimmed["history"]] == ["done"]
    assert [text(each) for each in heard(server)[1]["history"]] == ["", "Q"]


def test_of_two_racing_answers_one_is_handled_and_one_refused(server):
    for _ in range(20):
        task = server.send(script(ASK, answer=[gate()]))
        with ThreadPoolExecutor() as pool:
            tries = {
                w: pool.submit(server.send, answer(task, w), returnImmediately=True) for w in "xy"
            }
        (winner,) = (words for words, attempt in tries.items() if not attempt.exception())
        (lost,) = (attempt.exception() for attempt in tries.values() if attempt.exception())
        assert (lost.code, "not waiting for input" in lost.message) == (-32004, True)
        assert [text(each) for each in server.get(task)["history"][2:]] == [winner]


def test_an_answer_is_checked_against_its_task_context_and_question(server):
    task = server.send(script(ASK, answer=[ASK]))
    first_question = {"inReplyTo": task["status"]["message"]["messageId"]}
    assert refusal(server.send, answer({"id": "unknown"})).code == -32001
    assert refusal(server.send, answer(task, contextId="other")).code == -32602
    asked_again = server.send(answer(task, metadata=first_question))
    assert refusal(server.send, answer(task, metadata=first_question)).code == -32004
    beside = server.send(script(COMPLETE, fields={"contextId": task["contextId"]}))
    assert beside["id"] != task["id"]
    assert server.get(task) == asked_again


def test_a_first_append_creates_and_a_replacement_replaces(server):
    events = streamed(server, script(chunk("a"), chunk("b"), chunk("c", append=False), COMPLETE))
    assert outline(events)[2:-1] == ["=a", "+b", "=c"]
    task = server.get(events[0][1]["task"])
    assert (outputs(task), fold(events)[1]) == ({"out": "c"}, task["artifacts"])


def test_a_read_is_the_same_before_and_after_a_snapshot(server):
    noise = [
        ["repeat", 3000, {"type": "status", "text": "busy"}],
        ["repeat", 50, chunk("x" * 9999, append=False)],
    ]
    task = server.send(script(*noise, chunk("a", append=False), ASK, answer=[chunk("b"), COMPLETE]))
    assert server.get(task) == task
    server.call("ListTasks")
    done = server.send(answer(task))
    assert (outputs(done), server.get(task)) == ({"out": "ab"}, done)
    assert server.call("ListTasks")["tasks"][0]["history"] == done["history"]
    assert outline(replay(server, task, after=3052)) == [
        *["working", "=a", "input-required"],
        *["working", "+b", "completed"],
    ]


@pytest.mark.parametrize("style", ["task", "hybrid"])
@pytest.mark.parametrize(
    ("act", "expected"), [("reject", "rejected"), ("need_auth", "auth-required")]
)
def test_an_ending_as_the_first_act_is_stored_like_any_other(serve, style, act, expected):
    server = serve(config=config(f'style = "{style}"'))
    task = server.send(script({"type": act, "text": "no"}))
    server.restart()
    assert (state(task), server.get(task)) == (expected, task)


def test_a_reply_of_a_task_agent_is_a_completed_task(server):
    task = server.send(script(REPLY))
    assert (state(task), text(task["status"]["message"])) == ("completed", "R")


def test_a_hybrid_agent_reads_what_was_said_before_a_restart(serve):
    server = serve(config=config('style = "hybrid"'))
    request = script(READ_CONTEXT, REPLY)
    reply = server.send(request)
    context = {"contextId": reply["contextId"]}
    assert (text(reply), "taskId" in reply, server.call("ListTasks")["tasks"]) == ("R", False, [])
    task = server.send(script(chunk("a"), ASK, fields=context, answer=[READ_CONTEXT, REPLY]))
    second = server.send(script({**REPLY, "text": "R2"}, fields=context))
    server.restart()
    assert server.send(request) == reply
    assert outline(streamed(server, request)) == ["message"]
    assert state(server.send(answer(task))) == "completed"
    empty, read = (line["value"] for line in heard(server, "result"))
    assert empty == {"messages": [], "tasks": []}
    assert [text(each) for each in read["messages"]] == ["", "R", "", "Q", "", "R2"]
    assert (read["messages"][-1], [outputs(each) for each in read["tasks"]]) == (
        second,
        [{"out": "a"}],
    )


def test_a_duplicate_waits_for_a_turn_that_has_no_task_yet(serve):
    server, request = serve(config=config('style = "hybrid"')), script(gate(), REPLY)
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(server.send, request) for _ in range(4)]
        wait_for(lambda: heard(server))
        open_gate(server)
    assert len({reply.result()["messageId"] for reply in replies}) == len(heard(server)) == 1


def test_a_crash_before_there_is_a_task_is_a_retryable_error(serve):
    server, request = serve(config=config('style = "hybrid"')), script(DIE)
    for _ in range(2):
        assert "send the message again" in refusal(server.send, request).message
    assert len({turn["idempotencyKey"] for turn in heard(server)}) == 1
    assert server.call("ListTasks")["totalSize"] == 0


def test_a_message_agent_may_only_read_and_reply(serve):
    server = serve(config=config('style = "message"'))
    assert text(server.send(script(READ_CONTEXT, REPLY))) == "R"
    assert refusal(server.send, script(chunk("a"), REPLY)).code == -32006
    assert server.call("ListTasks")["totalSize"] == 0


def test_a_follow_up_reads_the_artifacts_of_the_task_that_it_names(server):
    first = server.send(script(chunk("a"), COMPLETE))
    ids = [first["id"], "unknown"]
    reads = [{"type": "read", "request": id, "task": id} for id in ids]
    server.send(script(*reads, COMPLETE, fields={"referenceTaskIds": ids}))
    assert heard(server)[1]["message"]["referenceTaskIds"] == ids
    assert [line["value"] for line in heard(server, "result")] == [first, None]


def test_a_wait_holds_no_slot_and_outlives_the_server(serve):
    server = serve(config=config("slots = 1"))
    week = server.send(script({"type": "wait", "seconds": 604800}), returnImmediately=True)
    wait = {"type": "wait", "seconds": 2, "checkpoint": "woken"}
    task = server.send(script(wait, timer=[COMPLETE]), returnImmediately=True)
    assert state(server.send(script(COMPLETE))) == "completed"
    server.restart()
    times = (server.reach(task, "completed")["status"]["timestamp"], task["status"]["timestamp"])
    assert datetime.fromisoformat(times[0]) - datetime.fromisoformat(times[1]) >= timedelta(
        seconds=2
    )
    first, second = heard(server, task=task)
    assert (second["reason"], second["attempt"], second["checkpoint"]) == ("timer", 1, "woken")
    assert first["idempotencyKey"] != second["idempotencyKey"]
    assert (state(server.get(week)), len(heard(server, task=week))) == ("working", 1)


def test_a_pause_times_out_even_when_no_slot_is_free(serve):
    server = serve(config=config('slots = 1\npause_timeout = "500ms"'))
    paused = server.send(script(ASK))
    server.send(script(gate()), returnImmediately=True)
    assert "timed out" in text(server.reach(paused, "failed")["status"]["message"])


def test_queued_tasks_start_in_order_and_the_queue_has_a_limit(serve):
    server = serve(config=config("slots = 1", top="limits.queued_turns = 3"))
    tasks = [server.send(script(gate(), COMPLETE), returnImmediately=True) for _ in range(4)]
    assert "limit" in refusal(server.send, script(COMPLETE)).message
    server.call("CancelTask", id=tasks.pop(2)["id"])
    open_gate(server)
    server.reach(tasks[-1], "completed")
    assert [turn["taskId"] for turn in heard(server)] == [task["id"] for task in tasks]


def test_a_listing_filters_counts_and_walks_through_a_change(server):
    tasks = [server.send(script(ASK, fields={"contextId": f"c{n % 2}"})) for n in range(7)]
    newest_first = [task["id"] for task in reversed(tasks)]

    def listed(**filters):
        page = server.call("ListTasks", **filters)
        return [task["id"] for task in page["tasks"]], page["totalSize"], page["nextPageToken"]

    seen, total, token = listed(pageSize=3)
    moved = server.call("CancelTask", id=newest_first.pop(4))["id"]
    while token:
        page, total, token = listed(pageSize=2, pageToken=token)
        seen += page
    assert (seen, total) == (newest_first, 7)
    assert listed(status="TASK_STATE_CANCELED") == ([moved], 1, "")
    assert listed(contextId="c1", status="TASK_STATE_INPUT_REQUIRED", pageSize=1)[:2] == (
        [tasks[5]["id"]],
        3,
    )
    since = tasks[6]["status"]["timestamp"]
    assert listed(statusTimestampAfter=since) == ([moved, tasks[6]["id"]], 2, "")
    assert "pageToken" in refusal(listed, pageToken="nonsense").message
    assert refusal(server.send, message([])).code == -32602


def test_references_count_towards_the_size_of_a_page(server):
    for _ in range(3):
        request = script(COMPLETE, fields={"referenceTaskIds": ["r" * 1000] * 17_000})
        server.send(request, historyLength=0)
    page = server.call("ListTasks")
    assert (len(page["tasks"]), page["totalSize"], bool(page["nextPageToken"])) == (2, 3, True)
