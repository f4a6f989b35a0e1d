"""The built binary as an operator would expose it: TLS, a key, webhooks and the fullest log."""

import ipaddress
import json
import ssl
import subprocess
import sys
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import httpx
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import BIN, PATIENCE, ROOT, message, state, wait_for

CONFIG = """
[tls]
cert = "cert.pem"
key = "key.pem"

[push]
allow = ["127.0.0.1"]

[[agent]]
name = "painter"
command = {command}
protocol = "jsonl"
"""


def write_certificate(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    valid = datetime(2020, 1, 1), datetime(2100, 1, 1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    certificate = draft.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "key.pem").write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    return folder / "cert.pem"


@pytest.fixture
def receiver():
    """Answers 503 until `down` is cleared, and keeps the events that it accepts."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if not (down := server.down):
                server.events[int(self.headers["Taskkeep-Event-Id"])] = json.loads(body)
            self.send_response(503 if down else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.down, server.events = True, {}
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_credential_and_a_webhook_outlive_kill_9_and_reach_no_log(serve, tmp_path, receiver):
    (folder := tmp_path / "elsewhere").mkdir()
    certificate = write_certificate(folder)
    made = subprocess.run([BIN, "key", 'the "ops" team\\'], capture_output=True, text=True)
    key, entry = made.stdout.split("\n", 1)
    command = json.dumps([sys.executable, str(Path(__file__).with_name("interop_agent.py"))])
    (folder / "taskkeep.toml").write_text(CONFIG.format(command=command) + entry)
    env = {"PYTHONPATH": str(ROOT / "sdk/python/src"), "TASKKEEP_LOG": "trace"}
    server = serve("serve", "--config", "elsewhere/taskkeep.toml", env=env)
    server.http = httpx.Client(
        verify=ssl.create_default_context(cafile=certificate),
        headers={"Authorization": f"Bearer {key}"},
        timeout=PATIENCE,
        trust_env=False,
    )

    webhook = {
        "url": f"http://127.0.0.1:{receiver.server_port}/hush-path",
        "token": "hush-token",
        "authentication": {"scheme": "Bearer", "credentials": "hush-pass"},
    }
    task = server.send(message("buy"), taskPushNotificationConfig=webhook)
    assert state(task) == "auth-required"
    authorize = f"{server.url}/tasks/{task['id']}:authorize"
    server.http.post(authorize, json={"credential": "hush-card"}).raise_for_status()
    wait_for(lambda: "artifacts" in server.get(task) and "a webhook failed" in server.log)
    server.restart()
    receiver.down = False

    done = server.reach(task, "completed")
    assert done["artifacts"][-1]["parts"] == [{"text": "Paid with 9 characters"}]
    wait_for(lambda: "TASK_STATE_COMPLETED" in json.dumps(dict(receiver.events)))
    assert list(receiver.events) == list(range(1, len(receiver.events) + 1))

    trust = grpc.ssl_channel_credentials(certificate.read_bytes())
    address = server.url.removeprefix("https://")
    with grpc.secure_channel(address, trust, [("grpc.enable_http_proxy", 0)]) as channel:
        over_grpc = a2a_pb2_grpc.A2AServiceStub(channel).GetTask(
            a2a_pb2.GetTaskRequest(id=task["id"]),
            metadata=[("authorization", f"Bearer {key}")],
            timeout=PATIENCE,
        )
    assert over_grpc.status.state == a2a_pb2.TASK_STATE_COMPLETED
    for seen in (server.log, json.dumps([done, receiver.events])):
        assert "hush" not in seen and key not in seen
