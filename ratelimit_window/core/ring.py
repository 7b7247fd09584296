"""The sliding window, kept in a ring buffer. stores/ring.lua is its twin for Redis.

A period is cut into 60 slots. A slot holds a count and the stamp of its last hit, and
leaves the window one whole period after that stamp:

      oldest                                     newest
    | 3 @ 0.9 s | 1 @ 7.2 s |  ...  | 4 @ 58.1 s | 2 @ 60.4 s |      100/m, at 60.5 s
      leaves at 60.9 s                             still open

No hit leaves early, so no trailing period ever holds more than the quota. A hit leaves
late by at most the width of its slot, a sixtieth of the period. Slots with no hit are not
stored, and at most 61 are live.

The newest slot and the running total are in the header, so most hits touch nothing else.
When a hit falls in a later slot, the newest is closed: it moves to the free end of the
ring, and only then is the header written, in one copy. A process killed in between has
changed nothing. A header torn within that copy is repaired when the ring next wraps
round or empties.

A closed slot keeps the low 32 bits of its stamp. For periods over 46 days those count
ticks of a few milliseconds, rounded up.
"""

from collections.abc import Iterator
from mmap import mmap
from struct import Struct
from typing import TypeAlias

from .windows import NEVER, Verdict, Window

SLOTS = 60

_EXACT_BELOW = 4_000_000_000  # a period whose stamps fit in 32 bits as they are

# stamp and count of the newest slot, stamp of the oldest, end of the ban, total,
# latest quota, position and number of the closed slots
_HEADER = Struct("<qIqqIIBB")
_SLOT = Struct("<II")
_HEADER_SIZE = _HEADER.size
_read, _pack = _HEADER.unpack_from, _HEADER.pack

SIZE = _HEADER_SIZE + SLOTS * _SLOT.size
EMPTY = bytes(_HEADER_SIZE)

Buffer: TypeAlias = bytearray | mmap


def hit(buffer: Buffer, at: int, now: int, window: Window, cost: int, peek: bool) -> Verdict:
    """Charge the ring that starts at `at`, if the cost fits. A peek writes nothing."""
    stamp, count, oldest, banned, total, last_quota, head, size = _read(buffer, at)
    period = window.period
    quota = window.quota
    edge = now - period  # a slot stamped then or earlier has left

    if stamp <= edge:
        count = total = size = 0
    elif (stamp > now or oldest > now) and max(stamp, oldest) - period > now:
        # The clock went back a long way. Keep every hit, but for one period at most.
        stamp, count, oldest, size = now, total, now, 0
    elif oldest <= edge:
        oldest, total, head, size = _drop_old(buffer, at, now, period)

    wait = 0
    if banned:
        lifted = not window.ban or quota > last_quota
        banned = 0 if lifted else min(banned, now + window.ban)
        wait = max(banned - now, 0)
    if total + cost > quota:
        if cost > quota:
            return total, NEVER, oldest - edge if total else 0, 0
        freed, excess = stamp, total + cost - quota
        if size:
            for slot_stamp, slot_count in _closed(buffer, at, period, stamp, head, size):
                excess -= slot_count
                if excess <= 0:
                    freed = slot_stamp
                    break
        if freed - edge > wait:
            wait = freed - edge
        if window.ban and not banned and not peek:
            banned, wait = now + window.ban, max(wait, window.ban)

    booked = 0
    if cost and not wait and not peek:
        if now > stamp:  # else the clock went back, and the hit joins the newest slot
            # Was the newest hit made before the slot of this one began?
            if count and (now - stamp) * SLOTS > now * SLOTS % period and size < SLOTS:
                ticks = stamp if period < _EXACT_BELOW else -(-stamp // _tick(period))
                end = at + _HEADER_SIZE + (head + size) % SLOTS * 8
                _SLOT.pack_into(buffer, end, ticks & 0xFFFFFFFF, count)
                count, size = 0, size + 1
            stamp = now
        if not size:
            oldest = stamp
        count += cost
        total += cost
        booked = stamp
        banned = 0  # kept until now, so that no retry could start a second ban
    if not peek:
        buffer[at : at + _HEADER_SIZE] = _pack(
            stamp, count, oldest, banned, total, quota, head, size
        )
    return total, wait, oldest - edge if total else 0, booked


def refund(buffer: Buffer, at: int, period: int, booked: int, cost: int) -> None:
    """Take a charge out of the slot that it went into, if that slot is still there.

    That lifts a ban too, since the charge helped to start it.
    """
    stamp, count, oldest, banned, total, quota, head, size = _read(buffer, at)
    number = booked * SLOTS // period
    if stamp * SLOTS // period == number:
        cost = min(cost, count)
        count -= cost
    else:
        # The first slot stamped at or after the charge, unless that is a later slot.
        closed = enumerate(_closed(buffer, at, period, stamp, head, size), head)
        position, (slot_stamp, _) = next((s for s in closed if s[1][0] >= booked), (0, (0, 0)))
        if not slot_stamp or (slot_stamp - _tick(period) + 1) * SLOTS // period > number:
            return
        ticks, slot_count = _SLOT.unpack_from(buffer, _slot_at(at, position))
        cost = min(cost, slot_count)
        _SLOT.pack_into(buffer, _slot_at(at, position), ticks, slot_count - cost)
    total, banned = max(total - cost, count), 0 if cost else banned
    buffer[at : at + _HEADER_SIZE] = _pack(stamp, count, oldest, banned, total, quota, head, size)


def fill(buffer: Buffer, at: int, now: int, window: Window, wait: int) -> None:
    """Make the ring refuse for the next `wait` milliseconds."""
    stamp = now + min(wait - window.period, 0)
    banned = now + wait if wait > window.period else 0
    quota = window.quota
    buffer[at : at + _HEADER_SIZE] = _pack(stamp, quota, stamp, banned, quota, quota, 0, 0)


def slots(buffer: Buffer, at: int, now: int, period: int) -> list[tuple[int, int]]:
    """(time until it leaves, count) for each live slot, oldest first."""
    stamp, count, _, _, _, _, head, size = _read(buffer, at)
    every = [*_closed(buffer, at, period, stamp, head, size), (stamp, count)]
    return [(when + period - now, hits) for when, hits in every if hits and when + period > now]


def terms(buffer: Buffer, at: int) -> tuple[int, int]:
    """The quota at the latest hit, and the end of the ban."""
    header = _read(buffer, at)
    return header[5], header[3]


def _drop_old(buffer: Buffer, at: int, now: int, period: int) -> tuple[int, int, int, int]:
    """Oldest stamp, total, head and size, without the closed slots that have left."""
    stamp, count, _, _, total, _, head, size = _read(buffer, at)
    for slot_stamp, slot_count in _closed(buffer, at, period, stamp, head, size):
        if slot_stamp + period > now:
            if head >= SLOTS:  # once a lap, recount: this repairs a torn header
                total = count + sum(s[1] for s in _closed(buffer, at, period, stamp, head, size))
            return slot_stamp, max(total, count), head % SLOTS, size
        total -= slot_count
        head += 1
        size -= 1
    return stamp, count, 0, 0


def _closed(
    buffer: Buffer, at: int, period: int, newest: int, head: int, size: int
) -> Iterator[tuple[int, int]]:
    """(stamp, count) of the closed slots, oldest first."""
    tick = _tick(period)
    top, at = -(-newest // tick), at + _HEADER_SIZE
    for position in range(head, head + size):
        ticks, count = _SLOT.unpack_from(buffer, at + position % SLOTS * 8)
        yield (top - (top - ticks & 0xFFFFFFFF)) * tick, count


def _slot_at(at: int, position: int) -> int:
    return at + _HEADER_SIZE + position % SLOTS * 8


def _tick(period: int) -> int:
    return period // _EXACT_BELOW + 1
