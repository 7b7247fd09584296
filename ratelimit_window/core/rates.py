"""Rates and durations, as people spell them."""

import math
import re
from datetime import timedelta
from typing import NamedTuple

from . import periods
from .errors import ParseError, gettext_noop

MAX_QUOTA = 1_000_000_000
MAX_SECONDS = 366 * 86_400
MAX_RATES = 10

_UNITS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_SPELLINGS = {
    spelling: _UNITS[spellings[0]]
    for spellings in (
        "s sec secs second seconds",
        "m min mins minute minutes",
        "h hr hrs hour hours",
        "d day days",
        "w wk wks week weeks",
    )
    for spelling in spellings.split()
}
_DURATION = re.compile(r"([0-9]{1,12})? ?([a-z]+)?")
_RATE = re.compile(r"([0-9]{1,30}) ?(?:/|per|an?(?= [a-z])) ?(.+)")
_AT_ONCE = re.compile(
    r"([0-9]{1,30}) ?/? ?(?:requests? )?"
    r"(?:at[ _-]?once|at a time|in[ _-]flight|concurrent(?:ly| requests?)?)"
)
_CALENDAR = {
    periods.DAY: re.compile(r"(?:1 ?)?calendar[ _-]?(?:d|days?)"),
    periods.WEEK: re.compile(r"(?:1 ?)?calendar[ _-]?(?:w|wk|weeks?)"),
    periods.MONTH: re.compile(r"(?:1 ?)?(?:calendar[ _-]?)?(?:mo|mon|mth|months?)"),
}


class Rate(NamedTuple):
    quota: int
    seconds: float  # whole if the rate slides, and else one of those in `periods`

    @classmethod
    def of(cls, quota: int, period: int) -> "Rate":
        """The rate of a window or a counter."""
        return cls(quota, periods.in_seconds(periods.CALENDAR.get(period, period)))

    @property
    def period(self) -> int:
        return round(self.seconds * 1000)

    @property
    def at_once(self) -> bool:
        return self.period == periods.AT_ONCE

    @property
    def calendar(self) -> bool:
        return self.period in periods.CALENDAR

    @property
    def slides(self) -> bool:
        return not self.seconds % 1

    @property
    def per(self) -> int | str:
        """The period in a report: seconds if it slides, and else its name."""
        return periods.NAMES.get(self.period) or int(self.seconds)

    @property
    def label(self) -> str:
        """What tells it from the other rates of its limit in a header."""
        per = self.per
        return per.replace(" ", "-") if isinstance(per, str) else format_duration(per)

    def admits(self, cost: int) -> int:
        """How many requests of this cost fit. A request takes one place whatever its cost."""
        return self.quota if self.at_once else self.quota // cost

    def most_under(self, other: "Rate", cost: int) -> float:
        """The most requests of this cost that it lets the other rate count: infinite if unknown."""
        if self.seconds == other.seconds:
            return self.admits(cost)
        if self.slides and not other.at_once:
            return self.admits(cost) * math.ceil(other.seconds / self.seconds)
        return math.inf

    def __str__(self) -> str:
        if name := periods.NAMES.get(self.period):
            return f"{self.quota}{' ' if self.at_once else '/'}{name}"
        period = self.label
        return f"{self.quota}/{period[1:] if self.seconds in _UNITS.values() else period}"


def parse_rates(value: object) -> tuple[Rate, ...]:
    """Read "10/s, 1000 per hour" or (count, seconds). Shortest period first."""
    if isinstance(value, tuple) and len(value) == 2:
        value = f"{value[0]}/{value[1]}"
    parts = re.split(r"[,;\n]", value) if isinstance(value, str) else []
    rates = [_parse_rate(part, value) for part in parts if part.strip()]
    if not rates:
        raise _bad_rate(value)
    if len(rates) > MAX_RATES:
        raise ParseError(gettext_noop("A limit has at most %(most)d rates."), most=MAX_RATES)
    # Two rates of one period share a counter, so only the stricter one has any effect.
    strictest = {rate.seconds: rate for rate in sorted(rates, reverse=True)}
    return tuple(strictest[seconds] for seconds in sorted(strictest))


def parse_duration(value: object) -> int:
    """Read "15m", "2 hours", a number of seconds or a timedelta, into seconds."""
    text = int(value.total_seconds()) if isinstance(value, timedelta) else value
    seconds = _seconds(_tidy(text)) if isinstance(text, str | int) else 0
    if not 0 < seconds <= MAX_SECONDS:
        raise ParseError(
            gettext_noop(
                "%(value)s is not a duration. Write it like 30s, 15m, 2h, 1d or 1w, "
                "from one second to 366 days."
            ),
            value,
        )
    return seconds


def parse_typed_duration(text: str) -> int:
    """An operator who types 30 may mean minutes as well as seconds."""
    if text.strip().isdecimal():
        raise ParseError(gettext_noop("%(value)s needs a unit, as in 30m or 2h."), text)
    return parse_duration(text)


def format_rates(rates: tuple[Rate, ...]) -> str:
    return ", ".join(map(str, rates))


def format_duration(seconds: int) -> str:
    """The shortest exact spelling: 900 gives "15m"."""
    return next(f"{seconds // size}{unit}" for unit, size in _UNITS.items() if not seconds % size)


def format_wait(seconds: int) -> str:
    """For people, in the two largest units: 1421 gives "23m 41s"."""
    parts: list[str] = []
    for unit in "dhms":
        number, seconds = divmod(seconds, _UNITS[unit])
        if number or parts:
            parts.append(f"{number}{unit}")
    return " ".join(parts[:2]) or "0s"


def _parse_rate(text: str, whole: object) -> Rate:
    if match := _AT_ONCE.fullmatch(_tidy(text)):
        period = periods.AT_ONCE
    elif not (match := _RATE.fullmatch(_tidy(text))) or not (period := _period(match[2])):
        raise _bad_rate(whole)
    if int(match[1]) > MAX_QUOTA or period > MAX_SECONDS * 1000:
        message = gettext_noop("%(value)s is too large: at most 1000000000 in at most 366 days.")
        raise ParseError(message, whole)
    return Rate.of(int(match[1]), period)


def _period(text: str) -> int:
    """In milliseconds. 0 if the text is no period."""
    units = (unit for unit, spellings in _CALENDAR.items() if spellings.fullmatch(text))
    return _seconds(text) * 1000 or next(units, 0)


def _seconds(text: str) -> int:
    """0 if the text is no duration."""
    match = _DURATION.fullmatch(text)
    return int(match[1] or 1) * _SPELLINGS.get(match[2] or "s", 0) if text and match else 0


def _tidy(value: object) -> str:
    return " ".join(str(value).lower().split())


def _bad_rate(value: object) -> ParseError:
    return ParseError(
        gettext_noop(
            "%(value)s is not a rate. Write it like 100/m, 5/15m, 100/10 (seconds) or "
            "100 per hour, with s, m, h, d or w for the period; or like 5000/month, "
            "1000/calendar day, 1000/calendar week or 4 at once. Join several with commas."
        ),
        value,
    )
