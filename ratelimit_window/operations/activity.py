"""Each limit's totals, over all workers."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..core import clock
from ..core.windows import Window
from ..engine import metrics, process
from ..engine.metrics import HOUR, OUTCOMES, batches, hourly, weekly

MINUTES = 60


class Activity(NamedTuple):
    limit: str
    totals: dict[str, int]  # by outcome, over the last hour
    minutes: dict[str, list[int]]  # by outcome, the current minute last


def last_hour(names: Iterable[str], count: int) -> tuple[list[Activity], int]:
    """The limits that refused most, then the busiest; and how many had any traffic."""
    if process.store().outage:  # the totals wait in the workers until it is over
        return [], 0
    active = {name: totals for name, totals in _read(names, hourly).items() if any(totals.values())}
    order = sorted(active, key=lambda n: (-active[n]["refused"], -sum(active[n].values()), n))
    return [
        Activity(name, active[name], {each: _by_minute(name, each) for each in OUTCOMES})
        for name in sorted(order[:count])
    ], len(active)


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
    charges = [(*counter(name, outcome), 1) for name in names for outcome in kinds]
    with process.store().bookkeeping() as store:
        counts = iter([v[0] for batch in batches(charges) for v in store.hit(batch, peek=True)])
    return {name: {outcome: next(counts) for outcome in kinds} for name in names}


def _by_minute(name: str, outcome: str) -> list[int]:
    now, counts = clock.now(), [0] * MINUTES
    for leaves, count in process.store().slots(*hourly(name, outcome)):
        ago = now // 60_000 - (now + leaves - HOUR) // 60_000
        counts[-1 - min(max(ago, 0), MINUTES - 1)] += count
    return counts
