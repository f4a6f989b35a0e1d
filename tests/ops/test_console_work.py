"""Finding, understanding and retrying tasks in the console, in headless Chromium."""

import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import jwt
from deploying import ledger
from issuing import RSA, jwk
from looking import box, expect_chat, expect_state, follow, go, press, say, sign_in, visit
from operating import KEYS, Store, acting_as
from playwright.sync_api import expect

from commons.tls_proxy import Forwarder
from harness import message, wait_for


def find(page, words):
    page.get_by_label("Search").fill(words)
    page.keyboard.press("Enter")


def test_failures_show_their_own_cause_after_a_restart_and_are_retried(desk, page):
    server = desk()
    with ThreadPoolExecutor(30) as pool:
        orders = [f"order item-{number}" for number in range(28)] + ["order x", "order y"]
        tasks = list(pool.map(lambda order: server.send(message(order)), orders))
    visit(page, server, tasks[17])
    for _ in range(2):
        expect(page.locator(".panel > .error pre")).to_contain_text("KeyError: 'item-17'")
        expect(page.locator(".log .empty, .log .own").first).to_be_visible()
        expect(page.locator("main")).not_to_contain_text("item-16")
        server.restart()
        page.reload()
    expect(page.locator(".step > span")).to_have_text(["pay <i>once</i>", "ship"])
    expect(page.locator(".step.completed")).to_contain_text("120 tokens · cost 0.25")

    (server.folder / "fixed").touch()
    press(page, "Retry")
    expect_state(page, "Completed")
    page.locator("dl div", has_text="Retry of").get_by_role("link").click()
    expect(page.locator("dl")).to_contain_text("Retried as")

    follow(page, "Failures")
    expect(page.locator(".cause .count")).to_have_text(["27", "2"])
    expect(page.locator(".cause .code").last).to_have_text("TimeoutError: <b>late</b>")
    press(page, "Retry 27")
    expect(page.locator("#outcome")).to_contain_text("Retried 27 tasks")
    expect(page.locator(".cause .count")).to_have_text(["2"])
    press(page, "Retry all")
    expect(page.get_by_text("No failure is waiting.")).to_be_visible()
    completed = {"status": "TASK_STATE_COMPLETED", "pageSize": 1}
    wait_for(lambda: server.call("ListTasks", **completed)["totalSize"] == 30, "the retries")
    assert len(ledger(server.folder)) == 30


def test_an_owner_is_not_shown_the_exception(desk, page):
    server = acting_as(desk(KEYS), "alice")
    visit(page, server, server.send(message("order item-1")))
    sign_in(page, "alice-key")
    expect(page.locator(".step")).to_have_count(2)
    assert "KeyError" not in page.content()
    follow(page, "Failures")
    expect(page.locator(".cause")).to_have_count(1)
    assert "KeyError" not in page.content()


def test_a_parent_shows_its_tree_and_usage_is_summed(desk, page):
    server = desk()
    server.send(message("order item-1"))
    visit(page, server, server.send(message("team 2")))
    expect(page.locator(".branch .request")).to_have_text([f"desk team {n}" for n in "21010"])
    expect(page.locator(".panel", has_text="Tree")).to_contain_text("5,000 tokens · cost 10.00")
    expect(page.locator(".lane.joining")).to_be_visible()
    page.locator(".branch").last.click()
    expect(page.locator("dl")).to_contain_text("Parent")
    follow(page, "Usage")
    by_model = page.locator(".panel", has_text="By model").locator("tbody :is(th, td), tfoot td")
    large, small = ["large", "5,000", "0", "10.00"], ["small", "100", "20", "0.25"]
    expect(by_model).to_have_text([*large, *small, "5,100", "20", "10.25"])


def test_a_task_is_found_by_a_word_or_an_id(desk, page):
    server = desk()
    task = server.send(message("echo Refund the Globex invoice"))
    server.send(message("echo Refund something else"))
    go(page, server, "tasks")
    rows = page.locator(".row .request")
    shown = page.locator(".row", has_text="Globex").locator(".id").text_content()
    for words in ["globex REFUND", shown, task["id"], task["contextId"]]:
        find(page, "nothing")
        expect(page.get_by_text("No task matches.")).to_be_visible()
        find(page, words)
        expect(rows).to_have_text(["echo Refund the Globex invoice"])
        expect(page.get_by_label("Search")).to_be_focused()


def test_a_list_goes_on_under_the_pointer_and_keeps_the_focus(desk, page):
    server = desk()
    task = server.send(message("ask First?"))
    server.send(message("echo second"))
    go(page, server, "tasks")
    first = page.locator(".row", has_text="ask First?")
    page.locator(".row").first.hover()
    first.focus()
    server.send(message("yes", taskId=task["id"]))
    expect(page.locator(".row .request")).to_have_text(["ask First?", "echo second"])
    expect(first).to_be_focused()
    page.locator(".chip.completed").focus()
    server.send(message("echo third"))
    expect(page.locator(".chip.completed small")).to_have_text("3")
    expect(page.locator(".chip.completed")).to_be_focused()

    held = server.send(message("hold"), returnImmediately=True)
    visit(page, server, held)
    link = page.locator("dd a[href^='#/context']")
    link.focus()
    (server.folder / "gate").touch()
    expect_state(page, "Completed")
    expect(link).to_be_focused()


def test_a_page_says_when_it_is_out_of_date_and_recovers(desk, page):
    server = desk()
    server.send(message("echo one"))
    go(page, server, "tasks")
    rows, trouble = page.locator(".row"), page.locator("#trouble")
    expect(rows).to_have_count(1)

    page.route("**/api/tasks*", lambda route: route.fulfill(status=500, body="<h1>Oops</h1>"))
    expect(trouble).to_contain_text("error 500. This page is out of date")
    assert trouble.is_visible() and rows.count() == 1
    page.unroute("**/api/tasks*")
    expect(trouble).to_be_hidden()

    server.process.send_signal(signal.SIGSTOP)
    expect(trouble).to_contain_text("not answering. This page is out of date")
    assert trouble.is_visible()
    server.process.send_signal(signal.SIGCONT)
    server.send(message("echo two"))
    expect(rows).to_have_count(2)
    expect(trouble).to_be_hidden()


def test_the_timeline_does_not_count_an_outage_as_work(desk, page):
    server = desk()
    task = server.send(message("hold"), returnImmediately=True)
    visit(page, server, task)
    expect_state(page, "Working")
    server.kill()
    killed = time.time()
    expect(page.locator("#trouble")).to_contain_text("cannot be reached")
    (server.folder / "gate").touch()
    revived = time.time()
    ended = server.start().reach(task, "completed")
    expect_state(page, "Completed")

    created = page.locator(".axis time").first.get_attribute("datetime")
    start, end = (
        datetime.fromisoformat(at).timestamp() for at in [created, ended["status"]["timestamp"]]
    )
    edges = "(bar) => [bar.style.left, bar.style.width].map(parseFloat)"
    left, width = (share / 100 * (end - start) for share in page.locator(".down i").evaluate(edges))
    # The page reads times to the millisecond.
    assert start + left < killed + 0.01 and start + left + width > revived - 0.01
    expect(page.locator(".lane.working i")).to_have_count(2)


@contextmanager
def balancer(nodes):
    """Serves the nodes under /a/prefix, and gives each request to the next in turn."""
    turns = itertools.cycle(node.url.removeprefix("http://") for node in nodes)

    class Prefixed(Forwarder):
        def forward(self):
            _, self.path = self.path.split("/a/prefix")
            super().forward()

        do_GET = do_POST = forward

    class Proxy(ThreadingHTTPServer):
        upstream = property(lambda _: next(turns))
        # The browser asks for every script at once.
        request_queue_size = 128

    with Proxy(("127.0.0.1", 0), Prefixed) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{proxy.server_port}/a/prefix")
        proxy.shutdown()


def test_two_nodes_behind_a_prefix_with_a_token_that_expires(
    desk, page, postgres, issuer, tmp_path
):
    def token(lasts):
        claims = {"iss": "id", "aud": "us", "sub": "ann", "exp": time.time() + lasts}
        return jwt.encode(claims, RSA, "RS256")

    issuer.publish(jwk("RS256"))
    trust = '[auth.jwt]\nissuer = "id"\naudience = "us"\noperators = ["ann"]\n'
    trust += f'jwks_url = "http://127.0.0.1:{issuer.server_port}"'
    top = Store(tmp_path, postgres).top
    (tmp_path / "gate").touch()
    with balancer([desk(trust, top), desk(trust, top)]) as front:
        go(page, front, "send")
        sign_in(page, token(3600))
        box(page).fill("chat")
        press(page, "Send")
        page.get_by_label("Your answer").fill("pro")

        # The token runs out, at a moment of the test's choosing.
        expire = "(it) => sessionStorage.setItem(`taskkeep credential ${location.pathname}`, it)"
        page.evaluate(expire, token(-60))
        expect(page.get_by_role("alert")).to_contain_text("has expired")
        sign_in(page, token(3600))
        expect(box(page)).to_have_value("pro")
        press(page, "Answer")
        plans = "We have two plans: basic pro"
        expect_chat(page, "chat", plans, "Which plan?", "pro", "You chose pro.")

        expect(box(page)).to_have_attribute("aria-label", "Your message")
        say(page, "order item-7")
        expect(page.locator(".task .badge")).to_have_text(["Completed", "Failed"])
        follow(page, "Tasks")
        find(page, "order")
        expect(page.locator(".row")).to_have_count(1)
        expect(page.locator(".row .said")).to_have_text(["KeyError: 'item-7'"])
        page.locator(".row").click()
        expect(page.locator(".panel > .error pre")).to_contain_text("in ship")
        (tmp_path / "fixed").touch()
        press(page, "Retry")
        expect_state(page, "Completed")
        page.goto("about:blank")
    assert ledger(tmp_path) == [("item-7", "0")]
