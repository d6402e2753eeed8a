"""Which processes have the state open.

Each takes a number, its epoch, and holds a lock on a file of that name. The system drops the
lock however the process ends, so "is the owner alive?" has an exact answer with no timeout.
"""

import os
import socket
import sqlite3
from datetime import datetime
from pathlib import Path

from tercet.actors.errors import StoreError

from .schema import create_private


class Processes:
    def __init__(self, db: sqlite3.Connection, folder: Path, name: str, *, shared: bool) -> None:
        """Join. Of those that are not `shared`, only one may be alive."""
        self._db = db
        self._folder = folder
        started = datetime.now().astimezone().isoformat(" ", "seconds")
        description = f"{name} (process {os.getpid()} on {socket.gethostname()}, since {started})"
        with db:
            db.execute("BEGIN IMMEDIATE")
            others = db.execute("SELECT epoch, shared FROM processes WHERE NOT ended").fetchall()
            for epoch, other_is_shared in others:
                if (holder := self.describe_if_alive(epoch)) and not (shared or other_is_shared):
                    raise StoreError(
                        f"The state in {folder} is held by {holder}. "
                        "Stop that, or choose another --state-dir."
                    )
            (self.epoch,) = db.execute(
                "INSERT INTO processes (shared, description) VALUES (?, ?) RETURNING epoch",
                (shared, description),
            ).fetchall()[0]
            self._lock = self._take_lock(self.epoch)

    def describe_if_alive(self, epoch: int) -> str | None:
        """Call inside a write transaction, since it records what it finds."""
        query = "SELECT description FROM processes WHERE epoch = ? AND NOT ended"
        for (description,) in self._db.execute(query, (epoch,)).fetchall():
            try:
                self._take_lock(epoch).close()
            except sqlite3.OperationalError:
                return str(description)
            self._db.execute("UPDATE processes SET ended = 1 WHERE epoch = ?", (epoch,))
            self._lock_file(epoch).unlink(missing_ok=True)
        return None

    def leave(self) -> None:
        self._lock.close()

    def _lock_file(self, epoch: int) -> Path:
        return self._folder / f"process-{epoch}.lock"

    def _take_lock(self, epoch: int) -> sqlite3.Connection:
        # An empty database, because SQLite knows how to lock a file on every system.
        create_private(self._lock_file(epoch))
        lock = sqlite3.connect(self._lock_file(epoch), timeout=0, check_same_thread=False)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error:
            lock.close()
            raise
        return lock
