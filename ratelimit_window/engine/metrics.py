"""How many requests each limit admitted, refused, or would have refused.

A request only adds to a number in its own process. Twice a second those numbers go into the
store as ordinary counters: a ring of one hour, for charts, and a count for the week. While
the store does not take them, they stay in the process. Afterwards the worker marks the minutes
that were missed or lost, so that a chart does not pass them off as quiet ones.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..core import clock
from ..core.rates import MAX_QUOTA
from ..core.windows import Charge, Result, Window
from ..request import observations
from ..stores.base import INTERNAL, Store
from .tallies import Tallies

T = TypeVar("T")

OUTCOMES = ("admitted", "refused", "watched")
MINUTE, HOUR = 60_000, 3_600_000
MINUTES = HOUR // MINUTE
ANY_GAP = "any"

_WEEK = 168 * HOUR
_BATCH = 40  # counters to a store call, so that no call holds requests up


class Totals:
    def __init__(self) -> None:
        # `+=` on these needs no lock: the interpreter does not switch threads inside it.
        self.admitted: dict[str, int] = defaultdict(int)
        self.refused: dict[str, int] = defaultdict(int)
        self.watched: dict[str, int] = defaultdict(int)
        self.tallies = Tallies()
        self._failing = False
        self._gaps: set[int] = set()  # minutes since the epoch
        self._written: dict[tuple[str, str], int] = {}  # when each total was last added to

    def count(self, results: Sequence[Result], admitted: bool) -> None:
        """Once per limit. A limit that had room for a refused request counts nothing."""
        outcomes: dict[str, dict[str, int]] = {}
        refused: tuple[tuple[str, str], ...] = ()
        for (window, client, cost), (_, wait, _, _) in results:
            if wait:
                # A block rule's own total says it all, and its clients have no counters.
                if not window.forbids and (window.name, client) not in refused:
                    refused += ((window.name, client),)
                    self.tallies.add(refused[-1])
                outcomes[window.name] = self.refused if window.enforced else self.watched
            elif admitted and cost:  # a cost of 0 is an outer layer's charge, seen again
                outcomes.setdefault(window.name, self.admitted)
        for name, outcome in outcomes.items():
            outcome[name] += 1

    def flush(self, store: Store) -> None:
        """Call it from one thread at a time."""
        pending = [(name, each) for each in OUTCOMES for name in list(getattr(self, each))]
        for batch in batches(pending, _BATCH // 2):
            numbers = {(name, each): getattr(self, each).pop(name) for name, each in batch}
            try:
                self._write(store, numbers)
            except BaseException:
                self._failing = True
                for (name, outcome), number in numbers.items():
                    getattr(self, outcome)[name] += number
                raise
            self._failing = False

    def flush_observations(self, store: Store) -> None:
        """They are only evidence, so those that the store does not take are dropped."""
        seen = [(each, observations.pending.pop(each, 0)) for each in list(observations.pending)]
        _add(store, observed, dict(seen))
        _add(store, refusals, self.tallies.take())

    def note_gap(self, minutes: int = 1) -> None:
        """The figures of the latest minutes are incomplete."""
        now = clock.now() // MINUTE
        recent = {each for each in self._gaps if each > now - MINUTES}
        self._gaps = recent.union(range(now - minutes + 1, now + 1))

    def flush_gaps(self, store: Store) -> None:
        if self._gaps:
            self.note_gap()  # this minute has received the totals that had to wait
            _add(store, observed, dict.fromkeys([*map(gap, self._gaps), gap(ANY_GAP)], 1))
            self._gaps = set()

    def _write(self, store: Store, numbers: dict[tuple[str, str], int]) -> None:
        charges: list[Charge] = []
        for (name, outcome), number in numbers.items():
            for counter in hourly, weekly:
                # A group each, so that no counter waits on another.
                charges.append((*counter(name, outcome, len(charges) + 1), min(number, MAX_QUOTA)))
        if self._failing:
            # A frozen server runs every write that timed out once it wakes, so look first.
            store.hit(charges, peek=True)
        verdicts = store.hit(charges)
        now = clock.now()
        for (total, number), (used, wait, _, _) in zip(numbers.items(), verdicts[::2], strict=True):
            if not wait and used <= number and now - self._written.get(total, 0) < HOUR - MINUTE:
                self.note_gap(MINUTES)  # the store has lost what this worker wrote earlier
            self._written[total] = now
        if full := [c for c, verdict in zip(charges, verdicts, strict=True) if verdict[1]]:
            store.reset([(window, client) for window, client, _ in full])
            store.hit(full)


def hourly(name: str, outcome: str, group: int = 1) -> tuple[Window, str]:
    return Window(name, MAX_QUOTA, HOUR, group=group), INTERNAL + outcome


def observed(subject: str, fact: str, group: int = 1) -> tuple[Window, str]:
    return hourly(subject, f"seen,{fact}", group)


def refusals(name: str, client: str, group: int = 1) -> tuple[Window, str]:
    return hourly(name, f"refused,{client}", group)


def gap(minute: int | str) -> tuple[str, str]:
    """The subject and fact under which a minute is marked as incomplete."""
    return "store", f"gap{minute}"


def weekly(name: str, outcome: str, group: int = 1) -> tuple[Window, str]:
    """A new counter each week: it only rises, since its first slot outlasts the week."""
    window = Window(name, MAX_QUOTA, _WEEK, group=group)
    return window, f"{INTERNAL}{outcome}{clock.now() // _WEEK}"


def _add(
    store: Store,
    counter: Callable[[str, str, int], tuple[Window, str]],
    numbers: dict[tuple[str, str], int],
) -> None:
    for batch in batches(list(numbers)):
        store.hit(
            [(*counter(*key, n), min(numbers[key], MAX_QUOTA)) for n, key in enumerate(batch, 1)]
        )


def batches(items: Sequence[T], size: int = _BATCH) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
