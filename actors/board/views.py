"""Results, made from records. Each is made afresh, so no two readers share a list or a payload."""

import itertools
from collections.abc import Sequence

from ..storage.board_records import BroadcastRecord, Change, EntryRecord
from ..timestamps import format_time
from . import operations as ops
from .contents import Changes, Contents, Heard
from .results import Awaited, Broadcast, Entry, KeyInfo, Listing, Update, Updates
from .rules import type_of


def read(contents: Contents, operation: ops.Read) -> Entry | Listing:
    if operation.key is None:
        return _listing(contents, operation)
    if (record := contents.entries.get(operation.key)) is None:
        return Entry(found=False, topic=operation.topic, key=operation.key)
    return Entry.of(operation.topic, record)


def resolved(operation: ops.Await, answer: Sequence[EntryRecord] | Heard, ms: int) -> Awaited:
    if isinstance(answer, Heard):
        return Awaited(
            status="resolved",
            topic=operation.topic,
            elapsed_ms=ms,
            broadcasts=[Broadcast.of(record) for record in answer.broadcasts],
            cursor=answer.cursor,
            missed=answer.missed,
        )
    newest = max(answer, key=lambda record: record.version)
    several = () if operation.keys is None else answer
    return Awaited(
        status="resolved",
        topic=operation.topic,
        key=newest.key,
        payload=newest.decode(),
        elapsed_ms=ms,
        version=newest.version,
        author=newest.author.name,
        task_id=newest.author.task_id,
        entries=[Entry.of(operation.topic, record) for record in several],
    )


def updates(topic: str, page: Changes) -> Updates:
    made = [_update(topic, change) for change in page.changes]
    if page.gap_after is not None:
        made.insert(0, Update(type="gap", topic=topic, version=page.gap_after))
    return Updates(updates=made, version=page.version)


def _listing(contents: Contents, operation: ops.Read) -> Listing:
    newer = contents.entries_after(operation.after_version)
    entries = list(itertools.islice(newer, operation.limit + 1))
    heard = contents.broadcasts_after(operation.after_cursor)
    return Listing(
        topic=operation.topic,
        keys=[_key_info(entry) for entry in entries[: operation.limit]],
        broadcasts=[Broadcast.of(record) for record in heard.broadcasts],
        total=len(contents.entries),
        truncated=len(entries) > operation.limit,
        cursor=heard.cursor,
        missed=heard.missed,
        version=contents.version,
    )


def _update(topic: str, change: Change) -> Update:
    version = change.version
    if isinstance(change, EntryRecord):
        entry = Entry.of(topic, change)
        return Update(type="published", topic=topic, version=version, key=change.key, entry=entry)
    if isinstance(change, BroadcastRecord):
        return Update(
            type="broadcast", topic=topic, version=version, broadcast=Broadcast.of(change)
        )
    return Update(type=change.why, topic=topic, version=version, key=change.key)


def _key_info(entry: EntryRecord) -> KeyInfo:
    return KeyInfo(
        key=entry.key,
        published_at=format_time(entry.published_at),
        type=type_of(entry.json),
        version=entry.version,
        author=entry.author.name,
    )
