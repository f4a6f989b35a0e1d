"""One support agent on each framework, behind the real server, with a scripted model."""

import base64
import json
import os
import queue
import re
import threading
import time
import uuid
from collections import Counter

import pytest
from scripted_shop import TOKENS

from harness import PATIENCE, message, state, text, wait_for

SETTLED = ("completed", "input-required", "failed")
CALLS = ["plan", "order", "policy", "decide", "refund", "report", "recall"]
every_kill = pytest.mark.skipif(
    not os.environ.get("TASKKEEP_EVERY_KILL"), reason="set TASKKEEP_EVERY_KILL=1"
)


def only(*frameworks):
    return pytest.mark.parametrize("support", frameworks, indirect=True)


def begin(server, content, task=None, context=None):
    where = {"taskId": task["id"]} if task else {"contextId": context or str(uuid.uuid4())}
    return server.send(message(content, **where), returnImmediately=True)


def say(server, content, task=None, context=None):
    return server.reach(begin(server, content, task, context), *SETTLED)


def output(server, task):
    assert state(task) == "completed", (task["status"], server.log)
    return "".join(map(text, task["artifacts"]))


def words(task):
    return text(task["status"]["message"])


def model_calls_paid(server, task):
    page = server.http.get(f"{server.url}/console/api/task", params={"id": task["id"]}).json()
    (used,) = page["task"]["usage"]
    calls = used["inputTokens"] / TOKENS["input"]
    assert (used["model"], used["outputTokens"]) == ("scripted", calls * TOKENS["output"])
    return calls


class Hold:
    """A trap that keeps a call open until `release`. With `cut`, the call then gets no more."""

    def __init__(self, shop, name, cut=True):
        self.reached, self.released, self.cut = threading.Event(), threading.Event(), cut
        shop.traps[name] = self

    def __call__(self, handler):
        self.reached.set()
        self.released.wait(PATIENCE)
        return self.cut

    def __enter__(self):
        assert self.reached.wait(PATIENCE)

    def __exit__(self, *error):
        self.released.set()


class Between:
    """Holds the agent after each step that it stores for the first time."""

    def __init__(self, shop):
        self.seen, self.held = set(), queue.Queue()
        shop.between_steps = self

    def __call__(self, step):
        if step not in self.seen:
            self.seen.add(step)
            self.held.put(released := threading.Event())
            released.wait(PATIENCE)

    def kill_at_each(self, server, task, kill):
        def held_or_settled():
            return not self.held.empty() or state(server.get(task)) in SETTLED

        while wait_for(held_or_settled) and not self.held.empty():
            kill()
            while not self.held.empty():
                self.held.get().set()


def refund_story(server, shop, cuts, kill, between=None):
    """Kills during the first of each call in `cuts`. Only those calls may be made twice."""
    holds = {name: Hold(shop, name) for name in cuts}

    def through(task, *names):
        for name in names:
            if name in holds:
                with holds[name]:
                    kill()
        if between:
            between.kill_at_each(server, task, kill)
        return server.reach(task, *SETTLED)

    task = through(begin(server, "Refund order 7"), "plan", "order", "decide")
    assert re.fullmatch(r'Approve refund\(\{"order": ?7}\)\? Answer yes or no.', words(task))
    assert "refund" not in shop.calls
    done = through(begin(server, "yes", task), "refund", "report")
    assert output(server, done) == "Let me look.\n\nResult: refunded 7"
    later = through(begin(server, "And now?", context=task["contextId"]), "recall")
    assert output(server, later) == "I know: refunded 7"
    assert "secret" not in json.dumps([done, later])
    assert len(set(shop.keys)) == 1
    made, expected = Counter(shop.calls), Counter([*CALLS, *cuts])
    if "order" in cuts:  # The look-up beside it may have been cut off too.
        assert made.pop("policy") <= expected.pop("policy") + 1
    if between:  # So may the look-up beside the first to be stored.
        assert sorted([made.pop("order"), made.pop("policy")]) in ([1, 1], [1, 2])
        del expected["order"], expected["policy"]
    assert made == expected
    assert [each["role"] for each in shop.prompts[-1]].count("user") == 2
    assert [model_calls_paid(server, each) for each in (done, later)] == [3, 1]


def test_a_refund_with_no_crash(support, shop):
    refund_story(support, shop, [], None)


def test_a_refund_through_kills_of_the_server_and_the_agent(support, shop):
    kills = iter([support.restart, support.kill_agent])
    refund_story(support, shop, ["decide", "report"], lambda: next(kills)())


@every_kill
@pytest.mark.parametrize("kill", ["restart", "kill_agent"])
def test_a_refund_through_a_kill_in_every_call(support, shop, kill):
    cuts = [name for name in CALLS if name != "policy"]
    refund_story(support, shop, cuts, getattr(support, kill))


@every_kill
@pytest.mark.parametrize("kill", ["restart", "kill_agent"])
def test_a_refund_through_a_kill_between_every_two_steps(variant, shop, kill):
    server, between = variant("between"), Between(shop)
    refund_story(server, shop, [], getattr(server, kill), between)
    print(f"Killed after each of {len(between.seen)} steps")
    assert len(between.seen) >= len(CALLS)


@pytest.mark.parametrize("answer", ["no", "yes, but only half", [{"data": {"approve": False}}]])
def test_only_a_clear_yes_approves(support, shop, answer):
    done = say(support, answer, say(support, "Refund order 7"))
    told = "said: yes, but only half" if "half" in answer else "The user declined this call."
    assert told in output(support, done)
    assert "refund" not in shop.calls


def test_two_approvals_are_answered_apart(support, shop):
    task = say(support, "Refund both")
    assert re.findall(r"refund\(\D*(\d)", words(task)) == ["7", "8"]
    assert "does not fit" in words(say(support, [{"data": {"approve_1": "yes"}}], task))
    done = say(support, [{"data": {"approve_1": False, "approve_2": True}}], task)
    output(support, done)
    results = [each["content"] for each in shop.prompts[-1] if each["role"] == "tool"]
    assert [each for each in results if "refunded" in each] == ["refunded 8"]
    assert shop.calls.count("refund") == 1


def test_each_call_has_a_key_of_its_own(support, shop):
    output(support, say(support, "Yes.", say(support, "Refund both")))
    assert len(set(shop.keys)) == 2


def test_a_message_from_before_the_question_approves_nothing(support, shop):
    hold = Hold(shop, "decide", cut=False)
    task = begin(support, "Refund order 7")
    with hold:
        begin(support, "yes", task)
    assert "said: yes" in output(support, support.reach(task, *SETTLED))
    assert "refund" not in shop.calls


def test_a_message_during_the_last_call_is_answered_too(support, shop):
    hold = Hold(shop, "report", cut=False)
    task = begin(support, "Call whoami about=me", context="late")
    with hold:
        begin(support, "And now?", task)
    assert output(support, support.reach(task, *SETTLED)) == "Result: late\n\nI know: late"


@pytest.mark.parametrize("trap", [(429, {"Retry-After": "0"}), (503, {}), lambda handler: True])
def test_an_outage_repeats_no_finished_call(support, shop, trap):
    task = say(support, "Refund order 7")
    shop.traps["report"] = trap
    assert output(support, say(support, "yes", task)) == "Let me look.\n\nResult: refunded 7"
    assert shop.calls[-3:] == ["refund", "report", "report"]
    assert shop.calls.count("refund") == 1


def test_retry_after_is_obeyed(support, shop):
    shop.traps["recall"] = (429, {"Retry-After": "2"})
    began = time.monotonic()
    assert output(support, say(support, "Hello")) == "I know: nothing"
    assert time.monotonic() - began >= 2


def test_a_refusal_fails_with_its_reason_and_spoils_no_later_task(support, shop):
    shop.traps["recall"] = (400, {})
    task = say(support, "Poison")
    assert state(task) == "failed"
    assert words(task) == "The model refused the request (HTTP 400): Not so."
    output(support, say(support, "Hello", context=task["contextId"]))
    assert "Poison" not in json.dumps(shop.prompts[-1])


def test_a_failed_task_is_retried_without_paying_again(support, shop):
    shop.traps["report"] = (400, {})
    failed = say(support, "yes", say(support, "Refund order 7"))
    assert state(failed) == "failed"
    again = support.http.post(f"{support.url}/tasks/{failed['id']}:retry").json()
    output(support, support.reach(again, *SETTLED))
    assert Counter(shop.calls) == Counter([*CALLS[:-1], "report"])


def test_a_cancel_closes_the_connection_and_the_refund_is_remembered(support, shop):
    closed = []
    shop.traps["report"] = lambda handler: not closed.append(handler.is_closed_by_the_caller())
    task = begin(support, "yes", say(support, "Refund order 7"))
    wait_for(lambda: text(support.get(task)["artifacts"][0]).endswith("Resu"), "streamed text")
    support.call("CancelTask", id=task["id"])
    assert wait_for(lambda: closed) == [True]
    later = say(support, "And now?", context=task["contextId"])
    assert output(support, later) == "I know: refunded 7"
    assert "Refund order 7" in json.dumps(shop.prompts[-1])


def test_tools_show_as_progress_and_get_the_dependencies(support, shop):
    asked = message("Call whoami about=me", contextId="mine")
    with support.stream("SendStreamingMessage", message=asked) as events:
        seen = [event for _, event in events]
    assert "Calling whoami" in json.dumps(seen)
    assert output(support, support.get(seen[0]["task"])) == "Result: mine"


def test_files_and_data_reach_the_model(support, shop):
    raw = base64.b64encode(b"not much").decode()
    parts = [
        {"data": {"sku": 41}},
        {"raw": raw, "filename": "a.txt", "mediaType": "text/plain"},
        {"raw": raw, "filename": "b.png", "mediaType": "image/png"},
        {"url": f"{shop.url}/c.pdf", "mediaType": "application/pdf"},
    ]
    task = say(support, parts)
    output(support, say(support, "Again", context=task["contextId"]))
    for prompt in map(str, shop.prompts):
        for piece in ('{"sku":', "not much", f"data:image/png;base64,{raw}", "/c.pdf"):
            assert piece in prompt


def test_a_sub_agent_waits_out_an_outage_and_speaks_only_to_its_caller(support, shop):
    shop.traps["report"] = (429, {"Retry-After": "0"})
    done = say(support, "Call delegate input=Call ship item=lamp")
    assert output(support, done) == "Result: Result: shipped lamp"
    assert shop.calls == ["call delegate", "call ship", "ship", "report", "report", "report"]
    assert model_calls_paid(support, done) == 4


@only("pydantic_ai", "openai_agents")
def test_an_mcp_tool_runs_once_and_structured_output_is_data(variant, shop):
    server = variant("mcp", "typed")
    shop.traps["json"] = (429, {"Retry-After": "0"})
    task = say(server, [{"text": "Call ship item=lamp"}, {"text": "As JSON"}])
    assert state(task) == "completed", server.log
    assert [each["parts"] for each in task["artifacts"]] == [[{"data": {"total": 12}}]]
    assert shop.calls == ["call ship", "ship", "json", "json"]


@only("openai_agents")
@pytest.mark.parametrize(
    "request_",
    ["Hand over", *(f"Call {sub} input=Call refund order=7" for sub in ("till", "safe"))],
)
def test_an_approval_after_a_hand_off_or_in_a_sub_agent(support, shop, request_):
    task = say(support, request_)
    assert words(task).startswith("Approve refund("), support.log
    shop.traps["report"] = (429, {"Retry-After": "0"})
    assert output(support, say(support, "yes", task)).endswith("Result: refunded 7")
    assert shop.calls.count("refund") == shop.calls.count("call refund") == 1


@only("openai_agents")
def test_an_mcp_tool_that_is_approved_in_a_sub_agent_after_a_restart_runs_once(support, shop):
    task = say(support, "Call pack input=Call ship item=lamp")
    assert words(task).startswith("Approve ship("), support.log
    support.restart()
    shop.traps["report"] = (429, {"Retry-After": "0"})
    assert "shipped lamp" in output(support, say(support, "yes", task))
    assert shop.calls == ["call pack", "call ship", "ship", "report", "report", "report"]


@only("openai_agents")
def test_text_that_a_guardrail_stops_never_reaches_the_client(variant):
    server = variant("checked")
    assert output(server, say(server, "Call whoami about=me", context="open")) == "Result: open"
    task = say(server, "Call whoami about=me", context="secret")
    assert (state(task), task.get("artifacts", [])) == ("failed", [])


@only("pydantic_ai")
def test_the_output_is_what_a_validator_made_of_it(variant):
    server = variant("checked")
    assert output(server, say(server, "Hello")) == "I KNOW: NOTHING"


@only("pydantic_ai", "openai_agents", "ai")
def test_steering_reaches_the_next_model_call_and_stays_in_its_place(support, shop):
    hold = Hold(shop, "call whoami", cut=False)
    shop.traps["recall"] = (429, {"Retry-After": "0"})
    task = begin(support, "Call whoami about=me", context="steered")
    with hold:
        begin(support, "And now?", task)
    assert output(support, support.reach(task, *SETTLED)) == "I know: steered"
    assert shop.calls == ["call whoami", "recall", "recall"]
    output(support, say(support, "Again", context="steered"))
    roles = [each["role"] for each in shop.prompts[-1] if each["role"] != "system"]
    assert roles == ["user", "assistant", "tool", "user", "assistant", "user"]


@only("pydantic_ai", "openai_agents", "ai")
def test_steering_outlives_a_later_tool_call_a_retry_and_a_cancel(support, shop):
    first, last = Hold(shop, "call whoami", cut=False), Hold(shop, "report")
    task = begin(support, "Call whoami about=me")
    shop.look_ups["policy"].set()
    with first:
        begin(support, "Call order number=7", task)
    with last:
        again = Hold(shop, "report")
    with again:
        support.call("CancelTask", id=task["id"])
    assert shop.calls == ["call whoami", "call order", "order", "report", "report"]
    output(support, say(support, "And now?", context=task["contextId"]))
    assert "Call order number=7" in json.dumps(shop.prompts[-1])


@only("openai_agents")
def test_a_model_by_name_on_the_responses_api(variant, shop):
    refund_story(variant("responses"), shop, ["decide", "report"], lambda: None)


@only("ai")
def test_a_tool_that_throws_runs_once_and_structured_output_is_data(variant, shop):
    server = variant("typed")
    shop.traps["json"] = (429, {"Retry-After": "0"})
    task = say(server, [{"text": "Call ship item=lamp"}, {"text": "As JSON"}])
    assert [each["parts"] for each in task["artifacts"]] == [[{"data": {"total": 12}}]]
    assert shop.calls == ["call ship", "ship", "json", "json"]
    assert "no lamp left" in shop.prompts[-1][-1]["content"]
