import pytest
import trio
from kernel.puppet import (
    CRASH,
    NEVER,
    SELF,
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

from tercet.actors import ActorStopped, Escalation, Restart, Terminated, open_system


class Plain(Puppet):
    """Has no `on_stop`, and so retires in an instant."""

    def __init__(self, key, log):
        super().__init__(log)
        self.name = key


KINDS = pytest.mark.parametrize("kind", [Plain, Traced])


async def test_a_key_starts_on_its_first_message(system, log):
    family = system.keyed(Traced, log, name="rooms")
    ref = family["a"]
    assert (ref.path, len(family), log) == ("/rooms[a]", 0, [])
    actor = await ref.ask(SELF)
    assert (actor.name, list(family), "b" in family) == ("a", ["a"], False)
    assert await family["a"].ask(SELF) is actor
    assert {actor.ref, ref, family["b"]} == {family["a"], family["b"]}


@KINDS
async def test_each_member_retires_after_its_own_idle_time(system, log, kind):
    family = system.keyed(kind, log, idle_timeout=10)
    old = await family["a"].ask(SELF)
    await family["b"].ask("x")
    await trio.sleep(6)
    await family["b"].ask("x")
    await trio.sleep(6)
    assert list(family) == ["b"]
    await trio.sleep(6)
    assert list(family) == []
    assert await family["a"].ask(SELF) is not old


@KINDS
@pytest.mark.parametrize("work", ["handler", "job", "timer", "deferred", "child"])
async def test_a_member_with_work_does_not_retire(system, nursery, log, kind, work):
    family = system.keyed(kind, log, idle_timeout=1)
    actor = await family["a"].ask(SELF)
    match work:
        case "handler":
            end = (done := trio.Event()).set
            await actor.ref.tell(Do(lambda _: done.wait()))
        case "job":
            end = actor.start_job(trio.sleep_forever).cancel
        case "timer":
            end = actor.after(1000, "never").cancel
        case "deferred":
            end = (await begin(nursery, actor.ref.ask, Hold())).scope.cancel
        case "child":
            end = (await actor.spawn(Puppet, log)).stop_nowait
    await trio.sleep(100)
    assert "a" in family
    end()
    await trio.sleep(2)
    assert "a" not in family


async def test_when_idle_can_retire_at_once_or_stay(system, log):
    class Wishful(Plain):
        def when_idle(self):
            return self.name

    family = system.keyed(Wishful, log, idle_timeout=10)
    for wish in ("retire", "linger", "stay"):
        await family[wish].ask("x")
    assert list(family) == ["linger", "stay"]
    await trio.sleep(100)
    assert list(family) == ["stay"]


async def test_a_failing_when_idle_is_a_crash(system, log):
    class Broken(Plain):
        when_idle = boom

    family = system.keyed(Broken, log, restart=Restart(limit=1))
    await family["a"].ask("x")
    await trio.sleep(1)
    assert (len(family), system.statistics().restarts) == (0, 1)


async def test_past_max_idle_the_longest_idle_retires(system, log):
    family = system.keyed(Plain, log, max_idle=2)
    for key in "abac":
        await family[key].ask("x")
    assert list(family) == ["a", "c"]


@KINDS
@pytest.mark.parametrize("ticks", range(8))
async def test_mail_that_races_a_retirement_is_delivered(system, log, kind, ticks):
    family = system.keyed(kind, log, idle_timeout=1)
    await family["a"].ask("first")
    await trio.sleep(1)
    for _ in range(ticks):
        await trio.lowlevel.checkpoint()
    await family["a"].tell("racing")
    assert await family["a"].ask("last") == "last"
    assert (log[-2:], dead(system)) == (["racing", "last"], [])


async def test_the_next_instance_starts_only_after_on_stop_has_ended(system, log):
    family = system.keyed(Traced, log, {"stop a": sleeps(3)}, idle_timeout=1)
    await family["a"].ask("first")
    await trio.sleep(2)
    assert system.statistics().children[0].children[0].phase == "retiring"
    await family["a"].ask("racing")
    assert log == ["start a", "first", "stop a", "start a", "racing"]
    assert (trio.current_time(), system.statistics().restarts) == (4, 0)


async def test_shutdown_delivers_mail_that_raced_a_retirement(autojump_clock, log):
    async with open_system() as system:
        family = system.keyed(Traced, log, {"stop a": sleeps(2)}, idle_timeout=1)
        await family["a"].ask("first")
        await trio.sleep(2)
        await family["a"].tell("racing")
    assert log == ["start a", "first", "stop a", "start a", "racing", "stop a"]


async def test_a_hurried_shutdown_takes_over_a_retirement(autojump_clock, log):
    with trio.move_on_after(2):
        async with open_system() as system:
            family = system.keyed(Traced, log, {"stop a": sleeps(99)}, idle_timeout=1)
            await family["a"].ask("first")
            await trio.sleep(1.5)
            await family["a"].tell("racing")
    assert (log, dead(system)) == (["start a", "first", "stop a"], ["racing"])
    assert trio.current_time() == 3


async def test_a_crash_restarts_one_key_with_the_same_arguments(autojump_clock, log):
    async with open_system(strategy="one_for_all") as system:
        await system.spawn(Traced, "bystander", log)
        family = system.keyed(Traced, log)
        await family["b"].ask("x")
        await family["a"].tell(CRASH)
        await family["a"].ask("back")
        assert log[3:] == ["start a", "stop a", "start a", "back"]


async def test_a_key_that_cannot_start_fails_its_asks_and_can_be_tried_again(system, log):
    hooks = {"start a": boom}
    family = system.keyed(Traced, log, hooks)
    with pytest.raises(ActorStopped, match="a retry is safe"):
        await family["a"].ask("x")
    hooks.clear()
    assert await family["a"].ask("x") == "x"


async def test_a_member_can_escalate(autojump_clock, log):
    with pytest.raises(Escalation, match=r"/Plain\[a\]"):
        async with open_system() as system:
            await system.keyed(Plain, log, restart=Restart(limit=0, escalate=True))["a"].tell(CRASH)
            await trio.sleep_forever()


async def test_a_stopped_key_starts_afresh_and_stopping_starts_nothing(system, log):
    ref = system.keyed(Traced, log, restart=NEVER)["a"]
    await ref.stop()
    ref.stop_nowait()
    await settle()
    assert log == []
    await ref.ask("x")
    await ref.stop()
    await ref.ask("y")
    ref.stop_nowait()
    await settle()
    assert log == ["start a", "x", "stop a", "start a", "y", "stop a"]


async def test_a_watcher_hears_of_a_retirement(system, log):
    family = system.keyed(Plain, [], idle_timeout=1)
    await (await system.spawn(Puppet, log)).ask(Do(lambda actor: actor.watch(family["a"])))
    await trio.sleep(2)
    assert log == [Terminated(family["a"], None)]


async def test_members_stop_together_and_none_starts_afterwards(autojump_clock, log):
    async with open_system() as system:
        family = system.keyed(Plain, log)
        for key in range(10):
            await occupy(family[key], 3)
    assert (trio.current_time(), dead(system)) == (3, [])
    with pytest.raises(ActorStopped):
        await family["new"].ask("x")
    assert len(family) == 0
