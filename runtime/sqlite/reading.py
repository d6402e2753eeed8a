"""The queries. Each runs in a read transaction of its own, off the event loop."""

import sqlite3
from collections.abc import Collection, Iterable

from msgspec.json import Decoder

from tercet.actors.events import StatusUpdate
from tercet.actors.lifecycle import ACTIVE, TERMINAL, TaskState
from tercet.actors.storage.records import (
    JournalEntry,
    LogEntry,
    Notification,
    Owner,
    SessionKey,
    SessionOptions,
    SessionQuery,
    SessionSummary,
    Stale,
    StoredSession,
    StoredTask,
    TaskListing,
    TaskQuery,
    TaskRecord,
    WebhookKey,
)

from .writing import IS_SESSION, columns_of

_record = Decoder(TaskRecord).decode
_journal = Decoder(list[JournalEntry]).decode
_options = Decoder(SessionOptions).decode
_status = Decoder(StatusUpdate).decode
_log = Decoder(list[LogEntry]).decode


def _state_in(states: Iterable[TaskState]) -> str:
    return f"state IN ({', '.join(sorted(repr(state.value) for state in states))})"


def load_task(db: sqlite3.Connection, task_id: str) -> StoredTask | None:
    row = db.execute("SELECT record FROM tasks WHERE id = ?", (task_id,)).fetchone()
    return None if row is None else StoredTask(_record(row[0]), _load_journal(db, task_id))


def _load_journal(db: sqlite3.Connection, task_id: str) -> list[JournalEntry]:
    query = "SELECT entries FROM task_journal WHERE task_id = ? ORDER BY position"
    return [entry for (entries,) in db.execute(query, (task_id,)) for entry in _journal(entries)]


def load_session(db: sqlite3.Connection, key: SessionKey) -> StoredSession:
    query = f"SELECT state, options FROM sessions WHERE {IS_SESSION}"
    row = db.execute(query, columns_of(key)).fetchone()
    if row is None:
        return StoredSession()
    query = f"SELECT entries FROM session_log WHERE {IS_SESSION} ORDER BY position"
    log = [entry for (entries,) in db.execute(query, columns_of(key)) for entry in _log(entries)]
    return StoredSession(log, row[0], _options(row[1] or b"{}"))


def load_notifications(db: sqlite3.Connection, key: WebhookKey, limit: int) -> list[Notification]:
    rows = db.execute(
        "SELECT position, status FROM notifications WHERE task_id = ? AND webhook_id = ?"
        " ORDER BY position LIMIT ?",
        (key.task_id, key.webhook_id, limit),
    )
    return [Notification(position, _status(status)) for position, status in rows]


def webhooks_owed(db: sqlite3.Connection) -> list[WebhookKey]:
    rows = db.execute("SELECT DISTINCT task_id, webhook_id FROM notifications")
    return [WebhookKey(*row) for row in rows]


def list_tasks(db: sqlite3.Connection, query: TaskQuery) -> TaskListing:
    # Naming every state lets SQLite merge the newest of each from one index, and stop early.
    terms = [_state_in(TaskState if query.state is None else [query.state])]
    values: list[object] = []
    index = "tasks_by_state"
    if query.owner is not None:
        terms.append("agent = ? AND caller = ?")
        values += (query.owner.agent, query.owner.caller)
        index = "tasks_by_owner" if query.context_id is None else "tasks_by_context"
    if query.context_id is not None:
        terms.append("context_id = ?")
        values.append(query.context_id)
    if query.since is not None:
        terms.append("updated_at >= ?")
        values.append(query.since)

    count = f"count(*) FROM tasks INDEXED BY {index}"
    if query.context_id is None and query.since is None:
        count = "coalesce(sum(tasks), 0) FROM task_counts"
    (total,) = db.execute(f"SELECT {count} WHERE {' AND '.join(terms)}", values).fetchone()

    if query.after is not None:
        terms.append("updated_at <= ? AND (updated_at, id) < (?, ?)")
        values += (query.after[0], *query.after)
    where = f"FROM tasks INDEXED BY {index} WHERE {' AND '.join(terms)}"
    # The inner query finds how far back the page reaches, so that ties sort only within it.
    rows = db.execute(
        f"SELECT record {where} AND updated_at >= (SELECT min(updated_at) FROM"
        f" (SELECT updated_at {where} ORDER BY updated_at DESC LIMIT ?))"
        " ORDER BY updated_at DESC, id DESC LIMIT ?",
        [*values, *values, query.limit, query.limit],
    ).fetchall()
    records = [_record(record) for (record,) in rows]
    tasks = [StoredTask(r, _load_journal(db, r.id) if query.journals else []) for r in records]
    return TaskListing(tasks, total)


def count_tasks(db: sqlite3.Connection) -> dict[TaskState, int]:
    rows = db.execute("SELECT state, sum(tasks) FROM task_counts GROUP BY state")
    return {TaskState(state): count for state, count in rows if count}


def active_tasks(db: sqlite3.Connection, epoch: int, shared: bool) -> list[TaskRecord]:
    """This process's own and, unless it is shared, those of the ones whose place it took."""
    rows = db.execute(
        "SELECT record FROM tasks INDEXED BY tasks_by_state"
        " CROSS JOIN sessions USING (agent, caller, context_id) CROSS JOIN processes USING (epoch)"
        f" WHERE tasks.{_state_in(ACTIVE)} AND (epoch = ? OR NOT (shared OR ?))"
        " ORDER BY tasks.updated_at",
        (epoch, shared),
    )
    return [_record(record) for (record,) in rows]


def list_sessions(db: sqlite3.Connection, query: SessionQuery) -> list[SessionSummary]:
    terms = ["agent = ? AND caller = ? AND cwd IS NOT NULL"]
    values: list[object] = [query.owner.agent, query.owner.caller]
    for column, value in ("context_id", query.context_id), ("cwd", query.cwd):
        if value is not None:
            terms.append(f"{column} = ?")
            values.append(value)
    if query.after is not None:
        terms.append("(updated_at, context_id) < (?, ?)")
        values += query.after
    rows = db.execute(
        f"SELECT context_id, updated_at, options FROM sessions WHERE {' AND '.join(terms)}"
        " ORDER BY updated_at DESC, context_id DESC LIMIT ?",
        (*values, query.limit),
    )
    return [SessionSummary(id, at, _options(options)) for id, at, options in rows]


def find_stale(
    db: sqlite3.Connection,
    agents: Collection[str],
    tasks_before: float,
    kept_before: float,
    limit: int,
) -> Stale:
    old = f"updated_at < ? AND agent IN ({', '.join('?' * len(agents))})"
    query = (
        "SELECT id, updated_at FROM tasks INDEXED BY tasks_by_state"
        f" WHERE {_state_in(set(TaskState) - ACTIVE)} AND {old} LIMIT ?"
    )
    tasks = dict(db.execute(query, (tasks_before, *agents, limit)))
    query = (
        "SELECT agent, caller, context_id, updated_at FROM sessions INDEXED BY sessions_by_age"
        f" WHERE kept = ? AND {old} AND NOT EXISTS (SELECT 1 FROM tasks"
        " INDEXED BY tasks_by_context WHERE (agent, caller, context_id) ="
        f" (sessions.agent, sessions.caller, sessions.context_id) AND NOT {_state_in(TERMINAL)})"
        " LIMIT ?"
    )
    sessions = {
        SessionKey(Owner(agent, caller), context_id): at
        for kept, before in ((False, tasks_before), (True, kept_before))
        for agent, caller, context_id, at in db.execute(query, (kept, before, *agents, limit))
    }
    return Stale(tasks, sessions)
