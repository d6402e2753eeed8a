"""The statements and queries of the blackboard."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

import msgspec
from msgspec.json import Decoder
from msgspec.structs import astuple

from tercet.actors.storage.board_history import CHANGE_BYTES, HISTORY_BYTES, TAIL_BYTES
from tercet.actors.storage.board_records import (
    BroadcastRecord,
    Change,
    EntryRecord,
    StoredBoards,
    StoredTopic,
    TopicKey,
    TopicRecord,
    TopicWrite,
)

from .schema import insert

_IS_TOPIC = "(caller, workspace, topic) = (?, ?, ?)"

_encode = msgspec.json.Encoder().encode
_topic = Decoder(TopicRecord).decode
_entry = Decoder(EntryRecord).decode
_broadcast = Decoder(BroadcastRecord).decode
_changes = Decoder(list[Change]).decode


def write_topics(db: sqlite3.Connection, writes: Sequence[TopicWrite]) -> None:
    """Call inside a transaction."""
    if writes:
        _extend_history(db, writes)
    for write in writes:
        key, record = astuple(write.key), write.record
        if record.is_empty:
            db.execute(f"DELETE FROM topics WHERE {_IS_TOPIC}", key)
            db.execute(
                "INSERT INTO version_floors VALUES (?, ?)"
                " ON CONFLICT DO UPDATE SET version = max(version, excluded.version)",
                (write.key.caller, record.version),
            )
            continue
        ((id,),) = db.execute(
            "INSERT INTO topics (caller, workspace, topic, next_expiry, oldest_broadcast, record)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record,"
            " next_expiry = excluded.next_expiry, oldest_broadcast = excluded.oldest_broadcast"
            " RETURNING id",
            (*key, record.next_expiry, write.oldest_broadcast, _encode(record)),
        ).fetchall()
        kept = [v for k, e in write.entries.items() if e is not None for v in (id, k, _encode(e))]
        replace = "ON CONFLICT DO UPDATE SET record = excluded.record"
        insert(db, "entries (topic, key, record)", kept, replace)
        if gone := [(id, key) for key, entry in write.entries.items() if entry is None]:
            db.executemany("DELETE FROM entries WHERE topic = ? AND key = ?", gone)
        said = [value for each in write.broadcasts for value in (id, each.number, _encode(each))]
        insert(db, "broadcasts (topic, number, record)", said)


def _extend_history(db: sqlite3.Connection, writes: Sequence[TopicWrite]) -> None:
    (position,) = db.execute("SELECT coalesce(max(position), 0) FROM topic_history").fetchone()
    values: list[object] = []
    for write in writes:
        changes = _encode(write.changes)
        position += len(changes) + len(str(write.key).encode()) + CHANGE_BYTES
        values += (position, *astuple(write.key), changes)
    insert(db, "topic_history (position, caller, workspace, topic, changes)", values)
    db.execute("DELETE FROM topic_history WHERE position <= ?", (position - HISTORY_BYTES,))


def _load_history(db: sqlite3.Connection, key: TopicKey) -> list[Change]:
    query = f"SELECT changes FROM topic_history WHERE {_IS_TOPIC} ORDER BY position DESC"
    latest_first: list[Change] = []
    size = 0
    with closing(db.execute(query, astuple(key))) as rows:
        while size < TAIL_BYTES and (row := rows.fetchone()):
            latest_first += reversed(_changes(row[0]))
            size += len(row[0])
    return latest_first[::-1]


def load_topic(db: sqlite3.Connection, key: TopicKey) -> StoredTopic | None:
    row = db.execute(f"SELECT id, record FROM topics WHERE {_IS_TOPIC}", astuple(key)).fetchone()
    if row is None:
        query = "SELECT version FROM version_floors WHERE caller = ?"
        floor = db.execute(query, (key.caller,)).fetchone()
        return None if floor is None else StoredTopic.empty(floor[0], _load_history(db, key))
    id, record = row
    entries = db.execute("SELECT record FROM entries WHERE topic = ?", (id,))
    broadcasts = db.execute("SELECT record FROM broadcasts WHERE topic = ? ORDER BY number", (id,))
    return StoredTopic(
        _topic(record),
        [_entry(entry) for (entry,) in entries],
        [_broadcast(broadcast) for (broadcast,) in broadcasts],
        _load_history(db, key),
    )


def load_boards(db: sqlite3.Connection, caller: str) -> StoredBoards:
    rows = db.execute("SELECT workspace, topic, record FROM topics WHERE caller = ?", (caller,))
    return {TopicKey(caller, workspace, topic): _topic(record) for workspace, topic, record in rows}


def topics_due(db: sqlite3.Connection, now: float, limit: int) -> list[TopicKey]:
    query = "SELECT caller, workspace, topic FROM topics WHERE next_expiry <= ? LIMIT ?"
    return [TopicKey(*row) for row in db.execute(query, (now, limit))]
