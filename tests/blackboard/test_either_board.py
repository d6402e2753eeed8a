"""What holds for a `Board`, whether it is in this process or at the end of a WebSocket."""

import math
from contextlib import AsyncExitStack

import pytest
import trio

from support.a2a import open_site
from tercet.actors import InvalidRequest
from tercet.actors.board import BoardFull
from tercet.runtime import Settings
from tercet.transports.blackboard import connect_board


@pytest.fixture(params=["local", "h11", "hypercorn"])
async def join(request):
    settings = Settings(server={"http2": request.param == "hypercorn"}, board={"max_topics": 3})
    async with open_site(settings) as site, trio.open_nursery() as nursery:

        async def hold(options, task_status):
            async with AsyncExitStack() as stack:
                task_status.started(
                    site.runtime.board(**options)
                    if request.param == "local"
                    else await stack.enter_async_context(connect_board(site.url, **options))
                )
                await trio.sleep_forever()

        yield lambda **options: nursery.start(hold, options)
        nursery.cancel_scope.cancel()


@pytest.fixture
async def board(join):
    return await join()


async def test_values_come_back_as_they_went_in(board):
    for value in (
        '{"a": 1}',
        "",
        "é\0🎉",
        {"a": [1, None]},
        [],
        0,
        2**70,
        False,
        None,
        "\1" * 262_144,
    ):
        published = await board.publish("t", "k", value)
        entry = await board.read("t", "k")
        assert (entry.payload, type(entry.payload)) == (value, type(value))
        assert (entry.version, entry.author) == (published.version, "default")
    await board.publish("t", "k", math.nan)
    assert (await board.read("t", "k")).payload is None


async def test_keys_and_topics_are_listed_and_deleted(board):
    for topic, key in ("t", "a"), ("t", "b"), ("u", "c"):
        await board.publish(topic, key, 1)
    assert (await board.delete("t", "a")).status == "deleted"
    assert (await board.delete("t", "a")).status == "absent"
    assert await board.read("t", "a") is None
    assert [each.key for each in (await board.list("t")).keys] == ["b"]
    await board.clear("t")
    assert [each.topic for each in (await board.topics()).topics] == ["u"]


async def test_refusals_have_the_same_types_and_words(board):
    for call, words in [
        (lambda: board.publish(5, "k", 1), "`topic` must be a string, not number"),
        (lambda: board.publish("t", "k", object()), "cannot be stored as JSON"),
        (lambda: board.publish("t", "k", "x" * 262_145), "262145 bytes"),
        (lambda: board.wait("t", "k", seconds=-1), "timeout_seconds"),
        (lambda: board.broadcast("\ud800"), "not valid Unicode"),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            await call()
    for topic in "abc":
        await board.publish(topic, "k", 1)
    with pytest.raises(BoardFull):
        await board.publish("d", "k", 1)


async def test_a_wait_resolves_times_out_or_is_withdrawn(board, waiting):
    assert (await board.wait("t", "k", seconds=0)).status == "timed_out"
    assert (await board.wait("t", "k", seconds=0.05)).waited_ms >= 50

    async def wait_for_both():
        awaited = await board.wait("t", ["a", "b"])
        assert {entry.key: entry.payload for entry in awaited.entries} == {"a": 1, "b": 2}

    async with trio.open_nursery() as nursery:
        nursery.start_soon(board.wait, "t", "never")
        await waiting(1)
        nursery.cancel_scope.cancel()
    await waiting(0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait_for_both)
        await waiting(1)
        await board.publish("t", "a", 1)
        await board.publish("t", "b", 2)


async def test_broadcasts_bear_the_author(join):
    board = await join(author="Zoë & co")
    await board.broadcast("hello")
    (heard,) = (await board.wait_for_broadcasts()).broadcasts
    assert (heard.sender, heard.author, heard.message) == ("Zoë & co", "Zoë & co", "hello")


async def test_a_watch_gives_each_change_once_and_in_order(join):
    writer, reader = await join(), await join()
    await writer.publish("t", "before", 0)
    async with reader.watch("t") as watch, trio.open_nursery() as nursery:
        for number in range(600):
            nursery.start_soon(writer.publish, "t", "k", number)
        updates = [await anext(watch) for _ in range(600)]
    assert [update.version for update in updates] == list(range(2, 602))
    assert sorted(update.entry.payload for update in updates) == list(range(600))


async def test_of_many_racing_claims_one_wins(join):
    boards, outcomes = [await join(author=f"worker {n}") for n in range(5)], []

    async def claim(board):
        outcomes.append((await board.publish("jobs", "1", board.author, if_version=0), board))

    async with trio.open_nursery() as nursery:
        for board in boards * 20:
            nursery.start_soon(claim, board)
    (winner,) = [board for outcome, board in outcomes if outcome.status == "published"]
    assert {outcome.author for outcome, _ in outcomes} == {winner.author}


async def test_workspaces_are_apart(join):
    one, other = await join(workspace="a/b?c=d"), await join(workspace="a/b?c=e")
    await one.publish("t", "k", 1)
    assert await other.read("t", "k") is None
    with pytest.raises(InvalidRequest, match="`workspace` must not be blank"):
        await join(workspace=" ")
