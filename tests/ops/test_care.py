"""`backup`, `verify`, `export`, `purge` and `retain`, each beside a live server."""

import os
import resource
import signal
import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from operating import ALLOW_WEBHOOKS, KEYS, Store, acting_as, exported, receiver, taskkeep

from harness import BIN, RpcError, state, wait_for
from server.moves import ASK, COMPLETE, answer, chunk, config, gate, outputs, script

HYBRID = 'style = "hybrid"\n'
REPLY = {"type": "reply", "text": "Hello"}
NOTE = {"type": "status", "text": "Still at it"}


def exists(server, task):
    try:
        return bool(server.get(task))
    except RpcError as error:
        assert error.code == -32001
        return False


def test_a_backup_under_load_restores_verifies_and_its_pauses_go_on(serve, tmp_path):
    server = serve(config=config())
    paused = [server.send(script(ASK, answer=[chunk("after"), COMPLETE])) for _ in range(3)]
    done, stop = [], threading.Event()

    def load():
        while not stop.is_set():
            done.append(server.send(script(["repeat", 20, chunk("x")], COMPLETE)))

    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(load) for _ in range(4)]
        try:
            wait_for(lambda: len(done) > 30)
            before = list(done)
            taskkeep(tmp_path, "backup", "copy.db")
            taskkeep(tmp_path, "verify")
        finally:
            stop.set()
        for each in loads:
            each.result()
    server.kill()

    for name in ["copy.db", "copy.db.secret"]:
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    assert "Nothing is damaged" in taskkeep(tmp_path, "verify", "--store", "copy.db").stdout
    restored = serve("serve", "--store", "copy.db")
    assert [restored.get(task) for task in before] == before
    for task in paused:
        assert outputs(restored.send(answer(task))) == {"out": "after"}


def test_a_backup_overwrites_nothing_and_leaves_no_half(serve, tmp_path):
    server = serve(config=config())
    server.send(script(chunk("x" * 500_000), COMPLETE))
    backups = tmp_path / "backups"
    backups.mkdir()
    for name in ["a.db", "b.db.secret", "c.db-wal"]:
        (backups / name).write_text("mine")
        refusal = taskkeep(tmp_path, "backup", f"backups/{name[:4]}", status=1)
        assert f"{name} exists" in refusal.stderr
        assert (backups / name).read_text() == "mine"
        (backups / name).unlink()

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    command = [BIN, "backup", "backups/a.db"]
    full = subprocess.run(command, cwd=tmp_path, preexec_fn=small_disk, capture_output=True)
    assert (full.returncode, b"no backup was made" in full.stderr) == (1, True)
    lost = taskkeep(tmp_path, *command[1:], "--secret-file", "lost", status=1)
    assert "secret in lost" in lost.stderr
    assert os.listdir(backups) == []


@pytest.mark.parametrize(
    "command", [["backup", "b"], ["verify"], ["export"], ["purge", "--anonymous"]]
)
def test_a_store_that_is_not_there_is_not_made(tmp_path, command):
    assert "there is no store at taskkeep.db" in taskkeep(tmp_path, *command, status=1).stderr
    assert os.listdir(tmp_path) == []


def test_verify_names_each_damaged_task_and_export_saves_the_rest(serve, store, tmp_path):
    server = serve(config=config(top=store.top))
    # A long request has a page of the log to itself.
    asks = (script(ASK, answer=[COMPLETE], padding="x" * 2000) for _ in range(4))
    sound, garbled, cut, relabeled = map(server.send, asks)
    server.send(answer(cut))
    noisy = server.send(script(["repeat", 2000, NOTE], chunk("right"), COMPLETE))
    wait_for(lambda: server.get(noisy) and store.sql("SELECT count(*) FROM snapshots") == "1")
    assert "Checked 5 tasks" in taskkeep(tmp_path, "verify").stdout

    def rewritten(table, column, where, address, change):
        """As a bug would write it: wrong, and with a sound checksum."""
        in_hex = f"encode({column}, 'hex')" if store.postgres else f"hex({column})"
        old = bytes.fromhex(store.sql(f"SELECT {in_hex} FROM {table} WHERE {where}"))
        new = change(old[:-5]) + b"\0"
        new = (new + zlib.crc32(address.encode() + new).to_bytes(4, "little")).hex()
        value = f"decode('{new}', 'hex')" if store.postgres else f"x'{new}'"
        store.sql(f"UPDATE {table} SET {column} = {value} WHERE {where}")

    blob = "bytea" if store.postgres else "BLOB"
    first = "last = 2" if store.postgres else "at & 255 = 2"
    store.sql(f"UPDATE log SET events = CAST('[oops' AS {blob}) WHERE {store.log_of(garbled)}")
    store.sql(f"DELETE FROM log WHERE {store.log_of(cut)} AND {first}")
    row = f"id = '{relabeled['id']}'"
    store.sql(f"UPDATE tasks SET state = 3 WHERE {row}")
    numbers = store.sql(f"SELECT created || ' 3 ' || updated || ' ' || seq FROM tasks WHERE {row}")
    record = f"record {relabeled['id']}  puppet {relabeled['contextId']} {numbers}"
    rewritten("tasks", "progress", row, record, lambda body: body)
    snapshot = f"snapshot {noisy['id']} {store.sql('SELECT seq FROM snapshots')} true"
    rewritten("snapshots", "body", "true", snapshot, lambda body: body.replace(b"right", b"wrong"))

    report = taskkeep(tmp_path, "verify", status=1).stdout
    assert f'{garbled["id"]}: event 2 of task "{garbled["id"]}" fails its checksum' in report
    assert f'{cut["id"]}: the log of task "{cut["id"]}" goes from event 0 to event 3' in report
    assert f"{relabeled['id']}: it is recorded as completed, but its log says input-" in report
    assert f"{noisy['id']}: its snapshot differs" in report
    assert "counts by owner, agent and state are wrong" in report
    assert sound["id"] not in report
    partial = taskkeep(tmp_path, "export", status=1)
    assert sound["id"] in partial.stdout and "left out 2 damaged" in partial.stderr


def test_verify_names_the_tasks_on_a_damaged_page(serve, tmp_path):
    server = serve(config=config())
    tasks = [server.send(script(COMPLETE)) for _ in range(3)]
    server.stop()
    page = int(Store(tmp_path).sql("SELECT rootpage FROM sqlite_schema WHERE name = 'tasks'"))
    size = int(Store(tmp_path).sql("PRAGMA page_size"))
    with (tmp_path / "taskkeep.db").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    done = taskkeep(tmp_path, "verify", status=1)
    assert all(task["id"] in done.stdout for task in tasks)
    assert "in 3 tasks" in done.stderr


def test_export_gives_what_clients_see(serve, store, tmp_path):
    server = acting_as(serve(config=config(HYBRID + KEYS, store.top)), "alice")
    tasks = [server.send(script(chunk("é\u2028\0"), COMPLETE)), server.send(script(ASK))]
    reply = acting_as(server, "bob").send(script(REPLY))
    printed = taskkeep(tmp_path, "export", "--owner", "alice").stdout
    assert printed.count("\n") == 2
    lines = exported(tmp_path)
    assert [line.get("task") for line in lines] == [*tasks, None]
    assert [line["owner"] for line in lines] == ["alice", "alice", "bob"]
    assert lines[2]["exchange"][1] == reply
    assert exported(tmp_path, "--context", tasks[1]["contextId"]) == [lines[1]]
    assert exported(tmp_path, "--older-than", "1h") == []


def test_purge_deletes_only_what_is_named_and_has_ended(serve, store, tmp_path):
    server = acting_as(serve(config=config(HYBRID + KEYS, store.top)), "alice")
    talk = {"contextId": "talk"}
    request = script(COMPLETE, fields=talk)
    in_talk, elsewhere = server.send(request), server.send(script({"type": "fail"}))
    server.send(script(REPLY, fields=talk))
    paused = server.send(script(ASK, answer=[COMPLETE], fields=talk))
    running = server.send(script(chunk("x"), gate()), returnImmediately=True)
    bobs = acting_as(server, "bob").send(script(COMPLETE, fields=talk))
    acting_as(server, "alice")

    def purge(*arguments):
        return taskkeep(tmp_path, "purge", *arguments).stdout

    assert "Deleted 0 tasks and 0 plain" in purge("--older-than", "1h")
    assert "Deleted 0 tasks and 0 plain" in purge("--anonymous")
    assert "Would delete 3 tasks and 1 plain" in purge("--older-than", "1ms", "--dry-run")
    assert len(exported(tmp_path)) == 6
    assert "Deleted 1 task and 1 plain" in purge("--owner", "alice", "--context", "talk")
    assert not exists(server, in_talk) and exists(server, elsewhere)
    assert "Kept 2 unfinished tasks" in purge("--owner", "alice")
    left = [line["task"]["id"] for line in exported(tmp_path)]
    assert left == [paused["id"], running["id"], bobs["id"]]
    assert server.call("ListTasks")["totalSize"] == 2
    assert server.send(request)["id"] != in_talk["id"]
    assert state(server.send(answer(paused))) == "completed"
    taskkeep(tmp_path, "verify")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--dry-run"],
        ["--older-than", "90"],
        ["--older-than", "0d"],
        ["--older-than=-1d"],
        ["--older-than", ""],
        ["--owner", ""],
        ["--context", "", "--older-than", "1ms"],
    ],
)
def test_a_filter_that_cannot_be_read_is_refused(tmp_path, arguments):
    done = subprocess.run([BIN, "purge", *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0 and "--" in done.stderr and "no store" not in done.stderr


def test_purged_content_leaves_the_file(serve, tmp_path):
    server = serve(config=config())

    def work(number):
        word, context = ("kept", "other") if number % 5 == 0 else ("classified", "secret")
        text = f"{word} " * (number % 97)
        ask = {**ASK, "checkpoint": text}
        task = server.send(
            script(chunk(text), ask, answer=[COMPLETE], fields={"contextId": context})
        )
        server.send(answer(task, text))

    def files():
        return b"".join(path.read_bytes() for path in tmp_path.glob("taskkeep.db*"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(330)))
    assert b"classified" in files()
    assert "Deleted 264 tasks" in taskkeep(tmp_path, "purge", "--context", "secret").stdout
    assert files().count(b"classified") == 0
    assert len(files()) < 500_000
    assert state(server.send(script(COMPLETE))) == "completed"
    taskkeep(tmp_path, "verify")


def test_purge_sweeps_the_digests_of_what_is_gone(serve, tmp_path):
    server, store = serve(config=config()), Store(tmp_path)
    kept = script(COMPLETE)
    first = server.send(kept)
    server.send(script(COMPLETE, fields={"contextId": "old"}))
    server.stop()
    store.sql("INSERT INTO requests SELECT digest, target, seq FROM new_requests")
    store.sql("DELETE FROM new_requests")
    taskkeep(tmp_path, "purge", "--context", "old")
    assert store.sql("SELECT count(*) FROM requests") == "1"
    assert server.start().send(kept) == first


def test_retain_spares_the_unfinished_and_what_owes_a_webhook(serve, store, tmp_path):
    server = serve(config=config(HYBRID + ALLOW_WEBHOOKS, store.top))
    with receiver() as hook:
        hook.status = 500
        owing = server.send(script(COMPLETE), taskPushNotificationConfig={"url": hook.url})
        paused = server.send(script(ASK))
        server.send(script(REPLY))
        ended = server.send(script(chunk("expired " * 5000), COMPLETE))
        server.kill()
        server = serve(config=config(HYBRID + ALLOW_WEBHOOKS, store.top + 'retain = "1s"'))
        wait_for(lambda: len(exported(tmp_path)) == 2)
        assert [exists(server, task) for task in (owing, paused, ended)] == [True, True, False]
        hook.status = 200
        wait_for(lambda: not exists(server, owing))
        assert b"TASK_STATE_COMPLETED" in hook.bodies[-1]
    assert exists(server, paused)
    wait_for(lambda: not any(b"expired" in it.read_bytes() for it in tmp_path.glob("taskkeep.db*")))


def test_a_retention_with_no_unit_is_refused(tmp_path):
    (tmp_path / "taskkeep.toml").write_text(config(top="retain = 90"))
    assert "line 1: retain" in taskkeep(tmp_path, "serve", status=1).stderr


def test_a_damaged_record_stops_nothing_else_and_can_be_purged(serve, store, tmp_path):
    server = serve(config=config(top=store.top))
    nap = {"type": "wait", "seconds": 3600}
    ended, hit, other = (
        server.send(script(move, timer=[COMPLETE]), returnImmediately=True)
        for move in [COMPLETE, nap, nap]
    )
    wait_for(lambda: store.sql("SELECT count(*) FROM entries") == "2")
    store.sql(f"UPDATE tasks SET created = created + 1 WHERE id = '{hit['id']}'")
    store.sql(f"UPDATE {'queue' if store.postgres else 'tasks'} SET due = 1 WHERE due > 0")
    server.restart()
    wait_for(lambda: hit["id"] in server.log)
    server.reach(other, "completed")

    listed, token = [], None
    while token != "":
        page = server.call("ListTasks", pageSize=1, pageToken=token)
        listed, token = listed + page["tasks"], page["nextPageToken"]
    assert {task["id"] for task in listed} == {ended["id"], other["id"]}
    rows = server.http.get(f"{server.url}/console/api/tasks").json()
    assert [row["task"]["id"] for row in rows if row["task"]["activity"] == "damaged"] == [
        hit["id"]
    ]
    assert "Would delete 1 task" in taskkeep(tmp_path, "purge", "--damaged", "--dry-run").stdout
    assert "Deleted 2 tasks" in taskkeep(tmp_path, "purge", "--anonymous").stdout
    assert "Deleted 1 task" in taskkeep(tmp_path, "purge", "--damaged").stdout
    assert "Checked 0 tasks" in taskkeep(tmp_path, "verify").stdout
