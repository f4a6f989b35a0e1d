"""A receipt is fetched from the server, and checked without it."""

import json

import httpx
from client_rig import JSONL_AGENT


def test_a_receipt_holds_offline_and_shows_any_change(user, serving, taskkeep_server):
    server = serving(JSONL_AGENT)
    user.run("send", server.url, "ask Who?", status=6)
    assert "only a finished task has a receipt" in user.error("receipt", "get", "last")
    user.run("reply", "last", "Acme")
    task, jws = user.last(), user.run("receipt", "get", "last").stdout.decode().strip()
    keys, other_keys = (
        httpx.get(f"{s.url}/.well-known/jwks.json") for s in (server, taskkeep_server)
    )
    files = {
        "receipt": f"\ufeff{jws}\r\n",
        "receipt.json": json.dumps(user.json("receipt", "get", "last")[0]),
        "task.json": json.dumps(task, indent=2, sort_keys=True),
        "changed.json": json.dumps(task).replace("for Acme", "for Apex"),
        "keys.json": keys.text,
        "other.json": other_keys.text,
    }
    for name, text in files.items():
        (user.folder / name).write_text(text)
    server.kill()

    check, kid = ["receipt", "check"], keys.json()["keys"][0]["kid"]
    bare = user.run(*check, jws).stdout.decode()
    assert "not pinned" in bare
    assert "not checked" in bare
    for receipt, key in [("receipt", "keys.json"), ("receipt.json", kid)]:
        (report,) = user.json(*check, receipt, "--task", "task.json", "--key", key)
        assert (report["receipt"]["taskId"], report["kid"]) == (task["id"], kid)

    assert 'the artifact "out"' in user.error(*check, "receipt", "--task", "changed.json")
    assert "holds no task" in user.error(*check, "receipt", "--task", "keys.json")
    assert f"signed by the key {kid}" in user.error(*check, "receipt", "--key", "other.json")
    assert "not a taskkeep receipt" in user.error(*check, "task.json")
    forged = jws[:-9] + ("A" if jws[-9] != "A" else "B") + jws[-8:]
    assert "signature does not match" in user.error(*check, "-", stdin=forged.encode())


def test_another_server_has_no_receipts(user, sdk_server):
    user.run("send", sdk_server.url, "echo x")
    assert "the server gave no receipt" in user.error("receipt", "get", "last")
