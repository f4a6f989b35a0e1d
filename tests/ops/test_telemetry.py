"""Health, metrics, logs and traces."""

import json
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from operating import ALLOW_WEBHOOKS, KEYS, bearer, receiver
from prometheus_client.parser import text_string_to_metric_families

from harness import message, wait_for
from postgres import Postgres
from server.moves import ASK, COMPLETE, DIE, answer, chunk, config, heard, outputs, script

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


def get(server, path, **options):
    return server.http.get(server.url + path, **options)


def metrics(server):
    """Each sample's value, by its name and then its labels' values."""
    families = text_string_to_metric_families(get(server, "/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples]
    return {(it.name.removeprefix("taskkeep_"), *it.labels.values()): it.value for it in samples}


def test_metrics_count_what_happened(serve, store):
    server = serve(config=config(ALLOW_WEBHOOKS, store.top))
    with receiver() as hook:
        hook.status = 500
        server.send(script(ASK), taskPushNotificationConfig={"url": hook.url})
        server.send(script(DIE, start_2=[COMPLETE]))
        wait_for(lambda: metrics(server)["outbox_lag_seconds",] > 0)
        now = wait_for(lambda: ("webhook_failures_total",) in (now := metrics(server)) and now)
        assert now["tasks", "puppet", "input-required"] == now["tasks", "puppet", "completed"] == 1
        assert now["tasks", "puppet", "working"] == 0
        assert now["retries_total", "puppet"] == now["webhooks", "pending"] == 1
        assert now["requests_total", "SendMessage", "OK"] == 2
        assert now["turn_seconds_count", "puppet"] == now["queue_wait_seconds_count", "puppet"] == 3
        assert now["commit_seconds_count",] > 3
        hook.status = 200
        wait_for(lambda: metrics(server)["webhooks", "pending"] == 0)
    assert metrics(server)["outbox_lag_seconds",] == 0


def test_with_authentication_metrics_are_for_operators(serve):
    server = serve(config=config(KEYS))
    callers = [{}, bearer("alice"), bearer("root")]
    assert [get(server, "/metrics", headers=it).status_code for it in callers] == [401, 403, 200]
    assert get(server, "/healthz").text == get(server, "/readyz").text == "ok\n"


def test_readiness_follows_the_agent(serve, tmp_path):
    (tmp_path / "agent.sh").write_text(
        """[ -e broken ] && exit 1
        echo '{"type": "ready", "protocol": 1, "slots": 1}'
        read line"""
    )
    server = serve("serve", "--protocol", "jsonl", "--", "sh", "agent.sh")
    assert get(server, "/readyz").status_code == 200
    (tmp_path / "broken").touch()
    server.send(message("Go"), returnImmediately=True)
    wait_for(lambda: get(server, "/readyz").text == "the agent sh takes no turns\n")
    assert get(server, "/healthz").status_code == 200
    (tmp_path / "broken").unlink()
    wait_for(lambda: get(server, "/readyz").status_code == 200)


def test_readiness_follows_the_store(serve, tmp_path, postgres):
    own = Postgres()
    try:
        (tmp_path / "secret").write_text("s" * 32)
        server = serve("serve", "--store", own.url, "--secret-file", "secret", "--", "cat")
        assert get(server, "/readyz").status_code == 200
        assert own.command("stop immediate")
        wait_for(lambda: get(server, "/readyz").status_code == 503)
        assert metrics(server)["store_up",] == 0
        assert own.command("start")
        wait_for(lambda: get(server, "/readyz").status_code == 200)
    finally:
        own.close()


def test_json_logs_have_task_ids_and_no_content(serve):
    env = {"TASKKEEP_LOG_FORMAT": "json", "TASKKEEP_LOG": "debug"}
    server = serve(config=config(), env=env)
    task = server.send(script(chunk("classified"), ASK, answer=[{"type": "fail"}]))
    server.send(answer(task, "classified"))
    server.stop()
    lines = [json.loads(line) for line in server.log.splitlines() if "listening on" not in line]
    states = [line["state"] for line in lines if line.get("task") == task["id"] and "state" in line]
    assert states == ["submitted", "working", "input-required", "working", "failed"]
    assert "classified" not in server.log


def test_with_no_collector_the_agent_gets_the_callers_traceparent(serve):
    program = "import os; print(os.environ['TRACEPARENT'], end='')"
    server = serve("serve", "--", sys.executable, "-c", program)
    server.http.headers["traceparent"] = TRACEPARENT
    assert list(outputs(server.send(message("Go"))).values()) == [TRACEPARENT]


def test_a_trace_runs_from_the_caller_through_each_attempt_to_the_agent(serve):
    with receiver() as collector:
        server = serve(config=config(), env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
        server.http.headers["traceparent"] = TRACEPARENT
        task = server.send(script(DIE, start_2=[chunk("classified"), COMPLETE]))
        assert server.stop() == 0
    spans = [
        span
        for body in collector.bodies
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    request, *turns = sorted(spans, key=lambda span: span.start_time_unix_nano)
    assert (request.name, request.parent_span_id.hex()) == ("SendMessage", PARENT)
    assert [(turn.parent_span_id, turn.status.message) for turn in turns] == [
        (request.span_id, "the attempt crashed"),
        (request.span_id, ""),
    ]
    told = [line["traceparent"] for line in heard(server)]
    assert told == [f"00-{TRACE}-{turn.span_id.hex()}-01" for turn in turns]
    facts = {fact.key: fact.value.string_value for fact in turns[1].attributes}
    assert (facts["taskkeep.task"], facts["taskkeep.state"]) == (task["id"], "completed")
    assert b"classified" not in b"".join(collector.bodies)
