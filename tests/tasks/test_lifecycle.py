"""Queues, cancellation, timeouts and shutdown."""

import pytest
import trio

from tercet.actors import InvalidRequest, TaskNotCancelable, TaskNotFound, Unavailable
from tercet.actors.sessions.actor import MAX_QUEUED


async def test_one_context_runs_its_tasks_in_order_each_with_its_own_answer(run, autojump_clock):
    spans = []

    async def slow(turn):
        began = trio.current_time()
        await trio.sleep(10)
        spans.append((turn.text, began))
        await turn.say(turn.text)

    async with run(slow) as runtime:
        tasks = [await runtime.start(text, context_id="c") for text in "abc"]
        await runtime.send("other")
        assert [(await runtime.wait(task.id)).text for task in tasks] == list("abc")
    assert sorted(spans) == [("a", 0), ("b", 10), ("c", 20), ("other", 0)]


async def test_a_paused_task_does_not_hold_up_its_context(runtime, autojump_clock):
    paused = await runtime.send("ask which?", context_id="c")
    assert (await runtime.send("other", context_id="c")).state == "completed"
    assert (await runtime.send("that", task_id=paused.id)).text == "that"


async def test_a_full_queue_rejects_the_next_task_and_keeps_the_rest(runtime, autojump_clock):
    paused = await runtime.send("ask so?", context_id="c")
    await runtime.start("sleep 10", context_id="c")
    for _ in range(MAX_QUEUED):
        last = await runtime.start("hi", context_id="c")
    extra = await runtime.send("hi", context_id="c")
    assert extra.state == "rejected" and str(MAX_QUEUED) in extra.status.message.text
    assert (await runtime.send("an answer", task_id=paused.id)).state == "completed"
    assert (await runtime.wait(last.id)).state == "completed"


async def test_a_cancel_settles_only_when_the_turn_has_stopped(run, autojump_clock):
    cleaned = []

    async def tidy(turn):
        try:
            await turn.say("so far")
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(3)
            cleaned.append(True)

    async with run(tidy) as runtime:
        task = await runtime.start("")
        await trio.sleep(1)
        task = await runtime.cancel(task.id)
        assert (task.state, task.text, cleaned) == ("canceled", "so far", [True])
        with pytest.raises(TaskNotCancelable, match="already canceled"):
            await runtime.cancel(task.id)


async def test_queued_and_paused_tasks_are_cancelled_without_running(runtime, autojump_clock):
    paused = await runtime.send("ask so?", context_id="c")
    await runtime.start("sleep 10", context_id="c")
    queued = await runtime.start("count", context_id="c")
    assert [(await runtime.cancel(task.id)).state for task in (queued, paused)] == ["canceled"] * 2
    assert trio.current_time() == 0
    assert (await runtime.send("count", context_id="c")).text == "1"


async def test_a_turn_times_out_but_waiting_in_line_or_for_a_person_does_not_count(
    runtime, autojump_clock
):
    paused = await runtime.send("ask so?", context_id="c")
    await trio.sleep(5000)
    hung = await runtime.start("hang", context_id="c")
    assert (await runtime.send("sleep 599", task_id=paused.id)).state == "completed"
    hung = await runtime.get(hung.id)
    assert (hung.state, hung.status.message.text) == (
        "failed",
        "The turn timed out after 600 seconds.",
    )


async def test_giving_up_on_a_send_leaves_the_task_running_and_listed(runtime, autojump_clock):
    with trio.move_on_after(1):
        await runtime.send("sleep 5")
    (task,) = await runtime.tasks()
    assert task.state == "working"
    assert (await runtime.wait(task.id)).text == "slept"


@pytest.mark.parametrize("text", ["hang", "ask so?", "done"])
async def test_another_callers_task_is_not_found(runtime, autojump_clock, text):
    task = await runtime.start(text, caller="alice")
    await trio.sleep(1)
    for attempt in runtime.get, runtime.cancel, runtime.wait:
        with pytest.raises(TaskNotFound):
            await attempt(task.id, caller="bob")
    with pytest.raises(TaskNotFound):
        await runtime.send("answer", task_id=task.id, caller="bob")
    assert await runtime.tasks(caller="bob") == []


async def test_an_answer_must_not_name_another_context(runtime, autojump_clock):
    task = await runtime.send("ask so?")
    with pytest.raises(InvalidRequest, match="contextId"):
        await runtime.send("yes", task_id=task.id, context_id="other")
    assert (await runtime.get(task.id)).state == "input-required"


@pytest.mark.parametrize("address", [{"caller": 42}, {"context_id": 7}, {"task_id": "\ud800"}])
async def test_an_id_that_could_not_be_read_back_is_refused(runtime, autojump_clock, address):
    with pytest.raises(InvalidRequest, match="printable"):
        await runtime.send("hi", **address)


async def test_finished_work_leaves_no_actor_behind(runtime, autojump_clock):
    before = runtime.system.statistics().actors
    await runtime.send("hi", context_id="c")
    await runtime.wait((await runtime.start("ask so?")).id)
    await trio.sleep(61)
    assert runtime.system.statistics().actors == before
    assert runtime.system.dead_letters == ()


async def test_closing_lets_short_turns_end_fails_long_ones_and_keeps_the_queue(
    run, autojump_clock, store
):
    async with run() as runtime:
        short = await runtime.start("sleep 2")
        long = await runtime.start("hang", context_id="c")
        queued = await runtime.start("later", context_id="c")
    assert trio.current_time() == 5
    with pytest.raises(Unavailable):
        await runtime.send("too late")
    async with run(store=store.reopen()) as runtime:
        assert (await runtime.get(short.id)).state == "completed"
        assert "server stopped" in (await runtime.get(long.id)).status.message.text
        assert (await runtime.wait(queued.id)).text == "later"


async def test_closing_answers_those_who_wait_for_a_queued_task(runtime, autojump_clock, nursery):
    ends = []

    async def send():
        ends.append((await runtime.send("later", context_id="c")).state)

    async def stream():
        async with runtime.stream("later", context_id="c") as events:
            ends.append([event async for event in events][-1].state)

    await runtime.start("hang", context_id="c")
    nursery.start_soon(send)
    nursery.start_soon(stream)
    await trio.sleep(1)
    await runtime.drain(0)
    await trio.sleep(1)
    assert ends == ["submitted", "submitted"]


async def test_an_error_in_the_block_leaves_at_once_and_as_itself(run, autojump_clock, store):
    with pytest.raises(KeyError):
        async with run() as runtime:
            task = await runtime.start("hang")
            await trio.sleep(1)
            raise KeyError
    assert trio.current_time() == 1
    assert (await store.load_task(task.id)).record.status.state == "failed"
