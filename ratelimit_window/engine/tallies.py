"""How often each client was refused. Admitted requests never come here.

A flood from many addresses must fill neither the worker nor the store. So a worker holds a
bounded number of clients, and writes those that were refused most.
"""

import heapq
from collections import defaultdict

from ..core import clock

MAX_HELD = 1000
MAX_PER_FLUSH = 20
MAX_PER_MINUTE = 50  # different clients, which bounds the counters that a worker creates

Key = tuple[str, str]  # the limit and the client


class Tallies:
    def __init__(self) -> None:
        self.pending: dict[Key, int] = defaultdict(int)
        self._minute = 0
        self._written: set[Key] = set()

    def add(self, key: Key) -> None:
        if key in self.pending or len(self.pending) < MAX_HELD:
            self.pending[key] += 1

    def take(self) -> dict[Key, int]:
        """The numbers to write now. Call it from one thread at a time."""
        if self._minute != (minute := clock.now() // 60_000):
            self._minute, self._written = minute, set()
        held = self.pending.copy()
        taken: dict[Key, int] = {}
        for key in sorted(held, key=held.__getitem__, reverse=True):
            if len(taken) == MAX_PER_FLUSH:
                break
            if key in self._written or len(self._written) < MAX_PER_MINUTE:
                self._written.add(key)
                taken[key] = self.pending.pop(key)
        # The least refused make room, so that a newcomer can be counted.
        for key in heapq.nsmallest(len(held) - MAX_HELD // 2, held, key=held.__getitem__):
            self.pending.pop(key, None)
        return taken
