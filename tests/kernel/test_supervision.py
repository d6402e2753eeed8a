import itertools

import pytest
import trio
from kernel.puppet import (
    CRASH,
    HANG,
    NEVER,
    SELF,
    SLOW,
    Boom,
    Do,
    Puppet,
    Traced,
    begin,
    boom,
    boom_soon,
    dead,
    settle,
    sleeps,
)

from tercet.actors import (
    ActorCrashed,
    ActorStopped,
    AskCycle,
    Escalation,
    Restart,
    open_system,
)

JOINT = pytest.mark.parametrize("strategy", ["one_for_all", "rest_for_one"])
ESCALATE = Restart(limit=0, escalate=True)


@pytest.fixture
def hooks():
    return {}


@pytest.fixture
async def abc(autojump_clock, strategy, log, hooks):
    async with open_system(strategy=strategy) as system:
        refs = [await system.spawn(Traced, n, log, hooks, name=n, restart=SLOW) for n in "abc"]
        log.clear()
        yield refs


def once(action):
    actions = [action]
    return lambda actor: actions.pop()(actor) if actions else None


async def test_a_crash_fails_its_own_ask_and_queued_mail_survives(system, nursery, log, caplog):
    ref = await system.spawn(Puppet, log, restart=SLOW)
    old = await ref.ask(SELF)
    with pytest.raises(ActorCrashed, match="Do to /Puppet: the actor crashed with Boom") as caught:
        await ref.ask(Do(lambda _: (ref.tell_nowait("queued"), boom())))
    assert (caught.value.retry_safe, type(caught.value.__cause__)) == (False, Boom)
    assert trio.current_time() == 0
    new = await ref.ask(SELF)
    assert new is not old
    assert new.log is log
    assert log == ["queued"]
    assert [record.actor for record in caplog.records] == ["/Puppet"]


async def test_on_crash_runs_before_anything_is_cancelled_and_may_fail(system, log):
    class Witness(Puppet):
        def on_crash(self, error):
            log.append(type(error))
            boom()

    async def job():
        try:
            await trio.sleep_forever()
        finally:
            log.append("cancelled")

    ref = await system.spawn(Witness, log)
    await ref.ask(Do(lambda actor: actor.start_job(job)))
    await ref.tell(CRASH)
    await ref.ask("back")
    assert log == [Boom, "cancelled", "back"]


async def waits_between_starts(system, restart, crashes):
    times = []
    hooks = {"start a": lambda _: times.append(trio.current_time())}
    ref = await system.spawn(Traced, "a", [], hooks, restart=restart)
    for _ in range(crashes):
        await ref.tell(CRASH)
    await ref.ask("back")
    return [later - earlier for earlier, later in itertools.pairwise(times)]


async def test_backoff_doubles_up_to_its_cap(system):
    restart = Restart(min_delay=1, max_delay=5, jitter=0)
    assert await waits_between_starts(system, restart, 5) == [1, 2, 4, 5, 5]


async def test_jitter_lengthens_each_wait_differently(system):
    waits = await waits_between_starts(system, Restart(min_delay=1, max_delay=1, jitter=0.5), 8)
    assert len(set(waits)) == 8
    assert all(1 <= wait <= 1.5 for wait in waits)


async def test_one_crash_past_the_budget_stops_the_actor(system, log):
    ref = await system.spawn(Puppet, log, restart=Restart(limit=2))
    for message in (CRASH, CRASH, CRASH, "told"):
        await ref.tell(message)
    with pytest.raises(ActorStopped) as caught:
        await ref.ask("asked")
    assert (caught.value.retry_safe, type(caught.value.__cause__)) == (True, Boom)
    assert (system.statistics().restarts, dead(system)) == (2, [CRASH] * 3 + ["told"])


async def test_old_crashes_leave_the_budget(system, log):
    ref = await system.spawn(Puppet, log, restart=Restart(limit=1, within=10))
    for _ in range(5):
        await ref.tell(CRASH)
        await trio.sleep(11)
    assert await ref.ask("alive") == "alive"


@pytest.mark.parametrize("failures", [2, 100])
@pytest.mark.parametrize("stage", ["constructor", "on_start"])
async def test_a_failed_restart_is_retried_within_the_budget(system, nursery, log, stage, failures):
    attempts = itertools.count()

    def fail_some(_=None):
        if 0 < next(attempts) <= failures:
            boom()

    def build():
        if stage == "constructor":
            fail_some()
        return Traced("a", log, {"start a": fail_some} if stage == "on_start" else {})

    ref = await system.spawn(build)
    await ref.tell(CRASH)
    call = await begin(nursery, ref.ask, "queued")
    await trio.sleep(60)
    assert call.outcome == "queued" if failures == 2 else call.outcome.retry_safe
    assert system.statistics().restarts == min(failures + 1, 10)


@pytest.mark.parametrize(
    ("strategy", "story"),
    [
        ("one_for_one", "stop b, start b"),
        ("rest_for_one", "stop c, stop b, start b, start c"),
        ("one_for_all", "stop c, stop b, stop a, start a, start b, start c"),
    ],
)
async def test_the_strategy_says_who_restarts_and_in_what_order(abc, log, story):
    await abc[1].tell(CRASH)
    await trio.sleep(60)
    assert ", ".join(log) == story


async def test_an_actor_chooses_the_strategy_for_its_children(system, log):
    class Parent(Puppet):
        strategy = "one_for_all"

    parent = await (await system.spawn(Parent, log)).ask(SELF)
    x, _ = [await parent.spawn(Traced, name, log) for name in "xy"]
    await x.tell(CRASH)
    await trio.sleep(1)
    assert log[2:] == ["stop y", "stop x", "start x", "start y"]
    assert await parent.ref.ask(SELF) is parent


@JOINT
async def test_a_sibling_fails_what_it_began_and_keeps_its_queue(abc, nursery):
    a, b, _ = abc
    begun, queued = [await begin(nursery, b.ask, message) for message in (HANG, "queued")]
    await a.tell(CRASH)
    await trio.sleep(60)
    assert (type(begun.outcome), queued.outcome) == (ActorCrashed, "queued")


@JOINT
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
async def test_simultaneous_crashes_restart_everyone_once(abc, log, order):
    for index in order:
        abc[index].tell_nowait(Do(lambda _: boom_soon()))
    await trio.sleep(60)
    assert ", ".join(log) == "stop c, stop b, stop a, start a, start b, start c"


@JOINT
async def test_a_crash_during_a_slow_wind_down_joins_the_restart(abc, log, hooks):
    a, b, _ = abc
    hooks["stop c"] = sleeps(2)
    await b.tell(CRASH)
    await trio.sleep(1)
    await a.tell(CRASH)
    await trio.sleep(60)
    assert ", ".join(log) == "stop c, stop b, stop a, start a, start b, start c"


@JOINT
async def test_an_on_start_that_asks_a_crashing_elder_does_not_deadlock(abc, hooks):
    a, _, c = abc

    async def crash_then_ask(_):
        await a.tell(CRASH)
        await a.ask("needed")

    hooks["start b"] = once(crash_then_ask)
    await a.tell(CRASH)
    await settle()
    with trio.fail_after(100):
        assert await c.ask("back") == "back"


@JOINT
async def test_queued_mail_may_ask_a_sibling_that_restarts_later(abc):
    a, _, c = abc
    await a.tell(CRASH)
    with trio.fail_after(100):
        assert await a.ask(Do(lambda _: c.ask("back"))) == "back"


@JOINT
@pytest.mark.parametrize("route", [("/a", "/c", "/b", "/a"), ("/a", "/c", "/a")])
async def test_an_on_start_that_asks_a_younger_sibling_is_a_cycle(abc, log, hooks, route):
    a, b, c = abc

    async def ask_younger(_):
        with pytest.raises(AskCycle) as caught:
            await c.ask("too soon")
        log.append(caught.value.cycle)

    hooks["start a"] = ask_younger
    await a.tell(CRASH)
    await settle()
    if "/b" not in route:
        await b.stop()
    await trio.sleep(60)
    assert (log[3:5], log[-1]) == (["start a", route], "start c")


@JOINT
async def test_the_others_come_back_when_one_is_stopped_in_mid_restart(abc, hooks):
    a, b, c = abc
    hooks["start b"] = lambda actor: (actor.start_job(b.stop), boom())
    await a.tell(CRASH)
    await settle()
    with trio.fail_after(100):
        assert [await ref.ask("back") for ref in (a, c)] == ["back"] * 2


@JOINT
async def test_a_stop_during_joint_backoff_spares_the_others(abc, log):
    a, _, _ = abc
    await a.tell(CRASH)
    await settle()
    await a.stop()
    await trio.sleep(60)
    assert log[3:] == ["start b", "start c"]


async def test_escalation_restarts_the_parent(system, log):
    parent = await (await system.spawn(Traced, "parent", log)).ask(SELF)
    child = await parent.spawn(Traced, "kid", log, restart=ESCALATE)
    await child.tell(CRASH)
    await trio.sleep(1)
    assert log[2:] == ["stop kid", "stop parent", "start parent"]


async def test_without_escalation_the_parent_carries_on(system, log):
    parent = await (await system.spawn(Puppet, log)).ask(SELF)
    await (await parent.spawn(Puppet, log, restart=NEVER)).tell(CRASH)
    await trio.sleep(1)
    assert await parent.ref.ask(SELF) is parent


async def test_escalation_climbs_to_open_system_which_stops_the_rest(autojump_clock, log):
    with pytest.raises(Escalation, match="/p spent its restart budget") as caught:
        async with open_system() as system:
            await system.spawn(Traced, "bystander", log)
            parent = await (await system.spawn(Puppet, log, name="p", restart=ESCALATE)).ask(SELF)
            await (await parent.spawn(Puppet, log, name="kid", restart=ESCALATE)).tell(CRASH)
            await trio.sleep_forever()
    assert caught.value.__cause__.actor == "/p/kid"
    assert isinstance(caught.value.__cause__.__cause__, Boom)
    assert log == ["start bystander", "stop bystander"]
