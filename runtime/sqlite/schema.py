"""The stored format. `docs/storage.md` describes it."""

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tercet.actors.errors import StoreError

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"TRCT")

_SCHEMA = (
    """CREATE TABLE processes (
        epoch INTEGER PRIMARY KEY AUTOINCREMENT,
        shared INTEGER NOT NULL,
        ended INTEGER NOT NULL DEFAULT 0,
        description TEXT NOT NULL)""",
    """CREATE TABLE sessions (
        agent TEXT NOT NULL, caller TEXT NOT NULL, context_id TEXT NOT NULL,
        epoch INTEGER NOT NULL,
        kept INTEGER NOT NULL,
        updated_at REAL NOT NULL,
        state BLOB,
        options BLOB,
        cwd TEXT,
        PRIMARY KEY (agent, caller, context_id))""",
    "CREATE INDEX sessions_by_age ON sessions (kept, updated_at)",
    """CREATE INDEX editor_sessions ON sessions (agent, caller, updated_at, context_id)
        WHERE cwd IS NOT NULL""",
    # A claim sets the epoch alone. A commit sets it too, and must find it unchanged.
    """CREATE TRIGGER fence BEFORE UPDATE OF updated_at ON sessions WHEN old.epoch != new.epoch
        BEGIN SELECT RAISE(ABORT, 'fenced'); END""",
    """CREATE TABLE session_log (
        position INTEGER PRIMARY KEY,
        agent TEXT NOT NULL, caller TEXT NOT NULL, context_id TEXT NOT NULL,
        entries BLOB NOT NULL)""",
    "CREATE INDEX log_by_session ON session_log (agent, caller, context_id)",
    """CREATE TRIGGER session_deleted AFTER DELETE ON sessions BEGIN
        DELETE FROM session_log
            WHERE (agent, caller, context_id) = (old.agent, old.caller, old.context_id);
        END""",
    """CREATE TABLE tasks (
        id TEXT PRIMARY KEY,
        agent TEXT NOT NULL, caller TEXT NOT NULL, context_id TEXT NOT NULL,
        state TEXT NOT NULL,
        updated_at REAL NOT NULL,
        record BLOB NOT NULL)""",
    "CREATE INDEX tasks_by_state ON tasks (state, updated_at)",
    "CREATE INDEX tasks_by_owner ON tasks (agent, caller, state, updated_at)",
    "CREATE INDEX tasks_by_context ON tasks (agent, caller, context_id, updated_at)",
    """CREATE TABLE task_journal (
        position INTEGER PRIMARY KEY, task_id TEXT NOT NULL, entries BLOB NOT NULL)""",
    "CREATE INDEX journal_by_task ON task_journal (task_id)",
    """CREATE TABLE notifications (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        task_id TEXT NOT NULL, webhook_id TEXT NOT NULL, status BLOB NOT NULL)""",
    "CREATE INDEX notifications_by_webhook ON notifications (task_id, webhook_id)",
    # Kept by triggers, so that a total costs the same with a million tasks as with ten.
    """CREATE TABLE task_counts (
        agent TEXT, caller TEXT, state TEXT, tasks INTEGER NOT NULL,
        PRIMARY KEY (agent, caller, state)) WITHOUT ROWID""",
    """CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN
        INSERT INTO task_counts VALUES (new.agent, new.caller, new.state, 1)
            ON CONFLICT DO UPDATE SET tasks = tasks + 1;
        END""",
    """CREATE TRIGGER task_moved AFTER UPDATE OF state ON tasks WHEN old.state != new.state BEGIN
        UPDATE task_counts SET tasks = tasks - 1
            WHERE (agent, caller, state) = (old.agent, old.caller, old.state);
        INSERT INTO task_counts VALUES (new.agent, new.caller, new.state, 1)
            ON CONFLICT DO UPDATE SET tasks = tasks + 1;
        END""",
    """CREATE TRIGGER task_deleted AFTER DELETE ON tasks BEGIN
        UPDATE task_counts SET tasks = tasks - 1
            WHERE (agent, caller, state) = (old.agent, old.caller, old.state);
        DELETE FROM task_journal WHERE task_id = old.id;
        DELETE FROM notifications WHERE task_id = old.id;
        END""",
    """CREATE TABLE topics (
        id INTEGER PRIMARY KEY,
        caller TEXT NOT NULL, workspace TEXT NOT NULL, topic TEXT NOT NULL,
        next_expiry REAL,
        oldest_broadcast INTEGER NOT NULL,
        record BLOB NOT NULL,
        UNIQUE (caller, workspace, topic))""",
    "CREATE INDEX topics_by_expiry ON topics (next_expiry)",
    """CREATE TABLE entries (
        topic INTEGER NOT NULL, key TEXT NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (topic, key))""",
    """CREATE TABLE broadcasts (
        topic INTEGER NOT NULL, number INTEGER NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (topic, number))""",
    """CREATE TRIGGER ring_turned AFTER UPDATE OF oldest_broadcast ON topics BEGIN
        DELETE FROM broadcasts WHERE topic = new.id AND number < new.oldest_broadcast;
        END""",
    """CREATE TRIGGER topic_deleted AFTER DELETE ON topics BEGIN
        DELETE FROM entries WHERE topic = old.id;
        DELETE FROM broadcasts WHERE topic = old.id;
        END""",
    "CREATE TABLE version_floors (caller TEXT PRIMARY KEY, version INTEGER NOT NULL)",
    # One ring for all topics. A position counts the bytes ever written, up to the row's end.
    """CREATE TABLE topic_history (
        position INTEGER PRIMARY KEY,
        caller TEXT NOT NULL, workspace TEXT NOT NULL, topic TEXT NOT NULL,
        changes BLOB NOT NULL)""",
    "CREATE INDEX history_by_topic ON topic_history (caller, workspace, topic)",
)

ROWS_A_STATEMENT = 64
_BUSY_SECONDS = 10


def create_private(path: Path) -> None:
    """Make an empty file that only the user can read. SQLite gives its side files the same mode."""
    # Never open one that exists: closing it would drop every lock this process holds on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        path,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=512,
    )


def insert(db: sqlite3.Connection, target: str, values: Sequence[object], then: str = "") -> None:
    # Many rows to a statement: `executemany` gives up the GIL and fights for it again on every
    # row, which costs the event loop more than the rows do.
    width = target.count(",") + 1
    for start in range(0, len(values), width * ROWS_A_STATEMENT):
        chunk = values[start : start + width * ROWS_A_STATEMENT]
        rows = ",".join([f"({','.join('?' * width)})"] * (len(chunk) // width))
        db.execute(f"INSERT INTO {target} VALUES {rows} {then}", chunk)


def prepare_for_writing(db: sqlite3.Connection, path: Path) -> None:
    """Create the tables in a new file. A file that this version cannot read is left untouched."""
    _is_new(db, path)
    _switch_to_wal(db)
    db.execute("PRAGMA temp_store = MEMORY")  # Nothing of the state goes to a shared folder.
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA fullfsync = ON")  # On macOS, plain fsync stops at the drive's cache.
    db.execute(f"PRAGMA journal_size_limit = {64 << 20}")
    with db:
        db.execute("BEGIN IMMEDIATE")
        if _is_new(db, path):
            for statement in _SCHEMA:
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT}")


def _switch_to_wal(db: sqlite3.Connection) -> None:
    # When two processes do this at once, SQLite fails one without waiting for its busy timeout.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _is_new(db: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Choose another --state-dir.")
    if version > FORMAT:
        raise StoreError(
            f"{path} has format {version}, from a newer Tercet; this one reads format {FORMAT}. "
            "Upgrade Tercet, or choose another --state-dir."
        )
    return not tables
