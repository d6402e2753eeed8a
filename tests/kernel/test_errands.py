"""Jobs, timers, watches and children."""

import math

import pytest
import trio
from kernel.puppet import (
    CRASH,
    HANG,
    NEVER,
    SELF,
    Boom,
    Do,
    Hold,
    Puppet,
    Traced,
    boom_soon,
    dead,
    occupy,
    settle,
)

from tercet.actors import ActorStopped, Terminated, open_system


@pytest.fixture
async def actor(system, log):
    return await (await system.spawn(Puppet, log, name="a", capacity=2)).ask(SELF)


async def work_until_cancelled(log):
    try:
        await trio.sleep_forever()
    finally:
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
        log.append("job ended")


async def test_a_job_leaves_the_mailbox_moving_and_can_be_cancelled(actor, log):
    job = actor.start_job(work_until_cancelled, log)
    await actor.ref.ask("served")
    job.cancel()
    await trio.sleep(2)
    assert log == ["served", "job ended"]
    assert await actor.ref.ask(SELF) is actor


async def test_a_failing_job_crashes_its_actor_and_cancels_the_handler(system, actor):
    actor.start_job(boom_soon)
    await actor.ref.tell(HANG)
    assert await actor.ref.ask(SELF) is not actor
    assert dead(system) == [HANG]


async def test_jobs_end_before_on_stop_and_the_next_instance(system, log):
    ref = await system.spawn(Traced, "a", log)
    await ref.tell(Do(lambda actor: actor.start_job(work_until_cancelled, log)))
    await ref.tell(CRASH)
    await ref.ask("next")
    assert log == ["start a", "job ended", "stop a", "start a", "next"]


async def test_nothing_started_in_on_stop_outlives_the_instance(system, actor, log):
    async def start_everything(dying):
        dying.start_job(trio.sleep_forever)
        dying.after(0, "once")
        dying.every(1, "again")
        dying.watch(actor.ref)
        with pytest.raises(ActorStopped):
            await dying.spawn(Traced, "orphan", log)

    ref = await system.spawn(Traced, "b", log, {"stop b": start_everything})
    await ref.tell(CRASH)
    await trio.sleep(5)
    await actor.ref.stop()
    await settle()
    assert log == ["start b", "stop b", "start b"]


async def test_timers_ring_in_order_on_time_unless_cancelled(actor, log):
    stamp = Do(lambda _: log.append(trio.current_time()))
    for seconds in (3, 1, 0, math.inf):
        actor.after(seconds, stamp)
    actor.after(2, stamp).cancel()
    await trio.sleep(10)
    assert log == [0, 1, 3]


async def test_timers_survive_the_cancelling_of_thousands(actor, log):
    actor.after(5, "kept")
    for _ in range(3000):
        actor.after(1, "cancelled").cancel()
    await trio.sleep(10)
    assert log == ["kept"]


async def test_a_timer_passes_a_full_mailbox(actor, log):
    await occupy(actor.ref, 2)
    await actor.ref.tell(1)
    await actor.ref.tell(2)
    actor.after(1, "timer")
    await trio.sleep(3)
    assert log == [1, 2, "timer"]


async def test_ticks_repeat_until_cancelled_and_never_pile_up(actor, log):
    timer = actor.every(1, "tick")
    await occupy(actor.ref, 10.5)
    await trio.sleep(12.5)
    timer.cancel()
    await trio.sleep(10)
    assert log == ["tick"] * 3


async def test_an_interval_below_the_clocks_resolution_does_not_freeze_the_program(log):
    async with open_system() as system:
        ref = await system.spawn(Puppet, log)
        await ref.ask(Do(lambda actor: actor.every(1e-300, "tick")))
        while len(log) < 3:
            await trio.lowlevel.checkpoint()
    assert set(log) == {"tick"}


@pytest.mark.parametrize(("kind", "seconds"), [("after", -1), ("after", math.nan), ("every", 0)])
async def test_an_impossible_timer_is_refused(actor, kind, seconds):
    with pytest.raises(ValueError, match="a timer cannot wait"):
        getattr(actor, kind)(seconds, "never")


async def test_timers_and_watches_end_with_their_instance(system, actor, log):
    other = await system.spawn(Puppet, [])
    actor.after(1, "once")
    actor.every(1, "again")
    actor.watch(other)
    await actor.ref.tell(CRASH)
    await trio.sleep(5)
    await other.stop()
    await settle()
    assert log == []


async def test_a_watcher_hears_once_of_a_stop_and_never_of_a_restart(system, actor, log):
    other = await system.spawn(Puppet, [])
    actor.watch(other)
    actor.watch(other)
    await other.tell(CRASH)
    await other.ask("recovered")
    await other.stop()
    await settle()
    assert log == [Terminated(other, None)]


async def test_watching_a_dead_actor_reports_its_crash_at_once(system, actor, log):
    other = await system.spawn(Puppet, [], restart=NEVER)
    await other.tell(CRASH)
    await settle()
    actor.watch(other)
    await settle()
    assert [(type(news.error), news.ref) for news in log] == [(Boom, other)]


async def test_unwatch_ends_the_watch(system, actor, log):
    other = await system.spawn(Puppet, [])
    actor.watch(other)
    actor.unwatch(other)
    await other.stop()
    await settle()
    assert log == []


async def test_children_drain_and_stop_youngest_first_before_their_parent(system, log):
    parent = await (await system.spawn(Traced, "parent", log, name="p")).ask(SELF)
    elder, younger = [await parent.spawn(Traced, name, log, name=name) for name in ("x", "y")]
    assert repr(younger) == "<Ref /p/y>"
    await occupy(elder, 1)
    await elder.tell("queued")
    await parent.ref.stop()
    assert log[3:] == ["stop y", "queued", "stop x", "stop parent"]


async def test_a_crashed_parent_does_not_wait_for_descendants_that_ask_it(actor, log):
    child = await (await actor.spawn(Puppet, log)).ask(SELF)
    grandchild = await child.spawn(Puppet, log)
    await occupy(actor.ref, 1)
    await actor.ref.tell(CRASH)
    await grandchild.tell(Do(lambda _: actor.ref.ask("report")))
    await settle()
    await actor.ref.ask("back")
    assert trio.current_time() < 2
    with pytest.raises(ActorStopped):
        await child.ref.ask("gone")


async def test_a_stopping_parent_does_not_wait_for_children_that_wait_for_it(actor, log):
    child = await actor.spawn(Puppet, log)
    await child.tell(Do(lambda _: actor.ref.ask(Hold())))
    await settle()
    await actor.ref.stop()
    assert trio.current_time() == 0
