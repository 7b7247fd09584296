"""The records of a table: making, freeing and, at the bound, choosing which to give up."""

from collections.abc import Callable, Iterator
from mmap import mmap

from ...core import ring
from ..base import INTERNAL, StoreError
from . import layout
from .layout import BUCKETS, COUNT, END, FREE, HAND, MAX_KEY, RECORD, RING_AT, SIZE, SQUEEZED

_SAMPLE = 256  # records looked at each time that room is needed
_MAX_GROWTH = 8 << 20  # bytes at a time, so that no one waits long for the lock
_CHUNK = 1 << 17  # bytes that a reader copies at a time


class Records:
    """The caller holds the lock. A process killed at any point loses one record's room at most."""

    def __init__(self, memory: mmap, size: int, bound: int, extend: Callable[[int], bool]) -> None:
        """`extend(size)` provides that many bytes if it can. They need a new object to use them."""
        self.memory, self.size, self._extend = memory, size, extend
        self.words = memoryview(memory)[:size].cast("Q")
        self.buckets = memoryview(memory)[layout.BUCKETS_AT : layout.RECORDS_AT].cast("I")
        # The margin is for expired records, so that a sample finds some until `bound` are live.
        self._most = bound + bound // 8
        # The last eighth is kept for rings that grow while the file cannot.
        self._nearly_full = (size - (size - layout.RECORDS_AT) // 8) // 8
        self.crowded_by = 0  # the latest record, if `make_room` is due

    def add(self, fingerprint: int, key: bytes, split: int, period: int, data: bytes) -> int:
        """Make a record with the ring `data`, ahead of any other with this fingerprint."""
        words, bucket, key = self.words, fingerprint % BUCKETS, key[:MAX_KEY]
        size = (RING_AT + len(data) + len(key) + 15) // 16 * 2
        capacity = (len(data) - ring.HEADER_SIZE) // ring.SLOT_SIZE
        label = RECORD.pack(
            fingerprint,
            self.buckets[bucket],
            size,
            capacity,
            False,
            layout.pack_period(period),
            split,
            len(key),
        )
        record = label + data + key
        if at := words[FREE + size]:
            words[FREE + size] = words[at + 1]
            self.memory[at * 8 : at * 8 + len(record)] = record
        else:
            at = words[END]
            if at + size > self._nearly_full:
                self.crowded_by = at
                if at + size > len(words):
                    raise StoreError("The local store's table is full, and has no room to grow.")
            self.memory[at * 8 : at * 8 + len(record)] = record
            words[END] = at + size
        self.buckets[bucket] = at
        words[COUNT] = count = words[COUNT] + 1
        if count > (words[SQUEEZED] or self._most):
            self.crowded_by = at
        return at

    def remove(self, at: int) -> None:
        words = self.words
        fingerprint, following, size, *_ = RECORD.unpack_from(self.memory, at * 8)
        before = self.buckets[fingerprint % BUCKETS]
        if before == at:
            self.buckets[fingerprint % BUCKETS] = following
        else:
            while words[before + 1] != at:
                before = words[before + 1]
            words[before + 1] = following
        period_at = at * 8 + layout.PERIOD_AT
        self.memory[period_at : period_at + 4] = bytes(4)
        words[at + 1] = words[FREE + size]
        words[FREE + size] = at
        words[COUNT] = max(words[COUNT] - 1, 0)

    def chain(self, at: int) -> Iterator[int]:
        while at:
            yield at
            at = self.words[at + 1]

    def copy(self, start: int, _: object = None) -> tuple[bytearray, int]:
        """Whole records from this offset on, to read without the lock, and where they stop."""
        end, memory = min(self.words[END] * 8, self.size), self.memory
        stop = end if end - start <= _CHUNK else start
        while stop < end and stop - start < _CHUNK:
            stop += (memory[stop + 16] or 1) * 8  # no record has as many as 256 words
        return bytearray(memory[start:stop]), stop

    def make_room(self, now: int) -> None:
        """Free expired records. If those are few, grow; at the bound, drop live ones."""
        words, latest, self.crowded_by = self.words, self.crowded_by, 0
        sample, live = self._sample(), []
        for at in sample:
            expires, rank = self._standing(at, now)
            if expires <= now:
                self.remove(at)
            elif at != latest:
                live.append((rank, expires, at))
        expired = len(sample) - len(live) - (latest in sample)

        if words[END] > self._nearly_full and expired * 4 <= len(sample):
            size = self.size + min(self.size - layout.RECORDS_AT, _MAX_GROWTH)
            if self._extend(size):
                words[SIZE], words[SQUEEZED] = size, 0
            elif not words[SQUEEZED]:
                words[SQUEEZED] = min(words[COUNT], self._most)
        if words[COUNT] + expired > (words[SQUEEZED] or self._most) and expired * 32 < len(sample):
            for _, expires, at in sorted(live)[: len(live) // 8 + 1]:
                self.remove(at)
                words[layout.DROPPED] += 1
                words[layout.DROPPED_UNTIL] = max(words[layout.DROPPED_UNTIL], expires)

    def _sample(self) -> list[int]:
        """The records of the next buckets. The hash is salted, so no client can aim at another."""
        found: list[int] = []
        for _ in range(BUCKETS // _SAMPLE):
            hand = self.words[HAND]
            self.words[HAND] = (hand + _SAMPLE) % BUCKETS
            firsts = self.buckets[hand : hand + _SAMPLE]
            if firsts.tobytes() != bytes(firsts.nbytes):
                found += [at for first in filter(None, firsts) for at in self.chain(first)]
                if len(found) >= _SAMPLE:
                    break
        return found

    def _standing(self, at: int, now: int) -> tuple[int, float]:
        """When a record expires, and its rank: the share of its quota that is used."""
        memory, start = self.memory, at * 8
        summary = layout.SUMMARY.unpack_from(memory, start)
        _, capacity, refused, packed, split, _, stamp, oldest, banned, used, quota = summary
        period = layout.unpack_period(packed)
        expires = max(stamp + period, banned)
        client_at = start + layout.KEY_AT + capacity * ring.SLOT_SIZE + min(split, MAX_KEY - 1)
        if expires <= now or banned > now or memory[client_at] == ord(INTERNAL):
            return expires, 3
        if oldest + period <= now:
            used = sum(
                hits for _, hits in ring.slots(memory, start + RING_AT, capacity, now, period)
            )
        # Under 1/h every visitor's counter is full; keep those of clients that came back.
        return expires, 2 if refused and used >= quota else min(used / max(quota, 1), 1)
