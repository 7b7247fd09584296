"""A counter as keys of a cache: a number for each tenth of its period, and one key for a ban."""

from functools import lru_cache
from typing import Any

from ...core.windows import NEVER, Window

SLOTS = 10


class Slots:
    """One counter's keys at one time. A slot counts until one period after its end."""

    __slots__ = "_leaving", "ban", "current", "keys", "leaves"

    def __init__(self, stem: str, period: int, now: int) -> None:
        numbers, self._leaving = _around(now * SLOTS // period, period)
        self.keys = [stem + number for number in numbers]
        self.current, self.leaves = self.keys[SLOTS], self._leaving[SLOTS]
        self.ban = stem + "ban"

    def live(self, found: dict[str, Any], now: int) -> list[tuple[int, int]]:
        """(time until it leaves, count), oldest first."""
        return [
            (leaves - now, found[key])
            for key, leaves in zip(self.keys, self._leaving, strict=True)
            if key in found and found[key] > 0
        ]

    def banned_until(self, found: dict[str, Any], quota: int) -> int:
        """A higher quota than the one that was broken lifts the ban."""
        until, broken = found.get(self.ban) or (0, 0)
        return int(until) if quota <= broken else 0


def judge(live: list[tuple[int, int]], window: Window, cost: int, ban: int) -> tuple[int, int, int]:
    """(used, wait, reset)"""
    used = sum([count for _, count in live])
    wait, excess = max(ban, 0), used + cost - window.quota
    for leaves, count in live:
        if excess > 0:
            wait, excess = max(wait, leaves), excess - count
    return used, NEVER if cost > window.quota else wait, live[0][0] if live else 0


@lru_cache(maxsize=256)
def _around(current: int, period: int) -> tuple[list[str], list[int]]:
    """The slots' numbers and when each leaves. The last lies ahead, for a racing hit's sake."""
    numbers, width = range(current - SLOTS, current + 2), period // SLOTS
    return [str(n) for n in numbers], [(n + 1) * width + period for n in numbers]
