"""Each kind of call that the OpenAI Agents SDK makes, with no server."""

import agents
import pytest
from agents.run import ModelInputData
from openai import AsyncOpenAI
from openai.types.responses import Response, ResponseCompletedEvent

from taskkeep.openai_agents import durable
from taskkeep.testing import LocalTask

QUIET = {"tracing_disabled": True}
DONE = {"type": "output_text", "text": "Done.", "annotations": []}


class Caller(agents.Model):
    """Makes one call. Its connection breaks the first time that it gets the result."""

    def __init__(self, call):
        self.call, self.results = call | {"id": "i", "call_id": "c", "status": "completed"}, []

    async def get_response(self, *args, **kwargs):
        raise NotImplementedError

    async def stream_response(self, system_instructions, input, *args, **kwargs):
        item = self.call
        if len(input) > 1:
            self.results.append(input[-1])
            item = {"type": "message", "id": "m", "role": "assistant", "content": [DONE]}
        if len(self.results) == 1:
            raise ConnectionError
        response = Response.model_construct(id="r", output=[item])
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=response)


def shell(ran):
    def execute(request):
        ran.append(request.data.action.commands)
        return agents.ShellResult([agents.ShellCommandOutput(stdout="it ran")])

    return agents.ShellTool(execute), {"type": "shell_call", "action": {"commands": ["ls"]}}


def failing_shell(ran):
    async def execute(request):
        ran.append(request.data.action.commands)
        raise OSError("it ran")

    return agents.ShellTool(execute), shell(ran)[1]


def local_shell(ran):
    tool = agents.LocalShellTool(lambda request: ran.append(request) or "it ran")
    action = {"type": "exec", "command": ["ls"], "env": {}}
    return tool, {"type": "local_shell_call", "action": action}


def patch(ran):
    class Editor:
        def create_file(self, operation):
            ran.append(operation.path)
            return agents.ApplyPatchResult(output="it ran")

    operation = {"type": "create_file", "path": "a", "diff": "+b"}
    return agents.ApplyPatchTool(Editor()), {"type": "apply_patch_call", "operation": operation}


def custom(ran):
    tool = agents.CustomTool("sql", "Queries", lambda context, text: ran.append(text) or "it ran")
    return tool, {"type": "custom_tool_call", "name": "sql", "input": "SELECT 1"}


def computer(ran):
    methods = dict.fromkeys(agents.Computer.__abstractmethods__, lambda self: "it ran")
    methods["click"] = lambda self, x, y, button: ran.append(self.screenshot().upper())
    screen = type("Screen", (agents.Computer,), methods)
    action = {"type": "click", "x": 1, "y": 2, "button": "left"}
    call = {"type": "computer_call", "action": action, "pending_safety_checks": []}
    return agents.ComputerTool(lambda *, run_context: screen()), call


@pytest.mark.parametrize("kind", [shell, failing_shell, local_shell, patch, custom, computer])
def test_a_retry_gives_the_model_the_same_result_and_does_not_run_the_tool(kind):
    ran = []
    tool, call = kind(ran)
    model = Caller(call)
    agent = agents.Agent("worker", model=model, tools=[tool])
    task = LocalTask(durable(agent, run_config=agents.RunConfig(**QUIET))).send("go")
    assert (task.retry().output, len(ran)) == ("Done.", 1)
    first, second = model.results
    assert first == second
    assert "it ran" in str(first)


@pytest.fixture
def model(shop):
    client = AsyncOpenAI(base_url=shop.url, api_key="none", max_retries=0)
    return agents.OpenAIChatCompletionsModel("scripted", client)


def test_the_run_of_a_guardrail_is_made_once_and_is_not_heard(shop, model):
    @agents.input_guardrail(run_in_parallel=False)
    async def check(context, agent, given):
        await agents.Runner.run(agents.Agent("judge", model=model), "As JSON", run_config=QUIET)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    agent = agents.Agent("support", model=model, input_guardrails=[check])
    shop.traps["recall"] = (503, {})
    task = LocalTask(durable(agent, run_config=agents.RunConfig(**QUIET))).send("Hello").retry()
    assert (task.output, shop.calls) == ("I know: nothing", ["json", "recall", "recall"])


def test_a_changed_prompt_is_never_handed_the_results_of_the_old_one(shop, model):
    shipped, wanted = [], ["lamp"]

    def ship(item: str) -> str:
        shipped.append(item)
        return f"shipped {item}"

    def prompt(call):
        request = {"role": "user", "content": f"Call ship item={wanted[-1]}"}
        return ModelInputData([request, *call.model_data.input[1:]], None)

    agent = agents.Agent("support", model=model, tools=[agents.function_tool(ship)])
    config = agents.RunConfig(**QUIET, call_model_input_filter=prompt)
    shop.traps["report"] = (503, {})
    task = LocalTask(durable(agent, run_config=config)).send("go")
    wanted.append("desk")
    assert (task.retry().output, shipped) == ("Result: shipped desk", ["lamp", "desk"])


def test_a_message_during_one_tool_declines_the_approval_beside_it(shop, model):
    def order(number: int) -> str:
        return "a lamp"

    class Steer(agents.AgentHooks):
        async def on_tool_start(self, context, agent, tool):
            task.steer("Stop")

    policy = agents.function_tool(lambda: "unasked", name_override="policy", needs_approval=True)
    tools = [agents.function_tool(order), policy]
    agent = agents.Agent("support", model=model, tools=tools, hooks=Steer())
    task = LocalTask(durable(agent, run_config=agents.RunConfig(**QUIET)))
    assert task.send("Refund order 7").state == "completed"
    told = [str(each["content"]) for each in shop.prompts[-1][-3:]]
    assert sorted(told[:2]) == ["The user declined this call.", "a lamp"]
    assert "Stop" in told[2]
