"""Graphs that are written by hand, with no server."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.func import task as graph_task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

from taskkeep import data
from taskkeep.langgraph import durable
from taskkeep.testing import LocalTask


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


class DeltaNotes(TypedDict):
    notes: Annotated[list, DeltaChannel(lambda notes, more: sum(more, notes))]


def side_by_side(state, **nodes):
    graph = StateGraph(state)
    for name, node in nodes.items():
        graph.add_node(name, node, input_schema=state).add_edge(START, name)
    return graph


def asking(question, schema):
    return lambda state: {"notes": [interrupt(question, response_schema=schema)]}


def noting(graph):
    return durable(graph, input=lambda turn: {"notes": [turn.text]})


def result(task):
    assert task.state == "completed"
    return task.artifacts["result"]["parts"][0]["data"]


@pytest.mark.parametrize(("answer", "approved"), [("yes", True), ("no", False), ("maybe", False)])
def test_a_boolean_interrupt_is_an_approval(answer, approved):
    task = LocalTask(noting(side_by_side(Notes, a=asking("Pay?", bool)))).send("go")
    assert result(task.send(answer)) == {"notes": ["go", approved]}


@pytest.mark.parametrize(("answer", "paid"), [("Yes!", True), ("no", False), ("not yet", False)])
def test_only_a_clear_yes_to_a_bare_interrupt_is_true(answer, paid):
    def twice(state):
        said = interrupt("Pay?")
        # The second question has the first answer read back from the store.
        return {"notes": [bool(said), said, interrupt("Who?").upper()]}

    def later(state):
        interrupt("Sure?")
        return {"notes": [bool(state["notes"][2])]}

    graph = StateGraph(Notes).add_sequence([twice, later]).add_edge(START, "twice")
    task = LocalTask(noting(graph)).send("go").send(answer).send("Ann").send("yes")
    assert result(task) == {"notes": ["go", paid, answer, "ANN", paid]}


def test_a_tool_can_return_the_words_of_a_bare_interrupt():
    @tool
    def ask_the_user() -> str:
        """Asks."""
        return interrupt("Who?")

    call = AIMessage("", tool_calls=[{"id": "1", "name": "ask_the_user", "args": {}}])
    graph = side_by_side(MessagesState, tools=ToolNode([ask_the_user]))
    task = LocalTask(durable(graph, input=lambda turn: {"messages": [call]})).send("go")
    assert task.send("Ann").output == "Ann"


@pytest.mark.parametrize("then", ["price", "stock"])
def test_a_call_that_a_deploy_puts_in_the_place_of_another_runs_anew(then):
    ran, deployed = [], ["price"]

    async def node(state):
        name = deployed[-1]

        @graph_task(name=name)
        async def look_up():
            ran.append(name)
            return f"the {name}"

        return {"notes": [await look_up(), interrupt("Go on?", response_schema=bool)]}

    task = LocalTask(noting(side_by_side(Notes, node=node))).send("go")
    deployed.append(then)
    assert result(task.send("yes")) == {"notes": ["go", f"the {then}", True]}
    assert ran == list(dict.fromkeys(deployed))


def test_an_approval_is_not_handed_to_the_call_that_a_deploy_asks_about(shop):
    ran, reviewed = [], ["policy"]

    def named(name):
        return tool(name, description="A tool")(lambda number=0: ran.append(name) or "done")

    async def agent(turn):
        model = ChatOpenAI(model="scripted", base_url=shop.url, api_key="none")
        review = HumanInTheLoopMiddleware({reviewed[-1]: True})
        graph = create_agent(model, [named("order"), named("policy")], middleware=[review])
        return await durable(graph)(turn)

    task = LocalTask(agent).send("Refund order 7")
    assert task.said.startswith("Approve policy(")
    reviewed.append("order")
    assert task.send("yes").said.startswith("Approve order(")
    assert ran == []


def test_a_task_waits_for_the_key_that_a_node_misses(monkeypatch, capsys, shop):
    def speak(state):
        return {"messages": [ChatOpenAI(model="scripted", base_url=shop.url).invoke("Hello")]}

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    task = LocalTask(durable(side_by_side(MessagesState, speak=speak))).send("go")
    (line,) = capsys.readouterr().err.splitlines()
    assert "OPENAI_API_KEY" in line
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    assert task.retry().output == "I know: nothing"


def test_open_questions_come_one_by_one_and_a_typed_one_needs_data():
    graph = side_by_side(Notes, a=asking("Who?", None), b=asking("How many?", int))
    task = LocalTask(noting(graph)).send("go")
    assert task.said == "Who?"
    assert task.send("Ann").said == task.send("lots").said == "How many?"
    assert task.schema == {"type": "integer"}
    assert result(task.send(data(3))) == {"notes": ["go", "Ann", 3]}


@pytest.mark.parametrize("state", [Notes, DeltaNotes])
def test_the_state_carries_over_to_the_next_task_of_the_context(state):
    agent, memory = noting(side_by_side(state, a=lambda state: {"notes": ["seen"]})), {}
    LocalTask(agent, memory=memory).send("one")
    task = LocalTask(agent, memory=memory).send("two")
    assert result(task) == {"notes": ["one", "seen", "two", "seen"]}


def test_the_text_of_a_node_that_runs_again_appears_once():
    model = GenericFakeChatModel(messages=iter(["first try", "second try"]))
    spoke, runs = asyncio.Event(), []

    async def speak(state):
        said = await model.ainvoke("hi")
        spoke.set()
        interrupt("Go on?")
        return {"messages": [said]}

    async def beside(state):
        await spoke.wait()
        runs.append("beside")

    task = LocalTask(durable(side_by_side(MessagesState, speak=speak, beside=beside))).send("go")
    assert (task.output, task.send("ok").output, runs) == ("first try", "second try", ["beside"])


def test_a_graph_with_no_messages_needs_input():
    with pytest.raises(TypeError, match="Pass input="):
        durable(side_by_side(Notes, a=lambda state: None))
