"""The console's API finds tasks, contexts and failing webhooks."""

from operating import ALLOW_WEBHOOKS, KEYS, acting_as, api, receiver, taskkeep

from harness import wait_for
from server.moves import COMPLETE, config, script

REPLY = {"type": "reply", "text": "Hello"}


def saying(words, move=COMPLETE, **fields):
    request = script(move, fields=fields)
    request["parts"].append({"text": words})
    return request


def test_tasks_are_found_by_their_words_and_ids_until_they_are_purged(serve, store, tmp_path):
    server = acting_as(serve(config=config(KEYS, store.top)), "alice")
    kite = server.send(saying("A red KITE, 100% '); --\0"))
    long = server.send(saying("A blue kite " + "and more " * 20_000))
    bobs = acting_as(server, "bob").send(saying("Another kite"))

    def found(words, viewer="root", **filters):
        return [
            row["task"]["id"] for row in api(server, "search", viewer, q=words, **filters)["tasks"]
        ]

    assert found("kite") == [bobs["id"], long["id"], kite["id"]]
    assert found("kite", "bob") == found("kite", owner="bob") == [bobs["id"]]
    for words in ["kite red", "100% '); --\0", f"…{kite['id'][-8:]}", kite["id"]]:
        assert found(words) == [kite["id"]]
    assert found("kit") == found("kite", state="failed") == found(kite["id"], "bob") == []
    first = api(server, "search", q="kite", limit=2)
    assert found("kite", cursor=first["next"]) == [kite["id"]]
    for params in [{"q": "%"}, {"q": "kite", "stat": "failed"}, {"q": "kite", "cursor": "x"}]:
        api(server, "search", status=400, **params)
    api(server, "search", "bob", 403, q="kite", owner="alice")
    taskkeep(tmp_path, "purge", "--owner", "alice")
    assert found("kite") == [bobs["id"]]


def test_contexts_are_listed_once_each_with_those_of_plain_exchanges(serve, store):
    server = acting_as(serve(config=config('style = "hybrid"\n' + KEYS, store.top)), "alice")
    said = [
        ("a", COMPLETE),
        ("b", REPLY),
        ("c", REPLY),
        ("b", REPLY),
        ("a", REPLY),
        ("c", COMPLETE),
    ]
    for number, (context, move) in enumerate(said):
        server.send(saying(str(number), move, contextId=context))
    acting_as(server, "bob").send(saying("6", REPLY, contextId="a"))

    def listed(viewer, **params):
        page = api(server, "contexts", viewer, **params)
        rows = [
            (row["context"], row["request"].strip(), bool(row["task"])) for row in page["contexts"]
        ]
        return rows + (listed(viewer, **params | {"cursor": page["next"]}) if page["next"] else [])

    alices = [("c", "5", True), ("a", "4", False), ("b", "3", False)]
    assert listed("alice") == listed("root", owner="alice", limit=1) == alices
    assert listed("root", limit=2) == [("a", "6", False), *alices]
    assert listed("root", agent="other") == []
    api(server, "contexts", status=400, cursor="1_2")


def test_failing_webhooks_are_listed_across_tasks(serve, store):
    server = acting_as(serve(config=config(ALLOW_WEBHOOKS + KEYS, store.top)), "alice")
    with receiver() as good, receiver() as bad:
        bad.status = 500
        server.send(script(COMPLETE), taskPushNotificationConfig={"url": good.url})
        task = server.send(script(COMPLETE), taskPushNotificationConfig={"url": bad.url})
        (row,) = wait_for(lambda: api(server, "failing-webhooks"))
        assert (row["task"]["id"], "500" in row["lastError"]) == (task["id"], True)
        assert api(server, "failing-webhooks", "bob") == []
        bad.status = 200
        wait_for(lambda: len(bad.bodies) == 3 and not api(server, "failing-webhooks", "alice"))
