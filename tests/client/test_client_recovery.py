"""Crashes and broken connections lose no task, and run none twice."""

import json

import pytest
from client_rig import JSONL_AGENT, finish, text_of, turns

from harness import wait_for


def test_send_rides_out_a_crash_and_prints_only_what_stands(user, serving, gate):
    server = serving(JSONL_AGENT)
    sending = user.start("send", server.url, f"revise {gate}")
    user.wait_for_text("kept, first try")
    server.kill()
    gate.touch()
    server.start()
    result = finish(sending)
    assert (result.stdout, result.stderr) == (b"kept, second try\n", "")
    assert len(user.json("list", server.url)) == 1


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
def test_replay_gives_each_event_once(user, taskkeep_server, proxy_to, binding):
    proxy = proxy_to(taskkeep_server.url)
    sending = user.start("send", proxy.url, "count 150", "-o", "json", "--transport", binding)
    events = []
    for line in sending.stdout:
        events.append(json.loads(line))
        if len(events) % 20 == 0:
            proxy.cut()
    assert sending.wait(60) == 0
    assert sum("task" in event for event in events) == 1
    chunks = [e["artifactUpdate"]["artifact"]["parts"] for e in events if "artifactUpdate" in e]
    assert chunks == [[{"text": f"{n}\n"}] for n in range(150)]


def test_a_broken_stream_is_not_an_ending(user, agent, proxy_to, gate):
    proxy = proxy_to(agent.url)
    sending = user.start("send", proxy.url, f"gate {gate}", *agent.flags)
    user.wait_for_text("before")
    proxy.cut()
    user.wait_for_text("before")
    gate.touch()
    assert finish(sending).stdout == b"before\nafter\n"
    assert len(turns(agent.folder, str(gate))) == 1
    assert (b"last-event-id" in proxy.sent) == (agent.kind == "taskkeep")


def test_a_lost_reply_makes_one_task(user, agent, proxy_to):
    proxy, words = proxy_to(agent.url), f"echo {user.home}"
    proxy.faults[words.encode()] = "lose reply"
    assert user.run("send", proxy.url, words, *agent.flags).stdout.decode() == f"{user.home}\n"
    assert len(turns(agent.folder, words)) == 1
    assert proxy.sent.count(words.encode()) == (2 if agent.kind == "taskkeep" else 1)


def test_a_lost_reply_to_an_answer_gives_one_answer(user, agent, proxy_to):
    proxy, answer = proxy_to(agent.url), str(user.home)
    user.run("send", proxy.url, "ask Who?|When?", status=6)
    proxy.faults[answer.encode()] = "lose reply"
    assert "When?" in user.run("reply", "last", answer, *agent.flags, status=6).stderr
    assert len(turns(agent.folder, answer)) == 1


def test_a_lost_message_is_resent_only_where_that_is_safe(user, agent, proxy_to):
    proxy, words = proxy_to(agent.url), f"echo {user.home}"
    proxy.faults[words.encode()] = "lose request"
    send = ["send", proxy.url, words, "--poll-interval", "10ms", *agent.flags]
    if agent.kind == "taskkeep":
        user.run(*send)
        assert len(turns(agent.folder, words)) == 1
    else:
        assert "may or may not have arrived" in user.error(*send)
        assert proxy.sent.count(words.encode()) == 1


def test_a_client_killed_before_the_first_reply_picks_up_from_its_journal(user, agent, proxy_to):
    proxy, words = proxy_to(agent.url), f"echo {user.home}"
    proxy.faults[words.encode()] = "hold reply"
    sending = user.start("send", proxy.url, words, *agent.flags)
    wait_for(lambda: turns(agent.folder, words))
    sending.kill()
    assert b" unconfirmed " in user.run("list").stdout
    assert "taskkeep watch " in user.error("cancel", "last")
    assert user.run("watch", "last").stdout.decode() == f"{user.home}\n"
    assert text_of(user.last()) == str(user.home)
    assert len(turns(agent.folder, words)) == len(user.json("list")) == 1


def test_a_server_that_stays_away_leaves_a_command_to_go_on_with(user, serving, gate):
    server = serving(JSONL_AGENT)
    sending = user.start("send", server.url, f"gate {gate}", "--reconnect-for", "200ms")
    user.wait_for_text("before")
    server.kill()
    (line,) = finish(sending, status=1).stderr.splitlines()
    gate.touch()
    server.start()
    assert user.run(*line.split("run: taskkeep ")[1].split()).stdout == b"before\nafter\n"


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("dedup", [True, False])
def test_a_busy_server_is_tried_again_only_where_that_is_safe(user, site, status, dedup):
    site.offer(site.url, extensions=["urn:taskkeep:dedup:1"] * dedup)
    reply = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}}
    site.pages["/message:send"] = [(status, {"Retry-After": "0"}, "busy"), (200, {}, reply)]
    user.run("send", site.url, "hello", "--poll-interval", "10ms", status=0 if dedup else 1)
    bodies = [request.body for request in site.posts()]
    assert bodies == bodies[:1] * (2 if dedup else 1)


def test_a_pause_that_a_server_still_shows_after_its_answer_is_not_asked_again(user, site):
    def task(state, **status):
        return {"id": "t", "status": {"state": f"TASK_STATE_{state}", **status}}

    paused = task("INPUT_REQUIRED", timestamp="2026-01-01T00:00:00Z")
    site.offer(site.url, capabilities={"streaming": True})
    stream = {"Content-Type": "text/event-stream"}
    site.pages["/message:stream"] = (200, stream, f"data: {json.dumps({'task': paused})}\r\n\r\n")
    site.pages["/tasks/t"] = [(200, {}, t) for t in (paused, paused, task("FAILED"))]
    user.run("reply", "t", "yes", "--agent-card", site.url, status=3)


def test_an_unconfirmed_message_outlives_a_forgotten_token(user, site):
    site.offer(site.url, extensions=["urn:taskkeep:dedup:1"])
    done = {"task": {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}
    site.pages["/message:send"] = [(504, {}, ""), (401, {}, ""), (200, {}, done)]
    user.error("send", site.url, "hello", "--reconnect-for", "1ms")
    assert "TASKKEEP_TOKEN" in user.error("watch", "last")
    user.run("watch", "last")
    assert len({request.body for request in site.posts()}) == 1
