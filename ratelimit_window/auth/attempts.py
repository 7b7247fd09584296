"""One check of a password, and its charges.

It is charged before the check, so that parallel guesses cannot slip through, and refunded unless
it fails. Correct passwords can therefore fill a limit for a moment. So a second counter holds
the checks that are running, and an attempt that is kept out only by those waits for them.
"""

import random
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..core.rates import MAX_QUOTA
from ..core.windows import Charge, Result, Window
from ..engine import process
from ..engine.decision import Decision, decide
from ..stores.base import RUNNING
from . import accounts

MAX_WAIT = 5.0  # seconds

_PAUSE = 0.01, 0.05  # seconds; uneven, so that those who wait do not collide again
_RUNNING_FOR = 15_000  # milliseconds, after which a dead worker's check is taken for a failure
_BUSY_WAIT = 1000  # milliseconds: the Retry-After of an attempt that waited in vain


class Attempt:
    """With `in_advance` off it is only checked, and is charged if it fails.

    That is for a request whose end we will not see, which would leave no time for a refund.
    """

    def __init__(self, request: Any, names: Sequence[str], in_advance: bool) -> None:
        self.refusal: Decision | None = None
        self.awaited = False  # a cancellation would cut its check short
        self._limiter = process.get()
        self._charges = accounts.charges_for(request, names, self._limiter.loader.ruleset)
        self._running = [*dict.fromkeys(_running(c) for c in self._charges if c[0].enforced)]
        self._in_advance = in_advance
        self._deadline = time.monotonic() + MAX_WAIT
        # Each holds one item until that is taken. A pop is atomic, so threads need no lock.
        self._held: list[Sequence[Result]] = []
        self._may_fail = [True]

    def ask(self) -> float:
        """Seconds to pause before asking again, or 0 once it is admitted or has its `refusal`."""
        if not self._charges:
            return 0
        results = self._hit(peek=not self._in_advance)
        own = results[len(self._running) :]
        if not Decision.of(own).refused:
            self._held.append(results)
            self._limiter.report(own)
            return 0
        # Not every store reads its counters in one step, so one look could mislead.
        if not (_full_of_failures(results) and _full_of_failures(self._hit(peek=True))):
            if time.monotonic() < self._deadline:
                return random.uniform(*_PAUSE)
            own = [(c, (v[0], min(v[1], _BUSY_WAIT), v[2], v[3])) for c, v in own]
        self.refusal = Decision.of(own)
        self._limiter.report(own)
        self._may_fail.clear()
        return 0

    def fail(self) -> None:
        if not _take(self._may_fail):
            return
        held = _take(self._held)
        if held and self._in_advance:
            self._refund([(c, v) for c, v in held if c[0].at_once or c in self._running])
        elif owed := [(each, 0) for each in self._charges if not each[0].at_once]:
            self._limiter.store.book(owed)

    def give_back(self) -> None:
        """Should it turn out to have failed after all, `fail` charges it again."""
        self.awaited = False
        self._refund(_take(self._held) or ())

    def _hit(self, peek: bool) -> Sequence[Result]:
        charges = [*self._running, *self._charges]
        return decide(charges, self._limiter.store.hit(charges, peek)).results

    def _refund(self, results: Sequence[Result]) -> None:
        # The running counts go last, so that no charge is taken for a failure meanwhile.
        if refunds := [(charge, verdict[3]) for charge, verdict in results[::-1] if verdict[3]]:
            self._limiter.store.refund(refunds)


def _take(holder: list[Any]) -> Any:
    try:
        return holder.pop()
    except IndexError:
        return None


def _full_of_failures(results: Sequence[Result]) -> bool:
    """Would a limit refuse even if every check that is running succeeded?"""
    counts = {charge: verdict[0] for charge, verdict in results}
    return any(
        wait < 0 or (not charge[0].at_once and used - counts[_running(charge)] >= charge[0].quota)
        for charge, (used, wait, _, _) in results
        if wait and charge[0].enforced and not charge[1].startswith(RUNNING)
    )


def _running(charge: Charge) -> Charge:
    return _running_window(charge[0].name), RUNNING + charge[1], 1


@lru_cache(maxsize=4)
def _running_window(name: str) -> Window:
    return Window(name, MAX_QUOTA, _RUNNING_FOR, advertised=False)
