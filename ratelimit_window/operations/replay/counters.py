"""The rings on which rules are replayed."""

from collections.abc import Iterable, Iterator

from ...core import ring
from ...core.periods import CALENDAR
from ...core.rates import MAX_QUOTA
from ...core.windows import Charge, Verdict, Window
from ...limits.definition import turn_at
from .sorting import T, by_time


class _Rings(dict[str, bytearray]):
    """One window's rings, by client. `age` drops those that are long idle or of a past period."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self._older: dict[str, bytearray] = {}
        self._aged = self._turn_ends = 0
        self._unit = CALENDAR.get(window.period)

    def __missing__(self, client: str) -> bytearray:
        self[client] = buffer = self._older.pop(client, None) or bytearray(ring.EMPTY)
        return buffer

    def age(self, now: int) -> None:
        if self._unit:
            if now >= self._turn_ends:
                self._turn_ends = turn_at(self._unit, now).ends
                self.clear()
        elif now - self._aged > 2 * (self.window.period + self.window.ban):
            self._older, self._aged = dict(self), now
            self.clear()


class Meter:
    """A window's rings, and the highest count of each client had nothing been refused."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.rings = _Rings(window)
        self.peaks: dict[str, int] = {}
        # Until a client is first refused, a ring with no quota would count the same as its own.
        self.unlimited = _Rings(Window("", MAX_QUOTA, window.period))
        self._refused: set[str] = set()

    def hit(self, client: str, now: int, cost: int) -> Verdict:
        """For a request that is charged nowhere else."""
        verdict = ring.hit_alone(self.rings[client], now, self.window, cost, False)
        if not verdict[3] or client in self._refused or verdict[0] > self.peaks.get(client, 0):
            self.note(client, now, cost, verdict)
        return verdict

    def note(self, client: str, now: int, cost: int, verdict: Verdict) -> None:
        used = verdict[0]
        if not verdict[3] and client not in self._refused:
            self._refused.add(client)
            self.unlimited[client] = self.rings[client].copy()
        if client in self._refused:
            unlimited = self.unlimited
            used = ring.hit_alone(unlimited[client], now, unlimited.window, cost, False)[0]
        if used > self.peaks.get(client, 0):
            self.peaks[client] = used

    def refund(self, client: str, now: int, cost: int, stamp: int) -> None:
        alone = self.rings[client]
        ring.refund(alone, 0, ring.capacity_of(alone), now, self.window.period, stamp, cost)


class Counters(dict[Window, Meter]):
    """All the rings of a replay, in plain memory. Each must be made before the first hit."""

    def __missing__(self, window: Window) -> Meter:
        self[window] = meter = Meter(window)
        return meter

    def hit(self, charge: Charge, now: int, peek: bool) -> Verdict:
        window, client, cost = charge
        return ring.hit_alone(self[window].rings[client], now, window, cost, peek)

    def in_order(self, events: Iterable[tuple[int, T]]) -> Iterator[tuple[int, T]]:
        """Sort (second, event) pairs by time, and yield them as (millisecond, event)."""
        last = now = 0
        for second, event in by_time(events):
            if second != last:
                last, now = second, second * 1000
                for meter in self.values():
                    meter.rings.age(now)
                    meter.unlimited.age(now)
            yield now, event
