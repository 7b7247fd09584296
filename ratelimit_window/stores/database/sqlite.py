"""Counters for a site on SQLite: in a file beside its database, or in memory.

They cannot share the site's file. It has one write lock, which the request's own transaction
may hold, and a charge made within that transaction would be rolled back with it. A write from
another connection would also make a request that has only read so far fail when it writes.
"""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..base import StoreError, StoreOptions
from .table import NAME, STUCK, T, Table

MEMORY = ":memory:"

_PAUSE = 0.002  # seconds between tries while another process writes
_SETUP = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS {NAME} (
        id INTEGER PRIMARY KEY, label BLOB NOT NULL, ring BLOB NOT NULL, expires INTEGER NOT NULL
    );
    CREATE INDEX IF NOT EXISTS expiry ON {NAME} (expires);
"""

# A child that was forked in the middle of a write would see the file as locked for ever.
_mutex = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_mutex.acquire, after_in_parent=_mutex.release, after_in_child=_mutex.release
    )


class SQLite(Table):
    number = blob = "?"
    for_update = ""  # a write locks the whole file
    begin = "BEGIN IMMEDIATE"

    def __init__(self, path: str, options: StoreOptions) -> None:
        self.location = path
        self._options = options
        self._connection: Any = None

    def run(self, work: Callable[[Table], T]) -> T:
        # SQLite's own waiting backs off to 100 ms, and so loses to every newcomer.
        for _ in range(int(self._options.timeout / _PAUSE) + 1):
            try:
                return self._try(work)
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    raise StoreError(f"{self.location}: {error}") from error
            time.sleep(_PAUSE)
        raise StoreError(f"{self.location} stayed locked for {self._options.timeout} s.")

    def execute(self, sql: str, values: Sequence[object] = ()) -> Any:
        return self._connection.execute(sql, values)

    def close(self) -> None:
        # A forked child must close it too, or SQLite would think that it has the parent's locks.
        if self._connection and _mutex.acquire(blocking=False):
            connection, self._connection = self._connection, None
            if connection:
                connection.close()
            _mutex.release()

    def _try(self, work: Callable[[Table], T]) -> T:
        if not _mutex.acquire(timeout=STUCK):
            raise StoreError(f"{self.location} does not answer.")
        try:
            if not self._connection:
                # A command must not create the file: it may run as another user than the server.
                if self._options.observe and not os.path.exists(self.location):
                    with contextlib.closing(SQLite(MEMORY, StoreOptions())) as empty:
                        return empty.run(work)
                self._connection = _connect(self.location)
            with self._connection:  # rolls back after an error
                return work(self)
        finally:
            _mutex.release()


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        connection.executescript(_SETUP)
    except sqlite3.Error:
        connection.close()
        raise
    return connection
