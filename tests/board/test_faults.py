"""A store that is slow or fails, and a topic that crashes."""

import pytest
import trio

from tercet.actors.board import BoardFull, views
from tercet.actors.errors import StoreError, Unavailable


def delay(store, operation, seconds, *, failures=0):
    """Each such operation takes this long, and the first few then fail."""

    async def interfere(name):
        nonlocal failures
        await trio.sleep(seconds if name == operation else 0)
        if name == operation and failures:
            failures -= 1
            raise StoreError("The disk is full.")

    store.interfere = interfere


async def test_nothing_is_seen_before_it_is_stored(board, store, begin, autojump_clock):
    async with board.watch("t") as watch:
        early = [await begin(call) for call in (board.wait("t", "k"), anext(watch))]
        delay(store, "commit", 10)
        publishing = await begin(board.publish("t", "k", 1))
        calls = board.read("t", "k"), board.wait("t", "k"), board.publish("t", "k", 2, if_version=0)
        everyone = [*early, publishing, *[await begin(call) for call in calls]]
        await trio.sleep(9)
        assert not any(each.outcome for each in everyone)
        assert (await board.topics()).topics == []
        await trio.sleep(2)
        assert [each.outcome.version for each in everyone] == [1] * 6


async def test_a_topic_never_starts_from_a_version_that_is_not_stored(
    run, store, begin, autojump_clock
):
    async with run() as runtime:
        board = runtime.board()
        delay(store, "commit", 10, failures=1)
        await begin(board.publish("lost", "k", 1, ttl_seconds=0))
        await trio.sleep(11)
        seen = (await board.list("t")).version
    async with run(store.reopen()) as runtime:
        assert (await runtime.board().publish("t", "k", 1)).version > seen


async def test_a_failed_write_fails_only_its_writer(run, store, begin, autojump_clock):
    async with run(max_keys=2) as runtime:
        board = runtime.board()
        await board.publish("t", "old", 1)
        async with board.watch("t") as watch:
            waiting = [await begin(call) for call in (board.wait("t", "k"), anext(watch))]
            delay(store, "commit", 1, failures=1)
            writing = await begin(board.publish("t", "k", "lost"))
            assert await board.read("t", "k") is None
            assert isinstance(writing.outcome, Unavailable)
            assert "The disk is full." in str(writing.outcome)
            await board.publish("t", "k", "kept")
            await trio.sleep(1)
        assert (waiting[0].outcome.payload, waiting[1].outcome.entry.payload) == ("kept", "kept")


async def test_a_failed_write_is_not_counted_even_if_its_topic_cannot_load(
    run, store, autojump_clock
):
    async def interfere(operation):
        await trio.lowlevel.checkpoint()
        if broken and operation in ("commit", "load_topic"):
            raise StoreError("The disk is gone.")

    broken, store.interfere = False, interfere
    async with run(max_keys=2) as runtime:
        board = runtime.board()
        await board.publish("a", "k", 1)
        await board.list("b")
        broken = True
        for call in board.delete("a", "k"), board.publish("b", "k", 1), board.publish("b", "l", 1):
            with pytest.raises(Unavailable):
                await call
        await trio.sleep(1)
        broken = False
        await board.publish("c", "k", 1)
        with pytest.raises(BoardFull):
            await board.publish("d", "k", 1)
        assert [each.topic for each in (await board.topics()).topics] == ["a", "c"]


async def test_a_wait_outlasts_a_long_outage(board, store, begin, autojump_clock):
    waiting = await begin(board.wait("t", "k"))
    delay(store, "commit", 0, failures=25)
    for _ in range(25):
        with pytest.raises(Unavailable):
            await board.publish("t", "k", "lost")
        await trio.sleep(0.1)
    delay(store, "commit", 0)
    await board.publish("t", "k", "kept")
    await trio.sleep(1)
    assert waiting.outcome.payload == "kept"


async def test_a_wait_times_out_behind_a_store_that_hangs(board, store, begin, autojump_clock):
    delay(store, "commit", 100)
    await begin(board.publish("t", "k", 1))
    result = await board.wait("t", "k", seconds=5)
    assert (result.status, result.waited_ms) == ("timed_out", 6000)


async def test_a_topic_that_cannot_be_swept_holds_up_no_other(
    board, store, monkeypatch, autojump_clock
):
    for topic in "abc":
        await board.publish(topic, "k", 1, ttl_seconds=100)
    await trio.sleep(70)
    load_topic = store.load_topic

    async def load_all_but_b(key):
        if key.topic == "b":
            raise StoreError("The record is damaged.")
        return await load_topic(key)

    monkeypatch.setattr(store, "load_topic", load_all_but_b)
    await trio.sleep(100)
    assert [key.topic for key in await store.load_boards("default")] == ["b"]
    assert (await board.topics()).total == 1


async def test_a_crash_spares_other_topics_and_the_write_on_its_way(
    board, store, begin, monkeypatch, autojump_clock
):
    elsewhere = await begin(board.wait("other", "k"))
    await board.list("t")
    delay(store, "commit", 1)
    await begin(board.publish("t", "k", 1))
    with monkeypatch.context() as patch:
        patch.setattr(views, "read", lambda *_: 1 / 0)
        with pytest.raises(Unavailable):
            await board.read("t", "k")
    await trio.sleep(2)
    assert [(each.topic, each.keys) for each in (await board.topics()).topics] == [("t", 1)]
    assert (await board.publish("t", "k", 2)).version == 2
    assert elsewhere.outcome is None
