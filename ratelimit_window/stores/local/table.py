"""A hash table of rings, laid out as layout.py says. The caller holds the lock.

A counter may sit in either of two buckets, chosen by a salted hash, so that clients cannot
aim at one. If both are full, a neighbour moves to its own other bucket. Only a table that
is all but full drops a live counter.
"""

from collections.abc import Sequence
from hashlib import blake2s
from itertools import chain
from mmap import mmap
from struct import error as StructError  # noqa: N812
from zlib import crc32

from ...core import clock, ring
from ...core.windows import Charge, Refund, Verdict, Window, all_at_once
from .layout import DROPPED, HEADER, INDEX_AT, LABEL, NAME_SIZE, NAMES, NEW_RECORD, RECORD, WAYS

# A full table gives up its lowest rank first, and none from _FULL up. A counter that one hit
# filled, as under 1/h, may be a one-off visitor's.
_BUSY, _FULL_AT_ONCE, _FULL, _REFUSED = 252, 253, 254, 255
_rank = (255).__and__

# Once no counter could be moved aside, a flood is spared the search for this many milliseconds.
_CROWDED_FOR = 50

_MAX_PLACES = 4096
_NOWHERE = 0, -1, 0


class Table:
    def __init__(self, memory: mmap) -> None:
        self.memory = memory
        self.header = memory[: HEADER.size]
        _, _, buckets, salt = HEADER.unpack(self.header)
        self.buckets: int = buckets
        self.salt: bytes = salt
        ways = self.buckets * WAYS
        self.ways = ways
        self._hasher = blake2s(self.salt, digest_size=8)
        self._names_at = INDEX_AT + ways * 16
        self._records_at: int = self._names_at + NAMES * NAME_SIZE
        self._rings_at: int = self._records_at + LABEL.size
        index: memoryview[int] = memoryview(memory)[INDEX_AT : self._names_at].cast("Q")
        self._fingerprints, self._worths = index[:ways], index[ways:]
        self._crowded_at = 0
        # Where recent counters were, to save hashing their keys again.
        self._places: dict[str, tuple[int, int, int]] = {}
        self._homeless: dict[str, bytearray] = {}
        self._checksums: dict[str, int] = {}

    def hit(self, charges: Sequence[Charge], peek: bool) -> list[Verdict]:
        return all_at_once(self.hit_one, charges, clock.now(), peek) if charges else []

    def refund(self, refunds: Sequence[Refund], _: None) -> None:
        for (window, client, cost), stamp in refunds:
            way, _digest = self._find(window, client)
            if way < 0 and (buffer := self._homeless.get(window.prefix + client)):
                ring.refund(
                    buffer, 0, ring.capacity_of(buffer), clock.now(), window.period, stamp, cost
                )
            elif way >= 0:
                ring.refund(
                    self.memory,
                    self._ring_at(way),
                    ring.MAX_CAPACITY,
                    clock.now(),
                    window.period,
                    stamp,
                    cost,
                )
                used, wait = self.hit_one((window, client, 0), clock.now(), True)[:2]
                if used < window.quota and not wait:
                    self._worths[way] = self._worths[way] >> 8 << 8 | min(used, _BUSY)

    def reset(self, counters: Sequence[tuple[Window, str]], _: None) -> None:
        for window, client in counters:
            self._homeless.pop(window.prefix + client, None)
            way, _digest = self._find(window, client)
            if way >= 0:
                self._fingerprints[way] = self._worths[way] = 0

    def fill(self, counter: tuple[Window, str], wait: int) -> None:
        (window, client), now = counter, clock.now()
        way, fingerprint = self._find(window, client)
        if way >= 0 or (way := self._insert(fingerprint, window, client, now)) >= 0:
            at, stamp = self._ring_at(way), now + min(wait - window.period, 0)
            banned, quota = now + wait if wait > window.period else 0, window.quota
            ring._HEADER.pack_into(self.memory, at, stamp, quota, stamp, banned, quota, quota, 0, 0)
            self._worths[way] = now + wait << 8 | _REFUSED

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        way, _digest = self._find(window, client)
        if way < 0:
            return []
        return ring.slots(
            self.memory, self._ring_at(way), ring.MAX_CAPACITY, clock.now(), window.period
        )

    def names(self) -> dict[int, str]:
        block = self.memory[self._names_at : self._names_at + NAMES * NAME_SIZE]
        names = (block[at : at + NAME_SIZE].rstrip(b"\0") for at in range(0, len(block), NAME_SIZE))
        return {crc32(name): name.decode(errors="replace") for name in names if name}

    def copy(self, start: int, stop: int) -> tuple[list[int], bytearray]:
        """Worths and records of some ways, to be read by `counters` without the lock."""
        stop = min(stop, self.ways)
        records = self.memory[self._record_at(start) : self._record_at(stop)]
        return self._worths[start:stop].tolist(), bytearray(records)

    def live(self) -> int:
        horizon = clock.now() << 8 | 255
        return sum(map(horizon.__lt__, self._worths))

    def dropped(self) -> int:
        return int(DROPPED.unpack_from(self.memory, HEADER.size)[0])

    def adopt(self, old: "Table") -> None:
        """Take over the live counters of a table with the same salt and another size."""
        now = clock.now()
        names = old.memory[old._names_at : old._record_at(0)]
        self.memory[self._names_at : self._record_at(0)] = names
        for source, worth in enumerate(old._worths):
            if worth >> 8 > now and (way := self._vacate(old._fingerprints[source], now)) >= 0:
                self._take(way, old, source)

    def hit_one(self, charge: Charge, now: int, peek: bool) -> Verdict:
        window, client, cost = charge
        key = window.prefix + client
        way, fingerprint, at = self._places.get(key, _NOWHERE)
        if self._fingerprints[way] != fingerprint:
            way, fingerprint = self._find(window, client)
            at = self._rings_at + way * RECORD
            if way >= 0:
                if len(self._places) >= _MAX_PLACES:
                    self._places.clear()
                self._places[key] = way, fingerprint, at
            elif peek or not 0 < cost <= window.quota:
                return ring.hit_alone(
                    self._homeless.get(key) or bytearray(ring.EMPTY), now, window, cost, peek
                )
            elif (
                key in self._homeless or (way := self._insert(fingerprint, window, client, now)) < 0
            ):
                return self._hit_homeless(key, charge, now)
            else:
                at = self._rings_at + way * RECORD
        try:
            verdict = ring.hit(self.memory, at, ring.MAX_CAPACITY, now, window, cost, peek)
        except StructError:  # numbers that no hit wrote: the record is corrupt
            self.memory[at : at + len(ring.EMPTY)] = ring.EMPTY
            verdict = ring.hit(self.memory, at, ring.MAX_CAPACITY, now, window, cost, peek)
        used, wait, _, stamp = verdict
        if stamp:
            if used < window.quota:
                rank = used if used < _BUSY else _BUSY
            else:
                rank = _FULL if used > cost else _FULL_AT_ONCE
            self._worths[way] = stamp + window.period << 8 | rank
        elif wait > 0 and not peek:
            worth, blocked = self._worths[way], now + wait << 8
            self._worths[way] = (worth if worth > blocked else blocked) | _REFUSED
        return verdict

    def _hit_homeless(self, key: str, charge: Charge, now: int) -> Verdict:
        """With no room but a blocked client's, count the latest newcomers in this process."""
        window, _, cost = charge
        buffer = self._homeless.pop(key, None)
        if len(self._homeless) >= _MAX_PLACES:
            del self._homeless[next(iter(self._homeless))]
        if buffer and ring.hit_alone(buffer, now, window, cost, True)[:2] == (0, 0):
            return self.hit_one(charge, now, False)  # nothing to lose: try the table again
        self._homeless[key] = buffer = buffer or bytearray(ring.EMPTY)
        return ring.hit_alone(buffer, now, window, cost, False)

    def _find(self, window: Window, client: str) -> tuple[int, int]:
        """The counter's way, or -1, and its fingerprint."""
        hasher = self._hasher.copy()
        hasher.update((window.prefix + client).encode())
        digest = hasher.digest()
        fingerprint = int.from_bytes(digest, "little")
        start = INDEX_AT + fingerprint % self.buckets * 256
        at = self.memory.find(digest, start, start + 256)
        if at < 0:
            start = INDEX_AT + (fingerprint >> 32) % self.buckets * 256
            at = self.memory.find(digest, start, start + 256)
        return at - INDEX_AT >> 3, fingerprint

    def _insert(self, fingerprint: int, window: Window, client: str, now: int) -> int:
        way = self._vacate(fingerprint, now)
        if way >= 0:
            checksum = self._checksums.get(window.name) or self._record_name(window.name)
            at = self._records_at + way * RECORD
            # The fingerprint goes last, so that no one finds half a record.
            self._fingerprints[way] = 0
            NEW_RECORD.pack_into(self.memory, at, checksum, window.period // 1000, client.encode())
            self._fingerprints[way] = fingerprint
        return way

    def _vacate(self, fingerprint: int, now: int) -> int:
        """A way for a new counter, or -1 if both its buckets hold only blocked clients."""
        expired = now << 8 | 255
        first, second = self._buckets_of(fingerprint)
        if self._worths[way := first + (fingerprint >> 59)] <= expired:  # a lucky first guess
            return way
        if not 0 <= now - self._crowded_at < _CROWDED_FOR:
            for start in first, second:
                if (way := self._expired_way(start, expired)) >= 0:
                    return way
            for way in chain(range(first, first + WAYS), range(second, second + WAYS)):
                if self._move_aside(way, expired):
                    return way
            self._crowded_at = now

        worths = self._worths[first : first + WAYS].tolist()
        worths += self._worths[second : second + WAYS].tolist()
        ordered = sorted(worths)
        if (least := ordered[0]) > expired:
            DROPPED.pack_into(self.memory, HEADER.size, (self.dropped() + 1) % 2**64)
            least = min(ordered, key=_rank)  # of the least used, the first to expire
            if _rank(least) >= _FULL:
                return -1
        position: int = worths.index(least)
        return first + position if position < WAYS else second + position - WAYS

    def _move_aside(self, way: int, expired: int) -> bool:
        """Move a counter to its other bucket, if there is room."""
        first, second = self._buckets_of(self._fingerprints[way])
        target = self._expired_way(second if first <= way < first + WAYS else first, expired)
        if target >= 0:
            self._take(target, self, way)
        return target >= 0

    def _take(self, way: int, source: "Table", its_way: int) -> None:
        self._fingerprints[way] = 0
        record = source.memory[source._record_at(its_way) : source._record_at(its_way + 1)]
        self.memory[self._record_at(way) : self._record_at(way + 1)] = record
        self._worths[way] = source._worths[its_way]
        self._fingerprints[way] = source._fingerprints[its_way]

    def _expired_way(self, start: int, expired: int) -> int:
        worths: list[int] = self._worths[start : start + WAYS].tolist()
        return start + worths.index(least) if (least := min(worths)) <= expired else -1

    def _buckets_of(self, fingerprint: int) -> tuple[int, int]:
        """The first way of each."""
        return fingerprint % self.buckets * WAYS, (fingerprint >> 32) % self.buckets * WAYS

    def _record_name(self, name: str) -> int:
        """A record has room only for a checksum; the name itself is kept once, here."""
        checksum, entry = crc32(name.encode()), name.encode().ljust(NAME_SIZE, b"\0")
        places = [self._names_at + (checksum + step) % NAMES * NAME_SIZE for step in range(32)]
        usable = (entry, bytes(NAME_SIZE))
        at = next((at for at in places if self.memory[at : at + NAME_SIZE] in usable), places[0])
        self.memory[at : at + NAME_SIZE] = entry
        if len(self._checksums) >= NAMES:
            self._checksums.clear()
        self._checksums[name] = checksum
        return checksum

    def _ring_at(self, way: int) -> int:
        return self._rings_at + way * RECORD

    def _record_at(self, way: int) -> int:
        return self._records_at + way * RECORD
