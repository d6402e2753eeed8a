"""What every store promises the blackboard."""

import sys

import pytest
from msgspec import Raw

from tercet.actors.storage.board_records import (
    Author,
    BroadcastRecord,
    EntryRecord,
    Removal,
    TopicKey,
    TopicRecord,
    TopicWrite,
)
from tercet.runtime import Settings, open_runtime

KEY = TopicKey("alice", "default", "t")
ODD_NAMES = [
    "a",
    "a\0",
    "a\0b",
    "a\0c",
    "A",
    "a ",
    "1",
    "01",
    "1.0",
    "%",
    "'; --",
    "é",
    "e\u0301",
    "🙂",
]


def entry(key, version, json=b"1", expires_at=9.5):
    return EntryRecord(key, version, Raw(json), Author("ann\0", "task"), 1.25, expires_at)


def said(number):
    return BroadcastRecord(number, number, "s\0", f"héllo\0{number}", Author("ann"), 2.5)


def holding(key, *entries, next_expiry=None):
    record = TopicRecord(entries[-1].version, 0, keys=len(entries), next_expiry=next_expiry)
    return TopicWrite(key, record, {each.key: each for each in entries})


async def commit(store, *writes):
    assert not any(await store.commit(writes))


async def test_a_topic_comes_back_exactly_after_a_restart(stores):
    entries = [
        entry("a", 3, b'{"n":[1180591620717411303424,"\\u0000"]}'),
        entry("b", 4, b"null", expires_at=sys.float_info.max),
    ]
    record = TopicRecord(4, 0, keys=2, broadcasts=2, bytes=70, next_expiry=9.5)
    write = TopicWrite(KEY, record, {e.key: e for e in entries}, [said(1), said(2)], 1)
    assert await stores.store.load_topic(KEY) is None
    await commit(stores.store, write)
    store = await stores.restart()
    stored = await store.load_topic(KEY)
    assert stored.record == record
    assert sorted(stored.entries, key=lambda each: each.key) == entries
    assert list(stored.broadcasts) == [said(1), said(2)]
    assert await store.load_boards("alice") == {KEY: record}
    assert await store.load_boards("bob") == {}


async def test_a_write_replaces_and_deletes_only_the_entries_it_names(store):
    await commit(store, holding(KEY, *(entry(str(n), n) for n in range(1, 201))))
    await commit(
        store, TopicWrite(KEY, TopicRecord(202, 0, 199), {"1": entry("1", 201), "2": None})
    )
    versions = {each.key: each.version for each in (await store.load_topic(KEY)).entries}
    assert versions == {"1": 201} | {str(n): n for n in range(3, 201)}


async def test_the_ring_drops_what_is_older_than_its_oldest(store):
    record = TopicRecord(9, 0, keys=1, broadcasts=3)
    await commit(store, TopicWrite(KEY, record, {}, [said(1), said(2), said(3)], 1))
    await commit(store, TopicWrite(KEY, record, {}, [said(4), said(5)], 3))
    assert [each.number for each in (await store.load_topic(KEY)).broadcasts] == [3, 4, 5]
    await commit(store, TopicWrite(KEY, record, {}, [], 6))
    assert not (await store.load_topic(KEY)).broadcasts


async def test_a_deleted_topic_leaves_no_contents_and_never_goes_back_in_version(stores):
    store, other = stores.store, TopicKey("alice", "default", "other")
    await commit(store, TopicWrite(KEY, TopicRecord(2, 0, 1, 1), {"a": entry("a", 2)}, [said(1)]))
    await commit(store, TopicWrite(KEY, TopicRecord(7, 1)), TopicWrite(other, TopicRecord(3, 0)))
    store = await stores.restart()
    assert await store.load_boards("alice") == {}
    assert (await store.load_topic(KEY)).record == TopicRecord(7, 7)
    assert await store.load_topic(TopicKey("bob", "default", "t")) is None
    await commit(store, holding(KEY, entry("b", 8)))
    stored = await store.load_topic(KEY)
    assert (list(stored.entries), list(stored.broadcasts)) == ([entry("b", 8)], [])


async def test_no_character_in_a_name_is_special(stores):
    keys = {
        TopicKey(*parts)
        for name in ODD_NAMES
        for parts in ((name, "a", "a"), ("a", name, "a"), ("a", "a", name))
    }
    writes = [
        holding(key, *(entry(name, version) for name in ODD_NAMES), next_expiry=1.0)
        for version, key in enumerate(keys, 1)
    ]
    await commit(stores.store, *writes)
    await commit(stores.store, *(TopicWrite(w.key, w.record, {"a\0b": None}) for w in writes))
    store = await stores.restart()
    for write in writes:
        found = {each.key: each.version for each in (await store.load_topic(write.key)).entries}
        assert found == {name: write.record.version for name in ODD_NAMES if name != "a\0b"}
    assert set(await store.load_boards("a")) == {key for key in keys if key.caller == "a"}
    assert set(await store.topics_due(1.0, 100)) == keys


@pytest.mark.parametrize(
    ("now", "limit", "count"), [(0.5, 9, 0), (2.0, 9, 2), (9.0, 2, 2), (9.0, 9, 3)]
)
async def test_topics_are_due_from_the_instant_of_their_next_expiry(store, now, limit, count):
    for expiry in (1.0, 2.0, 3.0, None):
        key = TopicKey("alice", "default", str(expiry))
        await commit(store, holding(key, entry("a", 1), next_expiry=expiry))
    assert len(await store.topics_due(now, limit)) == count


async def test_the_latest_changes_outlast_their_topic_and_say_where_it_stopped(stores):
    changes = [entry("a", 1), said(2), Removal("a", 3, "expired"), Removal(None, 4, "deleted")]
    await commit(stores.store, TopicWrite(KEY, TopicRecord(2, 0, 1, 1), changes=changes[:2]))
    assert list((await stores.store.load_topic(KEY)).changes) == changes[:2]
    await commit(stores.store, TopicWrite(KEY, TopicRecord(4, 2), changes=changes[2:]))
    await commit(stores.store, TopicWrite(TopicKey("alice", "w", "busier"), TopicRecord(99, 0)))
    stored = await (await stores.restart()).load_topic(KEY)
    assert (stored.record.version, list(stored.changes)) == (4, changes)


async def test_history_is_bounded_overall(store):
    big = b'"%s"' % (b"x" * 2**20)
    keys = [TopicKey("alice", "w", str(number)) for number in range(66)]
    await commit(
        store, *(TopicWrite(k, TopicRecord(1, 0), changes=[entry("a", 1, big)]) for k in keys)
    )
    assert [len((await store.load_topic(key)).changes) for key in (keys[0], keys[-1])] == [0, 1]


async def test_a_board_carries_on_where_the_last_process_left_it(stores):
    async with open_runtime(Settings(mode="echo"), store=stores.store) as runtime:
        board = runtime.board(author="ann")
        await board.publish("t\0", "k\0", {"a": None}, ttl_seconds=500)
        await board.broadcast("hello", "t\0")
        await board.publish("gone", "k", 1)
        gone = await board.clear("gone")
        before = await board.read("t\0", "k\0"), await board.list("t\0"), await board.topics()
    async with open_runtime(Settings(mode="echo"), store=await stores.restart()) as runtime:
        board = runtime.board()
        after = await board.read("t\0", "k\0"), await board.list("t\0"), await board.topics()
        assert after == before
        assert (await board.publish("gone", "k", 1)).version > gone.version
