"""How many requests each limit admitted, refused, or would have refused.

A request only adds to a number in its own process. Twice a second those numbers go into the
store as ordinary counters: a ring of one hour, for charts, and a count for the week.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from ..core import clock
from ..core.rates import MAX_QUOTA
from ..core.windows import Charge, Result, Window
from ..stores.base import INTERNAL, Store

T = TypeVar("T")

OUTCOMES = ("admitted", "refused", "watched")
HOUR = 3_600_000

_WEEK = 168 * HOUR
_BATCH = 40  # counters to a store call, so that no call holds requests up


class Totals:
    def __init__(self) -> None:
        # `+=` on these needs no lock: the interpreter does not switch threads inside it.
        self.admitted: dict[str, int] = defaultdict(int)
        self.refused: dict[str, int] = defaultdict(int)
        self.watched: dict[str, int] = defaultdict(int)

    def count(self, results: Sequence[Result], admitted: bool) -> None:
        """Once per limit. A limit that had room for a refused request counts nothing."""
        outcomes: dict[str, dict[str, int]] = {}
        for (window, _, cost), (_, wait, _, _) in results:
            if wait:
                outcomes[window.name] = self.refused if window.enforced else self.watched
            elif admitted and cost:  # a cost of 0 is an outer layer's charge, seen again
                outcomes.setdefault(window.name, self.admitted)
        for name, outcome in outcomes.items():
            outcome[name] += 1

    def flush(self, store: Store) -> None:
        charges: list[Charge] = []
        groups = itertools.count(1)  # one each, so that no counter waits on another
        for outcome in OUTCOMES:
            pending = getattr(self, outcome)
            for name in list(pending):
                if number := min(pending.pop(name, 0), MAX_QUOTA):
                    charges.append((*hourly(name, outcome, next(groups)), number))
                    charges.append((*weekly(name, outcome, next(groups)), number))
        for batch in batches(charges):
            verdicts = store.hit(batch)
            if full := [c for c, verdict in zip(batch, verdicts, strict=True) if verdict[1]]:
                store.reset([(window, client) for window, client, _ in full])
                store.hit(full)


def hourly(name: str, outcome: str, group: int = 1) -> tuple[Window, str]:
    return Window(name, MAX_QUOTA, HOUR, group=group, on_store_error="local"), INTERNAL + outcome


def weekly(name: str, outcome: str, group: int = 1) -> tuple[Window, str]:
    """A new counter each week: it only rises, since its first slot outlasts the week."""
    window = Window(name, MAX_QUOTA, _WEEK, group=group, on_store_error="local")
    return window, f"{INTERNAL}{outcome}{clock.now() // _WEEK}"


def batches(counters: Sequence[T]) -> list[Sequence[T]]:
    return [counters[start : start + _BATCH] for start in range(0, len(counters), _BATCH)]
