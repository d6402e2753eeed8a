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
    Write,
)

from .boards import write_topics
from .processes import Processes
from .schema import ROWS_A_STATEMENT, insert

IS_SESSION = "(agent, caller, context_id) = (?, ?, ?)"

# A view that takes a whole `Write` as one row, so that a batch needs one statement and not four.
_COLUMNS = (
    "agent, caller, context_id, epoch, kept, at, state, options, cwd, log,"
    " task_id, task_state, record, journal"
)
_WRITES = (
    f"CREATE TEMP VIEW writes ({_COLUMNS}) AS VALUES (NULL{', NULL' * _COLUMNS.count(',')})",
    """CREATE TEMP TRIGGER written INSTEAD OF INSERT ON writes BEGIN
        INSERT INTO sessions
                (agent, caller, context_id, epoch, kept, updated_at, state, options, cwd)
            VALUES (new.agent, new.caller, new.context_id, new.epoch, new.kept, new.at, new.state,
                new.options, new.cwd)
            ON CONFLICT DO UPDATE SET epoch = new.epoch, kept = max(kept, new.kept),
                updated_at = max(updated_at, new.at), state = coalesce(new.state, state),
                options = coalesce(new.options, options), cwd = coalesce(new.cwd, cwd);
        INSERT INTO session_log (agent, caller, context_id, entries)
            SELECT new.agent, new.caller, new.context_id, new.log WHERE new.log NOT NULL;
        INSERT INTO tasks (id, agent, caller, context_id, state, updated_at, record)
            SELECT new.task_id, new.agent, new.caller, new.context_id, new.task_state, new.at,
                new.record WHERE new.record NOT NULL
            ON CONFLICT DO UPDATE SET
                state = new.task_state, updated_at = new.at, record = new.record;
        INSERT INTO task_journal (task_id, entries)
            SELECT new.task_id, new.journal WHERE new.journal NOT NULL;
        END""",
)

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


def prepare(db: sqlite3.Connection) -> None:
    for statement in _WRITES:
        db.execute(statement)


def _commit_together(db: sqlite3.Connection, writes: Sequence[AnyWrite]) -> None:
    rows: list[object] = []
    owed: list[object] = []
    topics: list[TopicWrite] = []
    delivered: list[tuple[str, str, int]] = []
    for write in writes:
        if isinstance(write, Write):
            rows += _row(write)
            for webhook_id, status in write.notifications:
                owed += (write.record and write.record.id, webhook_id, _encode(status))
        elif isinstance(write, Delivered):
            delivered.append((write.key.task_id, write.key.webhook_id, write.position))
        else:
            topics.append(write)
    with db:
        # One statement is a transaction by itself, and each one saved spares the event loop a
        # few struggles for the GIL.
        if owed or delivered or topics or len(writes) > ROWS_A_STATEMENT:
            db.execute("BEGIN IMMEDIATE")
        insert(db, f"writes ({_COLUMNS})", rows)
        insert(db, "notifications (task_id, webhook_id, status)", owed)
        if delivered:
            settled = "task_id = ? AND webhook_id = ? AND position <= ?"
            db.executemany(f"DELETE FROM notifications WHERE {settled}", delivered)
        write_topics(db, topics)


def _row(write: Write) -> tuple[object, ...]:
    record, options = write.record, write.options
    return (
        *columns_of(write.session),
        write.epoch,
        int(write.keep_session),
        write.at,
        write.state,
        *((None, None) if options is None else (_encode(options), options.cwd)),
        _encode(write.log) if write.log else None,
        *(
            (None,) * 3
            if record is None
            else (record.id, str(record.status.state), _encode(record))
        ),
        _encode(write.journal) if write.journal else None,
    )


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
