"""A few threads with a connection each, started as they are needed.

A driver cannot be told to stop waiting for a frozen server after a fraction of a second. A
request can stop waiting for a thread.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from ..base import StoreError
from .servers import Connection
from .table import T, Table

SIZE = 4

# In seconds.
_STEP = 0.005
_FIRST_CONNECTION = 1  # allowed on top of the timeout, so that a slow handshake is no outage

# A forked child keeps its parent's connections here. Closing one, as some drivers do when it is
# collected, would end the parent's session.
_inherited: list[Connection] = []


class Pool:
    def __init__(self, connect: Callable[[], Connection], location: str, timeout: float) -> None:
        self.location = location
        self._connect = connect
        self._timeout = timeout
        self._started = threading.Event()
        self._pid = os.getpid()
        self._mutex = threading.Lock()
        self._queue: SimpleQueue[tuple[Callable[[Table], Any], Future[Any]] | None] = SimpleQueue()
        self._connections: list[Connection] = []
        self._waiting: set[Future[Any]] = set()  # calls that a caller is waiting for
        self._overdue: set[Future[Any]] = set()  # calls that still run, with no caller

    def run(self, work: Callable[[Table], T]) -> T:
        future: Future[T] = Future()
        self._waiting.add(future)
        try:
            if len(self._overdue) < SIZE:
                self._grow()
                self._queue.put((work, future))
                if self._wait(future):
                    return future.result()
        finally:
            self._waiting.discard(future)
        raise StoreError(f"{self.location} did not answer within {self._timeout} s.")

    def close(self) -> None:
        connections, self._connections = self._connections, []
        if os.getpid() != self._pid:
            _inherited.extend(connections)
            return
        for _ in connections:
            self._queue.put(None)

    def _wait(self, future: Future[Any]) -> bool:
        if not self._started.is_set():
            self._started.wait(_FIRST_CONNECTION)
            self._started.set()
        # Counted in steps and not by the clock, since time spent waiting for a busy CPU is no
        # fault of the database's.
        steps = max(round(self._timeout / _STEP), 1)
        for _ in range(steps):
            try:
                future.exception(self._timeout / steps)
            except TimeoutError:
                continue
            return True
        if not future.cancel():
            self._overdue.add(future)
            future.add_done_callback(self._overdue.discard)
        return False

    def _grow(self) -> None:
        with self._mutex:
            if len(self._connections) < min(len(self._waiting) + len(self._overdue), SIZE):
                connection = self._connect()
                thread = threading.Thread(target=self._serve, args=[connection], daemon=True)
                thread.name = "ratelimit-database"
                try:
                    thread.start()
                except RuntimeError as error:  # too many threads, or Python is exiting
                    raise StoreError(f"{self.location}: {error}") from error
                self._connections.append(connection)

    def _serve(self, connection: Connection) -> None:
        # Connect before taking any work, which another thread can do meanwhile.
        with contextlib.suppress(StoreError):  # the first work will meet the same error
            connection.run(lambda table: table.execute("SELECT 1"))
        self._started.set()
        for work, future in iter(self._queue.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(connection.run(work))
                except StoreError as error:
                    future.set_exception(error)
        connection.close()
