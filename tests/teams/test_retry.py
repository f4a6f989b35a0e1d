"""A failed task is run again, and takes over all that it had done."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from teamwork import Team, lines, program, said, spawn

from harness import message, state, text, wait_for

BUG = ["bug", "fixed"]


def retry(team, task):
    reply = (node := team.node).http.post(f"{node.url}/mate/tasks/{task['id']}:retry")
    assert reply.status_code == 200, reply.text
    return reply.json()


def paid(team):
    return Counter((team.folder / "ledger").read_text().split())


def paying(name, *moves):
    return ["step", name, ["pay", name], *moves]


def tree(team, task):
    node = team.node
    return node.http.get(f"{node.url}/console/api/tree", params={"id": task["id"]}).json()


def test_it_takes_over_the_turn_that_failed_and_the_failed_task_stays_as_it_is(team):
    team = team()
    seen = [["see", name] for name in ["idempotency_key", "reason", "metadata", "resumed"]]
    moves = [
        ["unless resumed", paying("a", ["see", "text"]), *seen[:1], ["save"]],
        paying("b", ["use", "m", 5], ["see", "reason"]),
        ["use", "m", 1],
        ["see", "attempt"],
        BUG,
        *seen,
        ["see", "checkpoint"],
        ["see", "history"],
    ]
    asked = team.run(["see", "reason"], ["ask", "Which?"], answer=moves)
    answer = message("That", taskId=asked["id"])
    failed = team.node.call("SendMessage", "mate/", message=answer, metadata={"n": 7})["task"]
    assert state(failed) == "failed"
    team.restart()

    again = team.reach(retry(team, failed))
    assert state(again) == "failed"
    team.open("fixed")
    with ThreadPoolExecutor(4) as pool:
        (_,) = {task["id"] for task in pool.map(lambda _: retry(team, again), range(4))}
    done = team.reach(retry(team, again))
    assert (state(done), done["contextId"]) == ("completed", "c")
    *written, (history,) = lines(done)
    key = [f"{failed['id']}-t2"]
    before, after = [["start"], ["That"], key, ["answer"], [1]], [key, ["answer"], [{"n": 7}]]
    assert written == [*before, *after, [True], [1]]
    assert list(map(text, done["history"])) == list(map(text, failed["history"][:3]))
    assert done["history"][0]["referenceTaskIds"] == [again["id"]]
    assert "referenceTaskIds" not in history[0]
    assert paid(team) == {"a": 1, "b": 1}
    assert [tree(team, task)["usage"] for task in [failed, done]] == [
        [{"model": "m", "inputTokens": 6, "outputTokens": 0, "cost": 0.06}],
        [],
    ]
    assert team.get(failed) == failed
    assert retry(team, failed)["id"] == again["id"]
    team.command("verify")


def test_finished_children_are_kept_and_canceled_ones_start_again(team):
    team = team()
    children = [
        spawn("done", ["pay", "done"], ["use", "m", 3], ["see", "reason"]),
        spawn("cut", ["gate", "slow"], ["pay", "cut"], ["use", "m", 4], ["see", "attempt"]),
        spawn("unwanted", ["pay", "unwanted"], ["ask", "Well?"]),
    ]
    later = [["cancel", "unwanted"], spawn("late", ["gate", "slow"], ["pay", "late"])]
    ending = [["gate", "go"], BUG, ["children"], ["results"]]
    task = team.send(program(*children, ["join"], children=[*later, *ending]))
    team.at("go")
    wait_for(lambda: len(team.tasks(status="TASK_STATE_COMPLETED")) == 1)
    team.open("go")
    failed = team.reach(task, "failed")
    team.open("fixed")
    again = retry(team, failed)
    team.open("slow")
    states, results = lines(team.reach(again, "completed"))
    assert [f"{key} {state}" for key, _, state in states] == [
        "done completed",
        "cut completed",
        "unwanted canceled",
        "late completed",
    ]
    assert results == ['["start"]\n', "[1]\n", "", ""]
    assert paid(team).items() >= {"done": 1, "unwanted": 1}.items()
    family = tree(team, again)
    assert sorted(node["inherited"] for node in family["nodes"]) == [False] * 3 + [True] * 2
    assert family["usage"][0]["inputTokens"] == 7


def test_a_failed_child_is_taken_over_as_its_completed_retry(team):
    team = team()
    after = [["children"], ["bug", "parent"], ["results"]]
    failed = team.run(spawn("c", paying("a"), BUG, ["see", "reason"]), ["join"], children=after)
    team.open("fixed")
    team.reach(retry(team, tree(team, failed)["nodes"][1]["task"]), "completed")
    team.open("parent")
    assert lines(team.reach(retry(team, failed))) == [[["c", "mate", "completed"]], ['["start"]\n']]
    assert paid(team) == {"a": 1}


def test_a_turn_that_had_a_credential_asks_for_it_again_and_keeps_its_place_in_line(team):
    team = team('conversation = "queue"')

    def authorize(task, credential):
        url = f"{team.node.url}/mate/tasks/{task['id']}:authorize"
        team.node.http.post(url, json={"credential": credential}).raise_for_status()

    seen = [["see", name] for name in ["credential", "reason", "idempotency_key"]]
    moves = program(["need auth", "Sign in"], authorized=[paying("a"), BUG, *seen])
    authorize(team.reach(failed := team.send(moves, contextId="c"), "auth-required"), "first")
    team.reach(failed, "failed")
    team.open("fixed")
    ahead = team.send(program(["gate", "ahead"]), contextId="c")
    again = retry(team, failed)
    assert (state(again), said(again)) == ("auth-required", "Sign in")
    authorize(again, "second")
    assert tree(team, again)["nodes"][0]["task"]["activity"] == "behind"
    team.open("ahead")
    assert lines(team.reach(again)) == [["second"], ["authorized"], [f"{failed['id']}-t2"]]
    assert (state(team.get(ahead)), paid(team)) == ("completed", {"a": 1})


def test_it_receives_the_same_messages_and_those_that_were_never_read(team):
    team = team("steering = true")
    moves = [["receive", 60], ["gate", "go"], BUG, ["receive", 0]]
    task = team.send(program(*moves))
    team.send("one", taskId=task["id"])
    team.at("go")
    team.send("two", taskId=task["id"])
    team.open("go")
    failed = team.reach(task, "failed")
    team.open("fixed")
    done = team.reach(retry(team, failed))
    assert lines(done) == [["one"], ["two"]]
    assert list(map(text, done["history"][1:])) == ["one", "two"]


@pytest.mark.parametrize("store", ["taskkeep.db"])
def test_a_pause_that_timed_out_is_asked_again(team):
    first = team('pause_timeout = "1ms"')
    moves = program(["see", "reason"], ["ask", "Which?"], answer=[["see", "text"]])
    failed = first.reach(first.send(moves), "failed")
    first.node.stop()
    team = team()
    again = retry(team, failed)
    assert (state(again), said(again)) == ("input-required", "Which?")
    question = {"inReplyTo": again["status"]["message"]["messageId"]}
    team.send("That", taskId=again["id"], metadata=question)
    assert lines(team.reach(again, "completed")) == [["start"], ["That"]]


@pytest.mark.parametrize("store", ["taskkeep.db"])
def test_large_content_outlasts_the_purge_of_the_failed_task(team):
    team = team()
    first = [["unless resumed", ["see", "text"], ["save"]], ["step", "a", ["see", "text"]]]
    request = json.dumps({**program(*first, BUG, ["ask", "Well?"]), "padding": "x" * 300_000})
    failed = team.reach(team.send(request))
    team.open("fixed")
    asking = team.reach(retry(team, failed))
    assert "Deleted 1 task" in team.command("purge", "--anonymous")
    assert lines(team.get(asking)) == [[request], [request]]
    team.command("verify")


@pytest.mark.parametrize("store", ["taskkeep.db"])
def test_an_upstream_retries_its_own_task(team, serve):
    team = team()
    front = f'store = "front.db"\n[[agent]]\nname = "mate"\nupstream = "{team.node.url}"'
    front = Team([serve(config=front)])
    failed = front.run(paying("a", ["see", "reason"]), BUG, ["see", "attempt"])
    again = front.reach(retry(front, failed), "failed")
    team.open("fixed")
    assert lines(front.reach(retry(front, again), "completed")) == [["start"], [1]]
    assert paid(team) == {"a": 1}
