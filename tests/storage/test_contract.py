"""What every store promises."""

from msgspec import Raw

from support.records import task_write
from tercet.actors import (
    Artifact,
    ArtifactUpdate,
    DataPart,
    FilePart,
    Message,
    StatusUpdate,
    TaskState,
    TextPart,
)
from tercet.actors.errors import SessionBusy
from tercet.actors.storage.records import (
    Answered,
    Asked,
    Note,
    Owner,
    SessionKey,
    SessionOptions,
    Stale,
    TaskQuery,
    TaskRecord,
    Write,
)

ALICE, BOB = Owner("default", "alice"), Owner("default", "bob")
SESSION = SessionKey(ALICE, "c")
HELLO = Message("m", "user", (TextPart("héllo\0"), FilePart(b"\0\xff"), DataPart([1, 2**70])))


def record(id, at=1.0, state="completed", session=SESSION):
    return TaskRecord(id, session, 0.5, StatusUpdate(TaskState(state), at))


async def put(store, *records, **fields):
    errors = await store.commit([task_write(store.epoch, record, **fields) for record in records])
    assert not any(errors)


async def listed(store, **query):
    listing = await store.list_tasks(TaskQuery(**query))
    return [task.record.id for task in listing.tasks], listing.total


async def test_a_task_and_its_session_come_back_whole_after_a_restart(stores):
    update = ArtifactUpdate(Artifact("a", HELLO.parts, "name", "about", {"k": "v"}), append=True)
    log = [Asked("t", HELLO), Note("t", "kind", Raw(b"[1]")), Answered("t", TaskState.COMPLETED)]
    await put(stores.store, record("t", 1, "working"), journal=[HELLO], log=log[:1], state=b"{}")
    await put(stores.store, record("t", 2), journal=[update], log=log[1:])
    store = await stores.restart()
    stored = await store.load_task("t")
    assert (stored.record, list(stored.journal)) == (record("t", 2), [HELLO, update])
    session = await store.load_session(SESSION)
    assert (list(session.log), session.state) == (log, b"{}")


async def test_options_are_stored_without_a_task_and_outlast_later_writes(store):
    options = SessionOptions("p/m", "high", "A title")
    assert await store.commit([Write(store.epoch, SESSION, 1, options=options)]) == [None]
    await put(store, record("t", 2))
    assert (await store.load_session(SESSION)).options == options


async def test_what_was_never_stored_is_empty(store):
    assert await store.load_task("t") is None
    assert not (await store.load_session(SESSION)).log
    assert await listed(store) == ([], 0)


async def test_sessions_of_one_name_are_apart_for_each_caller(store):
    await put(store, record("t"), log=[Asked("t", HELLO)])
    assert not (await store.load_session(SessionKey(BOB, "c"))).log


async def test_a_write_from_a_past_epoch_changes_nothing_and_spares_its_batch(stores):
    old = stores.store.epoch
    await put(stores.store, record("t", 1, "working"))
    store = await stores.restart()
    (epoch,) = await store.claim([SESSION])
    other = record("u", session=SessionKey(ALICE, "other"))
    fenced, spared = await store.commit(
        [task_write(old, record("t", 2), [HELLO]), task_write(epoch, other)]
    )
    assert isinstance(fenced, SessionBusy) and spared is None
    stored = await store.load_task("t")
    assert (stored.record.status.state, list(stored.journal)) == ("working", [])
    assert await store.load_task("u")


async def test_a_large_batch_is_stored_in_order(store):
    messages = [Message(str(n), "user", ()) for n in range(300)]
    await store.commit(
        [task_write(store.epoch, record("t", n), [m]) for n, m in enumerate(messages)]
    )
    stored = await store.load_task("t")
    assert (stored.record.status.at, list(stored.journal)) == (299, messages)


async def test_lists_filter_count_and_put_the_newest_first(store):
    await put(
        store,
        record("a", 1),
        record("b", 2, "failed"),
        record("c", 3, session=SessionKey(ALICE, "other")),
        record("d", 4, session=SessionKey(BOB, "c")),
    )
    assert await listed(store) == (list("dcba"), 4)
    assert await listed(store, owner=ALICE, limit=2) == (list("cb"), 3)
    assert await listed(store, owner=ALICE, context_id="c") == (list("ba"), 2)
    assert await listed(store, owner=ALICE, state=TaskState.FAILED) == (["b"], 1)
    assert await listed(store, owner=ALICE, since=2) == (list("cb"), 2)
    assert await listed(store, owner=Owner("other", "alice")) == ([], 0)


async def test_pages_neither_skip_nor_repeat_tasks_of_the_same_instant(store):
    await put(store, *[record(f"t{n}", n // 4, ["failed", "completed"][n % 2]) for n in range(10)])
    seen, after = [], None
    while tasks := (await store.list_tasks(TaskQuery(owner=ALICE, limit=3, after=after))).tasks:
        seen += [task.record.id for task in tasks]
        after = (tasks[-1].record.status.at, tasks[-1].record.id)
    assert seen == [f"t{n}" for n in reversed(range(10))]


async def test_counts_follow_moves_and_deletions(store):
    await put(store, record("a", 1, "working"), record("b", 1, "working"), record("c", 1))
    await put(store, record("a", 2, "failed"))
    await store.delete(Stale({"c": 1}, {}))
    assert await store.count_tasks() == {"working": 1, "failed": 1}


async def test_the_next_process_finds_active_tasks_in_queue_order(stores):
    await put(stores.store, record("b", 2, "submitted"), record("a", 1, "working"))
    await put(stores.store, record("done"), record("paused", state="input-required"))
    store = await stores.restart()
    assert [record.id for record in await store.active_tasks()] == ["a", "b"]


async def test_only_old_settled_tasks_and_unkept_sessions_are_stale(store):
    kept = SessionKey(ALICE, "kept")
    await put(store, record("old", 1), record("running", 1, "working"))
    await put(store, record("paused", 2, "input-required", kept), keep_session=True)
    await put(store, record("new", 9, session=SessionKey(ALICE, "new")))
    assert await store.find_stale(["default"], 5, 0, 10) == Stale({"old": 1, "paused": 2}, {})
    assert await store.find_stale(["default"], 0, 5, 10) == Stale({}, {})
    await put(store, record("running", 1), record("paused", 2, "canceled", kept))
    assert (await store.find_stale(["default"], 5, 0, 10)).sessions == {SESSION: 1}
    assert await store.find_stale(["default"], 0, 5, 10) == Stale({}, {kept: 2})


async def test_deleting_takes_journal_and_log_along_but_spares_what_changed(store):
    other = SessionKey(ALICE, "other")
    for task in record("gone"), record("revived", session=other):
        await put(store, task, journal=[HELLO], log=[Asked(task.id, HELLO)])
    stale = await store.find_stale(["default"], 5, 5, 10)
    await put(store, record("revived", 6, "submitted", other))
    await store.delete(stale)
    assert await store.load_task("gone") is None
    assert len((await store.load_session(other)).log) == 1
    await put(store, record("gone", 7))
    assert not (await store.load_task("gone")).journal
    assert not (await store.load_session(SESSION)).log
    assert (await store.load_task("revived")).journal
