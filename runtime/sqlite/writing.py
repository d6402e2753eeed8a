"""The statements that change the store. They run on one connection, off the event loop."""

import sqlite3
from collections.abc import Sequence

import msgspec

from tercet.actors.errors import SessionBusy, StoreError
from tercet.actors.storage.board_records import TopicWrite
from tercet.actors.storage.records import (
    SUBAGENTS,
    AnyWrite,
    Delivered,
    SessionKey,
    Stale,
)

from .boards import write_topics
from .processes import Processes
from .schema import insert

IS_SESSION = "(agent, caller, context_id) = (?, ?, ?)"

_encode = msgspec.json.Encoder().encode


def columns_of(key: SessionKey) -> tuple[str, str, str]:
    return key.owner.agent, key.owner.caller, key.context_id


def commit(db: sqlite3.Connection, writes: Sequence[AnyWrite]) -> list[StoreError | None]:
    try:
        _commit_together(db, writes)
        return [None] * len(writes)
    except (sqlite3.IntegrityError, sqlite3.DataError, TypeError, ValueError) as error:
        if len(writes) > 1:  # One write's own fault must not fail the others.
            return [commit(db, [write])[0] for write in writes]
        if str(error) == "fenced":
            return [SessionBusy("Another process has taken over the conversation.")]
        return [StoreError(f"It cannot be stored: {error}.")]


def _commit_together(db: sqlite3.Connection, writes: Sequence[AnyWrite]) -> None:
    sessions: list[object] = []
    tasks: list[object] = []
    journal: list[object] = []
    log: list[object] = []
    topics: list[TopicWrite] = []
    owed: list[object] = []
    delivered: list[tuple[str, str, int]] = []
    for write in writes:
        if isinstance(write, Delivered):
            delivered.append((write.key.task_id, write.key.webhook_id, write.position))
            continue
        if isinstance(write, TopicWrite):
            topics.append(write)
            continue
        key, record = columns_of(write.session), write.record
        options = None if write.options is None else _encode(write.options)
        cwd = None if write.options is None else write.options.cwd
        sessions += (
            *key,
            write.epoch,
            int(write.keep_session),
            write.at,
            write.state,
            options,
            cwd,
        )
        if record is not None:
            tasks += (record.id, *key, str(record.status.state), record.status.at, _encode(record))
            if write.journal:
                journal += (record.id, _encode(write.journal))
            for webhook_id, status in write.notifications:
                owed += (record.id, webhook_id, _encode(status))
        if write.log:
            log += (*key, _encode(write.log))
    with db:
        db.execute("BEGIN IMMEDIATE")
        insert(
            db,
            "sessions (agent, caller, context_id, epoch, kept, updated_at, state, options, cwd)",
            sessions,
            "ON CONFLICT DO UPDATE SET epoch = excluded.epoch, kept = max(kept, excluded.kept),"
            " updated_at = max(updated_at, excluded.updated_at),"
            " state = coalesce(excluded.state, state),"
            " options = coalesce(excluded.options, options), cwd = coalesce(excluded.cwd, cwd)",
        )
        insert(
            db,
            "tasks (id, agent, caller, context_id, state, updated_at, record)",
            tasks,
            "ON CONFLICT DO UPDATE SET"
            " state = excluded.state, updated_at = excluded.updated_at, record = excluded.record",
        )
        insert(db, "task_journal (task_id, entries)", journal)
        insert(db, "session_log (agent, caller, context_id, entries)", log)
        insert(db, "notifications (task_id, webhook_id, status)", owed)
        if delivered:
            settled = "task_id = ? AND webhook_id = ? AND position <= ?"
            db.executemany(f"DELETE FROM notifications WHERE {settled}", delivered)
        write_topics(db, topics)


def claim(
    db: sqlite3.Connection, processes: Processes, sessions: Sequence[SessionKey]
) -> list[int | StoreError]:
    def claim_one(key: tuple[str, str, str]) -> int | StoreError:
        query = f"SELECT epoch FROM sessions WHERE {IS_SESSION} AND epoch != ?"
        for (epoch,) in db.execute(query, (*key, processes.epoch)).fetchall():
            if holder := processes.describe_if_alive(epoch):
                return SessionBusy(f"The conversation is open in {holder}.")
            db.execute(f"UPDATE sessions SET epoch = ? WHERE {IS_SESSION}", (processes.epoch, *key))
        return int(processes.epoch)

    with db:
        db.execute("BEGIN IMMEDIATE")
        return [claim_one(columns_of(key)) for key in sessions]


def delete(db: sqlite3.Connection, stale: Stale) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.executemany("DELETE FROM tasks WHERE id = ? AND updated_at = ?", stale.tasks.items())
        db.executemany(
            f"DELETE FROM sessions WHERE {IS_SESSION} AND updated_at = ?",
            [(*columns_of(key), at) for key, at in stale.sessions.items()],
        )


def release(db: sqlite3.Connection, key: SessionKey, epoch: int) -> None:
    query = f"UPDATE sessions SET epoch = 0 WHERE {IS_SESSION} AND epoch = ?"
    db.execute(query, (*columns_of(key), epoch))


def delete_session(db: sqlite3.Connection, key: SessionKey) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        agent, caller, context_id = columns_of(key)
        subagents = db.execute(
            "SELECT agent, caller, context_id FROM tasks WHERE agent = ? AND caller = ?"
            " AND json_extract(CAST(record AS TEXT), '$.attended.context_id') = ?",
            (agent + SUBAGENTS, caller, context_id),
        ).fetchall()
        for table in "tasks", "sessions":
            db.executemany(f"DELETE FROM {table} WHERE {IS_SESSION}", [columns_of(key), *subagents])
