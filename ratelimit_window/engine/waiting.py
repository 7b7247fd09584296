"""`Limit.hit(wait=...)`: sleeping until there is room, in order of arrival.

A waiter takes quota only if that leaves enough for those ahead of it in the line. Otherwise it
works out its turn from their units and the ring's slots, and sleeps. Times are in milliseconds.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import lru_cache

from ..core import clock
from ..core.tasks import uninterrupted
from ..core.windows import PLACE_WAIT, Charge, Refund, Verdict, Window
from ..stores.base import StoreError
from ..stores.failover import Failover
from .decision import decide
from .forecast import LEAVING, Forecast
from .line import Line

# If the first in line has not moved this long after its turn, it is taken for dead.
PATIENCE = 1000
# No one knows when a place will be freed, so the pauses double from the first to the last.
FIRST_PAUSE, LAST_PAUSE = 10, 250

Answer = tuple[list[Charge], list[Verdict]]


def hit(store: Failover, plan: Callable[[], list[Charge]], at_most: int) -> Answer:
    """`plan` is asked after each sleep, since an override or a new month may have begun."""
    waiter = Waiter(store, at_most)
    try:
        while pause := waiter.step(charges := plan()):
            clock.sleep(pause)
        return charges, waiter.verdicts
    finally:
        if refunds := waiter.leave():
            store.refund(refunds)


async def ahit(
    store: Failover, plan: Callable[[], Awaitable[list[Charge]]], at_most: int
) -> Answer:
    waiter = Waiter(store, at_most)
    try:
        while pause := await uninterrupted(asyncio.to_thread(waiter.step, charges := await plan())):
            await clock.asleep(pause)
        return charges, waiter.verdicts
    finally:
        if refunds := waiter.leave():
            await store.arefund(refunds)


class Waiter:
    def __init__(self, store: Failover, at_most: int) -> None:
        self.verdicts: list[Verdict] = []
        self._store = store
        self._deadline = clock.now() + at_most
        self._line: Line | None = None
        self._last_ahead = 0  # the units that were ahead at the last look
        self._drop_at = 0  # when to take them for dead, if none has moved
        self._pause = FIRST_PAUSE
        self._looked_twice = False

    def step(self, charges: list[Charge]) -> int:
        """How long to sleep before the next step, or 0 once `verdicts` is the answer."""
        self.verdicts = []
        pause = self._step(charges) if charges else 0
        if not pause and (refunds := self.leave()):
            self._store.refund(refunds)
        return pause

    def leave(self) -> list[Refund]:
        return self._line.leave() if self._line else []

    def _step(self, charges: list[Charge]) -> int:
        line = self._line = self._line or Line(self._store, charges)
        *self.verdicts, (length, _, _, _) = self._store.hit([*charges, line.length()], True)
        if not length and self._take(charges):
            return 0
        if not 0 <= self._own_wait(charges) <= self._left():
            return 0  # refused, even with no one ahead
        ahead: list[int] = []
        with contextlib.suppress(StoreError):  # the limit still holds, though not the order
            ahead = line.ahead() if line.joined else line.join(length)
        if ahead and sum(ahead) == self._last_ahead and clock.now() >= self._drop_at:
            line.drop_those_ahead()
            ahead = []
        if ahead:
            with contextlib.suppress(StoreError):
                if (pause := self._behind(charges, ahead)) is not None:
                    return pause
        if self._take(charges):
            return 0
        own, left = self._own_wait(charges), self._left()
        return min(own or self._back_off(), left) if 0 <= own <= left else 0

    def _behind(self, charges: list[Charge], ahead: list[int]) -> int | None:
        """As `step`, or None if there is room for this waiter and for those ahead."""
        rings = [
            Forecast(self._store, result)
            for result in zip(charges, self.verdicts, strict=True)
            if result[0][0].enforced
        ]
        own, left = self._own_wait(charges), self._left()
        turn = max([own, *(ring.turn(ahead) for ring in rings)])
        crowded = [ring for ring in rings if ring.lacks_places(len(ahead) + 1)]
        if not turn and not crowded:
            return None
        earliest = max([own, *(ring.turn(ahead, hopeful=True) for ring in rings)])
        first_turn = max(ring.room_for(min(ahead[0], ring.window.quota)) for ring in rings)
        no_place = any(ring.lacks_places(1) for ring in rings)
        if sum(ahead) != self._last_ahead or no_place:
            self._last_ahead, self._drop_at = sum(ahead), clock.now() + first_turn + PATIENCE
        patience = max(self._drop_at - clock.now(), 1)

        if left and turn <= left:
            if no_place or not turn:
                # Look again before `_drop_at`, or those who lack a place would be taken for dead.
                return min(first_turn + self._back_off(), left)
            # Those ahead may give up or die, so a long sleep is taken in halves.
            return min(earliest or min(turn, LEAVING), max(patience, earliest // 2))

        # The turn comes too late, unless the line is shorter than it looks.
        unclaimed = not (first_turn or no_place or any(ring.recent for ring in rings))
        if left and not self._looked_twice and (unclaimed or earliest <= left):
            self._looked_twice = True
            return min(LEAVING, left)
        if unclaimed:  # the first in line has room and is not taking it
            return min(patience, left) or None
        # The room that there is belongs to others, so the answer is the wait behind them.
        waits = {ring.window: ring.turn(ahead) or PLACE_WAIT * (ring in crowded) for ring in rings}
        self.verdicts = [
            (used, max(wait, waits.get(window, 0)), reset, 0)
            for (window, _, _), (used, wait, reset, _) in zip(charges, self.verdicts, strict=True)
        ]
        return 0

    def _take(self, charges: list[Charge]) -> bool:
        """After a peek, which has seen any ban. Losing the race for the room must start none."""
        if self._is_refused(charges):
            return False
        self.verdicts = self._store.hit([(_without_ban(w), who, n) for w, who, n in charges])
        return not self._is_refused(charges)

    def _is_refused(self, charges: list[Charge]) -> bool:
        return any(v[1] and c[0].enforced for c, v in zip(charges, self.verdicts, strict=True))

    def _own_wait(self, charges: list[Charge]) -> int:
        """With no one ahead, and leaving out places. Negative if waiting will not help."""
        waits = [
            wait
            for (window, _, _), (_, wait, _, _) in decide(charges, self.verdicts).results
            if window.enforced and (wait < 0 or not window.at_once)
        ]
        return -1 if min(waits, default=0) < 0 else max(waits, default=0)

    def _left(self) -> int:
        return max(self._deadline - clock.now(), 0)

    def _back_off(self) -> int:
        pause, self._pause = self._pause, min(self._pause * 2, LAST_PAUSE)
        return pause


@lru_cache(maxsize=1024)
def _without_ban(window: Window) -> Window:
    return replace(window, ban=0) if window.ban else window
