"""The durable store: one SQLite file in the state folder."""

from .store import SqliteStore, open_sqlite_store

__all__ = ["SqliteStore", "open_sqlite_store"]
