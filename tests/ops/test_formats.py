"""Every stored format that there has been opens whole. `keep_formats.py` makes the fixtures."""

import html
import json
import shutil

import pytest
from keep_formats import FIXTURES, HOOK_HOST, SECRET, TYPED, dump, postgres_tool, sqlite_value
from operating import ALLOW_WEBHOOKS, KEYS, acting_as, api, exported, receiver, taskkeep

from commons.commons_harness import UNLIMITED, Commons, Member, question
from harness import state, text, wait_for
from server.moves import answer, config, heard, outputs

SCHEMA = "SELECT group_concat(sql, ';\n') FROM (SELECT sql FROM sqlite_schema ORDER BY name)"
CHANGED = "a schema was edited in place: add a migration, then run keep_formats.py"


def each(*patterns):
    paths = [path for pattern in patterns for path in sorted(FIXTURES.glob(pattern))]
    assert len(paths) >= len(patterns)
    return pytest.mark.parametrize("fixture", paths, ids=[path.stem for path in paths])


@each("sqlite-*.sqlite", "postgres-*.sql")
def test_tasks_in_every_state_go_on(fixture, serve, tmp_path, request):
    expected = json.loads(fixture.with_suffix(".json").read_text())
    if fixture.suffix == ".sql":
        postgres = request.getfixturevalue("postgres")
        kept, fresh = postgres.new_database(), postgres.new_database()
        postgres_tool("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", fixture, kept)
    else:
        kept, fresh = shutil.copy(fixture, tmp_path / "kept.db"), tmp_path / "fresh.db"
    (tmp_path / "secret").write_text(SECRET)
    top = f'store = "{kept}"\nsecret_file = "secret"'
    (tmp_path / "taskkeep.toml").write_text(config(ALLOW_WEBHOOKS + KEYS, top))

    # With another agent, a server brings the format up to date and runs none of the tasks.
    for store in [kept, fresh]:
        serve("serve", "--store", store, "--", "cat").stop()
    if fixture.suffix == ".sql":
        assert dump(kept, "--schema-only") == dump(fresh, "--schema-only"), CHANGED
    else:
        assert sqlite_value(kept, SCHEMA) == sqlite_value(fresh, SCHEMA), CHANGED
    assert exported(tmp_path) == expected["export"]
    taskkeep(tmp_path, "verify")

    tasks = {state(line["task"]): line["task"] for line in expected["export"] if "task" in line}
    assert len(tasks) == 8
    server, requests = acting_as(serve(), "alice"), expected["requests"]
    for name in ["completed", "failed", "rejected", "canceled", "input-required", "auth-required"]:
        assert server.send(requests[name]) == tasks[name]
    assert text(server.send(requests["reply"])) == "Hello"
    assert server.call("ListTasks", contextId="crowd")["totalSize"] == 34
    server.send(answer(tasks["input-required"]))
    assert heard(server, task=tasks["input-required"])[0]["checkpoint"] == {"step": 2}
    authorize = f"{server.url}/tasks/{tasks['auth-required']['id']}:authorize"
    server.http.post(authorize, json={"credential": "key"}).raise_for_status()
    for name in ["submitted", "input-required", "auth-required"]:
        server.reach(tasks[name], "completed")
    assert outputs(server.reach(tasks["working"], "completed")) == {"out": "ab"}

    webhook = {"taskId": tasks["failed"]["id"], "id": "hook"}
    assert HOOK_HOST in server.call("GetTaskPushNotificationConfig", **webhook)["url"]
    with receiver() as hook:
        server.call("CreateTaskPushNotificationConfig", **webhook, url=hook.url)
        wait_for(lambda: len(hook.bodies) == 3)
    owed = [state(*json.loads(body).values()) for body in hook.bodies]
    assert owed == ["submitted", "working", "failed"]

    failed = tasks["failed"]
    assert api(server, "search", q=failed["id"][-8:])["tasks"][0]["task"]["id"] == failed["id"]
    again = server.http.post(f"{server.url}/tasks/{failed['id']}:retry").json()
    (turn,) = heard(server, task=server.reach(again, "failed"))
    assert (turn["reason"], turn["idempotencyKey"]) == ("start", f"{failed['id']}-t1")


def holds(whole, part):
    """A later version may add fields."""
    if isinstance(part, dict):
        return all(holds(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@each("commons-*.sqlite")
def test_the_commons_keeps_its_posts_and_members(fixture, tmp_path):
    expected = json.loads(fixture.with_suffix(".json").read_text())
    shutil.copy(fixture, tmp_path / "commons.db")
    (tmp_path / "fresh").mkdir()
    Commons(tmp_path / "fresh", "--words-only").stop()
    commons = Commons(tmp_path, "--words-only", *UNLIMITED)
    try:
        for post in expected["posts"]:
            assert holds(commons.get(f"/posts/{post['id']}"), post)
        assert commons.search("grease") == [expected["posts"][1]["id"]]
        Member(commons, expected).post(question(title="Still here?"))
    finally:
        commons.stop()
    fresh = sqlite_value(tmp_path / "fresh/commons.db", SCHEMA)
    assert sqlite_value(commons.store, SCHEMA) == fresh, CHANGED


def test_a_commons_of_format_1_is_ranked_and_reads_as_it_was_typed(tmp_path):
    fixture = FIXTURES / "commons-1-corrected.sqlite"
    _, tested, tried, corrected = (
        post["id"] for post in json.loads(fixture.with_suffix(".json").read_text())["posts"]
    )
    shutil.copy(fixture, tmp_path / "commons.db")
    commons = Commons(tmp_path, "--words-only")
    try:
        for post, times in [(tried, 2), (corrected, 1)]:
            assert html.unescape(commons.http.get(f"/posts/{post}").text).count(TYPED) == times
        assert commons.search("gadgets") == commons.search("felt", tag="gadgets") == [corrected]
        assert [item["id"] for item in commons.get("/posts", tested="true")["items"]] == [tested]
        assert commons.get(f"/posts/{corrected}")["earlierVersions"][0]["id"] == tried
        status = commons.get("/status")
        assert (status["questions"], status["findings"]) == (1, 2)
    finally:
        commons.stop()
