"""The store's operations on a table of rings. The caller holds the lock."""

from collections.abc import Callable, Sequence
from hashlib import blake2s
from mmap import mmap
from struct import Struct

from ...core import clock, ring
from ...core.windows import Charge, Refund, Verdict, Window, stopped_groups
from . import layout
from .layout import BUCKETS, CAPACITY_AT, REFUSED_AT, RING_AT
from .records import Records

_FIRST_CAPACITY = 4
_FIRST_SLOTS = bytes(_FIRST_CAPACITY * ring.SLOT_SIZE)
_as_number = Struct("<Q").unpack


class Table(Records):
    def __init__(self, memory: mmap, size: int, bound: int, extend: Callable[[int], bool]) -> None:
        super().__init__(memory, size, bound, extend)
        self._hasher = blake2s(memory[layout.SALT], digest_size=8)

    def hit(self, charges: Sequence[Charge], peek: bool) -> list[Verdict]:
        """Make each charge, then undo those that must not stand: most requests are admitted."""
        now, memory, words = clock.now(), self.memory, self.words
        several, refused = len(charges) > 1 and not peek, False
        verdicts, before = [], []
        for window, client, cost in charges:
            # This is `_find`, without the cost of a call.
            key = (window.prefix + client).encode()
            hasher = self._hasher.copy()
            hasher.update(key)
            (fingerprint,) = _as_number(hasher.digest())
            at = self.buckets[fingerprint % BUCKETS]
            while at and words[at] != fingerprint:
                at = words[at + 1]

            if at:
                start, capacity = at * 8 + RING_AT, memory[at * 8 + CAPACITY_AT]
                if several:
                    before.append(memory[start : start + ring.HEADER_SIZE + capacity * 8])
                try:
                    verdict = ring.hit(memory, start, capacity, now, window, cost, peek)
                except ring.NoRoom:
                    verdict = self._hit_larger(at, key, window, cost, now)
                if verdict[1] and not peek:
                    memory[at * 8 + REFUSED_AT] = refused = True
            else:
                if several:
                    before.append(b"")
                if not peek and 0 < cost <= window.quota:
                    data = ring.pack_header(now, cost, now, 0, cost, window.quota, 0, 0)
                    self.add(
                        fingerprint, key, len(window.prefix), window.period, data + _FIRST_SLOTS
                    )
                    verdict = cost, 0, window.period, now
                else:
                    verdict = ring.hit(bytearray(ring.EMPTY), 0, 0, now, window, cost, True)
                    refused = refused or verdict[1] != 0
            verdicts.append(verdict)

        if refused and several:
            stopped = stopped_groups(charges, verdicts)
            for position, charge in enumerate(charges):
                if charge[0].group in stopped and not verdicts[position][1]:
                    verdicts[position] = self._undo(charge, before[position], now)
        if self.crowded_by:
            self.make_room(now)
        return verdicts

    def refund(self, refunds: Sequence[Refund], _: object) -> None:
        now = clock.now()
        for (window, client, cost), stamp in refunds:
            if at := self._find(window.prefix + client)[0] * 8:
                start, capacity = at + RING_AT, self.memory[at + CAPACITY_AT]
                ring.refund(self.memory, start, capacity, now, window.period, stamp, cost)

    def book(self, entries: Sequence[Refund], _: object) -> list[int]:
        now, memory, stamps = clock.now(), self.memory, []
        for (window, client, cost), stamp in entries:
            key = window.prefix + client
            at, fingerprint = self._find(key)
            if at:
                start, capacity = at * 8 + RING_AT, memory[at * 8 + CAPACITY_AT]
                if stamp:
                    ring.refund(memory, start, capacity, now, window.period, stamp, cost)
                try:
                    verdict = ring.hit(memory, start, capacity, now, window, cost, False, True)
                except ring.NoRoom:
                    verdict = self._hit_larger(at, key.encode(), window, cost, now, True)
            else:
                data = bytearray(ring.EMPTY + _FIRST_SLOTS)
                verdict = ring.hit(data, 0, _FIRST_CAPACITY, now, window, cost, False, True)
                self.add(fingerprint, key.encode(), len(window.prefix), window.period, bytes(data))
            stamps.append(verdict[3])
        if self.crowded_by:
            self.make_room(now)
        return stamps

    def reset(self, counters: Sequence[tuple[Window, str]], _: object) -> None:
        for window, client in counters:
            if at := self._find(window.prefix + client)[0]:
                self.remove(at)

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        at = self._find(window.prefix + client)[0]
        return ring.slots(self.memory, *self._ring(at), clock.now(), window.period) if at else []

    def merge(self, counter: layout.Saved, _: object = None) -> None:
        """Add the hits and the ban of another table's counter to this table's."""
        prefix, client, period, data = counter
        at, fingerprint = self._find(prefix + client)
        data = ring.combined([self._copy_ring(at), data] if at else [data], period)
        self.add(fingerprint, (prefix + client).encode(), len(prefix), period, bytes(data))
        if at:
            self.remove(at)
        if self.crowded_by:
            self.make_room(clock.now())

    def _hit_larger(
        self, at: int, key: bytes, window: Window, cost: int, now: int, force: bool = False
    ) -> Verdict:
        """Move a ring that has no room for this hit to a larger record."""
        start, capacity = self._ring(at)
        larger = min(max(capacity * 4, _FIRST_CAPACITY), ring.MAX_CAPACITY)
        data = ring.resized(self.memory, start, capacity, window.period, larger)
        verdict = ring.hit(data, 0, larger, now, window, cost, False, force)
        self.add(self.words[at], key, len(window.prefix), window.period, bytes(data))
        self.remove(at)
        return verdict

    def _undo(self, charge: Charge, before: bytes, now: int) -> Verdict:
        window, client, cost = charge
        data = bytearray(before or ring.EMPTY)
        verdict = ring.hit(data, 0, ring.capacity_of(data), now, window, cost, True)
        at = self._find(window.prefix + client)[0]
        if before:
            start, capacity = self._ring(at)
            if capacity != ring.capacity_of(data):  # the hit has moved it
                data = ring.resized(data, 0, ring.capacity_of(data), window.period, capacity)
            self.memory[start : start + len(data)] = data
        elif at:
            self.remove(at)
        return verdict

    def _find(self, key: str) -> tuple[int, int]:
        """The counter's record, or 0, and its fingerprint."""
        hasher = self._hasher.copy()
        hasher.update(key.encode())
        (fingerprint,) = _as_number(hasher.digest())
        at = self.buckets[fingerprint % BUCKETS]
        while at and self.words[at] != fingerprint:
            at = self.words[at + 1]
        return at, fingerprint

    def _ring(self, at: int) -> tuple[int, int]:
        """The offset and capacity of a record's ring."""
        return at * 8 + RING_AT, self.memory[at * 8 + CAPACITY_AT]

    def _copy_ring(self, at: int) -> bytearray:
        start, capacity = self._ring(at)
        return bytearray(self.memory[start : start + ring.HEADER_SIZE + capacity * ring.SLOT_SIZE])
