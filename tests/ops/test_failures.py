"""What an operator sees of tasks that failed, and how they are run again."""

import json

import pytest
from deploying import SDK, agent, deploy, ledger, reload
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from operating import KEYS, acting_as, api, bearer, receiver, taskkeep

from harness import message, wait_for
from server.moves import ASK, COMPLETE, answer, config, gate, heard, script

HOSTILE = "\x1b]0;title\x07<b>"
TRACEBACK = f'Traceback:\n  File "agent.py" {HOSTILE}'


def step(name, *moves, ending=None):
    ending = ending or {"type": "step", "value": 1, "request": 1}
    return [{"type": "step_start", "name": name}, *moves, {**ending, "name": name}]


def usage(tokens, *steps):
    return {"type": "usage", "model": "m", "inputTokens": tokens, "cost": 0.25, "steps": steps}


def raising(error):
    return {"type": "fail", "text": "It broke.", "error": error, "traceback": TRACEBACK}


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("TASKKEEP_HOME", str(tmp_path / "home"))

    def run(*arguments, owner="root", status=0):
        return taskkeep(tmp_path, *arguments, "--bearer", f"{owner}-key", status=status)

    return run


def test_what_a_task_did_is_in_the_terminal_the_traces_and_the_sums(serve, store, command):
    broken = {"type": "step_failed", "error": "Timeout", "traceback": "at search"}
    child = {"type": "spawn", "agent": "puppet", "key": "k", "request": 1}
    child["parts"] = script(usage(100), COMPLETE)["parts"]
    first = [*step(HOSTILE, usage(10, HOSTILE)), usage(1), {"type": "fail", "retry": True}]
    second = [usage(1), *step("search", ending=broken), child, {"type": "join"}]
    with receiver() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        server = acting_as(serve(config=config(KEYS, store.top), env=env), "alice")
        task = server.send(script(*first, start_2=second, children=[raising("KeyError: 'a'")]))
        metrics = server.http.get(f"{server.url}/metrics", headers=bearer("root")).text
        assert server.stop() == 0
    labels = '{agent="puppet",owner="alice",model="m"}'
    assert f"taskkeep_input_tokens_total{labels} 111\n" in metrics
    assert f"taskkeep_cost_millionths_total{labels} 750000\n" in metrics

    exported = otlp.ExportTraceServiceRequest.FromString(b"".join(collector.bodies))
    spans = [span for each in exported.resource_spans for span in each.scope_spans[0].spans]
    turns = {span.span_id for span in spans if span.name == "turn"}
    paid, failed = (span for span in spans if span.name == "step" and span.parent_span_id in turns)
    facts = {fact.key: fact.value for fact in paid.attributes}
    assert facts["taskkeep.step"].string_value == HOSTILE
    assert facts["gen_ai.usage.input_tokens"].int_value == 10
    assert failed.events[0].attributes[0].value.string_value == "Timeout"
    assert b"KeyError" in b"".join(collector.bodies)

    server.env.pop("OTEL_EXPORTER_OTLP_ENDPOINT")
    server.start()
    asked = ["get", task["id"], "--agent-card", server.url, "--steps"]
    shown = command(*asked).stdout
    for words in [
        "(m 10 tokens in, 0 out, cost 0.25)",
        "attempt 1 was cut short by the agent",
        "attempt 2 began",
        'step "search" failed after',
        "error: KeyError: 'a'",
        'File "agent.py"',
        "of puppet: completed (m 100 tokens in",
        "usage: m 11 tokens in",
        "usage with children: m 111 tokens in",
    ]:
        assert words in shown
    assert "\x1b" not in shown
    assert json.loads(command(*asked, "-o", "json").stdout)["entries"][-1]["traceback"] == TRACEBACK
    assert "for operators" in command(*asked, owner="alice", status=1).stderr

    sums = {"owner": "alice", "agent": "puppet", "model": "m", "inputTokens": 111}
    assert api(server, "usage") == [{**sums, "outputTokens": 0, "cost": 0.75}]
    assert api(server, "usage", "bob") == []
    for viewer in ["root", "alice"]:
        timeline, tree = (api(server, path, viewer, id=task["id"]) for path in ["task", "tree"])
        views = [timeline, tree["nodes"][0], api(server, "tasks", viewer, state="failed")[0]]
        shown = json.dumps([timeline["entries"], *(view["task"] for view in views)])
        counts = [shown.count(secret) for secret in ["KeyError", "Timeout", "Traceback"]]
        assert counts == ([4, 1, 1] if viewer == "root" else [0, 0, 0])
    assert "KeyError" not in json.dumps(api(server, "failures", "alice"))
    api(server, "tree", "bob", 404, id=task["id"])


def test_failures_are_grouped_by_cause_and_retried_by_a_filter(serve, store, command):
    server = serve(config=config(KEYS, store.top))
    causes = ["KeyError: 'a'", "KeyError: 'b'", "No order 17"]
    alices = [acting_as(server, "alice").send(script(raising(cause))) for cause in causes]
    done = server.send(script(COMPLETE))
    bobs = acting_as(server, "bob").send(script(raising("KeyError: 'c'")))
    groups = api(server, "failures")["groups"]
    assert [(group["cause"], group["tasks"]) for group in groups] == [
        ("KeyError: …", 3),
        ("No order …", 1),
    ]

    for body in [{}, [], {"until": "2100-01-01T00:00:00Z"}, {"all": True, "snice": "2h"}]:
        api(server, "retry", status=400, body=body)
    for since in ["2h", "", None]:
        assert (
            "since" in api(server, "retry", status=400, body={"since": since})["error"]["message"]
        )
    api(server, "retry", status=400, body={"agent": "pupet"})
    api(server, "retry", "bob", 403, body={"owner": "alice"})
    assert server.http.post(f"{server.url}/tasks:retry?since=x", json={"all": True}).is_client_error
    assert server.http.post(f"{server.url}/tasks/{alices[0]['id']}:retry").status_code == 404
    command("retry", "--failed", server.url, "--since", "soon", status=2)
    refused = command("retry", done["id"], "-a", server.url, status=1).stderr
    assert "The task is completed, and only a failed task can be retried." in refused
    listed = command("retry", "--failed", server.url, "--since", "1h", "--dry-run").stdout
    assert [line.split()[0] for line in listed.splitlines()] == [t["id"] for t in [*alices, bobs]]
    assert api(server, "failures", since="2100-01-01T00:00:00Z")["groups"] == []
    assert len(heard(server)) == 5

    own = command("retry", "--failed", server.url, owner="bob").stdout.split()
    assert (own[0], len(own)) == (bobs["id"], 2)
    retried = api(server, "retry", body={"owner": "alice", "cause": groups[0]["cause"]})["tasks"]
    assert [each["id"] for each in retried] == [task["id"] for task in alices[:2]]
    assert api(server, "task", id=alices[0]["id"])["retriedAs"] == retried[0]["retry"]
    entries = api(server, "task", id=retried[0]["retry"])["entries"]
    assert [(entry["type"], entry.get("name")) for entry in entries[:2]] == [
        ("operator", "root"),
        ("retried", None),
    ]
    followed = command("retry", alices[2]["id"], "-a", server.url, owner="alice", status=3)
    assert "It broke." in followed.stderr
    wait_for(lambda: sum(group["tasks"] for group in api(server, "failures")["groups"]) == 4)
    firsts = {task["id"] for task in [*alices, bobs]}
    assert not any(firsts & set(group["ids"]) for group in api(server, "failures")["groups"])


def test_two_hundred_failures_complete_after_a_fix_a_reload_and_one_command(serve, store, command):
    deploy(store.folder, bug=True)
    server = acting_as(serve(config=store.top + agent() + KEYS, env=SDK), "alice")
    orders = [f"order {number}" for number in range(200)]
    for order in orders:
        server.send(message(order), returnImmediately=True)

    def count(state):
        return server.call("ListTasks", status=f"TASK_STATE_{state}", pageSize=1)["totalSize"]

    wait_for(lambda: count("FAILED") == 200)
    (group,) = api(server, "failures")["groups"]
    assert (group["cause"], group["tasks"]) == ("KeyError: …", 200)
    deploy(store.folder, version="2")
    assert reload(server, store.top + agent('formerly = ["shop"]', name="store") + KEYS) is None
    assert "Retried 200 failed tasks." in command("retry", "--failed", server.url).stderr
    wait_for(lambda: count("COMPLETED") == 200)
    assert sorted(order for order, _ in ledger(store.folder)) == sorted(orders)
    assert "Retried 0 failed tasks." in command("retry", "--failed", server.url).stderr


def test_the_timeline_says_who_answered_and_when_the_server_was_down(serve):
    server = acting_as(serve(config=config(KEYS)), "alice")
    task = server.send(script(ASK, answer=[*step("a"), gate()], answer_2=[ASK]))
    order = {"action": "send", "owner": "alice", "agent": "puppet", "message": answer(task)}
    api(server, "act", body=order)
    wait_for(lambda: heard(server, "result"))
    server.restart()
    server.send(answer(server.reach(task, "input-required")), returnImmediately=True)
    timeline = api(server, "task", id=task["id"])
    answers = [each["event"] for each in timeline["updates"] if each["byClient"]][1:]
    entries = {entry["type"]: entry for entry in reversed(timeline["entries"])}
    by_operators = [each["event"] for each in timeline["entries"] if each["type"] == "operator"]
    assert (by_operators, entries["operator"]["name"]) == (answers[:1], "root")
    assert entries["crashed"]["since"] == entries["step"]["at"]
