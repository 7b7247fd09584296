"""A worker's short memory of refusals, so that a flood does not reach a remote store."""

from collections.abc import Sequence

from ..core import clock
from ..core.windows import Charge, Verdict

# Under a second, so that a reset made elsewhere is obeyed within one.
_LIFE = 900
_MAX_ENTRIES = 2048


class Refusals(dict[tuple[Charge, ...], tuple[int, int, list[Verdict]]]):
    """An override makes new windows, and so never meets a refusal from before it."""

    def remember(self, charges: Sequence[Charge], verdicts: list[Verdict], asked: int) -> None:
        waits = [v[1] for c, v in zip(charges, verdicts, strict=True) if v[1] and not c[0].group]
        if waits:
            if len(self) >= _MAX_ENTRIES:
                self.clear()
            life = min([_LIFE, *(wait for wait in waits if wait > 0)])
            self[tuple(charges)] = clock.now(), asked + life, verdicts

    def recall(self, charges: Sequence[Charge]) -> list[Verdict] | None:
        key = tuple(charges)
        entry = self.get(key)
        if entry is None:
            return None
        answered, until, verdicts = entry
        now = clock.now()
        if not answered <= now < until:
            self.pop(key, None)
            return None
        age = now - answered
        return [
            (used, max(wait - age, 1) if wait > 0 else wait, max(reset - age, 0), 0)
            for used, wait, reset, _ in verdicts
        ]
