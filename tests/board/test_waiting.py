"""Waits for keys and broadcasts, and watches."""

import gc

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tercet.actors.errors import Unavailable
from tercet.actors.kernel import Reply
from tercet.actors.storage import board_history


async def catch_up(board, topic, version):
    updates = []
    async with board.watch(topic, after_version=version) as watch:
        with trio.move_on_after(1):
            async for update in watch:
                updates.append(update)
    return [(update.type, update.key, update.version) for update in updates]


async def test_a_wait_can_be_for_all_or_any_keys_or_for_a_newer_version(
    board, begin, autojump_clock
):
    seen = (await board.publish("t", "a", 1)).version
    both = await begin(board.wait("t", ["a", "b", "c", "c"]))
    either = await begin(board.wait("t", ["b", "c"], mode="any"))
    newer = await begin(board.wait("t", "a", after_version=seen))
    await begin(board.publish("t", "c", 3))
    assert (either.outcome.key, both.outcome, newer.outcome) == ("c", None, None)
    await board.publish("t", "a", 4)
    await begin(board.publish("t", "b", 2))
    assert newer.outcome.payload == 4
    assert {each.key: each.payload for each in both.outcome.entries} == {"a": 4, "b": 2, "c": 3}
    assert (await board.wait("t", "a", seconds=0)).payload == 4


async def test_a_reader_of_broadcasts_is_woken_and_is_told_how_many_it_missed(
    board, begin, autojump_clock
):
    waiting = await begin(board.wait_for_broadcasts())
    await begin(board.publish("general", "k", 1))
    assert waiting.outcome is None
    await begin(board.broadcast("first", sender="not ann"))
    [first] = waiting.outcome.broadcasts
    assert (first.message, first.sender, first.author) == ("first", "not ann", "ann")
    for number in range(57):
        await board.broadcast(str(number))
    await trio.sleep(100)
    cursor = waiting.outcome.cursor
    for behind in (
        await board.wait_for_broadcasts(after_cursor=cursor),
        await board.list("general", after_cursor=cursor),
    ):
        assert (behind.missed, behind.broadcasts[0].message, behind.cursor) == (7, "7", 58)
    assert (await board.wait_for_broadcasts(after_cursor=58, seconds=1)).status == "timed_out"


async def test_readers_share_nothing_with_the_publisher_or_each_other(board, begin):
    async def next_update():
        async with board.watch("t") as watch:
            return (await anext(watch)).entry

    calls = board.wait("t", "k"), board.wait("t", "k"), next_update(), next_update()
    waits = [await begin(call) for call in calls]
    listeners = [await begin(board.wait_for_broadcasts("t")) for _ in range(2)]
    value = {"list": [1]}
    await board.publish("t", "k", value)
    await begin(board.broadcast("m", "t"))
    value["list"].clear()
    for result in [*(wait.outcome for wait in waits), await board.read("t", "k")]:
        assert result.payload["list"].pop() == 1
    assert [listener.outcome.broadcasts.pop().message for listener in listeners] == ["m", "m"]


async def test_a_crowd_is_woken_in_batches_while_other_work_goes_on(board, nursery):
    woken, seen = [], set()

    async def wait():
        woken.append(await board.wait("t", "k"))

    for _ in range(2000):
        nursery.start_soon(wait)
    await wait_all_tasks_blocked()
    nursery.start_soon(board.publish, "t", "k", 1)
    while len(woken) < 2000:
        seen.add(len(woken))
        await trio.lowlevel.checkpoint()
    assert len(seen) >= 4


@pytest.mark.parametrize("load_seconds", [0, 5])
async def test_waits_that_ended_leave_nothing_behind(
    board, store, begin, load_seconds, autojump_clock
):
    def replies():
        gc.collect()
        return sum(type(each) is Reply for each in gc.get_objects())

    async def follow(topic):
        async with board.watch(topic, after_version=0) as watch:
            await anext(watch)

    store.interfere = lambda operation: trio.sleep(load_seconds * (operation == "load_topic"))
    before = replies()
    for call in board.wait("a", ["k", "l"]), board.wait_for_broadcasts("b"), follow("c"):
        (await begin(call)).scope.cancel()
    await board.wait("d", "k", seconds=1)
    await begin(board.wait("e", ["k", "l"], mode="any"))
    await board.publish("e", "k", 1)
    await trio.sleep(10)
    assert replies() <= before


async def test_closing_the_runtime_cancels_every_wait(run, autojump_clock):
    results = []

    async def keep(call):
        results.append(await call)

    async def follow():
        async with board.watch("t") as watch:
            with pytest.raises(Unavailable, match="shutting down"):
                await anext(watch)

    async with trio.open_nursery() as nursery, run() as runtime:
        board = runtime.board()
        nursery.start_soon(follow)
        nursery.start_soon(keep, board.wait_for_broadcasts("u"))
        for _ in range(5000):
            nursery.start_soon(keep, board.wait("v", "k"))
        await trio.sleep(3)
    assert {(r.status, r.reason, r.waited_ms) for r in results} == {("cancelled", "disposed", 3000)}


@pytest.mark.parametrize("away", ["briefly", "until it retires", "over a restart"])
async def test_a_watch_resumes_with_every_change_even_those_that_left_nothing(
    run, store, away, autojump_clock
):
    async with run() as runtime:
        board = runtime.board()
        await board.publish("t", "a", 1)
        await board.publish("t", "a", 2)
        await board.publish("t", "b", 3, ttl_seconds=0)
        await board.broadcast("m", "t")
        await board.clear("t")
        for _ in range(20):
            await board.publish("busier", "k", 1, ttl_seconds=0)
        await trio.sleep(100 if away == "until it retires" else 0)
        updates = await catch_up(board, "t", 1)
    if away == "over a restart":
        async with run(store.reopen()) as runtime:
            updates = await catch_up(runtime.board(), "t", 1)
    assert updates == [
        ("published", "a", 2),
        ("published", "b", 3),
        ("expired", "b", 4),
        ("broadcast", None, 5),
        ("deleted", "a", 6),
        ("deleted", None, 7),
    ]


async def test_a_long_backlog_comes_whole_and_in_order(board, autojump_clock):
    for number in range(450):
        await board.publish("t", "k", number)
    assert [version for _, _, version in await catch_up(board, "t", 0)] == list(range(1, 451))


async def test_a_watch_too_far_behind_gets_a_gap_then_what_is_left(board, autojump_clock):
    await board.publish("t", "kept", 1)
    for _ in range(20):
        await board.publish("t", "big", "x" * 262_144)
    recent = [("published", "big", version) for version in range(7, 22)]
    assert await catch_up(board, "t", 0) == [("gap", None, 0), ("published", "kept", 1), *recent]
    assert await catch_up(board, "t", 6) == recent


async def test_history_is_bounded_overall_and_losing_it_repeats_no_version(
    board, monkeypatch, autojump_clock
):
    monkeypatch.setattr(board_history, "HISTORY_BYTES", 2000)
    for topic in "abcdefgh":
        await board.publish(topic, "k", 1, ttl_seconds=0)
    seen = (await board.list("a")).version
    assert await catch_up(board, "a", 0) == [("gap", None, 0)]
    await trio.sleep(100)
    assert (await board.publish("a", "k", 1)).version > seen


async def test_places_from_a_board_that_is_gone_start_again(board, autojump_clock):
    await board.broadcast("m", "t")
    assert await catch_up(board, "t", 99) == [("gap", None, 0), ("broadcast", None, 1)]
    assert (await board.wait_for_broadcasts("t", after_cursor=99)).cursor == 1
