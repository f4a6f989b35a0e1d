"""Moves in the console."""

from pathlib import Path
from sys import executable
from urllib.parse import urlencode

from deploying import agent
from playwright.sync_api import expect

MARKUP = "<script>alert(1)</script></textarea>\"'><img src=x onerror=alert(2)> &amp;"
DESK = agent(name="desk", command=[executable, "-S", str(Path(__file__).with_name("desk.py"))])


def go(page, server, name="", **fields):
    page.goto(f"{server.url}/console#/{name}?{urlencode(fields)}")


def visit(page, server, task):
    go(page, server, "task", id=task["id"])


def open_chat(page, server, task, owner=""):
    go(page, server, "context", owner=owner, agent="desk", id=task["contextId"])


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def follow(page, label):
    page.get_by_role("link", name=label, exact=True).click()


def sign_in(page, credential):
    page.get_by_label("API key or token").fill(credential)
    page.keyboard.press("Enter")


def box(page):
    return page.locator(".composer textarea:not(.code)").last


def say(page, words):
    box(page).fill(words)
    box(page).press("Enter")


def expect_state(page, label):
    expect(page.locator(".title .badge")).to_have_text(label)


def expect_chat(page, *bubbles):
    expect(page.locator(".chat .message > .blocks")).to_have_text(list(bubbles))
