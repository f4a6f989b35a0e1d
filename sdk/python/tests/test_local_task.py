import asyncio
import concurrent.futures
import datetime
import sys
from pathlib import Path

import pytest

import taskkeep
from taskkeep.testing import LocalTask


class Crash(Exception):
    pass


def crash_on(turn, *attempts):
    if turn.attempt in attempts:
        raise Crash


def retried(task, times):
    """Sends a message, expects `times` crashes, and returns the task after the last retry."""
    with pytest.raises(Crash):
        task.send("go")
    for _ in range(times - 1):
        with pytest.raises(Crash):
            task.retry()
    return task.retry()


def test_each_pause_leads_to_a_turn_with_its_reason_and_checkpoint():
    async def agent(turn):
        await turn.write(f"{turn.reason} {turn.checkpoint} {turn.text} {turn.credential};")
        return {
            "start": turn.ask("Who?", checkpoint=0),
            "answer": turn.need_auth("Sign in"),
            "authorized": turn.wait(datetime.timedelta(days=1), checkpoint=[2]),
            "timer": turn.complete("Done"),
        }[turn.reason]

    task = LocalTask(agent).send("a")
    assert (task.state, task.said) == ("input-required", "Who?")
    assert task.send("b").state == "auth-required"
    assert task.authorize("key").wait_seconds == 86400
    assert (task.wake().state, task.said) == ("completed", "Done")
    assert task.output == "start None a None;answer 0 b None;authorized 0 b key;timer [2] b None;"
    with pytest.raises(RuntimeError, match="completed, and is not waiting for a message"):
        task.send("c")


def test_parts_come_in_and_go_out():
    def agent(turn):
        attached, linked = turn.files
        assert (linked.url, linked.content) == ("https://example.com/a", None)
        turn.status("Reading", taskkeep.data(1))
        turn.artifact("copy", taskkeep.file(attached.content[::-1], attached.name))
        return turn.reply(f"{turn.text}|{turn.data}")

    parts = [taskkeep.file(b"\xff\x00", "a.bin"), taskkeep.link("https://example.com/a")]
    task = LocalTask(agent).send("one", "two", taskkeep.data(2**70), *parts)
    assert (task.said, task.notes) == (f"one\ntwo|{2**70}", ["Reading"])
    assert task.artifacts["copy"]["parts"] == [taskkeep.file(b"\x00\xff", "a.bin")]


def test_earlier_work_can_be_read():
    async def agent(turn):
        assert await turn.read_task("unknown") is None
        assert await turn.read_context() == {"messages": [said], "tasks": [earlier]}
        return turn.reply(taskkeep.text_of((await turn.read_task("t"))["artifacts"][0]))

    said = {"role": "ROLE_USER", "parts": [{"text": "before"}]}
    artifact = {"artifactId": "a", "parts": [{"text": "ch"}, {"text": "unks"}]}
    earlier = {"id": "t", "artifacts": [artifact]}
    assert LocalTask(agent, messages=[said], tasks=[earlier]).send("x").said == "chunks"


def test_a_step_gives_the_same_value_when_it_runs_and_when_it_is_skipped():
    calls, seen = [], []

    async def agent(turn):
        seen.append(await turn.step("pair", lambda: calls.append(1) or (1, {2: None})))
        await turn.step("nothing", calls.append, 2)
        crash_on(turn, 1)
        return turn.complete()

    retried(LocalTask(agent), 1)
    assert (calls, seen) == ([1, 2], [(1, {2: None})] * 2)


def test_a_step_that_raised_can_be_tried_again():
    def agent(turn):
        with pytest.raises(ValueError, match="invalid literal"):
            turn.step("parse", int, "x")
        return turn.reply(str(turn.step("parse", int, "07")))

    assert LocalTask(agent).send("go").said == "7"


def test_nested_and_concurrent_steps_each_replay_their_own_output():
    calls = []

    async def agent(turn):
        async def spell(word):
            calls.append(word)
            for letter in word:
                await turn.write(letter, artifact=word)

        async def both():
            await asyncio.gather(turn.step("a", spell, "left"), turn.step("b", spell, "right"))
            crash_on(turn, 1)

        await turn.step("both", both)
        crash_on(turn, 2)
        return turn.complete()

    assert retried(LocalTask(agent), 2).output == "leftright"
    assert calls == ["left", "right"]


def test_a_step_replays_data_as_it_was_when_written():
    async def agent(turn):
        async def count():
            value = []
            for number in range(2):
                value.append(number)
                await turn.artifact("a", taskkeep.data(value), append=True)

        await turn.step("count", count)
        crash_on(turn, 1)
        return turn.complete()

    parts = retried(LocalTask(agent), 1).artifacts["a"]["parts"]
    assert parts == [{"data": [0]}, {"data": [0, 1]}]


def test_a_plain_step_owns_what_its_threads_write():
    def agent(turn):
        def fan_out():
            with concurrent.futures.ThreadPoolExecutor() as pool:
                pool.submit(turn.write, "a").result()
                pool.submit(turn.step, "inner", turn.write, "b").result()

        turn.step("outer", fan_out)
        turn.write("c")
        crash_on(turn, 1)
        return turn.complete()

    assert retried(LocalTask(agent), 1).output == "abc"


def test_a_checkpoint_covers_the_output_of_a_step_that_was_skipped():
    async def agent(turn):
        await turn.step("a", turn.write, "a")
        crash_on(turn, 1)
        await turn.save(1)
        await turn.step("b", turn.write, "b")
        crash_on(turn, 2, 3)
        return turn.complete()

    assert retried(LocalTask(agent), 3).output == "ab"


def test_a_refused_save_stores_nothing_and_works_once_the_step_has_timed_out():
    async def agent(turn):
        async def work():
            await turn.save("before any output")
            await turn.write("x")
            with pytest.raises(RuntimeError, match='step "slow" is writing'):
                await turn.save("refused")
            assert task.checkpoint == "before any output"
            stuck.set()
            await asyncio.Event().wait()

        stuck = asyncio.Event()
        step = asyncio.create_task(turn.step("slow", work))
        await asyncio.wait([step, asyncio.create_task(stuck.wait())], return_when="FIRST_COMPLETED")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(step, 0)
        await turn.save(await turn.step("slow", str, "after"))
        return turn.complete()

    task = LocalTask(agent)
    assert task.send("go").checkpoint == "after"


def test_a_task_that_outlives_its_step_writes_outside_it():
    async def agent(turn):
        async def late():
            await ended.wait()
            await turn.write("late")

        ended, started = asyncio.Event(), []
        await turn.step("a", lambda: started.append(asyncio.create_task(late())))
        ended.set()
        await asyncio.gather(*started)
        crash_on(turn, 1)
        return turn.complete()

    assert retried(LocalTask(agent), 1).output == ""


def test_files_come_as_paths_that_last_for_one_turn():
    paths = []

    def agent(turn):
        if turn.reason == "start":
            attached, empty, linked = turn.files
            paths.append(Path(attached.path))
            assert paths[0].read_bytes() == b"\xff\x00"
            paths[0].write_bytes(b"read on first use")
            assert (attached.content, empty.content) == (b"read on first use", b"")
            assert (attached.name, linked.path, linked.content) == ("a.bin", None, None)
            return turn.ask("More?")
        assert not paths[0].exists()
        earlier = turn.history[0]["parts"]
        assert "raw" not in earlier[0]
        paths.append(Path(earlier[0]["path"]))
        assert turn.read_context()["messages"][0]["parts"] == parts
        turn.artifact("copy", *earlier)
        return turn.complete(earlier[0])

    parts = [taskkeep.file(b"\xff\x00", "a.bin"), taskkeep.file(b"", "b"), taskkeep.link("a:b")]
    task = LocalTask(agent, files="paths").send(*parts).send("yes")
    assert (task.artifacts["copy"]["parts"], task.history[-1]["parts"]) == (parts, parts[:1])
    assert not paths[1].exists()


def test_a_path_that_the_turn_was_not_given_is_not_read(tmp_path):
    (tmp_path / "private").write_text("secret")
    task = LocalTask(lambda turn: turn.reply(turn.data), files="paths")
    with pytest.raises(TypeError, match="Content is a str or a part"):
        task.send(taskkeep.data({"path": str(tmp_path / "private")}), taskkeep.file(b"x", "x"))


def test_an_unknown_way_to_get_files_is_refused():
    with pytest.raises(ValueError, match='files must be "pieces" or "paths"'):
        LocalTask(forgets_to_return, files="path")


def test_a_retry_can_be_put_off():
    def agent(turn):
        if turn.attempt == 1:
            return turn.fail("429", retry=True, after=datetime.timedelta(minutes=1))
        return turn.complete()

    task = LocalTask(agent).send("go")
    assert (task.state, task.said, task.retry_after) == ("working", "429", 60)
    assert (task.retry().state, task.retry_after) == ("completed", None)


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize(
    ("reason", "state"),
    [("canceled", "canceled"), ("timeout", "failed"), ("shutdown", "working"), ("lost", "working")],
)
def test_a_turn_that_is_stopped_is_told_why(reason, state, is_plain):
    seen = []

    async def agent(turn):
        seen.append(turn.stop_reason)
        try:
            task.stop(reason)
            await asyncio.Event().wait()
        finally:
            seen.append(turn.stop_reason)

    def plain_agent(turn):
        seen.append(turn.stop_reason)
        task.stop(reason)
        turn.canceled.wait()
        seen.append(turn.stop_reason)
        turn.write("too late")

    task = LocalTask(plain_agent if is_plain else agent)
    assert (task.send("go").state, task.output, seen) == (state, "", [None, reason])
    with pytest.raises(RuntimeError, match="no running turn"):
        task.stop()


def test_a_shutdown_spends_no_attempt():
    attempts = []

    def agent(turn):
        attempts.append(turn.attempt)
        if len(attempts) == 1:
            task.stop("shutdown")
        return turn.complete()

    task = LocalTask(agent)
    assert (task.send("go").retry().state, attempts) == ("completed", [1, 1])


def test_sys_exit_inside_gather_is_raised_in_the_test_and_spares_the_next():
    async def leave():
        sys.exit(1)

    async def agent(turn):
        if turn.attempt == 1:
            await asyncio.gather(leave())
        return turn.complete()

    task = LocalTask(agent)
    with pytest.raises(SystemExit):
        task.send("go")
    assert task.retry().state == "completed"


def test_a_step_that_is_canceled_while_its_result_is_saved_gives_it_to_the_next_try():
    calls = []

    async def agent(turn):
        def pay():
            calls.append(1)
            asyncio.current_task().cancel()
            return "paid"

        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(turn.step("pay", pay))
        return turn.reply(await turn.step("pay", pay))

    assert (LocalTask(agent).send("go").said, calls) == ("paid", [1])


def test_a_failed_steps_leftover_work_is_stopped_when_the_turn_ends():
    stopped = concurrent.futures.Future()

    async def agent(turn):
        async def pump():
            try:
                while True:
                    await turn.write("x")
            except RuntimeError as error:
                stopped.set_result(error)

        with pytest.raises(ValueError, match="invalid literal"):
            await turn.step("a", lambda: pumps.append(asyncio.create_task(pump())) or int("x"))
        await turn.write("kept")
        return turn.complete()

    pumps = []
    assert LocalTask(agent).send("go").output == "kept"
    assert "This turn has ended" in str(stopped.result(60))


async def repeats_a_step(turn):
    await turn.step("a", int)
    await turn.step("a", int)


async def saves_in_a_writing_step(turn):
    async def work():
        await turn.write("x")
        await turn.save(1)

    await turn.step("a", work)


async def forgets_to_return(turn):
    turn.ask("Who?")


@pytest.mark.parametrize(
    ("agent", "problem"),
    [
        (repeats_a_step, "Step 'a' already ran"),
        (saves_in_a_writing_step, 'Cannot save while step "a" is writing'),
        (forgets_to_return, "returned NoneType. It must return an ending"),
        (lambda turn: forgets_to_return(turn), "Pass the `async def` function itself"),
        (lambda turn: turn.reply({"price": 1}), r"Make a part with taskkeep.data\(\)"),
        (lambda turn: turn.reply(taskkeep.data(float("nan"))), "not JSON compliant"),
        (lambda turn: turn.step("a", object), "step 'a' cannot be stored: object is not a type"),
        (lambda turn: turn.fail(after=1), "needs retry=True"),
    ],
)
def test_a_mistake_is_named(agent, problem):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=problem):
        LocalTask(agent).send("go")


def test_it_works_inside_an_async_test():
    async def test():
        return LocalTask(lambda turn: turn.reject("No")).send("go").state

    assert asyncio.run(test()) == "rejected"


def test_usage_counts_once_through_a_retry_and_refuses_what_cannot_be_summed():
    def agent(turn):
        turn.step("ask", turn.usage, model="m", input_tokens=10, cost=0.1)
        turn.usage(model="m", output_tokens=2, cost=0.2)
        with pytest.raises(ValueError, match="input_tokens must be a finite number, zero or more"):
            turn.usage(input_tokens=-1)
        return turn.fail(retry=True) if turn.attempt == 1 else turn.complete()

    task = LocalTask(agent).send("go").retry()
    assert task.usage == {"m": {"input_tokens": 10, "output_tokens": 2, "cost": 0.3}}
