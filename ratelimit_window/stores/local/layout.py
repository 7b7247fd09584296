"""The format of the local store's table.

    header | buckets | records | unused
                               ^ END    ^ SIZE

A bucket points to a chain of records. There are as many buckets as the default number of
counters, so the table grows at its end and is never rehashed. A record is

    fingerprint | next in its chain | label | ring | key

and never changes its size. A freed record waits, in a list for that size, for another counter.
Positions count words of 8 bytes, and 0 means none.
"""

import secrets
from collections.abc import Container, Iterator, Mapping
from struct import Struct
from typing import NamedTuple

from ...core import ring
from ...core.windows import Window
from ..base import INTERNAL, Counter, Kind, Skimmed

VERSION = 2
MAGIC = b"rlwindow" + VERSION.to_bytes(8, "little")
SALT = slice(16, 32)

# The words of the header.
SIZE = 4  # in bytes; 0 once another table has taken this one's place
END = 5  # of the records
COUNT = 6  # of the records in chains, expired or not
SQUEEZED = 7  # the count at which the file could not grow, else 0
HAND = 8  # the bucket at which the next sample begins
DROPPED = 9
DROPPED_UNTIL = 10  # when all the dropped counters would have expired
LOCK = 16  # 16 words for a mutex
FREE = 64  # plus a record's size: the first free record of that size

BUCKETS = 1 << 20
BUCKETS_AT = 4096
RECORDS_AT = BUCKETS_AT + BUCKETS * 4
FIRST_SIZE = RECORDS_AT + (2 << 20)
TYPICAL_RECORD = 200  # bytes

# fingerprint, next, size in words, capacity of the ring, whether it has refused a hit,
# packed period (0 in a free record), length of the key's prefix, length of the key
RECORD = Struct("<QQHB?IHH")
CAPACITY_AT, REFUSED_AT, PERIOD_AT, RING_AT = 18, 19, 20, RECORD.size
MAX_KEY = 400  # bytes that are kept for `scan`; the fingerprint covers all of a key

# A record from its size to its ring's quota.
SUMMARY = Struct("<16xHB?IHHq4xqqII")
# The same with the count of the newest slot, and without whether it has refused a hit.
_READING = Struct("<16xHBxIHHqIqqII")
KEY_AT = RING_AT + ring.HEADER_SIZE  # plus the ring's slots


class Saved(NamedTuple):
    """A counter on its way from one table to another."""

    prefix: str
    client: str
    period: int
    data: bytearray  # the ring


def pack_period(period: int) -> int:
    """Seconds in the low 25 bits, and above them the hundredths of a period that does not slide."""
    return period // 1000 | period % 1000 // 10 << 25


def unpack_period(packed: int) -> int:
    return (packed & 0x1FFFFFF) * 1000 + (packed >> 25) * 10


def new_header() -> bytes:
    words = FIRST_SIZE, RECORDS_AT // 8
    return MAGIC + secrets.token_bytes(16) + Struct("QQ").pack(*words)


def size_in(header: bytes) -> int:
    """The size that a header gives, or 0 if it is not that of a table in use."""
    return Struct("Q").unpack_from(header.ljust(64), SIZE * 8)[0] if header.startswith(MAGIC) else 0


def live(records: ring.Buffer, now: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The offset and summary of each record that has not expired, in a copy of some records."""
    at, end, read = 0, len(records) - SUMMARY.size, SUMMARY.unpack_from
    while at < end:
        summary = read(records, at)
        size, _, _, packed, _, _, stamp, _, banned, _, _ = summary
        if not size or at + size * 8 > len(records):  # the file is damaged
            return
        if packed and (stamp + unpack_period(packed) > now or banned > now):
            yield at, summary
        at += size * 8


def skim(
    records: bytearray,
    now: int,
    only: str | None,
    floors: Mapping[Kind, int],
    clients: Container[str],
) -> Skimmed:
    """`Store.skim`, in a copy of some records. The loop may run a million times for `top`."""
    found: list[Counter] = []
    kinds: dict[tuple[bytes, int], _Tally] = {}
    data, read, internal = bytes(records), _READING.unpack_from, ord(INTERNAL)
    following, end, slot_size = 0, len(data), ring.SLOT_SIZE
    last = end - _READING.size
    while (at := following) < last:
        size, capacity, packed, split, length, stamp, newest, oldest, banned, used, quota = read(
            data, at
        )
        following += size * 8
        start = at + KEY_AT + capacity * slot_size
        client_at = start + split
        if not size or following > end or start + length > end:  # the file is damaged
            break
        if not packed or (split < length and data[client_at] == internal):
            continue
        prefix = data[start:client_at]
        if (kind := kinds.get((prefix, quota))) is None:
            kind = kinds[prefix, quota] = _Tally(prefix, packed, quota, now, floors)
        if (stamp <= kind.edge and banned <= now) or (only is not None and only != kind.name):
            continue
        # `used` may include slots that have left, but the newest one has not.
        low = used < kind.floor and newest and banned <= now
        if low and not (clients and _text(data[client_at : start + length]) in clients):
            kind.left_out += 1
            continue
        wait = 0
        if banned or used >= quota or not kind.edge < oldest <= now:  # else the total is right
            window = Window(kind.name, quota, kind.period, max(banned - now, 0))
            used, wait, _, _ = ring.hit(records, at + RING_AT, capacity, now, window, 1, True)
        if used or wait:
            client = _text(data[client_at : start + length])
            # This takes half the time of calling the class.
            found.append(
                tuple.__new__(Counter, (kind.name, kind.period, client, quota, used, wait))
            )
    return found, {(x.name, x.period, quota): x.left_out for (_, quota), x in kinds.items()}


class _Tally:
    """What `skim` works out once for each kind of counter."""

    def __init__(
        self, prefix: bytes, packed: int, quota: int, now: int, floors: Mapping[Kind, int]
    ) -> None:
        self.name, self.period = _text(prefix).rsplit(":", 2)[0], unpack_period(packed)
        self.edge = now - self.period  # a slot stamped then or earlier has left
        self.floor = min(floors.get((self.name, self.period, quota), 0), quota)
        self.left_out = 0


def saved(records: bytearray, now: int) -> Iterator[Saved]:
    for at, (_, capacity, _, packed, split, length, *_) in live(records, now):
        start = at + KEY_AT + capacity * ring.SLOT_SIZE
        key = _text(records[start : start + length])
        yield Saved(key[:split], key[split:], unpack_period(packed), records[at + RING_AT : start])


def _text(key: bytes | bytearray) -> str:
    return key.decode("utf-8", "replace")
