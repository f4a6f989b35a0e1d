"""Each agent as an MCP tool, with the official clients and on the wire."""

import asyncio
import hashlib
import subprocess
from pathlib import Path

import mcp
import pytest
from mcp.types import ElicitResult

from harness import BIN, PATIENCE, wait_for

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}, "elicitation": {}}
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


@pytest.fixture
def florist(serve_script):
    return serve_script("florist", "florist.py")


def with_client(server, story, **options):
    async def run():
        async with mcp.Client(f"{server.url}/mcp", **options) as client:
            await story(client)

    asyncio.run(asyncio.wait_for(run(), 3 * PATIENCE))


async def settled(client, tool, arguments, **options):
    """The result, however long a loaded machine takes."""
    result = await client.call_tool(tool, arguments, **options)
    while (about := result.structured_content or {}).get("state") in ("submitted", "working"):
        result = await client.call_tool("task_wait", {"task_id": about["task_id"]}, **options)
    return result


def texts(result):
    return [block.text for block in result.content]


def test_the_python_client_gets_answers_and_fills_in_forms(florist):
    forms, notes = [], []
    entries = [
        {"answer": "Ann"},
        {"count": "some"},
        {"count": 3},
        {"answer": True},
        {"answer": "three"},
    ]

    async def fill_in(context, form):
        forms.append((form.message, list(form.requested_schema["properties"])))
        action = "accept" if entries else "decline"
        return ElicitResult(action=action, content=entries.pop(0) if entries else None)

    async def note(progress, total, message):
        notes.append(message)
        if message == "Cutting":
            (florist.folder / "gate").touch()

    async def story(client):
        async def call(message, **more):
            arguments = {"message": message, **more}
            return await settled(client, "florist", arguments, progress_callback=note)

        tool = (await client.list_tools()).tools[0]
        assert (tool.name, tool.input_schema["required"]) == ("florist", ["message"])
        assert texts(await call("hello")) == ["Hello"]
        assert texts(await call("slow")) == ["Cut"]
        assert texts(await call("roses")) == ["Roses for Ann"]
        assert texts(await call("form", data=COUNT)) == ['Roses for {"count": 3}']
        assert texts(await call("form", data={"type": "boolean"})) == ["Roses for true"]
        nested = {"type": "object", "properties": {"order": COUNT}}
        assert texts(await call("form", data=nested)) == ["Roses for three"]
        assert (await call("roses")).structured_content["state"] == "canceled"

        failed = await call("wilt")
        assert (failed.is_error, texts(failed)) == (True, ["The task is failed. They wilted"])
        picture, bill = (await call("photo")).content
        assert (picture.type, picture.data, bill.resource.blob) == ("image", "cG5n", "cGRm")

    with_client(florist, story, elicitation_callback=fill_in)
    assert forms[:2] == [("Who are they for?", ["answer"]), ("How many?", ["count"])]
    assert "count" in forms[2][0], "an entry that does not fit is asked for again"
    assert "Cutting" in notes


def test_an_older_host_gets_a_handle_and_tools_for_it(florist):
    async def story(client):
        async def about(tool, **arguments):
            return (await settled(client, tool, arguments)).structured_content

        asked = await about("florist", message="roses", message_id="m", context_id="shop")
        assert await about("florist", message="roses", message_id="m", context_id="shop") == asked
        assert (asked["state"], asked["context_id"]) == ("input-required", "shop")
        assert asked["text"].startswith("Who are they for?")
        assert asked["task_id"] in asked["text"]
        florist.restart()
        answer = {"task_id": asked["task_id"], "question_id": asked["question_id"]}
        for _ in range(2):
            assert (await about("task_answer", message="Ann", **answer))["text"] == "Roses for Ann"

        slow = await client.call_tool("florist", {"message": "slow", "wait_seconds": 0})
        assert not slow.is_error
        assert "task_wait" in texts(slow)[0]
        canceled = await about("task_cancel", task_id=slow.structured_content["task_id"])
        assert canceled["state"] == "canceled"

        for tool, arguments, cause in [
            ("florist", {}, "message: is required"),
            ("florist", {"message": 1}, "message: invalid type"),
            ("florist", {"mesage": "x"}, "unknown field `mesage`"),
            ("task_wait", {"task_id": "none"}, "not found"),
        ]:
            refused = await client.call_tool(tool, arguments)
            assert refused.is_error
            assert cause in texts(refused)[0]

    with_client(florist, story, mode="legacy")


def test_the_typescript_client_answers_a_pause_across_a_kill(florist):
    command = ["node", Path(__file__).with_name("mcp_tasks.mjs"), florist.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["timeout", str(3 * PATIENCE), *command], **pipes) as node:
        assert node.stdout.readline() == "kill\n"
        florist.restart()
        assert node.communicate("back\n")[0] == "told\n"


def post(server, method, key=None, can=TASKS, **params):
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": can}
    meta["clientInfo"] = {"name": "test", "version": "1"}
    params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": method,
        "Mcp-Name": params.get("name") or params["taskId"],
        **({"Authorization": f"Bearer {key}"} if key else {}),
    }
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return server.http.post(f"{server.url}/mcp", json=call, headers=headers)


def start(server, message, key=None, **more):
    arguments = {"message": message, **more}
    return post(server, "tools/call", key, name="florist", arguments=arguments).json()["result"]


def test_a_call_that_waits_gets_all_of_a_long_output(florist):
    async def story(client):
        result = await settled(client, "florist", {"message": "catalog"})
        assert texts(result) == ["".join(f"{page:1000}" for page in range(300))]

    with_client(florist, story, mode="legacy")


def test_a_call_that_may_not_wait_starts_no_task(serve_script):
    server = serve_script("florist", "florist.py", "[limits]\nopen_streams = 1\n")
    slow = start(server, "slow")["taskId"].partition(":")[2]
    with server.stream("SubscribeToTask", id=slow):
        call = {"name": "florist", "arguments": {"message": "roses"}}
        refused = post(server, "tools/call", can={}, **call).json()["result"]
    assert refused["isError"]
    assert "open_streams" in refused["content"][0]["text"]
    assert server.call("ListTasks")["totalSize"] == 1


def test_owners_are_apart_and_a_stranger_is_refused(serve_script):
    digests = {owner: hashlib.sha256(owner.encode()).hexdigest() for owner in ("ann", "bob")}
    keys = [f'[[auth.key]]\nowner = "{owner}"\nsha256 = "{it}"\n' for owner, it in digests.items()]
    server = serve_script("florist", "florist.py", "".join(keys))
    task = start(server, "roses", "ann")["taskId"]
    assert post(server, "tasks/get", taskId=task).status_code == 401
    for method, more in [("get", {}), ("cancel", {}), ("update", {"inputResponses": {}})]:
        assert (
            post(server, f"tasks/{method}", "bob", taskId=task, **more).json()["error"]["code"]
            == -32602
        )
    assert post(server, "tasks/get", "ann", taskId=task).json()["result"]["status"] != "cancelled"


@pytest.mark.parametrize("message", ["buy", "form"])
def test_a_credential_goes_through_no_form_and_no_tool(florist, message):
    secret = {"type": "object", "properties": {"pin": {"type": "string", "format": "password"}}}
    task = start(florist, message, data=secret)["taskId"]

    def get(can=TASKS):
        return post(florist, "tasks/get", can=can, taskId=task).json()["result"]

    with_links = {**TASKS, "elicitation": {"form": {}, "url": {}}}
    ((key, request),) = wait_for(lambda: get(with_links).get("inputRequests")).items()
    link = request["params"]["url"]
    assert (get()["status"], link in get()["statusMessage"]) == ("working", True)
    assert florist.http.get(link, follow_redirects=True).status_code == 200

    typed = {key: {"action": "accept", "content": {"answer": "s3cret", "pin": "s3cret"}}}
    assert "result" in post(florist, "tasks/update", taskId=task, inputResponses=typed).json()
    told = {"task_id": task, "message": "s3cret"}
    assert post(florist, "tools/call", name="task_answer", arguments=told).json()["result"][
        "isError"
    ]
    stored = florist.get({"id": task.split(":")[1]})
    assert "s3cret" not in str(stored)

    if message == "buy":
        path = f"{florist.url}/tasks/{stored['id']}:authorize"
        florist.http.post(path, json={"credential": "s3cret"}).raise_for_status()
        result = wait_for(lambda: get().get("result"))
        assert result["content"] == [{"type": "text", "text": "Paid with 6 characters"}]


def test_an_agent_named_mcp_is_told_the_way_out(tmp_path):
    (tmp_path / "taskkeep.toml").write_text('[[agent]]\nname = "mcp"\ncommand = ["cat"]\n')
    ran = subprocess.run([BIN, "serve"], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, "rename the agent" in ran.stderr) == (1, True)
