"""The heaviest sources of some traffic, in fixed memory.

Each dimension is a Misra-Gries summary, so two can be merged without losing its guarantee: a
source's count is too low by at most one part in CAPACITY of all requests. The algorithm's own
counts, which it lowers to make room, only decide who stays. What is shown is all that a source
has sent since it last came in, which for a heavy one is usually everything.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

VERSION = 1
DIMENSIONS = ("agent", "network", "address", "view")
CAPACITY = 512

REQUESTS, MICROSECONDS, SCORE = range(3)  # the figures of a source


@dataclass
class Summary:
    requests: int = 0
    microseconds: int = 0
    sources: dict[str, dict[str, list[int]]] = field(
        default_factory=lambda: {by: {} for by in DIMENSIONS}
    )
    estimated: set[str] = field(default_factory=set)  # the dimensions that are not exact

    def add(self, names: Iterable[str], requests: int, microseconds: int) -> None:
        """Count for one source in each dimension. Several requests at once are a sample."""
        self.requests += requests
        self.microseconds += microseconds
        if requests > 1:
            self.estimated.update(DIMENSIONS)
        for by, name in zip(DIMENSIONS, names, strict=True):
            sources = self.sources[by]
            if figures := sources.get(name):
                figures[REQUESTS] += requests
                figures[MICROSECONDS] += microseconds
                figures[SCORE] += requests
            else:
                sources[name] = [requests, microseconds, requests]
                if len(sources) > 4 * CAPACITY:  # seldom, so that sorting costs little
                    self._shrink(by, CAPACITY)

    def merge(self, other: Self) -> None:
        """The result is not shrunk."""
        self.requests += other.requests
        self.microseconds += other.microseconds
        self.estimated |= other.estimated
        for by, sources in self.sources.items():
            for name, (requests, microseconds, score) in other.sources[by].items():
                had = sources.get(name, (0, 0, 0))
                sources[name] = [had[0] + requests, had[1] + microseconds, had[2] + score]

    def shrink(self, size: int = CAPACITY) -> None:
        for by in DIMENSIONS:
            self._shrink(by, size)

    def dumps(self) -> str:
        """JSON, in ASCII."""
        content = vars(self) | {"estimated": sorted(self.estimated)}
        return json.dumps(content, separators=(",", ":"), check_circular=False)

    @classmethod
    def loads(cls, text: str) -> Self:
        """A damaged document gives an empty summary, which is marked as an estimate."""
        try:
            content = json.loads(text)
            sources = {by: _checked(content["sources"][by]) for by in DIMENSIONS}
            totals = int(content["requests"]), int(content["microseconds"])
            return cls(*totals, sources, set(content["estimated"]))
        except (ValueError, TypeError, KeyError, AttributeError):
            return cls(estimated=set(DIMENSIONS))

    def _shrink(self, by: str, size: int) -> None:
        """Keep that many sources, and a few more that used much time with few requests."""
        sources, slow = self.sources[by], size // 16
        if len(sources) <= size + slow:
            return
        ranked = sorted(sources.items(), key=lambda source: source[1][SCORE], reverse=True)
        kept, rest = ranked[:size], ranked[size:]
        cut = rest[0][1][SCORE]
        kept += sorted(rest, key=lambda source: source[1][MICROSECONDS], reverse=True)[:slow]
        for _, figures in kept:
            figures[SCORE] = figures[SCORE] - cut if figures[SCORE] > cut else 0
        self.sources[by] = dict(kept)
        self.estimated.add(by)


def _checked(sources: Any) -> dict[str, list[int]]:
    return {name: [int(a), int(b), int(c)] for name, (a, b, c) in sources.items()}
