"""The periods that do not slide: calendar days, weeks and months, and "at once".

A store knows only rings. A sliding period is a whole number of seconds and these are not, so
they never share a counter with one, and the period alone tells the kind. They are multiples of
ten milliseconds, because the cache store divides a period into tenths.

A calendar ring is longer than the longest day, week or month, so no hit leaves it early. Three
such rings take turns, and each has emptied by the time that its turn comes again.
"""

from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

_HOUR, _DAY = 3_600_000, 86_400_000
_STEP, _TURNS = 10, 3

# In milliseconds. Stored counters are found by these, so they must not change.
AT_ONCE = 40_000 + _STEP
DAY = _DAY + 2 * _HOUR + _STEP
WEEK = 7 * _DAY + 2 * _HOUR + _STEP
MONTH = 31 * _DAY + 2 * _HOUR + _STEP

NAMES = {AT_ONCE: "at once", DAY: "calendar day", WEEK: "calendar week", MONTH: "month"}

# The period of each calendar ring, and the DAY, WEEK or MONTH that it counts.
CALENDAR = {unit + turn * _STEP: unit for unit in (DAY, WEEK, MONTH) for turn in range(_TURNS)}
RESERVED = {AT_ONCE, *CALENDAR}


class Turn(NamedTuple):
    """One day, week or month."""

    period: int  # of its ring
    starts: int
    ends: int


def turn_at(unit: int, now: int, zone: str | None) -> Turn:
    """The DAY, WEEK or MONTH that holds this moment. With no zone, the system's is used."""
    return _turn(unit, now // 60_000, zone)


def in_seconds(period: int) -> float:
    """An int for a sliding period."""
    return period / 1000 if period % 1000 else period // 1000


@lru_cache(maxsize=32)
def _turn(unit: int, minute: int, zone: str | None) -> Turn:
    tzinfo = ZoneInfo(zone) if zone else None
    first = datetime.fromtimestamp(minute * 60, tzinfo).date()
    if unit == DAY:
        number, following = first.toordinal(), first + timedelta(1)
    elif unit == WEEK:
        first -= timedelta(first.weekday())
        number, following = first.toordinal() // 7, first + timedelta(7)
    else:
        first = first.replace(day=1)
        number, following = first.year * 12 + first.month, (first + timedelta(31)).replace(day=1)
    starts, ends = (datetime.combine(day, time(), tzinfo).timestamp() for day in (first, following))
    return Turn(unit + number % _TURNS * _STEP, int(starts) * 1000, int(ends) * 1000)
