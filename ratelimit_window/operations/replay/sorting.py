"""Putting requests in order, so that files and lines may come in any.

Each line becomes one number, made of its second and the index of what it charges. The numbers are
sorted through a temporary file, so a long log does not fill the memory.
"""

import heapq
import itertools
import tempfile
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, TypeVar

T = TypeVar("T", bound=Hashable)

_RUN = 200_000  # numbers sorted in memory at a time
_BLOCK = 1024  # numbers read back at a time, from each run
_LOW = 0xFFFFFFFF


def by_time(events: Iterable[tuple[int, T]]) -> Iterator[tuple[int, T]]:
    """Takes and gives (second, event) pairs."""
    indexes: dict[T, int] = {}
    numbers = (second << 32 | indexes.setdefault(what, len(indexes)) for second, what in events)
    with _sorted(numbers) as ordered:
        things = list(indexes)
        for number in ordered:
            yield number >> 32, things[number & _LOW]


def by_client(events: Iterable[tuple[int, T]]) -> Iterator[tuple[T, Sequence[int]]]:
    """Takes (second, client) pairs, and gives each client with its seconds in order."""
    indexes: dict[T, int] = {}
    numbers = (indexes.setdefault(who, len(indexes)) << 32 | second for second, who in events)
    with _sorted(numbers) as ordered:
        groups = itertools.groupby(ordered, (32).__rrshift__)
        for client, (_, group) in zip(indexes, groups, strict=True):
            yield client, array("I", map(_LOW.__and__, group))


@contextmanager
def _sorted(numbers: Iterator[int]) -> Iterator[Iterable[int]]:
    with tempfile.TemporaryFile() as spill:
        runs = []
        while run := sorted(itertools.islice(numbers, _RUN)):
            runs.append(_read_back(spill, spill.tell(), len(run)))
            spill.write(array("Q", run))
        yield heapq.merge(*runs)


def _read_back(spill: IO[bytes], start: int, count: int) -> Iterator[int]:
    for done in range(0, count, _BLOCK):
        spill.seek(start + done * 8)
        yield from array("Q", spill.read(min(_BLOCK, count - done) * 8))
