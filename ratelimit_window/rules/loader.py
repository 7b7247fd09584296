"""Keeping a process's rules current, with no query in any request.

Whoever changes a rule or an override sets a counter in the store, the version, to a random
number. Each worker looks at that twice a second, and reads the tables regardless every twenty
seconds. A count of the changes would not do, since it repeats after the store is emptied.
"""

import contextlib
import logging
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from ..core.rates import MAX_QUOTA
from ..core.windows import Window
from ..stores.base import INTERNAL, Store, StoreError
from ..stores.failover import Failover, store_errors
from . import tables
from .ruleset import RuleSet
from .snapshot import Snapshot
from .tables import Rows

logger = logging.getLogger("ratelimit_window")

# In seconds.
TICK = 0.5
REREAD_AFTER = 20.0
REREAD_AFTER_FAILURE = 2.0
MAX_WAIT_FOR_RULES = 2.0
MAX_WAIT_FOR_FIRST_RULES = 10.0  # with none to fall back on; a server may kill a worker at 30

_VERSION = Window("rules", MAX_QUOTA, 86_400_000, group=1), INTERNAL + "v"


def announce(store: Failover) -> None:
    """Tell every worker to read the tables again."""
    Snapshot(store.options).touch()
    with contextlib.suppress(StoreError), store_errors():  # they also do when it is back
        store.primary.reset([_VERSION])
        _new_version(store.primary)


def _stored_version(store: Store) -> int:
    [(count, _, _, _)] = store.hit([(*_VERSION, 1)], peek=True)
    return count


def _new_version(store: Store) -> None:
    """It nearly fills the counter, so a full table keeps it, and of two at once only one fits."""
    store.hit([(*_VERSION, MAX_QUOTA * 9 // 10 + secrets.randbelow(MAX_QUOTA // 11))])


class Loader(ABC):
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.ruleset = self.compile(rows)

    @abstractmethod
    def catch_up(self) -> bool:
        """Load the latest rules. Returns False if the next request must call this again."""

    @abstractmethod
    def expect_change(self) -> None:
        """This process has written a rule or an override."""

    def follow(self) -> None:  # noqa: B027 - optional
        """`refresh`, then wait until it is due again. A thread calls this over and over."""

    def refresh(self) -> None:  # noqa: B027 - optional
        """Read the tables if they may have changed."""

    def finish_reading(self) -> None:  # noqa: B027 - optional
        """A child forked in the middle of a query could inherit a lock inside the driver."""

    def compile(self, rows: Rows) -> RuleSet:
        return RuleSet(*rows)

    def use(self, rows: Rows) -> None:
        if rows != self.rows:
            ruleset = self.compile(rows)
            for problem in set(ruleset.problems) - set(self.ruleset.problems):
                logger.error("%s", problem)
            self.ruleset, self.rows = ruleset, rows


class BackgroundLoader(Loader):
    """Reads on a connection of its own, and keeps a copy for workers that start later."""

    def __init__(self, rows: Rows, store: Failover) -> None:
        super().__init__(rows)
        self._store = store
        self._snapshot = Snapshot(store.options)
        self._version: tuple[int, int] | None = None
        self._loaded = False
        self._changed = True
        self._failing = False
        self._read_at = 0.0
        self._reading = threading.Lock()
        self._compiling = threading.Lock()
        self._wake = threading.Event()
        self._caught_up = threading.Event()

    def catch_up(self) -> bool:
        """If the rules cannot be read in time, the last good ones stay."""
        if not tables.available():
            return True
        if not tables.in_memory():
            self._wake.set()
            if not self._caught_up.wait(MAX_WAIT_FOR_RULES) and not self._fall_back():
                self._caught_up.wait(MAX_WAIT_FOR_FIRST_RULES - MAX_WAIT_FOR_RULES)
                self._fall_back()
        elif self._changed and (rows := self._read(tables.read)):
            self.use(rows)
        return True

    def expect_change(self) -> None:
        self._changed = True
        self._caught_up.clear()

    def finish_reading(self) -> None:
        if self._reading.acquire(timeout=MAX_WAIT_FOR_RULES):
            self._reading.release()

    def follow(self) -> None:
        self._wake.clear()
        self.refresh()
        self._wake.wait(TICK)

    def refresh(self) -> None:
        if not tables.available() or tables.in_memory():
            return
        # A request may be waiting for the first rules; it should not wait for the store too.
        version = self._current_version() if self._caught_up.is_set() else self._version
        if self._changed or version != self._version or time.monotonic() >= self._read_at:
            self._version = version
            with self._reading:
                if rows := self._read(tables.read_in_background):
                    with self._compiling:
                        self.use(rows)
                        self._loaded = True
                    self._snapshot.save(rows)
                else:
                    self._fall_back()
        if not self._changed:
            self._caught_up.set()

    def _current_version(self) -> tuple[int, int]:
        count = -1
        with contextlib.suppress(StoreError), self._store.bookkeeping() as store:
            if not (count := _stored_version(store)):
                _new_version(store)  # or else an edit followed by a flush would go unnoticed
                count = _stored_version(store)
        return count, self._snapshot.touched_at()

    def _fall_back(self) -> bool:
        """Use this host's copy if nothing has been read yet. Says whether there are rules now.

        It waits for rules that are being compiled, however many there are.
        """
        with self._compiling:
            if not self._loaded and (rows := self._snapshot.load()):
                self.use(rows)
                self._loaded = True
            return self._loaded or any(self.rows)

    def _read(self, read: Callable[[], Rows]) -> Rows | None:
        self._changed = False
        try:
            rows = read()
        except Exception as error:  # no table yet, or no server
            if not self._failing:
                logger.warning("Rules cannot be read, so the last good ones stay: %r", error)
            self._read_at, self._failing = time.monotonic() + REREAD_AFTER_FAILURE, True
            return None
        self._read_at, self._failing = time.monotonic() + REREAD_AFTER, False
        return rows
