"""A table in mapped memory, with its lock: in a file, or private to this process."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ...core import clock
from ..base import StoreOptions
from . import layout, locks
from .layout import SIZE
from .table import Table

_SPARE_ROOM = 16 << 20  # left for others on a small /dev/shm


class Mapping:
    def __init__(
        self, options: StoreOptions, path: Path | None = None, descriptor: int = -1
    ) -> None:
        """Takes over the descriptor. With no file, the table is new and private."""
        self.path, self.descriptor, self._process = path, descriptor, os.getpid()
        self._bound = options.counters
        self._extend: Callable[[int], bool]
        if path:
            weakref.finalize(self, os.close, descriptor).atexit = False
            self._extend = partial(extend, descriptor)
            memory = mmap.mmap(descriptor, 0)
        else:
            # Only the pages that are used take memory.
            most = layout.FIRST_SIZE + _SPARE_ROOM + options.counters * layout.TYPICAL_RECORD
            self._extend = most.__ge__
            memory = mmap.mmap(-1, most, access=mmap.ACCESS_COPY)
            memory.write(layout.new_header())
        self.table = Table(memory, layout.FIRST_SIZE, self._bound, self._extend)
        self.lock = (
            locks.Mutex(descriptor, options.timeout)
            if locks.HAS_MUTEX
            else locks.PortableLock(path)
        )
        self.refresh()

    def refresh(self) -> bool:
        """Follow the table's growth. False if it is retired, damaged, or a parent's private one."""
        if not self.path and self._process != os.getpid():
            return False
        table, memory = self.table, self.table.memory
        try:
            # Read through the descriptor, because touching a shortened file is SIGBUS.
            header = os.pread(self.descriptor, 64, 0) if self.path else memory[:64]
            length = os.fstat(self.descriptor).st_size if self.path else len(memory)
            size = layout.size_in(header)
            if not table.size <= size <= length:
                return False
            if size > len(memory):
                memory = mmap.mmap(self.descriptor, size)
        except (OSError, ValueError):
            return False
        if size > table.size:
            self.table = Table(memory, size, self._bound, self._extend)
        return True

    def is_at_its_path(self) -> bool:
        with contextlib.suppress(OSError):
            if self.path:
                return os.path.samestat(self.path.stat(), os.fstat(self.descriptor))
        return False

    def retire(self) -> None:
        """Send every process that has this table mapped to look for its successor."""
        self.table.words[SIZE] = 0

    def saved(self) -> Iterator[layout.Saved]:
        """The live counters. This takes no lock, so it is for a table that no one writes."""
        start = layout.RECORDS_AT
        while True:
            records, start = self.table.copy(start)
            if not records:
                return
            yield from layout.saved(records, clock.now())


def extend(descriptor: int, size: int) -> bool:
    """Write the file out to this size, if there is room. On a full disk a sparse page is SIGBUS."""
    try:
        end, disk = os.fstat(descriptor).st_size, os.fstatvfs(descriptor)
        if disk.f_bavail * disk.f_frsize < size - end + _SPARE_ROOM:
            return False
        while end < size:
            end += os.pwrite(descriptor, bytes(size - end), end)
    except OSError:
        return False
    return True
