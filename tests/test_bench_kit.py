"""The benchmarks' own checks: a wrong reply must never count, and a ratio must be the right one."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest
from a2a.types import SendMessageResponse
from google.protobuf.json_format import ParseDict

from kit import Fault, chart, grpc, load, rpc, standings, targets, tokens


def artifact(*chunks):
    return {"artifactId": "echo", "parts": [{"text": f"{chunk:020}"} for chunk in chunks]}


def task(state, *artifacts):
    return {"id": "t", "status": {"state": state}, "artifacts": artifacts}


@pytest.fixture
def peer():
    """Answers each call with `peer.replies[method]`: a JSON-RPC result, or a list for a stream."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_message(self, *_):
            pass

        def do_POST(self):
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.calls.append(call)
            reply = server.replies[call["method"]]
            if isinstance(reply, list):
                body = "".join(f"data: {json.dumps({'result': each})}\n\n" for each in reply)
            else:
                body = json.dumps({"result": reply})
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(128)
        server.handle_error = lambda *_: None  # wrk hangs up on its last requests.
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_load_counts_completed_tasks_and_never_repeats_a_message_id(peer):
    peer.replies = {"SendMessage": {"task": task(rpc.COMPLETED, artifact(0))}}
    for _ in range(2):
        made = load.fill(peer.url, 20, seconds=60, ids=3)
        assert (made.good, made.bad, made.ids) == (20, 0, ["t"] * 3)
    ids = [uuid.UUID(call["params"]["message"]["messageId"]) for call in list(peer.calls)]
    assert len(set(ids)) == len(ids) >= 40


@pytest.mark.parametrize("reply", [task("TASK_STATE_WORKING", artifact(0)), task(rpc.COMPLETED)])
def test_load_does_not_count_an_unfinished_or_empty_task(peer, reply):
    peer.replies = {"SendMessage": {"task": reply}}
    made = load.fill(peer.url, 20, seconds=60)
    assert (made.good, made.bad) == (0, 20)
    with pytest.raises(Fault, match=reply["status"]["state"]):
        made.faultless()


@pytest.mark.parametrize(
    ("streamed", "ending", "stored", "fault"),
    [
        ([0, 1, 2], rpc.COMPLETED, [0, 1, 2], None),
        ([0, 2], rpc.COMPLETED, [0, 1, 2], "2 of 3 chunks"),
        ([0, 2, 1], rpc.COMPLETED, [0, 1, 2], "out of order"),
        ([0, 1, 2], "TASK_STATE_FAILED", [0, 1, 2], "TASK_STATE_FAILED"),
        ([0, 1, 2], rpc.COMPLETED, [0, 1], "the stored task lacks"),
    ],
)
def test_only_a_whole_stream_is_timed(peer, streamed, ending, stored, fault):
    events = [{"artifactUpdate": {"taskId": "t", "artifact": artifact(n)}} for n in streamed]
    peer.replies = {
        "SendStreamingMessage": [*events, {"statusUpdate": {"status": {"state": ending}}}],
        "GetTask": task(ending, artifact(*stored)),
    }
    if fault:
        with pytest.raises(Fault, match=fault):
            rpc.stream_chunks(peer.url, 3)
    else:
        assert rpc.stream_chunks(peer.url, 3) > 0


def rounds(*values, **more):
    return [{"value": value, "tried": 1, "bad": 0, **more} for value in values]


def verdicts(**samples):
    results = {"samples": {row.replace("_", "-"): each for row, each in samples.items()}}
    found = [(each.measure(results)[0], each.verdict(results)) for each in targets.TARGETS]
    return [(round(figure, 3), verdict) for figure, verdict in found if figure]


def test_ratios_favour_the_faster_server_and_meet_a_peer_at_its_best():
    sends = {
        "taskkeep": rounds(900, 1200, 9000),
        "lf-memory": rounds(500, 600, 700, fresh=2400),
        "protocol-sqlite": rounds(100, 100, 100),
    }
    assert verdicts(send_64=sends) == [(0.5, "SHORT"), (12, "must met")]
    chunks = {"taskkeep-python": rounds(0.05), "release-python": rounds(0.35)}
    assert verdicts(chunks_10k=chunks) == [(7, "goal 6 met")]


def test_steps_are_set_against_the_best_engine_in_their_language():
    steps = {
        "taskkeep-python": rounds(1000),
        "restate-python": rounds(200),
        "dbos-python": rounds(300),
        "restate-typescript": rounds(900),
    }
    assert verdicts(steps_64=steps) == [(3.333, "SHORT")]
    results = {"machine": {"cores": 2}, "samples": {"steps-64": steps}}
    assert not targets.met(results)
    shown = [each.text for each in ElementTree.fromstring(chart.svg(results)).findall(".//{*}text")]
    assert shown[shown.index("DBOS 3.9.0, Python") + 1] == "300"


def test_bytes_and_delays_must_be_low():
    many = {"taskkeep": rounds(0.01), "release": rounds(0.05)}
    few = {"taskkeep": rounds(0.01, bytes=601)}
    assert verdicts(tokens_200=few, tokens_1000=many) == [(601, "SHORT"), (0.2, "must met")]


def test_a_bad_reply_counts_against_taskkeep_alone():
    sends = {"taskkeep": rounds(900), "lf-memory": rounds(500, bad=1)}
    assert standings.faultless({"samples": {"send-64": sends}})
    sends["taskkeep"] = rounds(900, bad=1)
    assert not standings.faultless({"samples": {"send-64": sends}})


def test_a_token_is_timed_by_its_last_byte_across_the_wrap_of_its_clock():
    blocks = [(6.6, b'"text":"fffe" "text":"00'), (6.7, b'020003"'), (6.8, rpc.COMPLETED.encode())]
    assert tokens.timed(blocks, 6.5, 3) == [(6.5534, 6.6), (6.5538, 6.7), (6.5539, 6.7)]
    with pytest.raises(Fault, match="3 of 4 tokens"):
        tokens.timed(blocks, 6.5, 4)
    with pytest.raises(Fault, match="out of order"):
        tokens.timed([(6.6, b'"text":"00030002"'), blocks[-1]], 6.5, 2)


@pytest.mark.parametrize(
    ("reply", "done"),
    [
        (task(rpc.COMPLETED, artifact(*range(9))), True),
        (task(rpc.COMPLETED), False),
        (task(rpc.WORKING, artifact(0)), False),
    ],
)
def test_the_grpc_load_reads_a_reply_as_the_official_types_write_it(reply, done):
    response = ParseDict({"task": json.loads(json.dumps(reply))}, SendMessageResponse())
    assert grpc.is_done(bytes(5) + response.SerializeToString()) is done
