"""What one candidate rate, or one rule, did to the traffic."""

import math
from collections import Counter
from typing import Any

from ...core.rates import Rate
from ...request import clients

_HARDEST = 5


class Trial:
    """One candidate rate, or one rule, and what it did."""

    def __init__(self, name: str | None, rate: str) -> None:
        self.name, self.rate = name, rate
        self.refused: Counter[str] = Counter()
        self.seen: Counter[str] = Counter()
        # By period: each client's highest count, had nothing been refused.
        self.peaks: dict[int, dict[str, int]] = {}

    def report(self) -> dict[str, Any]:
        return {
            "rule": self.name,
            "rate": self.rate,
            "requests": self.seen.total(),
            "refused": self.refused.total(),
            "clients": len(self.seen),
            "clients_refused": len(self.refused),
            "hardest_hit": [
                {"client": clients.display(client), "refused": count, "requests": self.seen[client]}
                for client, count in self.refused.most_common(_HARDEST)
            ],
            "peaks": [_spread(period, peaks) for period, peaks in sorted(self.peaks.items())],
        }


def _spread(period: int, peaks: dict[str, int]) -> dict[str, int | str]:
    """A limit set to one of these figures would have spared that share of the clients."""
    ordered = sorted(peaks.values()) or [0]
    shares = {"p50": 500, "p90": 900, "p99": 990, "p99.9": 999, "max": 1000}
    at = {
        name: ordered[math.ceil(len(ordered) * share / 1000) - 1] for name, share in shares.items()
    }
    return {"period": Rate.of(0, period).per, **at}
