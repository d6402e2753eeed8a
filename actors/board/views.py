"""A topic's contents as its readers see them."""

import itertools

from ..storage.board_records import BroadcastRecord, EntryRecord
from ..timestamps import format_time
from . import operations as ops
from .contents import Change, Contents
from .results import Broadcast, Entry, KeyInfo, Listing, Update, Updates
from .rules import PAGE, type_of

_PAGE_BYTES = 1024 * 1024


def read(contents: Contents, operation: ops.Read) -> Entry | Listing:
    topic = operation.topic
    if operation.key is not None:
        record = contents.entries.get(operation.key)
        if record is None:
            return Entry(found=False, topic=topic, key=operation.key)
        return Entry.of(topic, record)
    return _listing(contents, operation)


def _listing(contents: Contents, operation: ops.Read) -> Listing:
    entries = list(
        itertools.islice(contents.entries_after(operation.after_version), operation.limit + 1)
    )
    broadcasts, missed = contents.broadcasts_after(operation.after_cursor)
    return Listing(
        topic=operation.topic,
        keys=[_key_info(entry) for entry in entries[: operation.limit]],
        broadcasts=[Broadcast.of(record) for record in broadcasts],
        total=len(contents.entries),
        truncated=len(entries) > operation.limit,
        cursor=contents.cursor,
        missed=missed,
        version=contents.version,
    )


def news(contents: Contents, operation: ops.Await | ops.Follow) -> Listing | Updates | None:
    """What has happened that this asker does not know of, if anything has."""
    if isinstance(operation, ops.Await):
        cursor = operation.after_cursor or 0
        if cursor == contents.cursor or not contents.broadcasts:
            return None
        return _listing(contents, ops.Read(operation.topic, after_cursor=cursor, limit=0))
    if operation.after_version is None:
        return Updates(updates=[], version=contents.version)
    if operation.after_version == contents.version:
        return None
    return _updates(contents, operation.topic, operation.after_version)


def _updates(contents: Contents, topic: str, after: int) -> Updates:
    ahead = after > contents.version  # From a board that lived in memory, before a restart.
    after = 0 if ahead else after
    changes, complete = contents.changes_after(after)
    updates: list[Update] = []
    size, version = 0, contents.version
    for change in changes:
        if len(updates) >= PAGE or size > _PAGE_BYTES:
            version = updates[-1].version
            break
        updates.append(_update(topic, change))
        size += change.size
    if ahead or (not complete and len(updates) != version - after):
        updates.insert(0, Update(type="gap", topic=topic, version=after))
    return Updates(updates=updates, version=version)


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
