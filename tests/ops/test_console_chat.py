"""Talking in the console, in headless Chromium."""

from looking import MARKUP, box, expect_chat, follow, go, open_chat, press, say, sign_in, visit
from operating import KEYS, acting_as
from playwright.sync_api import expect

from harness import message, state, wait_for


def test_a_streamed_chat_has_a_bubble_for_each_turn_and_one_box(desk, page):
    server = desk()
    page.set_viewport_size({"width": 390, "height": 420})
    go(page, server, "send")
    box(page).fill("chat **as typed**")
    press(page, "Send")
    reply = page.locator(".message.reply").first
    expect(reply.locator("li")).to_have_text(["basic"])
    expect(reply.locator("strong")).to_have_text("two")
    (server.folder / "gate").touch()
    expect(box(page)).to_have_attribute("aria-label", "Your answer")
    say(page, "pro")
    plans = "We have two plans: basic pro"
    expect_chat(page, "chat **as typed**", plans, "Which plan?", "pro", "You chose pro.")
    expect(page.locator(".task .badge")).to_have_text(["Completed"])
    assert server.call("ListTasks")["totalSize"] == 1

    page.keyboard.type("echo more\n")
    expect(page.locator(".task .badge")).to_have_text(["Completed", "Completed"])
    for last in [page.locator(".message").last, box(page)]:
        expect(last).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_markdown_runs_nothing_and_loads_nothing(desk, page):
    server = desk()
    lines = [
        f"echo # Title\n\n{MARKUP}\n\ninline <img src=x onerror=alert(3)>\n",
        "![logo](http://127.0.0.1:1/a.png) [run](javascript:alert(4)) [here](#/send)\n",
        "| a | b |\n|---|--:|\n| 1 | 2 |\n\n```html\n<b>code</b>\n```",
    ]
    task = server.send(message("\n".join(lines)))
    deep = ">" * 50 + " deep"
    server.send(message(f"echo {deep}", contextId=task["contextId"]))
    open_chat(page, server, task)
    prose = page.locator(".prose").first
    expect(prose.locator("h1")).to_have_text("Title")
    expect(prose).to_contain_text(MARKUP)
    expect(prose.locator("td[align=right]")).to_have_text("2")
    expect(prose.locator("pre code")).to_have_text("<b>code</b>")
    expect(prose.locator("a[href]")).to_have_text(["logo (image)"])
    expect(page.locator("main img, .client h1")).to_have_count(0)
    expect(page.locator(".prose").last).to_have_text(deep)


def test_a_conversation_with_no_task_is_listed(desk, page):
    server = desk('style = "message"')
    go(page, server, "send")
    box(page).fill("hello there")
    press(page, "Send")
    expect_chat(page, "hello there", "there")
    follow(page, "Contexts")
    page.locator(".row", has_text="hello there").click()
    say(page, "hello again")
    expect_chat(page, "hello there", "there", "hello again", "again")


def test_a_draft_is_never_lost(desk, page):
    server, held = desk(), []
    task = server.send(message("ask Which size?"))
    open_chat(page, server, task)
    box(page).fill("large")
    follow(page, "Tasks")
    expect(page.locator(".row")).to_have_count(1)
    page.go_back()
    expect(box(page)).to_have_value("large")
    page.reload()
    expect(box(page)).to_have_value("large")

    server.send(message("small", taskId=task["id"]))
    expect(page.get_by_text("That question is no longer open")).to_be_visible()
    expect(box(page)).to_have_value("large")
    expect(box(page)).to_be_focused()

    page.route("**/api/act", lambda route: held.append(route))
    for sent, finish, left in [
        ("echo one", lambda route: route.abort(), "echo one\nand more"),
        ("echo two", lambda route: route.continue_(), "and more"),
    ]:
        say(page, sent)
        page.keyboard.type("and more")
        wait_for(lambda: page.title() and held, "the send")
        finish(held.pop())
        expect(page.get_by_text("Sending:")).to_have_count(0)
        expect(box(page)).to_have_value(left)
    expect_chat(page, "ask Which size?", "Which size?", "small", "Noted: small", "echo two", "two")


def test_the_box_can_start_a_task_beside_an_open_question(desk, page):
    server = desk()
    task = server.send(message("ask Sure?"))
    open_chat(page, server, task)
    page.get_by_label("Send as").select_option("Start a new task")
    say(page, "echo aside")
    expect_chat(page, "ask Sure?", "Sure?", "echo aside", "aside")
    expect(page.get_by_label("Your answer")).to_be_visible()
    say(page, "yes")
    assert state(server.reach(task, "completed")) == "completed"


def test_a_queue_offers_only_the_answer(desk, page):
    server = desk('conversation = "queue"')
    open_chat(page, server, server.send(message("ask Sure?")))
    expect(page.get_by_label("Your answer")).to_be_visible()
    expect(page.get_by_label("Send as")).to_be_hidden()


def test_an_operators_answer_is_not_shown_as_the_owners(desk, page):
    server = acting_as(desk(KEYS), "alice")
    task = server.send(message("ask Refund?"))
    open_chat(page, server, task, owner="alice")
    sign_in(page, "root-key")
    say(page, "yes")
    server.reach(task, "completed")
    box(page).fill("a private draft")
    press(page, "Sign out")
    sign_in(page, "alice-key")
    speakers = page.locator(".message.client > header")
    expect(speakers).to_contain_text(["alice", "root (operator) for alice"])
    assert (
        "private" not in page.evaluate("JSON.stringify(sessionStorage)") + box(page).input_value()
    )
    visit(page, server, task)
    expect(page.locator(".timeline")).to_be_visible()
    expect(speakers).to_contain_text(["alice", "root (operator) for alice"])
