"""SIGHUP: new code, agents, keys, certificates and limits, with no work dropped."""

import itertools
import os
import pty
import signal
import socket
import ssl
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from deploying import SDK, agent, ask, deploy, ledger, reload, said, start_slow_step
from operating import ALLOW_WEBHOOKS, KEYS, acting_as, bearer, receiver

from commons.tls_proxy import self_signed
from harness import BIN, PATIENCE, RpcError, is_alive, message, state, text, wait_for


@pytest.fixture
def shop(serve, tmp_path):
    deploy(tmp_path)
    return lambda config=None: serve(config=config or agent(), env=SDK)


def test_ten_reloads_under_load_refuse_nothing_and_repeat_no_step(shop, store, tmp_path):
    server, done, orders = shop(store.top + agent()), threading.Event(), itertools.count()
    slow = start_slow_step(server)

    def load():
        count = 0
        while not done.wait(0.02):
            assert state(server.send(message(f"order {next(orders)}"))) == "completed"
            assert server.http.get(f"{server.url}/readyz").status_code == 200
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(load) for _ in range(3)]
        try:
            for version in range(2, 12):
                deploy(tmp_path, version, broken=version == 6)
                problem = reload(server)
                assert (problem is None) == (version != 6), problem
                serving = 5 if version == 6 else version
                assert ask(server, f"probe {version}") == f"{serving} since {serving}"
        finally:
            done.set()
        sent = sum(client.result() for client in clients)
    assert "No module named 'missing_module'" in server.log

    (tmp_path / "gate").touch()
    assert said(server.reach(slow, "completed")) == "1 since 1"
    paid = ledger(tmp_path)
    assert set(Counter(order for order, _ in paid).values()) == {1}
    assert len(paid) == sent + 11
    processes = {pid for _, pid in paid}
    wait_for(lambda: sum(map(is_alive, processes)) == 1, "the old processes to end")
    metrics = server.http.get(f"{server.url}/metrics").text
    assert 'taskkeep_reloads_total{outcome="done"} 9' in metrics


def test_agents_come_and_go_and_a_removed_one_finishes_its_turn(shop, tmp_path):
    server = shop()
    slow = start_slow_step(server)
    words = '[[agent]]\nname = "words"\ncommand = ["wc", "-w"]\n'
    with server.stream("SubscribeToTask", id=slow["id"]) as events:
        assert reload(server, words) is None
        assert text(server.send(message("a b c"))["artifacts"][0]).strip() == "3"
        assert 'unfinished tasks of the agent "shop" (1)' in server.log
        (tmp_path / "gate").touch()
        assert state(list(events)[-1][1]["statusUpdate"]) == "completed"
    assert server.http.get(f"{server.url}/shop/tasks").status_code == 404
    wait_for(lambda: not is_alive(dict(ledger(tmp_path))["slow"]), "its process to end")


def test_slots_count_the_old_turns_and_waiting_work_goes_to_the_new_code(shop, tmp_path):
    server = shop(agent('slots = 1\nstyle = "hybrid"'))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, server, "slow")
        wait_for(lambda: ledger(tmp_path), "the slow step")
        waiting = pool.submit(ask, server, "waiting")
        deploy(tmp_path, 2)
        assert reload(server, agent("slots = 1")) is None
        queued = server.send(message("queued"), returnImmediately=True)
        assert [order for order, _ in ledger(tmp_path)] == ["slow"]
        assert state(server.get(queued)) == "submitted"
        (tmp_path / "gate").touch()
        assert (slow.result(), waiting.result()) == ("1 since 1", "2 since 2")
    assert said(server.reach(queued, "completed")) == "2 since 2"


def test_an_old_turn_is_canceled_or_shut_down_like_any_other(shop, tmp_path):
    server = shop('shutdown_grace = "100ms"\n' + agent())
    canceled, resumed = start_slow_step(server, "slow 1"), start_slow_step(server, "slow 2")
    deploy(tmp_path, 2)
    assert reload(server) is None
    assert state(server.call("CancelTask", id=canceled["id"])) == "canceled"
    assert server.stop() == 0
    (tmp_path / "gate").touch()
    assert said(server.start().reach(resumed, "completed")) == "2 since 1"


def test_keys_limits_and_webhook_rules_change(shop):
    server = acting_as(shop(agent(KEYS)), "alice")
    listing = lambda owner: server.http.get(f"{server.url}/tasks", headers=bearer(owner))  # noqa: E731
    with receiver() as hook:
        pushed = {"taskPushNotificationConfig": {"url": hook.url}}
        with pytest.raises(RpcError, match=r"push\.allow"):
            server.send(message("one"), **pushed)
        assert listing("bob").status_code == 200
        without_bob = "".join(f"[[{key}" for key in KEYS.split("[[")[1:] if "bob" not in key)
        more = f"{without_bob}{ALLOW_WEBHOOKS}[limits]\nbody_bytes = 1000\n"
        assert reload(server, agent(more)) is None
        assert (listing("bob").status_code, listing("alice").status_code) == (401, 200)
        with pytest.raises(RpcError, match="1000 bytes"):
            server.send(message("x" * 1000))
        server.send(message("two"), **pushed)
        wait_for(lambda: hook.bodies, "the webhook")


def test_open_streams_still_count_after_a_reload(shop):
    server = shop(agent("[limits]\nopen_streams = 1"))
    slow = start_slow_step(server)
    with server.stream("SubscribeToTask", id=slow["id"]):
        assert reload(server) is None
        with pytest.raises(RpcError, match="open_streams"):
            server.send(message("one too many"))


def test_a_new_certificate_is_served_and_a_bad_one_is_not(serve, tmp_path):
    def served():
        host, port = server.url.removeprefix("https://").split(":")
        return ssl.get_server_certificate((host, int(port)), timeout=PATIENCE)

    pem = tmp_path / "own.pem"
    self_signed(pem)
    tls = '[tls]\ncert = "own.pem"\nkey = "own.pem"\n'
    server = serve(config=f'{tls}[[agent]]\nname = "cat"\ncommand = ["cat"]')
    first = served()
    self_signed(pem)
    assert reload(server) is None
    second = served()
    assert second != first and second in pem.read_text()
    pem.write_text("half a file")
    assert "holds no PEM certificate" in reload(server)
    assert served() == second


def test_a_broken_config_changes_nothing_and_a_fixed_key_is_named(shop, tmp_path):
    server = shop()
    deploy(tmp_path, 2)
    for config, cause in [
        (agent("slot = 1"), "taskkeep.toml, line 5: agent[0].slot: unknown field"),
        (agent('env_file = "gone"'), "`env_file`: cannot read gone"),
        (agent() + agent(name="other", command=["nowhere"]), 'cannot find the command "nowhere"'),
        (agent('[cors]\norigins = ["*"]'), "would let any web page"),
        ("", "there is no agent to serve"),
    ]:
        assert cause in reload(server, config)
        assert ask(server, "order") == "1 since 1"

    fixed = 'listen = "127.0.0.1:1"\nstore = "other.db"\nsecret_file = "other"\nlease = "1m"\n'
    tables = '[limits]\nmemory = "2GiB"\n[tls]\ncert = "a"\nkey = "b"'
    assert reload(server, fixed + agent(tables)) is None
    for key in ["store", "secret_file", "lease", "limits.memory", "tls"]:
        assert f"`{key}` takes effect only after a restart" in server.log
    assert ask(server, "order") == "2 since 2"
    assert not (tmp_path / "other.db").exists()


def test_a_schedule_starts_and_stops(shop, tmp_path):
    every_second = '[[agent.schedule]]\ncron = "* * * * * *"\ntext = "{}"'.format
    server = shop(agent(every_second("tick")))
    wait_for(lambda: ledger(tmp_path), "a firing")
    assert reload(server, agent(every_second("tock"))) is None
    orders = lambda: [order for order, _ in ledger(tmp_path)]  # noqa: E731
    wait_for(lambda: orders()[-3:] == ["tock"] * 3, "the new schedule alone")


def test_the_server_stops_with_its_terminal_and_names_a_new_address(tmp_path):
    config = 'listen = "127.0.0.1:0"\n[[agent]]\nname = "cat"\ncommand = ["cat"]\n'
    (tmp_path / "taskkeep.toml").write_text(config)
    terminal, its_end = pty.openpty()
    process = subprocess.Popen([BIN, "serve"], cwd=tmp_path, stderr=its_end)
    os.close(its_end)
    try:
        with open(terminal, errors="replace") as screen:
            port = int(screen.readline().rsplit(":", 1)[1])
            (tmp_path / "taskkeep.toml").write_text(config.replace(":0", ":1"))
            process.send_signal(signal.SIGHUP)
            shown = "".join(itertools.takewhile(lambda line: "reloaded" not in line, screen))
            assert "`listen` takes effect only after a restart" in shown
            socket.create_connection(("127.0.0.1", port)).close()
        process.send_signal(signal.SIGHUP)
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
