"""The line of those who wait for one client's quota, in every process.

It is a counter like any other. A waiter adds its cost when it joins and takes it out when it
leaves, so the slots that are older than its own hold the units ahead of it.
"""

from collections.abc import Sequence

from ..core import clock
from ..core.rates import MAX_QUOTA
from ..core.ring import SLOTS
from ..core.windows import Charge, Refund, Window
from ..stores.base import WAITING, Store

_SHORTEST, _LONGEST = 600, 40 * 86_400  # seconds for which a waiter keeps its position
_TRIES = 5


class Line:
    """One waiter's view of it."""

    def __init__(self, store: Store, charges: Sequence[Charge]) -> None:
        window, client, _ = charges[0]
        longest = max(each.rate.period for each, _, _ in charges) // 1000
        self._store = store
        self._name, self._client = window.name, WAITING + client
        self._period = min(max(2 * longest, _SHORTEST), _LONGEST) * 1000
        self._cost = max(1, *(cost for _, _, cost in charges))
        self._stamp = 0
        self._joined = 0, 0  # this host's time just before and just after
        self._ahead: list[tuple[int, int]] = []  # (at most the stamp, units) for each slot

    def length(self) -> Charge:
        """A peek at this gives the units in the line."""
        return self._charge(0)

    @property
    def joined(self) -> bool:
        return bool(self._stamp) and clock.now() - self._joined[0] < self._period

    def join(self, length: int) -> list[int]:
        """Returns the units ahead, as `ahead` does."""
        for _ in range(_TRIES):
            # A slot closes at a sixtieth of the quota, so a tight quota keeps waiters apart.
            quota = min(max(2 * (length + self._cost), SLOTS), MAX_QUOTA)
            before = clock.now()
            ((length, wait, _, stamp),) = self._store.hit([self._charge(self._cost, quota)])
            if not wait:
                self._stamp, self._joined = stamp, (before, clock.now())
                length -= self._cost
                break
        if length <= 0:
            return []
        # The count is exact, and so includes those who have joined in the same instant.
        known = self.ahead()
        return [*known, length - sum(known)] if length > sum(known) else known

    def ahead(self) -> list[int]:
        """The units in each older slot, oldest first. Ages need no agreement between clocks."""
        before = clock.now()
        slots = self._store.slots(*self._charge(0)[:2])
        # The store and this host each round to a millisecond.
        most, least = clock.now() - self._joined[0] + 2, before - self._joined[1] - 2
        ages = ((self._period - leaves, units) for leaves, units in slots)
        self._ahead = [(self._stamp + least - age, units) for age, units in ages if age > most]
        return [units for _, units in self._ahead]

    def drop_those_ahead(self) -> None:
        """Any of them who is still alive goes on waiting, but no one makes way for it."""
        if self._ahead:
            self._store.refund([(self._charge(units), stamp) for stamp, units in self._ahead])

    def leave(self) -> list[Refund]:
        """What the caller must refund."""
        stamp, self._stamp = self._stamp, 0
        return [(self._charge(self._cost), stamp)] if stamp else []

    def _charge(self, cost: int, quota: int = MAX_QUOTA) -> Charge:
        return Window(self._name, quota, self._period, on_store_error="local"), self._client, cost
