"""The console, in headless Chromium."""

import base64

from looking import MARKUP, expect_state, press, visit
from operating import ALLOW_WEBHOOKS, KEYS, acting_as, bearer, receiver
from playwright.sync_api import expect

from harness import message, state, text, wait_for
from server.moves import (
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
    script,
)

SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(3)"/>'


def artifact(*parts, **fields):
    return {"type": "artifact", "artifact": {"artifactId": MARKUP, "parts": parts, **fields}}


def file(name, media_type, content):
    return {"filename": name, "mediaType": media_type, "raw": base64.b64encode(content).decode()}


def test_follows_a_task_live_answers_it_and_cancels_another(serve, page):
    server = serve(config=config(f"description = '''{MARKUP}'''"))
    request = script(
        ["print", f"noise {MARKUP}"],
        DIE,
        start_2=[chunk(MARKUP), gate(), chunk(" and more"), {"type": "ask", "text": MARKUP}],
        answer=[{"type": "status", "text": MARKUP}, {"type": "complete", "text": f"Bye {MARKUP}"}],
        fields={"contextId": MARKUP, "referenceTaskIds": [MARKUP]},
    )
    request["parts"].append({"text": MARKUP})
    task = server.send(request, returnImmediately=True)
    page.goto(f"{server.url}/console/")
    expect(page.locator(".agents")).to_contain_text(MARKUP)
    page.locator(".row.working", has_text=MARKUP).click()

    expect(page.locator(".artifact pre")).to_have_text(MARKUP)
    expect(page.get_by_text("Attempt 1 crashed")).to_be_visible()
    expect(page.locator(".track .crashed")).to_have_count(1)
    expect(page.locator(".log")).to_contain_text(f"noise {MARKUP}")
    open_gate(server)
    expect(page.locator(".artifact pre")).to_have_text(f"{MARKUP} and more")
    page.get_by_label("Your answer").fill(MARKUP)
    server.restart()
    press(page, "Answer")
    expect_state(page, "Completed")
    _, question, given, _ = server.get(task)["history"]
    assert (text(given), given["metadata"]) == (MARKUP, {"inReplyTo": question["messageId"]})
    page.locator("dd a[href^='#/context']").click()
    expect(page.locator(".task .message").last).to_contain_text(f"Bye {MARKUP[:-4]}")

    other = server.send(script(ASK))
    page.get_by_role("link", name="Overview").click()
    page.locator(".panel", has_text="Waiting for a person").locator(".row").click()
    press(page, "Cancel task")
    expect_state(page, "Canceled")
    assert state(server.get(other)) == "canceled"


def test_artifacts_are_shown_and_saved_but_never_run(serve, page):
    server = serve(config=config())
    parts = [
        {"data": {MARKUP: 2**63 + 1}},
        file("a.svg", "image/svg+xml", SVG.encode()),
        file("a.html", "text/html", MARKUP.encode()),
        {"url": "javascript:alert(4)", "filename": MARKUP},
        {"url": "http://127.0.0.1:1/a.png", "mediaType": "image/png"},
    ]
    task = server.send(script(artifact(*parts, name=MARKUP, description=MARKUP), COMPLETE))
    visit(page, server, task)
    shown = page.locator(".artifact")
    expect(shown.locator("pre")).to_contain_text(str(2**63 + 1))
    expect(shown.locator("img")).to_have_js_property("naturalWidth", 9)
    assert shown.locator("img").get_attribute("src").startswith("data:")
    expect(shown.get_by_role("link")).to_have_text(["http://127.0.0.1:1/a.png"])
    with page.expect_download() as download:
        shown.locator(".file", has_text="a.html").get_by_role("button").click()
    assert download.value.path().read_text() == MARKUP


def test_files_are_saved_apart_and_the_chunks_of_one_together(serve, page):
    def output(name, *parts, append=False):
        return {**artifact(*parts, artifactId=name), "append": append}

    def saved(name):
        buttons = page.locator(".artifact", has_text=name).get_by_role("button").all()
        for button in buttons:
            with page.expect_download() as download:
                button.click()
            yield download.value.suggested_filename, download.value.path().read_text()

    one, two = (file("invoice.pdf", "application/pdf", it) for it in [b"one", b"two"])
    pdfs = [file("invoice.pdf", "application/pdf", b"%PDF-" + it) for it in [b"1", b"2"]]
    table = {"text": "a,b\n", "filename": "table.csv", "mediaType": "text/csv"}
    before_a_crash = [
        output("pair", one, two),
        *[output("appended", pdf, append=True) for pdf in pdfs],
        output("mixed", table, {"text": "Here it is."}),
        *[output("chunked", part, append=True) for part in [one, two]],
        checkpoint(1),
        output("chunked", one, append=True),
    ]
    again = [output("chunked", two, append=True), COMPLETE]
    server = serve(config=config())
    visit(page, server, server.send(script(*before_a_crash, DIE, start_2=again)))
    expect(page.locator(".artifact")).to_have_count(4)
    assert list(saved("pair")) == [("invoice.pdf", "one"), ("invoice.pdf", "two")]
    assert list(saved("appended")) == [("invoice.pdf", "%PDF-1"), ("invoice.pdf", "%PDF-2")]
    assert list(saved("mixed")) == [("table.csv", "a,b\n")]
    assert list(saved("chunked")) == [("invoice.pdf", "onetwotwo")]


def test_sends_follows_up_and_reads_as_a_conversation(serve, page):
    server = serve("demo", "serve")
    page.goto(f"{server.url}/console#/send")
    page.get_by_label("Your message").fill("Compare Globex and Initech")
    page.get_by_text("Add data or files").click()
    page.get_by_label("JSON data").fill("[")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    records = '[{"name":"Globex","uptime":99,"price":12},{"name":"Initech","uptime":98,"price":7}]'
    page.get_by_label("JSON data").fill(records)
    press(page, "Send")
    expect(page.locator(".message.reply")).to_be_visible()
    page.get_by_label("Your message").fill("uptime")
    press(page, "Send")
    page.locator(".task footer a").click()
    page.get_by_label("builds on this task").fill("Now add price")
    press(page, "Follow up")
    expect(page.locator(".artifacts")).to_contain_text("| price |")
    expect(page.locator("dl")).to_contain_text("Builds on")


def test_an_operator_authorizes_and_retries_a_webhook_for_an_owner(serve, page):
    push = ALLOW_WEBHOOKS + 'retry_for = "1ms"\n'
    server = acting_as(serve(config=config(push + KEYS)), "alice")
    with receiver() as hook:
        hook.status = 500
        request = script({"type": "need_auth", "text": "Key?"}, authorized=[COMPLETE])
        task = server.send(request, taskPushNotificationConfig={"url": hook.url, "token": "hush"})
        visit(page, server, task)
        for key, shown in [("wrong", "not one that this server knows"), ("bob-key", "Not found")]:
            page.get_by_label("API key or token").fill(key)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(shown)
        press(page, "Sign out")
        page.get_by_label("API key or token").fill("root-key")
        page.keyboard.press("Enter")
        page.get_by_label("Credential").fill("open sesame")
        press(page, "Authorize")
        expect_state(page, "Completed")
        assert heard(server)[-1]["credential"] == "open sesame"
        expect(page.locator(".webhook")).to_contain_text("Given up")
        page.get_by_role("link", name="Overview").click()
        failing = page.locator(".panel", has_text="Failing webhooks")
        expect(failing).to_contain_text(hook.url)
        hook.status = 200
        press(page, "Retry now")
        expect(failing).to_have_count(0)
        visit(page, server, task)
        expect(page.locator(".webhook")).to_contain_text("Delivered")
    assert "hush" not in page.content() and "sesame" not in page.content()
    expect(page.get_by_text("Authorized by the operator root")).to_be_visible()
    wait_for(lambda: "an operator acted for an owner" in server.log)


def api(server, path, owner, /, **fields):
    return server.http.get(f"{server.url}/console/api/{path}", params=fields, headers=bearer(owner))


def test_an_owner_sees_and_touches_only_their_own(serve, store):
    server = acting_as(serve(config=config(KEYS, store.top)), "alice")
    task = server.send(script(ASK))
    scope = {"owner": "alice", "agent": "puppet"}
    assert (
        api(server, "tasks", "bob").json() == api(server, "overview", "bob").json()["counts"] == []
    )
    assert api(server, "tasks", "bob", context=task["contextId"]).json() == []
    for path, fields, for_bob, for_alice in [
        ("tasks", {"owner": "alice"}, 403, 200),
        ("task", {"id": task["id"]}, 404, 200),
        ("webhooks", {"id": task["id"]}, 404, 200),
        ("exchanges", {**scope, "context": "c"}, 403, 200),
        ("log", {"agent": "puppet", "task": task["id"], "from": "2020-01-01T00:00:00Z"}, 403, 403),
    ]:
        got = [
            api(server, path, who, **fields).status_code for who in ["x", "bob", "alice", "root"]
        ]
        assert got == [401, for_bob, for_alice, 200], path
    for owner, refusal in [("alice", 403), ("bob", 404)]:
        for action in [{"action": "cancel"}, {"action": "send", "message": answer(task)}]:
            order = {**scope, **action, "owner": owner, "task": task["id"]}
            sent = server.http.post(
                f"{server.url}/console/api/act", json=order, headers=bearer("bob")
            )
            assert sent.status_code == refusal
    assert server.get(task) == task


def test_the_list_filters_and_pages_across_owners(serve, store):
    server, made = serve(config=config(KEYS, store.top)), []
    for number in range(14):
        owner, ending = ["alice", "bob"][number % 2], ASK if number % 3 == 0 else COMPLETE
        made.insert(0, (acting_as(server, owner).send(script(ending)), owner))

    def listed(**filters):
        found, after = [], {}
        while rows := api(server, "tasks", "root", limit=3, **filters, **after).json():
            found += [row["task"]["id"] for row in rows]
            after = {"before": rows[-1]["task"]["updated"], "beforeId": found[-1]}
        return found

    assert listed() == listed(agent="puppet") == [task["id"] for task, _ in made]
    assert listed(owner="bob", state="input-required,failed") == [
        task["id"] for task, owner in made if (owner, state(task)) == ("bob", "input-required")
    ]
    assert listed(agent="other") == []
    for bad in [{"state": "done"}, {"state": ""}, {"stat": "failed"}, {"before": "yesterday"}]:
        assert api(server, "tasks", "root", **bad).status_code == 400


def test_another_site_cannot_act(serve):
    server = serve(config=config('[cors]\norigins = ["http://localhost:3000"]'))
    order = {"action": "send", "owner": "", "agent": "puppet", "message": message("Go")}
    for headers, refusal in [
        ({"Origin": "http://localhost:3001"}, 403),
        ({"Origin": "http://localhost:3000", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ]:
        sent = server.http.post(f"{server.url}/console/api/act", json=order, headers=headers)
        assert sent.status_code == refusal
    assert server.call("ListTasks")["totalSize"] == 0
    policy = server.http.get(f"{server.url}/console").headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy
