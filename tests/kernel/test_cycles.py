import pytest
import trio
from kernel.puppet import SELF, Boom, Do, Hold, Puppet, Traced, begin, boom, occupy, settle

from tercet.actors import ActorCrashed, AskCycle


@pytest.fixture
async def abc(system, log):
    return [await system.spawn(Puppet, log, name=name, capacity=1) for name in "abc"]


def tries(send, *args):
    """Has a handler make that call, and answer with the cycle if there is one."""

    async def attempt(_):
        try:
            return await send(*args)
        except AskCycle as error:
            return error.cycle

    return Do(attempt)


async def test_a_cycle_raises_at_once_and_is_named(abc, log):
    a, b, c = abc
    assert await a.ask(tries(a.ask, "x")) == ("/a", "/a")
    assert await a.ask(tries(b.ask, tries(a.ask, "x"))) == ("/b", "/a", "/b")
    assert await a.ask(tries(b.ask, tries(c.ask, tries(a.ask, "x")))) == ("/c", "/a", "/b", "/c")
    assert (trio.current_time(), log) == (0, [])


async def test_an_uncaught_cycle_is_a_crash_that_names_it(abc):
    a, b, _ = abc
    with pytest.raises(ActorCrashed, match="/b → /a → /b"):
        await a.ask(tries(b.ask, Do(lambda _: a.ask("x"))))


async def test_a_cycle_is_found_through_a_handlers_nursery(abc, log):
    a, b, _ = abc

    async def fan_out(_):
        async def ask_b():
            log.append(await b.ask(tries(a.ask, "x")))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask_b)

    await a.ask(Do(fan_out))
    assert log == [("/b", "/a", "/b")]


async def test_a_tell_to_a_full_mailbox_can_close_a_cycle(abc):
    a, b, _ = abc

    async def fill_then_ask(_):
        a.tell_nowait("filler")
        return await b.ask(tries(a.tell, "x"))

    assert await a.ask(Do(fill_then_ask)) == ("/b", "/a", "/b")


async def test_a_tell_blocked_on_a_full_mailbox_is_part_of_a_cycle(abc):
    a, b, _ = abc

    async def block_a_then_ask_it(actor):
        b.tell_nowait("filler")
        a.tell_nowait(tries(b.tell, "blocked"))
        await settle()
        return await tries(a.ask, "x").action(actor)

    assert await b.ask(Do(block_a_then_ask_it)) == ("/b", "/a", "/b")


async def test_a_handler_cannot_wait_for_its_own_stop(abc):
    a, _, _ = abc
    assert await a.ask(tries(a.stop)) == ("/a", "/a")
    assert await a.ask("alive") == "alive"


async def test_a_starting_child_cannot_ask_the_parent_that_waits_for_it(abc, log):
    a, _, _ = abc
    hooks = {"start kid": lambda _: a.ask("x")}
    parent_spawns = Do(lambda actor: tries(actor.spawn, Traced, "kid", log, hooks).action(actor))
    assert await a.ask(parent_spawns) == ("/a/Traced", "/a", "/a/Traced")


async def test_a_tell_with_room_is_no_cycle(abc, log):
    a, b, _ = abc
    assert await a.ask(tries(b.ask, tries(a.tell, "back"))) is None
    await settle()
    assert log == ["back"]


@pytest.mark.parametrize("where", ["job", "nursery elsewhere"])
async def test_work_beside_a_handler_makes_no_cycle(abc, nursery, log, where):
    a, b, _ = abc

    async def start_then_stay_busy(actor):
        start = actor.start_job if where == "job" else nursery.start_soon
        start(b.ask, tries(a.ask, "back"))
        await trio.sleep(1)

    await a.ask(Do(start_then_stay_busy))
    await settle()
    assert log == ["back"]


async def test_a_deferred_reply_makes_no_cycle(abc, nursery):
    a, b, _ = abc
    holder = await b.ask(SELF)
    await a.tell(tries(b.ask, Hold()))
    await settle()
    call = await begin(nursery, b.ask, tries(a.ask, "back"))
    holder.held[0].resolve(None)
    await settle()
    assert call.outcome == "back"


async def test_an_answered_ask_makes_no_cycle_before_its_asker_wakes(abc, log):
    a, b, _ = abc
    await a.ask(tries(b.ask, Do(lambda _: b.tell_nowait(tries(a.ask, "back")))))
    await settle()
    assert log == ["back"]


async def test_a_cancelled_ask_makes_no_cycle(abc, log):
    a, b, _ = abc

    async def give_up(_):
        with trio.move_on_after(1):
            await b.ask("never")
        await trio.sleep(5)

    await occupy(b, 2)
    await a.ask(Do(lambda _: a.tell_nowait(Do(give_up))))
    await settle()
    assert await b.ask(tries(a.ask, "back")) == "back"


async def test_two_actors_may_wait_on_a_third(abc, nursery):
    a, b, c = abc
    await occupy(c, 1)
    call = await begin(nursery, b.ask, tries(c.ask, "first"))
    assert await a.ask(tries(b.ask, tries(c.ask, "second"))) == "second"
    assert call.outcome == "first"


async def test_a_crash_down_a_chain_of_asks_reaches_the_first_asker(abc):
    a, b, _ = abc
    with pytest.raises(ActorCrashed) as caught:
        await a.ask(tries(b.ask, Do(boom)))
    assert isinstance(caught.value.__cause__.__cause__, Boom)
