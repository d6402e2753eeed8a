import contextvars
import gc
import signal
import sys
import weakref

import pytest
import trio
from kernel.puppet import (
    CRASH,
    HANG,
    SELF,
    Boom,
    Do,
    Hold,
    Puppet,
    Traced,
    begin,
    boom,
    dead,
    occupy,
    settle,
    sleeps,
)
from trio.testing import MockClock

from tercet.actors import ActorStatistics, ActorStopped, SystemStatistics, open_system

IN_ORDER = ["start a", "start b", "stop b", "stop a"]


async def spawn_two(system, log, hooks=None):
    return [await system.spawn(Traced, name, log, hooks) for name in "ab"]


async def test_shutdown_drains_youngest_first_while_elders_still_serve(autojump_clock, log):
    async with open_system() as system:
        a, b = await spawn_two(system, log, {"stop b": lambda _: a.ask("last words")})
        await occupy(b, 1)
        await b.tell("queued")
    assert log[2:] == ["queued", "stop b", "last words", "stop a"]


async def test_the_shutdown_deadline_covers_all_actors_together(autojump_clock, nursery, log):
    async with open_system(stop_timeout=3) as system:
        calls = [await begin(nursery, ref.ask, HANG) for ref in await spawn_two(system, log)]
    await settle()
    assert (trio.current_time(), log) == (3, IN_ORDER)
    assert [type(call.outcome) for call in calls] == [ActorStopped] * 2


async def test_stuck_on_stop_hooks_get_one_second_past_the_deadline(autojump_clock, log):
    async with open_system(stop_timeout=3) as system:
        await spawn_two(system, log, {"stop a": sleeps(99), "stop b": sleeps(99)})
    assert (trio.current_time(), log) == (4, IN_ORDER)


async def test_a_block_that_raises_stops_actors_at_once_and_in_order(autojump_clock, log):
    with pytest.raises(Boom):
        async with open_system() as system:
            a, _ = await spawn_two(system, log)
            await a.tell(HANG)
            await a.tell("queued")
            boom()
    assert (trio.current_time(), log, dead(system)) == (0, IN_ORDER, [HANG, "queued"])


@pytest.mark.parametrize("during", ["the block", "a stop", "the shutdown"])
async def test_a_cancel_from_outside_stops_actors_at_once_and_in_order(autojump_clock, log, during):
    with trio.move_on_after(1) as scope:
        async with open_system() as system:
            a, b = await spawn_two(system, log, {"stop b": sleeps(0.5)})
            await a.tell(HANG)
            await b.tell(HANG)
            if during != "the shutdown":
                await (b.stop() if during == "a stop" else trio.sleep_forever())
    assert scope.cancelled_caught
    assert (trio.current_time(), log) == (1.5, IN_ORDER)


def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


async def ctrl_c_in_a_job():
    ctrl_c()


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (None, KeyboardInterrupt),
        (Do(ctrl_c), KeyboardInterrupt),
        (Do(lambda actor: actor.start_job(ctrl_c_in_a_job)), KeyboardInterrupt),
        (Do(lambda _: sys.exit(3)), SystemExit),
    ],
    ids=["block", "handler", "job", "exit"],
)
def test_ctrl_c_stops_actors_in_order_wherever_it_lands(log, message, error):
    async def main():
        async with open_system() as system:
            _, b = await spawn_two(system, log)
            await (b.tell(message) if message else ctrl_c())
            await trio.sleep(1000)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(error):
            trio.run(main, clock=MockClock(autojump_threshold=0))
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert log == IN_ORDER


async def test_ctrl_c_in_on_stop_ends_the_shutdown_and_still_fails_every_ask(nursery, log):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        async with open_system() as system:
            a, _ = await spawn_two(system, log, {"stop b": interrupt})
            await a.ask(Do(lambda actor: actor.start_job(trio.sleep_forever)))
            calls = [await begin(nursery, a.ask, message) for message in (Hold(), HANG, "queued")]
    await settle()
    assert [call.outcome.retry_safe for call in calls] == [False, False, True]


async def test_a_closed_system_fails_spawns_old_and_new(autojump_clock, nursery, log):
    async with open_system() as system:
        call = await begin(nursery, system.spawn, Traced, "a", log, {"start a": sleeps(99)})
    await settle()
    assert isinstance(call.outcome, ActorStopped)
    with pytest.raises(ActorStopped):
        await system.spawn(Puppet, log)


async def test_context_variables_come_from_the_system_and_never_leak(autojump_clock, log):
    variable = contextvars.ContextVar("variable")

    def read_then_set(_):
        log.append(variable.get())
        variable.set("leaked")

    variable.set("system")
    async with open_system(strategy="one_for_all") as system:
        variable.set("sender")
        hooks = {f"{stage} {name}": read_then_set for stage in ("start", "stop") for name in "ab"}
        refs = await spawn_two(system, [], hooks)
        for ref in refs:
            ref.tell_nowait(Do(read_then_set))
        await settle()
        await refs[0].tell(CRASH)
        await trio.sleep(1)
    assert log == ["system"] * 10


class Token:
    pass


@pytest.mark.parametrize("end", ["stop", "retirement"])
async def test_nothing_is_kept_of_an_actor_that_has_ended(system, log, end):
    watched = await system.spawn(Puppet, log)
    token = Token()
    kept = weakref.ref(token)
    if end == "stop":
        ref = await system.spawn(Traced, token, [])
    else:
        ref = system.keyed(Traced, [], idle_timeout=1)[token]
    actor = await ref.ask(SELF)
    actor.watch(watched)
    actor.after(1000, "never").cancel()
    actor.every(1000, "never")
    await (ref.stop() if end == "stop" else trio.sleep(2))
    del token, ref, actor
    await settle()
    gc.collect()
    assert kept() is None


async def test_a_crashed_instance_is_not_kept_after_the_restart(system, log, monkeypatch):
    monkeypatch.setattr("logging.Logger.error", lambda *_, **__: None)  # pytest keeps records.
    ref = await system.spawn(Puppet, log)
    kept = weakref.ref(await ref.ask(SELF))
    await ref.tell(CRASH)
    await trio.sleep(1)
    gc.collect()
    assert kept() is None


async def test_idle_actors_hold_no_tasks(system, log):
    def tasks_below(task):
        return sum(1 + tasks_below(t) for n in task.child_nurseries for t in n.child_tasks)

    for ref in [await system.spawn(Puppet, log) for _ in range(200)]:
        await ref.tell(Do(sleeps(1)))
    await trio.sleep(2)
    assert tasks_below(trio.lowlevel.current_root_task()) < 100


async def test_statistics_show_the_live_tree(system, nursery, log):
    ref = await system.spawn(Puppet, log, name="p", capacity=1)
    await ref.tell(CRASH)
    parent = await ref.ask(SELF)
    await parent.spawn(Puppet, log, name="kid")
    parent.start_job(trio.sleep_forever)
    for message in (Hold(), HANG, "queued", "blocked"):
        await begin(nursery, ref.ask, message)
    await system.keyed(Traced, log, name="rooms")[7].ask("x")

    def running(path, *children, **counts):
        return ActorStatistics(path=path, phase="running", children=children, **counts)

    counts = {"queued": 1, "blocked_senders": 1, "deferred": 1, "jobs": 1, "restarts": 1}
    assert system.statistics() == SystemStatistics(
        actors=3,
        restarts=1,
        dead_letters=1,
        children=(
            running("/p", running("/p/kid"), last_error="Boom('boom')", **counts),
            running("/rooms", running("/rooms[7]")),
        ),
    )
