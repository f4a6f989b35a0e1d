"""An agent's versions, and its earlier names."""

import pytest
from deploying import SDK, agent, ask, deploy, ledger, reload, said, start_slow_step
from operating import taskkeep

from harness import RpcError, message, state

QUEUE = 'conversation = "queue"\n'
RENAMED = agent(f'{QUEUE}formerly = ["shop"]', name="store")


def test_a_task_records_the_version_of_each_turn(serve, tmp_path):
    deploy(tmp_path, "1.0")
    server = serve(config=agent(), env=SDK)
    task = server.send(message("ask"))
    for version in ["2.0", "2.0", "1.0"]:
        deploy(tmp_path, version)
        assert reload(server) is None
        assert ask(server, "ask", taskId=task["id"]) == "Which?"
    assert reload(server, agent('version = "3.0"')) is None
    assert ask(server, "order", taskId=task["id"]) == "1.0 since 1.0"
    assert ask(server, "order") == "1.0 since 3.0"

    story = server.http.get(f"{server.url}/console/api/task", params={"id": task["id"]}).json()
    later = [entry["version"] for entry in story["entries"] if entry["type"] == "version"]
    assert (story["task"]["startedVersion"], later) == ("1.0", ["2.0", "1.0", "3.0"])


def test_formerly_takes_over_tasks_contexts_and_resent_messages(serve, store, tmp_path):
    deploy(tmp_path)
    server = serve(config=store.top + agent(QUEUE + "slots = 1"), env=SDK)
    order = message("order")
    done, counted = server.send(order), server.send(message("count"))
    paused, doomed = server.send(message("ask")), server.send(message("ask"))
    slow = start_slow_step(server)
    queued = server.send(message("queued"), returnImmediately=True)

    assert reload(server, store.top + agent(QUEUE, name="store")) is None
    assert 'unfinished tasks of the agent "shop" (4)' in server.log
    with pytest.raises(RpcError, match="not"):
        server.get(paused)
    between = server.send(message("between"))

    assert reload(server, store.top + RENAMED) is None
    assert said(server.reach(queued, "completed", path="store")) == "1 since 1"
    (tmp_path / "gate").touch()
    server.reach(slow, "completed")
    assert server.send(order) == server.get(done, path="shop") == done
    assert ask(server, "count", contextId=counted["contextId"]) == "2"
    answered = server.send(message("answer", contextId=paused["contextId"]))
    assert (answered["id"], state(answered)) == (paused["id"], "completed")
    assert state(server.call("CancelTask", id=doomed["id"])) == "canceled"
    assert sorted(dict(ledger(tmp_path))) == sorted(order for order, _ in ledger(tmp_path))

    page, listed = {"nextPageToken": ""}, []
    while page["nextPageToken"] or not listed:
        page = server.call("ListTasks", pageSize=3, pageToken=page["nextPageToken"])
        listed += page["tasks"]
    assert page["totalSize"] == len({task["id"] for task in listed}) == len(listed) == 8
    assert listed.index(between) < listed.index(done)
    assert server.log.count("unfinished tasks") == 1


def test_a_server_says_at_start_what_is_stranded(serve, tmp_path):
    deploy(tmp_path)
    server = serve(config=agent() + agent(name="done"), env=SDK)
    server.send(message("ask"), "shop")
    server.send(message("order"), "done")
    (tmp_path / "taskkeep.toml").write_text(agent(name="store"))
    server.restart()
    (warning,) = [line for line in server.log.split("\n") if "unfinished" in line]
    assert 'formerly = ["shop"]' in warning


def test_a_name_belongs_to_one_agent(tmp_path):
    cat = '[[agent]]\nname = "{}"\ncommand = ["cat"]\nformerly = {}\n'.format
    for config in [cat("a", ["b"]) + cat("b", []), cat("a", ["c"]) + cat("b", ["c"])]:
        (tmp_path / "taskkeep.toml").write_text(config)
        refusal = taskkeep(tmp_path, "serve", "--listen", "127.0.0.1:0", status=1).stderr
        assert "`formerly` has" in refusal and "already a name" in refusal
