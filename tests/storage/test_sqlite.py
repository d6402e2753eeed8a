import os
import sqlite3
from contextlib import closing

import pytest
import trio

from support.records import task_write
from tercet.actors import StatusUpdate, StoreError, TaskState
from tercet.actors.errors import SessionBusy
from tercet.actors.storage.records import Owner, SessionKey, TaskRecord
from tercet.runtime.sqlite import open_sqlite_store

SESSION = SessionKey(Owner("default", "default"), "c")
WORKING = TaskRecord("t", SESSION, 1, StatusUpdate(TaskState.WORKING, 1))


async def test_the_state_is_private_to_the_user(tmp_path):
    async with open_sqlite_store(tmp_path / "state") as store:
        await store.commit([task_write(store.epoch, WORKING)])
        modes = {path.stat().st_mode & 0o777 for path in (tmp_path / "state").iterdir()}
    assert modes == {0o600}
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o700


async def test_many_may_open_a_new_state_at_the_same_instant(tmp_path):
    epochs = []

    async def open_and_close(folder):
        async with open_sqlite_store(folder, shared=True) as store:
            epochs.append(store.epoch)

    for round in range(10):
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(open_and_close, tmp_path / str(round))
    assert sorted(epochs) == sorted([1, 2, 3, 4] * 10)


async def test_commits_are_synced(tmp_path):
    async with open_sqlite_store(tmp_path) as store:
        assert store._db.execute("PRAGMA synchronous").fetchone() == (2,)
        assert store._db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [("user_version = 99", "format 99, from a newer"), ("application_id = 5", "another program")],
)
async def test_a_file_that_is_not_ours_to_read_is_refused_untouched(tmp_path, change, complaint):
    async with open_sqlite_store(tmp_path):
        pass
    with closing(sqlite3.connect(tmp_path / "tercet.db")) as db:
        db.execute(f"PRAGMA {change}")
    before = (tmp_path / "tercet.db").read_bytes()
    with pytest.raises(StoreError, match=complaint):
        async with open_sqlite_store(tmp_path):
            pass
    assert (tmp_path / "tercet.db").read_bytes() == before


async def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "tercet.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(StoreError, match=f"{tmp_path} could not be opened: file is not a database"):
        async with open_sqlite_store(tmp_path):
            pass


async def test_a_second_holder_is_told_of_the_first(tmp_path):
    async with open_sqlite_store(tmp_path, "the first"):
        with pytest.raises(StoreError, match=rf"held by the first \(process {os.getpid()} "):
            async with open_sqlite_store(tmp_path):
                pass


async def test_a_session_is_taken_over_only_from_an_owner_that_has_ended(tmp_path):
    async with open_sqlite_store(tmp_path) as server:
        async with open_sqlite_store(tmp_path, "an editor", shared=True) as editor:
            await editor.commit([task_write(editor.epoch, WORKING)])
            (refusal,) = await server.claim([SESSION])
            assert isinstance(refusal, SessionBusy) and "an editor" in str(refusal)
        assert await server.active_tasks() == []  # Not the server's to run, even now.
        assert await server.claim([SESSION]) == [server.epoch]


async def test_a_shared_process_leaves_a_dead_servers_tasks_alone(tmp_path):
    async with open_sqlite_store(tmp_path) as server:
        await server.commit([task_write(server.epoch, WORKING)])
    async with open_sqlite_store(tmp_path, shared=True) as editor:
        assert await editor.active_tasks() == []
