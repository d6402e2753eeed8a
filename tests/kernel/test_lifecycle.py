"""Spawning and stopping one actor."""

import pytest
import trio
from kernel.puppet import (
    CRASH,
    HANG,
    SLOW,
    Boom,
    Hold,
    Puppet,
    Traced,
    begin,
    boom,
    boom_soon,
    dead,
    occupy,
    settle,
    sleeps,
)

from tercet.actors import Actor, ActorStopped, Restart, open_system


async def test_spawn_waits_for_on_start(system, log):
    await system.spawn(Traced, "a", log, {"start a": sleeps(3)})
    assert trio.current_time() == 3


async def test_names_are_unique_and_free_again_after_a_stop(system, log):
    first, second = [await system.spawn(Puppet, log) for _ in range(2)]
    assert (first.path, second.path) == ("/Puppet", "/Puppet#2")
    with pytest.raises(ValueError, match="already is an actor /Puppet"):
        await system.spawn(Puppet, log, name="Puppet")
    await first.stop()
    assert await system.spawn(Puppet, log, name="Puppet") != first


async def test_bad_options_are_refused_by_name(system, log):
    with pytest.raises(ValueError, match="capacity"):
        await system.spawn(Puppet, log, capacity=0)
    with pytest.raises(ValueError, match="idle_timeout"):
        system.keyed(Traced, log, idle_timeout=-1)
    with pytest.raises(ValueError, match="min_delay"):
        Restart(min_delay=-1)
    for options, named in [({"strategy": "all"}, "'all'"), ({"stop_timeout": -1}, "stop_timeout")]:
        with pytest.raises(ValueError, match=named):
            async with open_system(**options):
                pass
    assert system.statistics().children == ()


async def test_spawn_raises_what_the_constructor_raised(system):
    with pytest.raises(Boom):
        await system.spawn(boom)
    assert system.statistics().actors == 0


async def test_a_constructor_that_reaches_for_the_kernel_is_sent_to_on_start(system):
    class Eager(Actor):
        def __init__(self):
            self.after(1, "too early")

    with pytest.raises(RuntimeError, match="use `on_start`"):
        await system.spawn(Eager)


@pytest.mark.parametrize("culprit", ["on_start", "job"])
async def test_a_failed_first_start_is_raised_and_cleaned_up_but_not_retried(system, log, culprit):
    async def start(actor):
        await actor.spawn(Traced, "kid", log)
        if culprit == "on_start":
            boom()
        actor.start_job(boom_soon)
        await trio.sleep_forever()

    with pytest.raises(Boom):
        await system.spawn(Traced, "a", log, {"start a": start})
    await trio.sleep(60)
    assert log == ["start a", "start kid", "stop kid", "stop a"]


async def test_a_spawn_in_a_cancelled_scope_starts_nothing(system, log):
    with trio.CancelScope() as scope:
        scope.cancel()
        await system.spawn(Traced, "a", log)
    await settle()
    assert (log, system.statistics().actors) == ([], 0)


async def test_a_cancelled_spawn_stops_the_half_started_actor(system, log):
    with trio.move_on_after(1):
        await system.spawn(Traced, "a", log, {"start a": sleeps(60)})
    await settle()
    assert (log, system.statistics().actors) == (["start a", "stop a"], 0)


async def test_an_error_after_a_cancelled_spawn_is_logged(system, log, caplog):
    async def fail_on_cancel(_):
        try:
            await trio.sleep_forever()
        finally:
            boom()

    with trio.move_on_after(1):
        await system.spawn(Traced, "a", log, {"start a": fail_on_cancel})
    await settle()
    assert [record.exc_info[0] for record in caplog.records] == [Boom]


async def test_stop_handles_queued_mail_and_refuses_blocked_senders(system, nursery, log):
    ref = await system.spawn(Traced, "a", log, capacity=1)
    await occupy(ref, 1)
    queued, blocked = [await begin(nursery, ref.ask, text) for text in ("queued", "blocked")]
    await ref.stop()
    await ref.stop()
    assert log == ["start a", "queued", "stop a"]
    assert queued.outcome == "queued"
    assert blocked.outcome.retry_safe


async def test_stop_cuts_a_stuck_handler_short_and_says_what_may_be_retried(system, nursery, log):
    ref = await system.spawn(Puppet, log)
    begun, queued = [await begin(nursery, ref.ask, message) for message in (HANG, "queued")]
    await ref.tell("told")
    await ref.stop()
    await settle()
    assert trio.current_time() == 5
    assert "it may have taken effect" in str(begun.outcome)
    assert (begun.outcome.retry_safe, queued.outcome.retry_safe) == (False, True)
    assert dead(system) == ["told"]


async def test_a_cancelled_stop_still_stops_the_actor(system, log):
    ref = await system.spawn(Traced, "a", log)
    await occupy(ref, 2)
    with trio.move_on_after(1):
        await ref.stop()
    assert log == ["start a"]
    await trio.sleep(2)
    assert log == ["start a", "stop a"]


async def test_on_stop_can_answer_deferred_requests(system, nursery, log):
    ref = await system.spawn(Traced, "a", log, {"stop a": lambda a: a.held[0].resolve("bye")})
    call = await begin(nursery, ref.ask, Hold())
    await ref.stop()
    await settle()
    assert call.outcome == "bye"


@pytest.mark.parametrize("hook", [boom, sleeps(1000)])
async def test_a_bad_on_stop_prevents_neither_restart_nor_stop(system, log, hook):
    ref = await system.spawn(Traced, "a", log, {"stop a": hook})
    await ref.tell(CRASH)
    await ref.ask("back")
    await ref.stop()
    assert log == ["start a", "stop a", "start a", "back", "stop a"]
    assert trio.current_time() < 11


async def test_a_crash_while_draining_ends_the_actor(system, log):
    ref = await system.spawn(Traced, "a", log)
    ref.tell_nowait(CRASH)
    ref.tell_nowait("behind")
    await ref.stop()
    await trio.sleep(60)
    assert (log, dead(system)) == (["start a", "stop a"], [CRASH, "behind"])


async def test_a_stop_during_backoff_is_immediate_and_final(system, nursery, log):
    ref = await system.spawn(Traced, "a", log, restart=SLOW)
    await ref.tell(CRASH)
    call = await begin(nursery, ref.ask, "queued")
    await ref.stop()
    assert trio.current_time() == 0
    await trio.sleep(60)
    assert log == ["start a", "stop a"]
    assert (call.outcome.retry_safe, type(call.outcome.__cause__)) == (True, Boom)


async def test_a_clean_stop_does_not_blame_an_old_crash(system, log):
    ref = await system.spawn(Puppet, log)
    await ref.tell(CRASH)
    await ref.ask("recovered")
    ref.stop_nowait()
    with pytest.raises(ActorStopped) as caught:
        await ref.ask("late")
    assert caught.value.__cause__ is None
