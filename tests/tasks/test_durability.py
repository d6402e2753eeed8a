"""Acknowledged means stored, and what is stored outlives crashes but not its time."""

import random

import pytest
import trio

from tercet.actors import ActorCrashed, ActorError, ArtifactUpdate, StoreError, TaskNotFound
from tercet.actors.kernel import Refused
from tercet.actors.lifecycle import ACTIVE
from tercet.actors.sessions.actor import SessionActor
from tercet.actors.sessions.messages import Withdraw
from tercet.actors.storage.records import Owner, SessionKey

DAY = 24 * 3600


def on_commit(store, action):
    commits = []

    async def interfere(operation):
        await trio.lowlevel.checkpoint()
        if operation == "commit":
            commits.append(trio.current_time())
            await action()

    store.interfere = interfere
    return commits


async def fail():
    raise StoreError("The disk is full.")


async def test_a_blocking_echo_takes_one_commit_and_many_share_one(runtime, autojump_clock, store):
    commits = on_commit(store, lambda: trio.sleep(0.001))
    await runtime.send("hi")
    assert len(commits) == 1
    async with trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(runtime.send, "hi")
    assert len(commits) <= 3


async def test_no_state_is_seen_before_it_is_stored(runtime, autojump_clock, store):
    on_commit(store, lambda: trio.sleep(1))
    async with runtime.stream("artifacts") as events:
        async for event in events:
            stored = await store.load_task(events.task_id)
            if isinstance(event, ArtifactUpdate):
                names = {entry.artifact.name for entry in stored.journal[1:]}
                assert event.artifact.name in names | {"reply"}
            else:
                assert stored.record.status.at >= getattr(event, "status", event).at
    assert stored.record.status.state == "completed"


async def test_text_runs_ahead_of_the_disk_and_is_stored_merged(runtime, autojump_clock, store):
    commits = on_commit(store, trio.lowlevel.checkpoint)
    task = await runtime.wait((await runtime.start("drip 50")).id)
    assert len(commits) <= 3
    assert len((await store.load_task(task.id)).journal) == 2


async def test_an_acknowledged_task_is_stored_as_working_before_its_agent_runs(
    run, autojump_clock, store
):
    async def look(turn):
        await turn.say((await store.load_task(turn.task_id)).record.status.state)

    on_commit(store, lambda: trio.sleep(1))
    async with run(look) as runtime:
        assert (await runtime.wait((await runtime.start("")).id)).text == "working"


async def test_a_turn_writes_the_same_at_any_length_of_history(runtime, autojump_clock, store):
    sizes = []
    commit = store.commit

    async def measure(writes):
        sizes.append(sum(len(write.log) + len(write.journal) for write in writes))
        return await commit(writes)

    store.commit = measure
    for _ in range(50):
        await runtime.send("hi", context_id="c")
    assert sizes == [4] * 50


async def test_a_failed_commit_acknowledges_nothing_and_leaves_no_trace_in_history(
    runtime, autojump_clock, store
):
    await runtime.send("first", context_id="c")
    on_commit(store, fail)
    with pytest.raises(ActorCrashed, match="disk is full"):
        await runtime.send("lost", context_id="c")
    on_commit(store, trio.lowlevel.checkpoint)
    assert (await runtime.send("history", context_id="c")).text == "user:first|agent:first"


async def test_a_task_that_outlasts_a_broken_store_ends_as_failed(runtime, autojump_clock, store):
    task = await runtime.start("sleep 5")
    await trio.sleep(1)
    on_commit(store, fail)
    await trio.sleep(300)
    on_commit(store, trio.lowlevel.checkpoint)
    await trio.sleep(60)
    assert (await store.load_task(task.id)).record.status.state == "failed"


async def test_a_queue_keeps_its_order_through_a_failure_of_the_store(
    runtime, autojump_clock, store
):
    await runtime.start("sleep 5", context_id="c")
    queued = [await runtime.start("count", context_id="c") for _ in range(4)]
    on_commit(store, fail)
    await trio.sleep(20)
    on_commit(store, trio.lowlevel.checkpoint)
    assert (await runtime.send("count", context_id="c")).text == "5"
    assert [(await runtime.get(task.id)).text for task in queued] == list("1234")


async def test_a_conversation_stays_for_its_paused_task(run, autojump_clock):
    async with run(conversation_ttl=10) as runtime:
        await runtime.send("count", context_id="c")
        paused = await runtime.send("ask so?", context_id="c")
        await trio.sleep(100)
        assert (await runtime.send("count", task_id=paused.id)).text == "2"


async def test_an_answer_that_names_its_context_keeps_it(run, autojump_clock):
    async with run(task_ttl=10) as runtime:
        task = await runtime.send("ask so?")
        await runtime.send("count", task_id=task.id, context_id=task.context_id)
        await trio.sleep(100)
        assert (await runtime.send("count", context_id=task.context_id)).text == "2"


async def test_a_follower_learns_how_a_crashed_task_ended(runtime, autojump_clock, store):
    failures = [fail]
    async with runtime.stream("sleep 5") as events:
        await trio.sleep(1)
        on_commit(store, lambda: (failures.pop() if failures else trio.lowlevel.checkpoint)())
        last = [event async for event in events][-1]
    assert last.state == "failed" and "disk is full" in last.message.text


async def test_a_crashed_session_fails_its_turn_and_runs_the_rest(
    runtime, autojump_clock, monkeypatch
):
    receive = SessionActor.receive

    async def faulty(self, message):
        if isinstance(message, Withdraw):
            raise ZeroDivisionError
        await receive(self, message)

    monkeypatch.setattr(SessionActor, "receive", faulty)
    await runtime.send("hi", context_id="c")
    tasks = [await runtime.start(text, context_id="c") for text in ("hang", "history", "x")]
    bystander = await runtime.start("sleep 5")
    await runtime.cancel(tasks[2].id)
    running, queued = [await runtime.wait(task.id) for task in tasks[:2]]
    assert running.status.message.text == "The session crashed with ZeroDivisionError."
    assert queued.text == "user:hi|agent:hi"
    assert (await runtime.wait(bystander.id)).state == "completed"


async def test_a_conversation_that_cannot_be_read_fails_the_task_and_is_not_forgotten(
    run, autojump_clock, store
):
    async with run() as runtime:
        await runtime.send("hi", context_id="c")
        await trio.sleep(100)
        calm = store.interfere
        store.interfere = lambda name: fail() if name == "load_session" else calm(name)
        assert "could not be read" in (await runtime.send("x", context_id="c")).status.message.text
        store.interfere = calm
        assert (await runtime.send("history", context_id="c")).text == "user:hi|agent:hi"


async def test_old_tasks_go_with_their_unnamed_contexts_and_other_conversations_stay(
    run, autojump_clock, store
):
    async with run() as runtime:
        lone, paused = await runtime.send("hi"), await runtime.send("ask so?")
        continued = await runtime.send("hi")
        await runtime.send("again", context_id=continued.context_id)
        named = await runtime.send("hi", context_id="c")
        autojump_clock.jump(7 * DAY - 60)
        await trio.sleep(1)
        assert len(await runtime.tasks()) == 5
        await trio.sleep(120)
        assert await runtime.tasks() == []
        with pytest.raises(TaskNotFound):
            await runtime.send("answer", task_id=paused.id)
    keys = [SessionKey(Owner("default", "default"), t.context_id) for t in (lone, continued, named)]
    assert [len((await store.load_session(key)).log) for key in keys] == [0, 4, 2]


async def test_a_conversation_ttl_counts_from_the_last_turn(run, autojump_clock):
    async with run(conversation_ttl=10) as runtime:
        for expected, pause in ("1", 8), ("2", 8), ("3", 30), ("1", 0):
            assert (await runtime.send("count", context_id="c")).text == expected
            await trio.sleep(pause)


async def test_asking_after_a_task_does_not_keep_it_past_its_ttl(run, autojump_clock):
    async with run(task_ttl=2) as runtime:
        task = await runtime.wait((await runtime.start("sleep 10")).id)
        with pytest.raises(TaskNotFound), trio.fail_after(10):
            while await runtime.get(task.id):
                await trio.sleep(0.1)


@pytest.mark.parametrize("seed", range(40))
async def test_under_a_flaky_store_every_acknowledged_task_ends_once(
    run, autojump_clock, store, seed
):
    rng = random.Random(seed)
    running, runs, seen = set(), [], {}

    async def agent(turn):
        assert turn.context_id not in running
        running.add(turn.context_id)
        runs.append(turn.message.id)
        try:
            await trio.sleep(rng.choice([0, 0.01, 1]))
            await turn.say("x")
            if rng.random() < 0.3:
                await turn.require_input("so?")
        finally:
            running.remove(turn.context_id)

    async def flaky(operation):
        await trio.sleep(rng.choice([0, 0.001, 0.1]))
        if rng.random() < 0.1:
            await fail()

    async def user(runtime):
        for _ in range(10):
            known = rng.choice([*seen, "none"])
            try:
                task = await rng.choice(
                    [
                        lambda: runtime.send("", context_id=rng.choice("ab")),
                        lambda: runtime.start("", context_id=rng.choice("ab")),
                        lambda: runtime.send("", task_id=known),  # noqa: B023
                        lambda: runtime.cancel(known),  # noqa: B023
                        lambda: runtime.wait(known),  # noqa: B023
                    ]
                )()
            except (Refused, ActorError):
                continue
            seen.setdefault(task.id, set()).add(task.state)

    async with run(agent) as runtime:
        calm, store.interfere = store.interfere, flaky
        with trio.fail_after(3600):
            async with trio.open_nursery() as nursery:
                for _ in range(5):
                    nursery.start_soon(user, runtime)
        store.interfere = calm
        await trio.sleep(200)
        for task_id, states in seen.items():
            task = await runtime.get(task_id)
            assert task.state not in ACTIVE
            assert states & {"completed", "failed", "canceled"} <= {task.state}
            assert "AssertionError" not in repr(task.status)
        assert runtime.system.statistics().actors == 3
    assert seen and len(runs) == len(set(runs))
