"""A table in mapped memory, with the lock that every process takes to touch it."""

import contextlib
import ctypes
import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from importlib import import_module
from os import lseek
from pathlib import Path
from typing import Any, TypeVar

from ..base import StoreError
from .layout import MAGIC, new_header, size_of
from .table import Table

T = TypeVar("T")

CAN_SHARE = sys.platform != "win32"

# fcntl.flock gives up the interpreter lock. A busy thread could then keep the one that
# holds the file waiting for milliseconds, and with it every other worker. PyDLL does not.
flock: Any = ctypes.PyDLL(None).flock if CAN_SHARE else None
# It is quicker, though, and safe in a worker that serves from its main thread alone.
quick_flock: Any = import_module("fcntl").flock if CAN_SHARE else None
TRY_LOCK, UNLOCK = 2 | 4, 8  # LOCK_EX | LOCK_NB, LOCK_UN

_ALIVE = MAGIC[0]


class Busy(Exception):
    """Another process holds the lock."""


class Retired(Exception):
    """Another file has taken this one's place."""


class Mapping:
    def __init__(self, memory: mmap.mmap, path: Path | None = None, descriptor: int = -1) -> None:
        """The descriptor must not be the mapped one, which a forked child cannot let go of."""
        self.table = Table(memory)
        self.path = path
        self._memory = memory
        self.size = len(memory)
        self.descriptor = descriptor
        self.mutex = threading.Lock()
        if path:
            self._closer = weakref.finalize(self, os.close, descriptor)
            self._closer.atexit = False

    @classmethod
    def private(cls, buckets: int) -> "Mapping":
        memory = mmap.mmap(-1, size_of(buckets))
        memory.write(new_header(buckets))
        return cls(memory)

    def run(
        self, operation: Callable[..., T], first: Any = None, second: Any = None, lock: Any = flock
    ) -> T:
        """Call operation(table, first, second) under the lock. Never waits for another process.

        Always two arguments, because a call with *args takes several times as long.
        """
        descriptor = self.descriptor
        if descriptor < 0:
            with self.mutex:
                return operation(self.table, first, second)
        if lseek(descriptor, 0, 2) != self.size:  # touching a shortened file is SIGBUS
            raise Retired
        with self.mutex:
            try:
                if lock(descriptor, TRY_LOCK):
                    raise Busy
                if self._memory[0] != _ALIVE:
                    raise Retired
                return operation(self.table, first, second)
            finally:
                lock(descriptor, UNLOCK)

    def inspect(self, table: Table, *_: None) -> None:
        """For `run`: retire a file that was deleted, replaced or overwritten."""
        header = self._memory[: len(table.header)]
        with contextlib.suppress(OSError):
            same = self.path and os.path.samestat(self.path.stat(), os.fstat(self.descriptor))
            if same and header == table.header:
                return
        self.retire()
        raise Retired

    def retire(self) -> None:
        """Send every process that has this file mapped to look for its successor."""
        self._memory[0] = 0

    def touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.descriptor)

    def close(self) -> None:
        # A copy of the descriptor in a child would keep a killed parent's lock held.
        if self.path:
            self._closer()


def pauses(timeout: float) -> Iterator[float]:
    """How long to sleep between tries for a lock; raises once the time is up."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) <= timeout:
        # The lock is held for microseconds, and the shortest sleep takes fifty.
        yield 0 if waited < 0.000_05 else min(waited / 4, 0.005)
    raise StoreError("Another process has held the lock on the counters too long; is it frozen?")
