"""The lock on a table, and how to wait for it.

`acquire` never waits, and gives 0 or an error number. C is called through PyDLL, which keeps
the interpreter lock: else a busy thread could hold up the owner, and with it every worker.
"""

import contextlib
import ctypes
import errno
import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..base import StoreError
from . import layout

CAN_SHARE = sys.platform != "win32"

_libc: Any = ctypes.PyDLL(None) if CAN_SHARE else None
TRY_SHARED, TRY_LOCK, UNLOCK = 1 | 4, 2 | 4, 8  # LOCK_SH | LOCK_NB, LOCK_EX | LOCK_NB, LOCK_UN
flock: Any = _libc and _libc.flock


def _initialize(mutex: Any) -> bool:
    attributes = (ctypes.c_uint64 * 8)()
    return not (
        _libc.pthread_mutexattr_init(attributes)
        or _libc.pthread_mutexattr_setpshared(attributes, 1)
        or _libc.pthread_mutexattr_setrobust(attributes, 1)
        or _libc.pthread_mutex_init(mutex, attributes)
    )


HAS_MUTEX = (
    sys.platform == "linux"
    and hasattr(_libc, "pthread_mutexattr_setrobust")
    and _initialize((ctypes.c_uint64 * 16)())
)


class Mutex:
    """A robust mutex in the table's header. It makes no system call, belongs to a thread
    however that was forked, and is freed by the kernel if its owner is killed."""

    def __init__(self, descriptor: int, timeout: float) -> None:
        """The descriptor is the table's, or -1 for a private table."""
        shared = descriptor >= 0
        page = mmap.mmap(descriptor, layout.BUCKETS_AT) if shared else bytearray(layout.BUCKETS_AT)
        self._mutex = ctypes.byref(ctypes.c_char.from_buffer(page, layout.LOCK * 8))
        # A mutex on disk can outlive a reboot, locked. So every user of the file holds a shared
        # flock, and one that finds itself alone starts the mutex afresh.
        if not shared:
            _initialize(self._mutex)
        else:
            if not flock(descriptor, TRY_LOCK):
                used_at = os.fstat(descriptor).st_mtime
                _initialize(self._mutex)
                os.utime(descriptor, (used_at, used_at))  # looking at a table is not using it
            wait_for_flock(descriptor, TRY_SHARED, timeout)
        self.acquire: Callable[[], int] = partial(_libc.pthread_mutex_trylock, self._mutex)
        self.release: Callable[[], object] = partial(_libc.pthread_mutex_unlock, self._mutex)

    def recover(self, error: int) -> int:
        """After a failed `acquire`: 0 if the lock is ours after all, its owner having died."""
        if error == errno.EOWNERDEAD:
            return int(_libc.pthread_mutex_consistent(self._mutex))
        return error


class PortableLock:
    """For systems with no robust mutex: a thread lock and, if there is a file, flock."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._own: dict[int, tuple[threading.Lock, int]] = {}  # by process id
        weakref.finalize(self, self._close, self._own).atexit = False
        self._open()

    def acquire(self) -> int:
        threads, descriptor = self._own.get(os.getpid()) or self._open()
        if not threads.acquire(blocking=False):
            return errno.EBUSY
        if self._path and flock(descriptor, TRY_LOCK):
            threads.release()
            return errno.EBUSY
        return 0

    def release(self) -> None:
        with contextlib.suppress(KeyError, RuntimeError):  # `acquire` was interrupted
            threads, descriptor = self._own[os.getpid()]
            if self._path:
                flock(descriptor, UNLOCK)
            threads.release()

    def recover(self, error: int) -> int:
        return error

    def _open(self) -> tuple[threading.Lock, int]:
        """A forked child needs its own: flock cannot tell the users of one descriptor apart."""
        descriptor = os.open(self._path, os.O_RDWR | os.O_NOFOLLOW) if self._path else -1
        own = self._own.setdefault(os.getpid(), (threading.Lock(), descriptor))
        self._close(self._own, keep=os.getpid())
        return own

    @staticmethod
    def _close(own: dict[int, tuple[threading.Lock, int]], keep: int = 0) -> None:
        for process in own.keys() - {keep}:
            with contextlib.suppress(KeyError, OSError):
                os.close(own.pop(process)[1])


def pauses(timeout: float) -> Iterator[float]:
    """How long to sleep before each further try for a lock; raises once the time is up.

    One pause counts for a tenth of the timeout at most. If it took longer, this waiter had lost
    the CPU, which says nothing about the lock's owner.
    """
    waited = 0.0
    while waited <= timeout:
        started = time.monotonic()
        # The lock is held for microseconds, and the shortest sleep takes fifty.
        yield 0 if waited < 0.000_05 else min(waited / 4, 0.005)
        waited += min(time.monotonic() - started, timeout / 10)
    raise StoreError("Another process has held the lock on the counters too long; is it frozen?")


def wait_for_flock(descriptor: int, kind: int, timeout: float) -> None:
    waiting = pauses(timeout)
    while flock(descriptor, kind):
        time.sleep(next(waiting))
