"""The benchmarks' own checks: a wrong reply must never count, and a ratio must be the right one."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest

from kit import Fault, chart, load, rpc, standings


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


def test_ratios_favour_the_faster_server_and_meet_a_peer_at_its_best():
    sends = {
        "taskkeep": rounds(900, 1200, 9000),
        "lf-memory": rounds(500, 600, 700, fresh=2400),
        "protocol-sqlite": rounds(100, 100, 100),
    }
    chunks = {"taskkeep": rounds(0.2), "protocol-sqlite": rounds(3.2)}
    results = {"machine": {"cores": 2}, "samples": {"send-64": sends}}
    assert ElementTree.fromstring(chart.svg(results)).findall(".//{*}text")[-4].text == "100"
    results["samples"]["chunks-10k"] = chunks
    ratios = [target.ratio(results, target.ours) for target in standings.TARGETS]
    assert [ratio for ratio in ratios if ratio] == [12, 0.5, 16]
    assert standings.passed(results)

    chunks["taskkeep"] = rounds(0.2, bad=1)
    assert not standings.passed(results)
    chunks["taskkeep"] = rounds(0.3)
    assert not standings.passed(results)
