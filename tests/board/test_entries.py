"""Versions, expiry, isolation and limits, through the typed interface."""

import pytest
import trio

from tercet.actors.board import BoardFull
from tercet.actors.errors import InvalidRequest
from tercet.actors.storage.board_records import TopicKey


async def test_exactly_one_of_many_claims_a_job_and_the_rest_learn_who(runtime):
    results = []

    async def claim(name):
        results.append(await runtime.board(author=name).publish("jobs", "1", name, if_version=0))

    async with trio.open_nursery() as nursery:
        for number in range(50):
            nursery.start_soon(claim, f"worker {number}")
    assert sorted(result.status for result in results) == ["conflict"] * 49 + ["published"]
    winner = (await runtime.board().read("jobs", "1")).payload
    assert {(result.author, result.version) for result in results} == {(winner, 1)}


async def test_a_delete_can_be_conditional_and_says_what_it_did(board):
    version = (await board.publish("t", "k", None)).version
    assert (await board.delete("t", "k", if_version=version + 1)).status == "conflict"
    with pytest.raises(InvalidRequest):
        await board.delete("t", None)
    assert (await board.delete("t", "k", if_version=version)).status == "deleted"
    assert (await board.delete("t", "k")).status == "absent"
    assert (await board.clear("t")).status == "absent"


async def test_expiry_is_exact_and_a_write_restarts_it(board, autojump_clock):
    await board.publish("t", "k", 1, ttl_seconds=1)
    await trio.sleep(0.5)
    await board.publish("t", "k", 2, ttl_seconds=1.5)
    await trio.sleep_until(1.999)
    assert (await board.read("t", "k")).payload == 2
    await trio.sleep_until(2)
    assert (await board.topics()).total == 0
    assert await board.read("t", "k") is None


async def test_what_nobody_looks_at_is_swept_from_the_store(board, store, autojump_clock):
    for number in range(600):
        await board.publish(str(number), "k", 1, ttl_seconds=100)
    await trio.sleep(200)
    assert await store.load_boards("default") == {}
    assert not (await store.load_topic(TopicKey("default", "default", "0"))).entries


async def test_boards_are_isolated_by_caller_and_workspace(runtime):
    boards = [runtime.board(w, caller=c) for c in ("alice", "bob") for w in ("one", "two")]
    for number, board in enumerate(boards):
        assert (await board.topics()).total == 0
        await board.publish("t", "k", number)
    assert [(await board.read("t", "k")).payload for board in boards] == [0, 1, 2, 3]


async def test_topics_are_listed_in_pages(board):
    names = [f"{number:03}" for number in range(201)]
    for name in reversed(names):
        await board.broadcast("m", name)
    first = await board.topics()
    rest = await board.topics(after_topic=first.topics[-1].topic)
    assert [each.topic for each in first.topics + rest.topics] == names
    assert (first.total, first.truncated, rest.truncated) == (201, True, False)


@pytest.mark.parametrize(
    ("limit", "size", "workspace"),
    [
        ("max_keys", 1, "w"),
        ("max_bytes", 3, "w"),
        ("max_topics", 1, "w"),
        ("max_workspaces", 1, "x"),
    ],
)
async def test_a_full_board_refuses_and_never_evicts_until_something_expires(
    run, limit, size, workspace, autojump_clock
):
    async with run(**{limit: size}) as runtime:
        first, second = runtime.board("w"), runtime.board(workspace)
        await first.publish("a", "k", 1, ttl_seconds=5)
        with pytest.raises(BoardFull, match=f"board.{limit}"):
            await second.publish("b", "k", 2)
        assert await second.read("b", "k") is None
        assert (await first.read("a", "k")).payload == 1
        await first.publish("a", "k", 3, ttl_seconds=5)
        await runtime.board("w", caller="bob").publish("b", "k", 2)
        await trio.sleep(5)
        assert (await second.publish("b", "k", 2)).status == "published"


async def test_broadcasts_count_as_bytes_until_the_ring_drops_them(run):
    async with run(max_bytes=100) as runtime:
        board = runtime.board()
        for _ in range(60):
            await board.broadcast("xx", sender="")
        with pytest.raises(BoardFull):
            await board.broadcast("xxx", sender="")
        await board.clear("general")
        assert (await board.broadcast("x" * 100, sender="")).cursor == 61


async def test_limits_and_times_to_live_outlast_a_restart(run, store, autojump_clock):
    async with run(max_keys=1) as runtime:
        await runtime.board().publish("a", "k", 1, ttl_seconds=10)
    async with run(store.reopen(), max_keys=1) as runtime:
        with pytest.raises(BoardFull):
            await runtime.board().publish("b", "k", 1)
        await trio.sleep_until(10)
        await runtime.board().publish("b", "k", 1)
        assert await runtime.board().read("a", "k") is None
