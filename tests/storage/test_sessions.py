"""Sessions that an editor lists, opens, lets go of and deletes."""

from support.records import task_write
from tercet.actors import Message, StatusUpdate, TaskState, TextPart
from tercet.actors.errors import SessionBusy
from tercet.actors.storage.records import (
    Asked,
    Owner,
    SessionKey,
    SessionOptions,
    SessionQuery,
    TaskRecord,
    Write,
)
from tercet.runtime.sqlite import open_sqlite_store

ALICE = Owner("default", "alice")
KEY = SessionKey(ALICE, "c")


async def keep(store, key=KEY, at=1.0, cwd="/a"):
    write = Write(store.epoch, key, at, keep_session=True, options=SessionOptions(cwd=cwd))
    return (await store.commit([write]))[0]


async def listed(store, **query):
    found = await store.list_sessions(SessionQuery(owner=ALICE, **query))
    return "".join(each.context_id for each in found)


async def test_only_an_owners_sessions_with_a_folder_are_listed_newest_first(stores):
    for id, at, cwd in ("a", 1, "/a"), ("b", 3, "/b"), ("c", 2, "/a"), ("d", 2, "/a"):
        await keep(stores.store, SessionKey(ALICE, id), at, cwd)
    await keep(stores.store, SessionKey(ALICE, "x"), cwd=None)
    await keep(stores.store, SessionKey(Owner("default", "bob"), "y"))
    await keep(stores.store, SessionKey(Owner("other", "alice"), "z"))
    store = await stores.restart()
    assert await listed(store) == "bdca"
    assert (await listed(store, limit=2), await listed(store, after=(2, "d"))) == ("bd", "ca")
    assert (await listed(store, cwd="/a"), await listed(store, context_id="c")) == ("dca", "c")


async def test_deleting_a_session_takes_its_log_and_tasks_and_nothing_else(store):
    other = SessionKey(ALICE, "d")
    for key in KEY, other:
        await keep(store, key)
        record = TaskRecord(key.context_id, key, 1, StatusUpdate(TaskState.COMPLETED, 1))
        log = [Asked(record.id, Message("m", "user", (TextPart("Hi"),)))]
        assert await store.commit([task_write(store.epoch, record, log=log)]) == [None]
    for _ in range(2):
        await store.delete_session(KEY)
    assert (await listed(store), await store.load_task("c")) == ("d", None)
    await keep(store)
    assert [len((await store.load_session(key)).log) for key in (KEY, other)] == [0, 1]
    assert await store.load_task("d") is not None


async def test_deleting_a_session_takes_its_subagents_along(store):
    for id, attended in ("own", KEY), ("other", SessionKey(ALICE, "d")):
        child = SessionKey(Owner("default/subagents", "alice"), id)
        record = TaskRecord(id, child, 1, StatusUpdate(TaskState.WORKING, 1), attended=attended)
        log = [Asked(id, Message("m", "user", ()))]
        await store.commit([task_write(store.epoch, record, log=log)])
    await store.delete_session(KEY)
    assert await store.load_task("own") is None and await store.load_task("other")
    assert not (await store.load_session(SessionKey(child.owner, "own"))).log


async def test_a_released_session_can_be_claimed_again(store):
    await keep(store)
    await store.release(KEY)
    assert await store.claim([KEY]) == [store.epoch]
    assert await keep(store) is None


async def test_only_its_holder_can_release_a_session_to_another_process(tmp_path):
    async with (
        open_sqlite_store(tmp_path, "the first", shared=True) as first,
        open_sqlite_store(tmp_path, shared=True) as second,
    ):
        await keep(first)
        await second.release(KEY)
        (refusal,) = await second.claim([KEY])
        assert isinstance(refusal, SessionBusy) and "the first" in str(refusal)
        await first.release(KEY)
        assert await second.claim([KEY]) == [second.epoch]
        assert isinstance(await keep(first), SessionBusy)
