"""Each limit's totals, over all workers."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from ..core import clock
from ..core.windows import Window
from ..engine import metrics, process
from ..engine.metrics import HOUR, MINUTE, MINUTES, OUTCOMES, batches, hourly, weekly
from ..stores.base import StoreError


class Activity(NamedTuple):
    limit: str
    totals: dict[str, int]  # by outcome, over the last hour
    minutes: dict[str, list[int]]  # by outcome, the current minute last
    minute: int  # the current one, counted from the epoch


def last_hour(names: Iterable[str], count: int) -> tuple[list[Activity], int]:
    """The limits that refused most, then the busiest; and how many had any traffic."""
    if process.store().outage:  # the totals wait in the workers until it is over
        return [], 0
    active = {name: totals for name, totals in _read(names, hourly).items() if any(totals.values())}
    order = sorted(active, key=lambda n: (-active[n]["refused"], -sum(active[n].values()), n))
    now, found = clock.now(), []
    for name in sorted(order[:count]):
        minutes = {each: _by_minute(name, each, now // MINUTE) for each in OUTCOMES}
        totals = {outcome: sum(counts) for outcome, counts in minutes.items()}
        found.append(Activity(name, totals, minutes, now // MINUTE))
    return found, len(active)


def gaps() -> set[int]:
    """The last hour's minutes, counted from the epoch, whose figures are incomplete."""
    if process.store().outage or not _peek([metrics.observed(*metrics.gap(metrics.ANY_GAP))])[0]:
        return set()
    now = clock.now() // MINUTE
    minutes = range(now - MINUTES + 1, now + 1)
    marks = _peek([metrics.observed(*metrics.gap(each)) for each in minutes])
    return set(compress(minutes, marks))


def refusals(counters: Sequence[tuple[str, str]]) -> list[int | None]:
    """The last hour's refusals for each limit and client, or None while the store is down.

    An empty client stands for all of the limit's clients.
    """
    try:
        return [
            *_peek(
                [
                    metrics.refusals(name, client) if client else hourly(name, "refused")
                    for name, client in counters
                ]
            )
        ]
    except StoreError:
        return [None] * len(counters)


def this_week(names: Iterable[str]) -> dict[str, dict[str, int]]:
    """Counts that only rise, until they all start again from zero."""
    return _read(names, weekly)


def observed(subjects: Iterable[str], facts: Sequence[str]) -> dict[str, dict[str, int]]:
    """How often the workers saw each fact in the last hour. Raises StoreError."""
    return _read(subjects, metrics.observed, facts)


def _read(
    names: Iterable[str],
    counter: Callable[[str, str], tuple[Window, str]],
    kinds: Sequence[str] = OUTCOMES,
) -> dict[str, dict[str, int]]:
    names = list(names)
    counts = iter(_peek([counter(name, outcome) for name in names for outcome in kinds]))
    return {name: {outcome: next(counts) for outcome in kinds} for name in names}


def _peek(counters: list[tuple[Window, str]]) -> list[int]:
    # A store takes no counter twice in one call.
    charges = {(window.name, client): (window, client, 1) for window, client in counters}
    with process.store().bookkeeping() as store:
        counts = [v[0] for batch in batches([*charges.values()]) for v in store.hit(batch, True)]
    found = dict(zip(charges, counts, strict=True))
    return [found[window.name, client] for window, client in counters]


def _by_minute(name: str, outcome: str, minute: int) -> list[int]:
    now, counts = clock.now(), [0] * MINUTES
    for leaves, count in process.store().slots(*hourly(name, outcome)):
        ago = minute - (now + leaves - HOUR) // MINUTE
        if ago < MINUTES:  # the ring also holds the minute before the first
            counts[-1 - max(ago, 0)] += count
    return counts
