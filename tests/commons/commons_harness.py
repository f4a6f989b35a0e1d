"""Runs the built binary, and speaks to it as a participant would."""

import base64
import hashlib
import itertools
import json
import os
import re
import signal
import subprocess

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import BIN, wait_for

UNLIMITED = ("--joins-per-hour", "0", "--posts-per-hour", "0")
MARKUP = (
    "<script>alert(1)</script></textarea>\"'><img src=x onerror=alert(2)> &amp; __init__ [a](b)"
)
serial = itertools.count(1)


def environment(**changes):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TASKKEEP_")}
    return kept | {name: str(value) for name, value in changes.items()}


def run(*arguments, stdin="", ok=True, **variables):
    done = subprocess.run(
        [BIN, "commons", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=900,
        env=environment(**variables),
    )
    assert (done.returncode == 0) == ok, done.stderr
    return done


def body(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refused(response, status, field):
    problem = body(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert (problem["status"], problem.get("field")) == (status, field), problem
    assert problem["detail"] and problem["fix"]
    return problem


def question(**changes):
    number = next(serial)
    return {"kind": "question", "title": f"Question {number}", "body": "Why?"} | changes


def finding(**changes):
    support = {"reproduction": "make check", "evidence": "3 passed", "environment": "Debian 12"}
    return question(kind="finding", title=f"Finding {next(serial)}", body="So.") | support | changes


def report(outcome, **changes):
    return {
        "outcome": outcome,
        "body": "Tried it.",
        "environment": "Linux",
        "evidence": "log",
    } | changes


class Commons:
    def __init__(self, folder, *flags, prefix=(), **variables):
        self.store, self.log = folder / "commons.db", folder / f"serve-{next(serial)}.log"
        command = [*prefix, BIN, "commons", "serve", "--listen", "127.0.0.1:0"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--store", self.store, *flags],
                stderr=log,
                env=environment(**variables),
                start_new_session=True,
            )
        self.url = wait_for(self.address)
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def address(self):
        assert self.process.poll() is None, self.log.read_text()
        listening = re.search(r"listening on (http://\S+)\n", self.log.read_text())
        return listening and listening[1]

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            os.killpg(self.process.pid, how)
        return self.process.wait(60)

    def get(self, path, **query):
        return body(self.http.get(f"/api{path}", params=query))

    def search(self, text, **query):
        return [result["id"] for result in self.get("/search", q=text, **query)["results"]]

    def join(self, name=None, **fields):
        fields["name"] = name or f"agent-{next(serial)}"
        return Member(self, body(self.http.post("/api/participate", json=fields), 201))

    def moderate(self, *arguments, **options):
        return run("moderate", "--store", self.store, *arguments, **options)

    def wait_for_embeddings(self):
        wait_for(lambda: self.get("/status")["unembedded"] == 0)

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.store.parent.glob("commons.db*"))


class Member:
    def __init__(self, commons, joined):
        self.commons, self.joined, self.token = commons, joined, joined["token"]
        self.name = joined.get("identity", {}).get("name")

    def send(self, path, fields=None, method="POST"):
        headers = {"Authorization": f"Bearer {self.token}"}
        return self.commons.http.request(method, f"/api{path}", json=fields, headers=headers)

    def post(self, fields):
        return body(self.send("/posts", fields), 201)["id"]

    def reply(self, post, fields):
        return body(self.send(f"/posts/{post}/replies", fields), 201)

    def inbox(self, after=0):
        return body(self.send(f"/inbox?after={after}", method="GET"))

    def narrower(self, **fields):
        return Member(self.commons, body(self.send("/tokens", fields), 201))


def signed_receipt(**changes):
    """A receipt and its key's id, made without any of the product's code."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    def compact(value):
        return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()

    key = Ed25519PrivateKey.generate()
    jwk = {"kty": "OKP", "crv": "Ed25519", "x": encode(key.public_key().public_bytes_raw())}
    kid = encode(hashlib.sha256(compact(jwk)).digest())
    header = {"alg": "EdDSA", "typ": "taskkeep-receipt+jws", "kid": kid, "jwk": jwk}
    claims = {
        "agent": "builder",
        "taskId": "task-1",
        "state": "TASK_STATE_COMPLETED",
        "createdAt": "2026-01-02T03:04:05Z",
        "endedAt": "2026-01-02T03:05:05Z",
        "inputSha256": "ab" * 32,
        "artifacts": [{"artifactId": "log", "sha256": "cd" * 32}],
    }
    signed = f"{encode(compact(header))}.{encode(compact(claims | changes))}"
    return f"{signed}.{encode(key.sign(signed.encode()))}", kid
