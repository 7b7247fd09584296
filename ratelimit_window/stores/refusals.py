"""A worker's short memory of refusals, so that a flood does not reach a remote store."""

from collections.abc import Iterable, Sequence

from ..core import clock
from ..core.windows import Charge, Verdict

# In milliseconds. Under a second, so that a reset made elsewhere is obeyed within one.
REMEMBER_FOR = 900
MAX_REMEMBERED = 2048

_Refusal = tuple[int, int, list[Verdict]]  # when it was answered, when to forget it, the answer


class Refusals(dict[tuple[str, str], dict[tuple[Charge, ...], _Refusal]]):
    """By the counter that was full, then by all the charges that were asked for.

    An override makes new windows, and so never meets a refusal from before it.
    """

    def remember(self, charges: Sequence[Charge], verdicts: list[Verdict], asked: int) -> None:
        full = [(v[1], c) for c, v in zip(charges, verdicts, strict=True) if v[1] and c[0].enforced]
        if full:
            if len(self) >= MAX_REMEMBERED:
                self.clear()
            life = min([REMEMBER_FOR, *(wait for wait, _ in full if wait > 0)])
            window, client, _ = full[0][1]
            known = self.setdefault((window.prefix, client), {})
            if len(known) >= 64:
                known.clear()
            known[tuple(charges)] = clock.now(), asked + life, verdicts

    def recall(self, charges: Sequence[Charge]) -> list[Verdict] | None:
        for window, client, _ in charges:
            known = self.get((window.prefix, client))
            if known and (refusal := known.get(tuple(charges))):
                answered, until, verdicts = refusal
                now = clock.now()
                if not answered <= now < until:
                    self.pop((window.prefix, client), None)
                    return None
                age = now - answered
                return [
                    (used, max(wait - age, 1) if wait > 0 else wait, max(reset - age, 0), 0)
                    for used, wait, reset, _ in verdicts
                ]
        return None

    def forget(self, charges: Iterable[Charge]) -> None:
        for window, client, _ in charges:
            self.pop((window.prefix, client), None)
