"""Keeping a process's rules current, with no query in any request.

Whoever changes a rule or an override adds a hit to a counter in the store, the version. Each
worker looks at that twice a second, and reads the tables regardless every twenty seconds.
"""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from ..core.rates import MAX_QUOTA
from ..core.windows import Window
from ..stores.base import INTERNAL, Store
from . import tables
from .ruleset import RuleSet
from .tables import Rows

logger = logging.getLogger("ratelimit_window")

# In seconds.
TICK = 0.5
REREAD_AFTER = 20.0
REREAD_AFTER_FAILURE = 2.0
MAX_WAIT_FOR_RULES = 2.0

_VERSION = Window("rules", MAX_QUOTA, 86_400_000, group=1, on_store_error="local"), INTERNAL + "v"


def announce(store: Store) -> None:
    """Tell every worker to read the tables again."""
    store.hit([(*_VERSION, 1)])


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
    """A thread calls `follow` over and over."""

    def __init__(self, rows: Rows, store: Store) -> None:
        super().__init__(rows)
        self._store = store
        self._version = -1
        self._changed = True
        self._failing = False
        self._read_at = 0.0
        self._reading = threading.Lock()
        self._wake = threading.Event()
        self._caught_up = threading.Event()

    def catch_up(self) -> bool:
        """If the rules cannot be read in time, the last good ones stay."""
        if not tables.available():
            return True
        if not tables.in_memory():
            self._wake.set()
            self._caught_up.wait(MAX_WAIT_FOR_RULES)
        elif self._changed:
            self._read(tables.read)
        return True

    def expect_change(self) -> None:
        self._changed = True
        self._caught_up.clear()

    def finish_reading(self) -> None:
        if self._reading.acquire(timeout=MAX_WAIT_FOR_RULES):
            self._reading.release()

    def follow(self) -> None:
        self._wake.clear()
        if tables.available() and not tables.in_memory():
            # A request may be waiting for the first rules; it should not wait for the store too.
            version = self._stored_version() if self._caught_up.is_set() else self._version
            if self._changed or version != self._version or time.monotonic() >= self._read_at:
                self._version = version
                with self._reading:
                    self._read(tables.read_in_background)
            if not self._changed:
                self._caught_up.set()
        self._wake.wait(TICK)

    def _stored_version(self) -> int:
        [(count, _, _, _)] = self._store.hit([(*_VERSION, 1)], peek=True)
        return count

    def _read(self, read: Callable[[], Rows]) -> None:
        self._changed = False
        try:
            rows = read()
        except Exception as error:  # no table yet, or no server
            if not self._failing:
                logger.warning("Rules cannot be read, so the last good ones stay: %r", error)
            self._read_at, self._failing = time.monotonic() + REREAD_AFTER_FAILURE, True
        else:
            self._read_at, self._failing = time.monotonic() + REREAD_AFTER, False
            self.use(rows)
