"""The answer to one request or one `Limit.hit`, over all the limits that it met."""

from collections.abc import Iterator, Sequence

from ..core.windows import Charge, Verdict


class Decision:
    """True if every limit had room. Watch-only limits play no part in it.

    The figures are those of the deciding limit: the one that frees up last if any was
    exceeded, else the one with least left. They are None if no limit applied.
    """

    __slots__ = (
        "calls", "charges", "depth", "exceeded", "exempt", "limited", "raised", "refusal_status",
        "refused", "signed_in", "spent", "verdicts",
    )  # fmt: skip

    def __init__(self) -> None:
        self.charges: Sequence[Charge] = ()
        self.verdicts: Sequence[Verdict] = ()
        self.exceeded = False  # some window was full, if only a watched one
        self.limited = False  # ... one that is not just watched
        self.refused = False  # ... one that stops the request
        self.exempt = False  # an allow rule matched
        self.signed_in = False
        self.depth = 0  # how many decorators and middlewares the request is inside
        self.refusal_status = 0  # set once the refusal has been made
        self.calls: tuple[object, ...] = ()  # the decorated functions that have been entered
        self.spent: Sequence[str] = ()  # names of the limits whose function has run
        self.raised: Sequence[str] = ()  # ... and raised an exception

    def add(self, charges: Sequence[Charge], verdicts: Sequence[Verdict]) -> None:
        if self.charges:
            self.charges = [*self.charges, *charges]
            self.verdicts = [*self.verdicts, *verdicts]
        else:
            self.charges = charges
            self.verdicts = verdicts
        position = 0
        for verdict in verdicts:
            if verdict[1]:
                window = charges[position][0]
                self.exceeded = True
                if not window.watch:
                    self.limited = True
                if not window.group:
                    self.refused = True
            position += 1  # noqa: SIM113 - enumerate() costs more than this whole loop

    def clear(self) -> None:
        self.charges = self.verdicts = ()
        self.exceeded = self.limited = self.refused = False

    def entries(self) -> Iterator[tuple[Charge, Verdict]]:
        return zip(self.charges, self.verdicts)  # noqa: B905 - `strict` doubles the cost

    def deciding(self, advertised_only: bool = False) -> tuple[Charge, Verdict] | None:
        """What stops the request comes first, then the longest wait, then the least left."""
        if len(self.charges) == 1 and self.charges[0][0].advertised:
            return self.charges[0], self.verdicts[0]
        found = None
        most: tuple[int, ...] = ()
        urgency: tuple[int, ...]
        for entry in self.entries():
            (window, _, _), (used, wait, reset, _) = entry
            if window.advertised or not (advertised_only or window.watch):
                if wait:
                    urgency = 1 if window.group else 2, wait < 0, abs(wait)
                else:
                    urgency = 0, used - window.quota, reset
                if urgency > most:
                    found, most = entry, urgency
        return found

    def __bool__(self) -> bool:
        return not self.limited

    def __repr__(self) -> str:
        outcome = "limited" if self.limited else "admitted"
        return f"<Decision {outcome} {self.name!r}: {self.remaining} of {self.quota} left>"

    @property
    def name(self) -> str | None:
        entry = self.deciding()
        return entry[0][0].name if entry else None

    @property
    def quota(self) -> int | None:
        entry = self.deciding()
        return entry[0][0].quota if entry else None

    @property
    def remaining(self) -> int | None:
        entry = self.deciding()
        return remaining(*entry) if entry else None

    @property
    def retry_after(self) -> int | None:
        """Seconds to wait: 0 if admitted, None if waiting will not help."""
        entry = self.deciding()
        wait = entry[1][1] if entry else 0
        return whole_seconds(wait) if wait >= 0 else None


def remaining(charge: Charge, verdict: Verdict) -> int:
    window, _, cost = charge
    left = window.quota - verdict[0]
    banned = verdict[1] and left >= cost
    return 0 if banned or left < 0 else left


def whole_seconds(milliseconds: int) -> int:
    """Rounded up, so that waiting this long is always enough."""
    return (milliseconds + 999) // 1000
