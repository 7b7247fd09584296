"""The traffic of all workers: one document a minute in the store, to which each adds its own.

A counter with a quota of one is the lock. A worker that finds it taken, or the store down,
keeps its figures for the next try.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from ..core import clock
from ..core.summary import DIMENSIONS, VERSION, Summary
from ..core.windows import Charge, Window
from ..stores.base import INTERNAL, Store, StoreError
from ..stores.failover import Failover
from .metrics import HOUR, MINUTE, MINUTES, batches
from .sampling import Sampler

WRITE_EVERY = 2000

# Its period is how long a worker that dies with the lock holds up the others.
LOCK: Charge = (Window("store", 1, 10_000), INTERNAL + "traffic", 1)

_KEPT_IN_OUTAGE = 64  # sources in each dimension of a minute that is over
_LAST_TRIES, _PAUSE = 20, 0.01


class Publisher:
    """Call it from one thread at a time."""

    def __init__(self, sampler: Sampler, store: Failover) -> None:
        self._sampler, self._store = sampler, store
        self._unwritten: dict[int, Summary] = defaultdict(Summary)
        self._written_at = 0

    def publish(self, at_once: bool = False) -> None:
        """`at_once` is for a worker that is about to exit, or to show the figures."""
        now = clock.now()
        if abs(now - self._written_at) < WRITE_EVERY and not at_once:
            return
        for minute, summary in self._sampler.take().items():
            self._unwritten[minute].merge(summary)
        for minute in [each for each in self._unwritten if each < now // MINUTE - MINUTES]:
            del self._unwritten[minute]
        try:
            for attempt in range(_LAST_TRIES if at_once else 1):
                if attempt:
                    time.sleep(_PAUSE)
                if not self._unwritten or self._write():
                    self._written_at = now
                    return
        except StoreError:
            self._written_at = now
            for summary in self._unwritten.values():
                # The store may have lost earlier figures, or run a write that timed out.
                summary.estimated.update(DIMENSIONS)
        for minute, summary in self._unwritten.items():
            if minute < now // MINUTE - 1:
                summary.shrink(_KEPT_IN_OUTAGE)
            summary.shrink()

    def _write(self) -> bool:
        """False if another worker is writing."""
        with self._store.documents() as store, _locked(store) as held:
            for minute in sorted(self._unwritten) if held else ():
                [stored] = store.load_documents([_name(minute)])
                summary = Summary.loads(stored) if stored else Summary()
                summary.merge(self._unwritten[minute])
                summary.shrink()
                store.save_document(_name(minute), summary.dumps(), HOUR + MINUTE)
                del self._unwritten[minute]
        return held


def load(store: Failover, minutes: int) -> Summary:
    """The running minute and that many whole ones before it. Raises StoreError."""
    now, total = clock.now() // MINUTE, Summary()
    with store.documents() as keeper:
        for names in batches([_name(now - ago) for ago in range(minutes + 1)], 5):
            for stored in filter(None, keeper.load_documents(names)):
                total.merge(Summary.loads(stored))
    return total


@contextmanager
def _locked(store: Store) -> Iterator[bool]:
    [(_, wait, _, stamp)] = store.hit([LOCK])
    try:
        yield not wait
    finally:
        if not wait:
            store.refund([(LOCK, stamp)])


def _name(minute: int) -> str:
    return f"traffic-v{VERSION}-{minute}"
