"""A worker's short memory of refusals, so that a flood does not reach a remote store."""

from collections.abc import Iterable, Sequence

from ..core import clock
from ..core.windows import Charge, Verdict
from .base import RUNNING

# In milliseconds. Under a second, so that a reset made elsewhere is obeyed within one.
REMEMBER_FOR = 900
MAX_REMEMBERED = 2048

# A client that repeats a refused request this often in that time is not obeying Retry-After.
FLOOD = 10

_Request = tuple[str | Charge, ...]  # the tenant, then the charges


class Refusals:
    """An override makes new windows, and so never meets a refusal from before it."""

    def __init__(self) -> None:
        # When it was answered, when to forget it, and the answer.
        self.answers: dict[_Request, tuple[int, int, list[Verdict]]] = {}
        self._by_counter: dict[tuple[str, str], set[_Request]] = {}
        self._repeats: dict[_Request, tuple[int, int]] = {}  # since when, how many

    def recall(self, tenant: str, charges: Sequence[Charge]) -> list[Verdict] | None:
        refusal = self.answers.get((tenant, *charges))
        if not refusal:
            return None
        answered, until, verdicts = refusal
        now = clock.now()
        if not answered <= now < until:
            self.answers.pop((tenant, *charges), None)
            return None
        age, aged = now - answered, []
        for used, wait, reset, _ in verdicts:
            left = wait - age if wait > age else min(wait, 1)
            aged.append((used, left, reset - age if reset > age else 0, 0))
        return aged

    def remember(
        self, tenant: str, charges: Sequence[Charge], verdicts: list[Verdict], asked: int
    ) -> None:
        full = [(c, v) for c, v in zip(charges, verdicts, strict=True) if v[1] and c[0].enforced]
        # A place may be freed at any moment, by any worker.
        if not full or any(window.at_once for (window, _, _), _ in full):
            return
        # So may the charge of a request that is still to be judged.
        if any(v[0] and c[1].startswith(RUNNING) for c, v in zip(charges, verdicts, strict=True)):
            return
        if max(len(self.answers), len(self._by_counter), len(self._repeats)) >= MAX_REMEMBERED:
            self.clear()
        request: _Request = (tenant, *charges)
        # A cheaper request, admitted by another worker, would make the remembered wait too short.
        lives = [full_for(*each) for each in full if each[1][1] > 0]
        if 0 in lives and self._is_flood(request, asked):
            lives = [wait for _, (_, wait, _, _) in full if wait > 0]
        if life := min([REMEMBER_FOR, *lives]):
            for (window, client, _), _ in full:
                requests = self._by_counter.setdefault((window.prefix, client), set())
                requests.add(request)
                if len(requests) >= MAX_REMEMBERED:
                    self.clear()
            self.answers[request] = clock.now(), asked + life, verdicts

    def forget(self, charges: Iterable[Charge]) -> None:
        """These counters have changed."""
        for window, client, _ in charges:
            for request in tuple(self._by_counter.pop((window.prefix, client), ())):
                self.answers.pop(request, None)

    def clear(self) -> None:
        self.answers, self._by_counter, self._repeats = {}, {}, {}

    def _is_flood(self, request: _Request, now: int) -> bool:
        since, count = self._repeats.get(request, (now, 0))
        if not 0 <= now - since < REMEMBER_FOR:
            since, count = now, 0
        self._repeats[request] = since, count + 1
        return count + 1 >= FLOOD


def full_for(charge: Charge, verdict: Verdict) -> int:
    """How long the counter is sure to refuse every cost: 0 if a cheaper request may fit now."""
    (window, _, cost), (used, wait, reset, _) = charge, verdict
    if wait <= 0 or window.at_once:
        return 0
    if cost <= 1 or used + cost <= window.quota:
        return wait
    if window.ban:  # the wait is the ban's or the window's, whichever is longer
        return min(wait, window.ban)
    return min(wait, reset) if used >= window.quota else 0
