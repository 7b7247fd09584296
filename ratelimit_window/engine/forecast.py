"""Working out a waiter's turn from the slots of a ring. Times are in milliseconds."""

from collections.abc import Sequence

from ..core import clock
from ..core.windows import Result
from ..stores.failover import Failover

# For about this long a waiter that was admitted may still be seen in the line as well.
LEAVING = 50


class Forecast:
    """When one rate will have room, if everyone ahead takes theirs as soon as they can."""

    def __init__(self, store: Failover, result: Result) -> None:
        (self.window, client, self._cost), (self._used, _, _, _) = result
        window, self._period = self.window, self.window.period
        self._slots: Sequence[tuple[int, int]] = ()
        self.recent = 0  # units that were booked a moment ago
        if self._used and not window.at_once:
            self._slots = store.slots(window, client)
            self._used = sum(units for _, units in self._slots)
            self.recent = sum(n for leaves, n in self._slots if leaves > window.period - LEAVING)
        if window.turn:
            self._period = window.turn.ends - window.turn.starts
            self._slots = [(max(window.turn.ends - clock.now(), 1), self._used)]

    def turn(self, ahead: list[int], hopeful: bool = False) -> int:
        """`hopeful` supposes that the latest hits came from waiters who are still in the line."""
        return self.room_for(max(sum(ahead) - self.recent * hopeful, 0) + self._cost)

    def room_for(self, units: int) -> int:
        quota = self.window.quota
        if not quota:  # a block, which may have an end
            return max(self.window.until - clock.now(), 0)
        if self.window.at_once or units <= 0:
            return 0
        # What is taken when it is free comes free again one period later.
        laps, rest = divmod(units - 1, quota)
        missing, wait = self._used + rest + 1 - quota, 0
        for leaves, count in self._slots:
            if missing <= 0:
                break
            missing, wait = missing - count, leaves
        if self.window.turn and laps:
            return self._slots[0][0] + (laps - 1 + bool(wait)) * self._period
        return wait + laps * self._period

    def lacks_places(self, places: int) -> bool:
        return self.window.at_once and self._used + places > self.window.quota
