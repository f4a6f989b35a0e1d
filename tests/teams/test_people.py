"""Typed questions and steering, at the command line and in the console."""

import json
import re

import pytest
from playwright.sync_api import expect
from teamwork import lines, program

from client.client_rig import Terminal, User
from harness import PATIENCE, wait_for

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)

MARKUP = "<img src=x onerror=alert(1)>"
SCHEMA = {
    "type": "object",
    "properties": {
        "seats": {"type": "integer", "minimum": 1, "description": MARKUP},
        "plan": {"enum": ["basic", "pro"], "default": "basic"},
        "approved": {"type": "boolean"},
        "note": {"type": "string"},
    },
    "required": ["seats", "approved"],
}
ASKS = program(["ask", "Your order?", SCHEMA], answer=[["see", "data"]])
LISTENS = program(["gate", "g"], ["receive", 3600])
PROMPT = re.compile(rb"(seats|plan|approved|note) \([^)]*\): ")
ORDER = {"seats": 40, "plan": "basic", "approved": True}


def test_the_command_line_prompts_by_field_and_steers(team, tmp_path):
    team, user = team("steering = true"), User(tmp_path)
    terminal = Terminal(user, "send", team.node.url, json.dumps(ASKS))
    typed = [("seats", "many"), ("seats", "0"), ("plan", ""), ("approved", "y"), ("note", "")]
    typed += [("seats", "40"), ("plan", ""), ("approved", "y"), ("note", "")]
    for count, (field, keys) in enumerate(typed, start=1):
        prompts = wait_for(lambda n=count: PROMPT.findall(terminal.raw)[n - 1 :])
        assert prompts[-1] == field.encode()
        terminal.type(f"{keys}\n")
    screen = terminal.finish()
    assert json.loads(screen[-2]) == [ORDER]
    assert any("does not fit. seats: 0 is less than" in line for line in screen)

    user.run("send", team.node.url, json.dumps(LISTENS), "--async")
    team.open("g")
    assert json.loads(user.run("reply", "last", "euros").stdout) == ["euros"]


def test_the_console_shows_a_form_and_steers(team, browser):
    team, page = team("steering = true"), browser.new_page()
    page.set_default_timeout(PATIENCE * 1000)
    task = team.send(ASKS)
    page.goto(f"{team.node.url}/console#/task?id={task['id']}")
    expect(page.locator("form .hint").first).to_have_text(MARKUP)
    page.get_by_label("seats", exact=True).fill("0")
    page.get_by_label("approved", exact=True).select_option("Yes")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_text("does not fit. seats")).to_be_visible()
    page.get_by_label("seats", exact=True).fill("40")
    page.get_by_role("button", name="Submit").click()
    assert lines(team.reach(task, "completed")) == [[ORDER]]
    expect(page.locator(".title .badge")).to_have_text("Completed")

    task = team.send(LISTENS)
    team.open("g")
    page.goto(f"{team.node.url}/console#/task?id={task['id']}")
    page.get_by_label("A message for the working agent").fill("euros")
    page.get_by_role("button", name="Steer").click()
    assert lines(team.reach(task)) == [["euros"]]
    page.close()
