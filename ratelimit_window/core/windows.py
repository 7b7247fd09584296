"""What a store is asked, and what it answers. All times are in milliseconds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeAlias

from . import clock, periods
from .rates import Rate

# Waits that are no length of time. Stores answer only the first.
NEVER = -1  # the cost is above the quota
UNAVAILABLE = -2  # the store is down and the limit says deny

# No one knows when a place will be freed, so a refused client is told to try again soon.
PLACE_WAIT = 1000


@dataclass(slots=True, eq=False)
class Window:
    """One rate of one limit, with all that can be worked out before a request."""

    name: str
    quota: int
    period: int
    ban: int = 0
    # Group 0 is enforced: if one of its windows is full, nothing is charged.
    # A full window of any other group stops only that group's charges.
    group: int = 0

    # The rest is of no concern to stores.
    label: str = ""  # unique among a request's windows
    watch: bool = False
    forbids: bool = False  # it stands for a block rule, and has no counter
    advertised: bool = True
    on_store_error: str | None = None
    counts: Callable[[Any, Any], object] | None = None
    until: int = 0  # when a quota of zero ends, if it does
    turn: periods.Turn | None = None  # the day, week or month that a calendar rate is counting

    enforced: bool = field(init=False)
    at_once: bool = field(init=False)
    timed: bool = field(init=False)  # its verdicts need `with_ends`
    length: int = field(init=False)  # the period as a client knows it
    prefix: str = field(init=False)
    policy: str = field(init=False)

    def __post_init__(self) -> None:
        self.enforced = not self.group
        self.label = self.label or self.name
        self.at_once = self.period == periods.AT_ONCE
        self.timed = bool(self.until or self.turn or self.at_once)
        self.prefix = f"{self.name}:{periods.in_seconds(self.period)}:"
        self.length = self.turn.ends - self.turn.starts if self.turn else self.period
        extent = 'qu="concurrent-requests"' if self.at_once else f"w={self.length // 1000}"
        self.policy = f'"{self.label}";q={self.quota};{extent}'

    @property
    def rate(self) -> Rate:
        return Rate.of(self.quota, self.period)


# Plain tuples, because a named one takes ten times as long to make.

# (window, client, cost). A cost of 0 checks the counter and adds nothing.
Charge: TypeAlias = tuple[Window, str, int]

# (used, wait, reset, stamp)
#   used:  the count, including this charge if it was made
#   wait:  0 if the cost fits, else the time until it will, or NEVER
#   reset: the time until the oldest slot leaves, 0 for an empty counter
#   stamp: the time at which the charge was booked, 0 if it was not
Verdict: TypeAlias = tuple[int, int, int, int]

Result: TypeAlias = tuple[Charge, Verdict]

# (charge, stamp)
Refund: TypeAlias = tuple[Charge, int]


@lru_cache(maxsize=4096)
def during(window: Window, turn: periods.Turn) -> Window:
    """The window of a calendar rate for one day, week or month."""
    return replace(window, period=turn.period, turn=turn)


@lru_cache(maxsize=1024)
def closed_until(
    end: int, windows: tuple[Window, ...], afterwards: tuple[Window, ...]
) -> tuple[Window, ...]:
    """The windows of a timed block.

    Those that apply afterwards are asked too, since one may stay full for longer. The quota of
    zero keeps them from being charged, and its period of a second keeps it off their counters.
    """
    closed = replace(windows[0], quota=0, period=1000, label="", until=end, turn=None)
    later = (each for each in afterwards if not each.watch and each.prefix != closed.prefix)
    labelled = (replace(w, label=f"{w.name}/{w.rate.label}") for w in later)
    return *labelled, closed


def with_ends(results: Sequence[Result]) -> list[Result]:
    """Put in the times that no store knows: the end of a block or a calendar period, and so on."""
    return [
        (charge, with_end(charge[0], verdict) if charge[0].timed else verdict)
        for charge, verdict in results
    ]


def with_end(window: Window, verdict: Verdict) -> Verdict:
    used, wait, reset, stamp = verdict
    if window.turn or window.at_once:
        left = wait_until(window.turn.ends) if window.turn else PLACE_WAIT
        return used, left if wait > 0 else wait, reset and left, stamp
    return used, wait_until(window.until) if wait == NEVER else wait, reset, stamp


def wait_until(end: int) -> int:
    return max(end - clock.now(), 1) if end else NEVER


def stopped_groups(charges: Sequence[Charge], verdicts: Sequence[Verdict]) -> set[int]:
    """The groups whose charges must not stand."""
    full = {
        charge[0].group for charge, verdict in zip(charges, verdicts, strict=True) if verdict[1]
    }
    return {charge[0].group for charge in charges} if 0 in full else full


def hit_together(
    hit: Callable[[Charge, int, bool], Verdict], charges: Sequence[Charge], now: int, peek: bool
) -> list[Verdict]:
    """All or nothing, from hit(charge, now, peek), for a caller that has the counters to itself."""
    *others, last = charges
    verdicts = [hit(charge, now, True) for charge in others]
    if not peek and not any([verdict[1] for verdict in verdicts]):  # noqa: C419 - quicker
        # The usual case. The last needs no look first: if it is full, nothing is charged yet.
        verdicts.append(hit(last, now, False))
        if not verdicts[-1][1]:
            return [*[hit(charge, now, False) for charge in others], verdicts[-1]]
    else:
        verdicts.append(hit(last, now, True))
    if peek:
        return verdicts
    stopped = stopped_groups(charges, verdicts)
    return [
        # A full counter is hit too: that charges nothing, and starts its ban.
        hit(charge, now, False) if seen[1] or charge[0].group not in stopped else seen
        for charge, seen in zip(charges, verdicts, strict=True)
    ]
