import pytest
import trio
from kernel.puppet import CRASH, HANG, SELF, Do, Hold, Puppet, begin, boom, dead, occupy, settle

from tercet.actors import Actor, ActorCrashed, ActorStopped, MailboxFull, Refused, open_system


async def test_messages_are_handled_one_at_a_time_in_the_order_sent(system, log):
    ref = await system.spawn(Puppet, log, capacity=3)
    await occupy(ref, 1)
    for number in range(300):
        await ref.tell(number)
    assert await ref.ask("last") == "last"
    assert log == [*range(300), "last"]


async def test_a_full_mailbox_admits_waiting_senders_in_line(system, nursery, log):
    ref = await system.spawn(Puppet, log, capacity=1)
    await occupy(ref, 1)
    await ref.tell(0)
    calls = [await begin(nursery, send, n) for n, send in enumerate([ref.tell, ref.ask] * 2, 1)]
    assert {call.outcome for call in calls} == {"pending"}
    await trio.sleep(2)
    assert log == [0, 1, 2, 3, 4]
    assert [call.outcome for call in calls] == [None, 2, None, 4]


async def test_nowait_hands_back_a_message_that_finds_no_room(system, log):
    ref = await system.spawn(Puppet, log, capacity=1)
    assert await ref.ask_nowait("asked") == "asked"
    ref.tell_nowait("fits")
    with pytest.raises(MailboxFull, match="str to /Puppet: the mailbox is full at 1") as told:
        ref.tell_nowait("extra")
    with pytest.raises(MailboxFull):
        await ref.ask_nowait("extra")
    assert (told.value.message, told.value.retry_safe) == ("extra", True)
    await settle()
    assert log == ["asked", "fits"]


async def test_urgent_mail_passes_a_full_mailbox_up_to_its_own_bound(system, nursery, log):
    ref = await system.spawn(Puppet, log, capacity=2)
    await occupy(ref, 1)
    await ref.tell("a")
    await ref.tell("b")
    await ref.tell("urgent 1", urgent=True)
    await begin(nursery, lambda: ref.ask("urgent 2", urgent=True))
    with pytest.raises(MailboxFull):
        await ref.tell("urgent 3", urgent=True)
    await trio.sleep(2)
    assert log == ["urgent 1", "urgent 2", "a", "b"]


@pytest.mark.parametrize("send", ["tell", "ask", "ask_nowait"])
async def test_a_stopping_actor_says_so_even_when_full(system, log, send):
    ref = await system.spawn(Puppet, log, capacity=1)
    ref.tell_nowait("queued")
    ref.stop_nowait()
    with pytest.raises(ActorStopped, match="a retry is safe"):
        await getattr(ref, send)("late")


async def test_a_refusal_fails_one_request_and_keeps_the_instance(system, log):
    def refuse(_):
        raise Refused("no")

    ref = await system.spawn(Puppet, log)
    actor = await ref.ask(SELF)
    with pytest.raises(Refused, match="no"):
        await ref.ask(Do(refuse))
    await ref.tell(Do(refuse))
    assert await ref.ask(SELF) is actor
    assert [letter.reason for letter in system.dead_letters] == ["no"]


async def test_an_actor_without_receive_says_so(system):
    ref = await system.spawn(Actor)
    with pytest.raises(ActorCrashed, match="does not define `receive`"):
        await ref.ask("anything")


async def test_dead_letters_are_counted_reported_and_bounded(autojump_clock, log):
    def report(letter):
        log.append(letter.message)
        boom()

    async with open_system(on_dead_letter=report) as system:
        ref = await system.spawn(Puppet, [])
        await ref.tell(HANG)
        for number in range(150):
            await ref.tell(number)
    assert log == [HANG, *range(150)]
    assert dead(system) == list(range(50, 150))
    assert system.statistics().dead_letters == 151


# Cancellation.


@pytest.mark.parametrize("send", ["tell", "ask", "ask_nowait"])
async def test_a_send_in_a_cancelled_scope_delivers_nothing(system, log, send):
    ref = await system.spawn(Puppet, log)
    with trio.CancelScope() as scope:
        scope.cancel()
        await getattr(ref, send)("never")
    await settle()
    assert scope.cancelled_caught
    assert log == dead(system) == []


@pytest.mark.parametrize("send", ["tell", "ask"])
async def test_a_send_cancelled_while_waiting_for_room_delivers_nothing(system, nursery, log, send):
    ref = await system.spawn(Puppet, log, capacity=1)
    await occupy(ref, 1)
    await ref.tell("first")
    call = await begin(nursery, getattr(ref, send), "never")
    await call.cancel()
    await ref.ask("last")
    assert log == ["first", "last"]


async def test_a_tell_cancelled_just_after_admission_returns_normally(system, nursery, log):
    ref = await system.spawn(Puppet, log, capacity=1)
    await occupy(ref, 1)
    await ref.tell(Do(lambda _: call.scope.cancel()))
    call = await begin(nursery, ref.tell, "admitted")
    await trio.sleep(2)
    assert (call.outcome, log) == (None, ["admitted"])


@pytest.mark.parametrize("urgent", [False, True])
async def test_a_cancelled_ask_is_withdrawn_from_the_queue(system, log, urgent):
    ref = await system.spawn(Puppet, log)
    await occupy(ref, 2)
    with trio.move_on_after(1):
        await ref.ask("never", urgent=urgent)
    await ref.ask("last")
    assert (log, dead(system)) == (["last"], [])


async def test_a_withdrawn_ask_gives_its_place_to_the_next_sender(system, nursery, log):
    ref = await system.spawn(Puppet, log, capacity=1)
    await occupy(ref, 1)
    asking = await begin(nursery, ref.ask, "never")
    telling = await begin(nursery, ref.tell, "next")
    await asking.cancel()
    assert telling.outcome is None


async def test_an_ask_cancelled_in_the_handler_lets_the_handler_finish(system, log):
    async def slow(_):
        await trio.sleep(2)
        log.append("finished")

    ref = await system.spawn(Puppet, log)
    with trio.move_on_after(1):
        await ref.ask(Do(slow))
    assert await ref.ask("next") == "next"
    assert log == ["finished", "next"]


async def test_a_crash_after_the_asker_left_is_a_dead_letter(system, nursery, log):
    async def crash_later(_):
        await trio.sleep(1)
        boom()

    ref = await system.spawn(Puppet, log)
    await (await begin(nursery, ref.ask, Do(crash_later))).cancel()
    await trio.sleep(2)
    assert dead(system) == [Do(crash_later)]


# Deferred replies.


async def test_a_deferred_reply_frees_the_mailbox_and_counts_once(system, nursery, log):
    ref = await system.spawn(Puppet, log)
    good, bad = [await begin(nursery, ref.ask, Hold()) for _ in range(2)]
    first, second = (await ref.ask(SELF)).held
    assert first.awaited
    first.resolve(1)
    first.fail(error := KeyError())
    second.fail(error)
    second.resolve(2)
    await settle()
    assert (good.outcome, bad.outcome, first.awaited) == (1, error, False)


async def test_a_told_request_can_be_deferred_though_nobody_waits(system, log):
    ref = await system.spawn(Puppet, log)
    await ref.tell(Hold())
    (reply,) = (await ref.ask(SELF)).held
    reply.resolve(1)
    assert not reply.awaited


async def test_the_actor_hears_when_a_deferred_ask_is_withdrawn(system, nursery, log):
    ref = await system.spawn(Puppet, log)
    call = await begin(nursery, ref.ask, Hold())
    (reply,) = (await ref.ask(SELF)).held
    reply.on_withdrawn = lambda: log.append("withdrawn")
    await call.cancel()
    assert (log, reply.awaited) == (["withdrawn"], False)
    assert system.statistics().children[0].deferred == 0


async def test_a_failing_on_withdrawn_crashes_only_its_actor(system, nursery, log):
    ref = await system.spawn(Puppet, log)
    call = await begin(nursery, ref.ask, Hold())
    actor = await ref.ask(SELF)
    actor.held[0].on_withdrawn = boom
    await call.cancel()
    assert call.outcome == "cancelled"
    assert await ref.ask(SELF) is not actor


@pytest.mark.parametrize(("end", "error"), [("crash", ActorCrashed), ("stop", ActorStopped)])
async def test_a_deferred_ask_fails_with_its_instance(system, nursery, log, end, error):
    ref = await system.spawn(Puppet, log)
    call = await begin(nursery, ref.ask, Hold())
    await (ref.tell(CRASH) if end == "crash" else ref.stop())
    await settle()
    assert type(call.outcome) is error
    assert not call.outcome.retry_safe


async def test_only_the_message_being_handled_can_be_deferred(system, log):
    ref = await system.spawn(Puppet, log)
    with pytest.raises(ActorCrashed, match="only the message being handled"):
        await ref.ask(Do(lambda actor: actor.defer(Hold())))


# Fairness. These use the real clock, since virtual time stands still while anything runs.


async def test_a_tight_tell_loop_starves_nobody(log):
    async def flood():
        for _ in range(100_000):
            await sink.tell(None)

    async with open_system() as system, trio.open_nursery() as nursery:
        sink = await system.spawn(Puppet, log, capacity=10**6)
        other = await system.spawn(Puppet, [])
        nursery.start_soon(flood)
        for _ in range(5):
            await other.ask("served")
        nursery.cancel_scope.cancel()
    assert 0 < len(log) < 5000


@pytest.mark.parametrize("spinners", [1, 5])
async def test_self_sending_actors_starve_nobody(log, spinners):
    def spin(actor):
        log.append(actor)
        if len(log) < 100_000 and not done:
            actor.ref.tell_nowait(Do(spin))

    done = False
    async with open_system() as system:
        other, *refs = [await system.spawn(Puppet, []) for _ in range(spinners + 1)]
        for ref in refs:
            ref.tell_nowait(Do(spin))
        for _ in range(5):
            await other.ask("served")
        done = True
        assert len(set(log)) == spinners
    assert len(log) < 20_000


async def test_blocked_handlers_hold_up_no_other_actor(system, log):
    *stuck, free = [await system.spawn(Puppet, log) for _ in range(50)]
    for ref in stuck:
        ref.tell_nowait(HANG)
    assert await free.ask("served") == "served"
    assert trio.current_time() == 0
