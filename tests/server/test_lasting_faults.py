"""Faults that do not pass by themselves cost no task but the one that they hit."""

import os
import signal
import subprocess
from contextlib import closing

import httpx
import pytest
from moves import (
    ASK,
    COMPLETE,
    DIE,
    answer,
    checkpoint,
    chunk,
    config,
    gate,
    heard,
    open_gate,
    outputs,
    script,
)

from harness import BIN, PATIENCE, RpcError, is_alive, open_tables, state, text, wait_for


def begin(server, *moves, **later):
    return server.send(script(*moves, **later), returnImmediately=True)


def pid_of(server, task):
    return wait_for(lambda: heard(server, task=task))[-1]["pid"]


def test_a_deaf_process_is_replaced_and_keeps_the_turns_that_are_wanted(server):
    blocker = begin(server, ["block", "gate"], gate(), COMPLETE)
    deaf = pid_of(server, blocker)
    wait_for(lambda: "does not answer" in server.log)
    later = server.send(script(COMPLETE))
    assert state(later) == "completed" and pid_of(server, later) != deaf

    open_gate(server)
    server.reach(blocker, "completed")
    assert len(heard(server, task=blocker)) == 1
    wait_for(lambda: not is_alive(deaf))


def test_a_deaf_process_that_ignores_a_cancel_is_ended_at_no_cost_to_its_other_turns(serve):
    server = serve(config=config("max_attempts = 1"))
    neighbour = begin(server, gate("never"), start_2=[COMPLETE])
    blocker = begin(server, ["block", "never"])
    deaf = pid_of(server, blocker)
    wait_for(lambda: "does not answer" in server.log)
    server.call("CancelTask", id=blocker["id"])
    assert state(server.reach(neighbour, "completed", "failed")) == "completed"
    wait_for(lambda: not is_alive(deaf))


def test_after_one_death_every_turn_goes_back_to_one_process(server):
    tasks = [begin(server, gate(), COMPLETE) for _ in range(20)]
    wait_for(lambda: len(heard(server)) == 20)
    os.kill(pid_of(server, tasks[0]), signal.SIGKILL)
    wait_for(lambda: len(heard(server)) == 40)
    assert len({turn["pid"] for turn in heard(server)[20:]}) == 1


def test_a_turn_that_kills_its_process_is_found_with_four_more_processes(serve):
    server, most = serve(config=config("max_attempts = 1")), 0
    tasks = [begin(server, gate(), COMPLETE) for _ in range(40)]
    wait_for(lambda: len(heard(server)) == 40)
    killer = begin(server, DIE, start_2=[gate("all back"), DIE])
    wait_for(lambda: sum(turn["attempt"] == 2 for turn in heard(server)) == 41)
    open_gate(server, "all back")

    def is_found():
        nonlocal most
        most = max(most, sum(map(is_alive, {turn["pid"] for turn in heard(server)})))
        if len(heard(server, task=killer)) >= 3:
            open_gate(server)
        return state(server.get(killer)) == "failed"

    wait_for(is_found)
    assert {state(server.reach(task, "completed", "failed")) for task in tasks} == {"completed"}
    assert most <= 5
    assert len({turn["pid"] for turn in heard(server) if turn["attempt"] == 3}) > 1


def test_a_turn_loses_no_time_to_a_neighbour_that_blocks_their_process(serve):
    server = serve(config=config('max_attempts = 1\nturn_timeout = "4s"'))
    blocker = begin(server, ["block", "never"])
    wait_for(lambda: heard(server, task=blocker) and (server.folder / "blocked").exists())
    later = [begin(server, COMPLETE) for _ in range(3)]
    assert {state(server.reach(task, "completed", "failed")) for task in later} == {"completed"}
    assert "timed out" in text(server.reach(blocker, "failed")["status"]["message"])


def test_work_waits_for_an_agent_that_cannot_start_even_through_a_restart(server):
    paused = server.send(script(ASK, answer=[COMPLETE]))
    card = server.http.get(f"{server.url}/.well-known/agent-card.json").json()
    (server.folder / "broken").touch()
    server.restart()
    assert "cannot start the agent, so its tasks wait" in server.log
    assert server.http.get(f"{server.url}/.well-known/agent-card.json").json() == card
    assert server.http.get(f"{server.url}/readyz").status_code == 503
    assert 'taskkeep_agent_up{agent="puppet"} 0' in server.http.get(f"{server.url}/metrics").text
    tasks = [begin(server, COMPLETE) for _ in range(20)]
    tasks.append(server.send(answer(paused), returnImmediately=True))
    wait_for(lambda: server.log.count("cannot restart the agent") >= 3)
    assert "taskkeep_agent_restarts_total{" in server.http.get(f"{server.url}/metrics").text
    for task in tasks:
        assert "cannot start just now" in text(server.get(task)["status"]["message"])

    (server.folder / "broken").unlink()
    assert {state(server.reach(task, "completed", "failed")) for task in tasks} == {"completed"}
    assert {turn["attempt"] for turn in heard(server)} == {1}
    assert server.http.get(f"{server.url}/readyz").status_code == 200


def test_a_node_whose_agent_cannot_start_claims_nothing(serve, postgres, tmp_path):
    (tmp_path / "secret").write_text("s" * 32)
    top = f'store = "{postgres.new_database()}"\nsecret_file = "secret"'
    healthy = serve(config=config("max_attempts = 1\nslots = 1", top))
    (tmp_path / "broken").touch()
    broken = serve()
    tasks = [begin(node, COMPLETE) for node in [healthy, broken] * 20]
    assert {state(broken.reach(task, "completed", "failed")) for task in tasks} == {"completed"}
    assert len(heard(healthy)) == 40


def test_a_failed_task_keeps_its_steps_and_checkpoint_but_no_credential(server):
    step = {"type": "step", "name": "pay", "value": 1, "request": 1}
    needs = {"type": "need_auth", "text": "Who?"}
    task = server.send(script(needs, authorized=[step, checkpoint(1), {"type": "fail"}]))
    server.http.post(f"{server.url}/tasks/{task['id']}:authorize", json={"credential": "c"})
    server.reach(task, "failed")
    server.send(script(step, checkpoint(1), COMPLETE))
    kept = sql(server, "SELECT name FROM variables ORDER BY name")
    assert kept == [("checkpoint",), ('turn/step/"pay"',)]


def test_a_server_that_keeps_dying_spends_no_attempt_of_an_agent_in_a_process(serve):
    server = serve(config=config("max_attempts = 1"))
    task = begin(server, gate(), COMPLETE)
    for attempt in range(1, 5):
        wait_for(lambda attempt=attempt: len(heard(server)) == attempt)
        server.restart()
    open_gate(server)
    assert state(server.reach(task, "completed", "failed")) == "completed"


def test_a_turn_is_put_off_with_its_steps_and_types_until_retry_for_is_over(serve):
    server = serve(config=config('max_attempts = 1\nretry_for = "1h"'))
    step = {"type": "step", "name": "pay", "value": [1], "types": "tuple", "request": 1}
    saved = {"type": "checkpoint", "state": "x", "types": {"a": 1}, "request": 1}

    def later(after):
        return {"type": "fail", "text": "Busy.", "retry": True, "after": after}

    moves = {"start_2": [later(0.01)], "start_3": [later(0)], "start_4": [later(3601)]}
    task = server.send(script(step, saved, later(0.01), **moves))
    assert text(task["status"]["message"]).startswith("Busy. It cannot be retried within")
    last = heard(server)[-1]
    assert (last["attempt"], last["checkpointTypes"]) == (4, {"a": 1})
    assert last["steps"] == {"pay": {"value": [1], "types": "tuple"}}


def sql(server, statement):
    with closing(open_tables(server.folder / "taskkeep.db")) as db, db:
        return db.execute(statement).fetchall()


def test_a_change_that_the_store_will_never_take_fails_its_task_alone(server):
    sql(
        server,
        """CREATE TRIGGER picky BEFORE INSERT ON log
           WHEN instr(new.events, CAST('xbad"}]}' AS BLOB)) AND new.at & 255 > 2
           BEGIN SELECT raise(ABORT, 'never'); END""",
    )
    # It is too large for the journal, so the refusal comes before the client is told anything.
    refused = server.send(script(chunk("x" * 20_000 + "bad"), COMPLETE))
    assert state(refused) == "failed" and "cannot be stored" in text(refused["status"]["message"])
    assert outputs(server.send(script(chunk("good"), COMPLETE))) == {"out": "good"}


def test_a_failed_sync_of_the_file_stops_the_server_and_keeps_the_wal(server):
    log, path = server.folder / "strace.log", server.folder / "taskkeep.db"
    command = [
        "strace",
        "-f",
        "-P",
        path,
        "-etrace=fdatasync",
        "-einject=fdatasync:error=EIO:when=1",
    ]
    with log.open("w") as stderr:
        strace = subprocess.Popen([*command, "-p", str(server.process.pid)], stderr=stderr)
    done = []
    try:
        wait_for(lambda: "attached" in log.read_text(), "strace to attach")
        with pytest.raises((RpcError, httpx.TransportError)):
            for number in range(2000):
                done.append(server.send(script(chunk(f"{number} " * 9000), COMPLETE)))
        assert server.process.wait(PATIENCE) == 1
    finally:
        strace.terminate()
        strace.wait()
    assert "cannot sync the store's file" in server.log
    assert (server.folder / "taskkeep.db-wal").stat().st_size > 1000 * 2048
    server.start()
    assert [server.get(task) for task in done] == done


def test_a_store_that_has_been_emptied_is_refused(server):
    server.stop()
    (server.folder / "taskkeep.db").write_bytes(b"")
    done = subprocess.run(
        [BIN, "serve"], cwd=server.folder, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 1 and "is empty, though its secret" in done.stderr
