"""The sliding window, kept in a ring buffer. The Redis store has its twin in Lua.

A slot holds a count and the stamp of its last hit, and leaves the window one whole period
after that stamp:

      oldest                                     newest
    | 2 @ 0.9 s | 1 @ 7.2 s |  ...  | 2 @ 58.1 s | 1 @ 60.4 s |      100/m, at 60.5 s
      leaves at 60.9 s                             still open

No hit leaves early, so no trailing period ever holds more than the quota. The newest slot is
closed once it holds a sixtieth of the quota, or a new sixtieth of the period has begun. So
only the oldest slot can hold hits that should have left, fewer than a sixtieth of the quota
and for at most a sixtieth of the period. A quota up to 60 has a slot for each hit, and is an
exact log.

The newest slot and the running total are in the header, so most hits touch nothing else. A
slot that is closed moves to the free end of the ring, and only then is the header written, in
one copy. A process killed in between has changed nothing. A header torn within that copy is
repaired when the ring next wraps round or empties.

Most counters need no closed slot at all, so a ring has only the `capacity` that its owner gives
it. A closed slot keeps the low 32 bits of its stamp. For periods over 46 days those count ticks
of a few milliseconds, rounded up.
"""

from collections.abc import Iterator, Sequence
from mmap import mmap
from struct import Struct
from typing import TypeAlias

from .windows import NEVER, Verdict, Window

SLOTS = 60

# Closing by time and by count makes about 120 slots. Refunds can leave many more half empty. Of
# this many, some two neighbours can be joined and still keep within both sixtieths.
MAX_CAPACITY = 192

# A count stops here, since it has 32 bits. Only a forced hit can take it past the quota.
MAX_COUNT = 0xFFFFFFFF

_EXACT_BELOW = 4_000_000_000  # a period whose stamps fit in 32 bits as they are

# stamp and count of the newest slot, stamp of the oldest, end of the ban, total,
# latest quota, position and number of the closed slots
_HEADER = Struct("<qIqqIIBB")
_SLOT = Struct("<II")
_read, _pack = _HEADER.unpack_from, _HEADER.pack

# For an owner that writes a first hit itself: (now, cost, now, 0, cost, quota, 0, 0).
pack_header = _pack

HEADER_SIZE, SLOT_SIZE = _HEADER.size, _SLOT.size
EMPTY = bytes(HEADER_SIZE)

Buffer: TypeAlias = bytearray | mmap
Slot: TypeAlias = tuple[int, int]  # stamp, count


class NoRoom(Exception):
    """Nothing was written. Move the ring to a greater capacity with `resized`, and hit again."""


def hit(
    buffer: Buffer,
    at: int,
    capacity: int,
    now: int,
    window: Window,
    cost: int,
    peek: bool,
    force: bool = False,
) -> Verdict:
    """Charge the ring that starts at `at`, if the cost fits. A peek writes nothing.

    A forced hit is charged whatever the quota, and neither starts nor lifts a ban.
    """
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
        oldest, total, head, size = _drop_old(buffer, at, capacity, edge, period)

    wait = 0
    if banned and not force:
        lifted = not window.ban or quota > last_quota
        banned = 0 if lifted else min(banned, now + window.ban)
        wait = max(banned - now, 0)
    if force:
        cost, quota = min(cost, MAX_COUNT - total), last_quota if banned else quota
    elif total + cost > quota:
        if cost > quota:
            return total, NEVER, oldest - edge if total else 0, 0
        freed, excess = oldest, total + cost - quota
        if size and excess > 1:  # else the oldest slot frees enough
            freed = stamp
            for slot_stamp, slot_count in _closed(buffer, at, capacity, period, stamp, head, size):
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
        if now > stamp:  # else the hit joins the newest slot, also if the clock went back
            # Is the newest slot full, or was its last hit made before this sixtieth began?
            if count and (count * SLOTS >= quota or (now - stamp) * SLOTS > now * SLOTS % period):
                if size >= capacity:
                    if capacity < MAX_CAPACITY:
                        raise NoRoom
                    closed = _joined(
                        [*_closed(buffer, at, capacity, period, stamp, head, size)], period
                    )
                    _write_closed(buffer, at, closed, period)
                    oldest, head, size = closed[0][0], 0, len(closed)
                tick = period // _EXACT_BELOW + 1
                ticks = -(-stamp // tick)
                end = at + HEADER_SIZE + (head + size) % capacity * SLOT_SIZE
                _SLOT.pack_into(buffer, end, ticks & 0xFFFFFFFF, count)
                if not size:
                    oldest = ticks * tick
                count, size = 0, size + 1
            stamp = now
        if not size:
            oldest = stamp
        count += cost
        total += cost
        booked = stamp
        if banned and not force:
            banned = 0  # kept until now, so that no retry could start a second ban
    if not peek:
        buffer[at : at + HEADER_SIZE] = _pack(
            stamp, count, oldest, banned, total, quota, head, size
        )
    return total, wait, oldest - edge if total else 0, booked


def refund(
    buffer: Buffer, at: int, capacity: int, now: int, period: int, booked: int, cost: int
) -> None:
    """Take a charge out of its slot, unless it has left the window.

    That lifts a ban too, since the charge helped to start it.
    """
    stamp, count, oldest, _, total, quota, head, size = _read(buffer, at)
    if not now - period < booked <= stamp:
        return
    # The charge is in the oldest slot stamped no earlier. Most are recent, so go backwards.
    tick = period // _EXACT_BELOW + 1
    top, place, its_stamp, its_count, its_at = -(-stamp // tick), size, stamp, count, 0
    while place and capacity:
        slot_at = at + HEADER_SIZE + (head + place - 1) % capacity * SLOT_SIZE
        ticks, hits = _SLOT.unpack_from(buffer, slot_at)
        when = (top - (top - ticks & 0xFFFFFFFF)) * tick
        if when < booked:
            break
        place, its_stamp, its_count, its_at = place - 1, when, hits, slot_at
    if cost > its_count:
        cost = its_count
    # A slot of a later sixtieth is not the charge's: the counter has been reset since.
    if not cost or (its_stamp - tick + 1) * SLOTS // period > booked * SLOTS // period:
        return
    if place == size:
        count -= cost
    elif cost < its_count:
        _SLOT.pack_into(buffer, its_at, its_stamp // tick & 0xFFFFFFFF, its_count - cost)
    else:
        closed = [*_closed(buffer, at, capacity, period, stamp, head, size)]
        del closed[place : place + 1]
        _write_closed(buffer, at, closed, period)
        oldest, head, size = closed[0][0] if closed else stamp, 0, len(closed)
    total = total - cost if total - cost > count else count
    buffer[at : at + HEADER_SIZE] = _pack(stamp, count, oldest, 0, total, quota, head, size)


def resized(buffer: Buffer, at: int, capacity: int, period: int, new_capacity: int) -> bytearray:
    """A copy of the ring with another capacity, which must hold its closed slots."""
    stamp, count, oldest, banned, total, quota, head, size = _read(buffer, at)
    copy = bytearray(HEADER_SIZE + new_capacity * SLOT_SIZE)
    _HEADER.pack_into(copy, 0, stamp, count, oldest, banned, total, quota, 0, size)
    _write_closed(copy, 0, [*_closed(buffer, at, capacity, period, stamp, head, size)], period)
    return copy


def capacity_of(alone: bytearray) -> int:
    """For a ring that has a bytearray to itself. A new one is `bytearray(EMPTY)`."""
    return (len(alone) - HEADER_SIZE) // SLOT_SIZE


def hit_alone(
    alone: bytearray, now: int, window: Window, cost: int, peek: bool, force: bool = False
) -> Verdict:
    """`hit`, for a ring that has a bytearray to itself, which grows as needed."""
    capacity = (len(alone) - HEADER_SIZE) // SLOT_SIZE
    try:
        return hit(alone, 0, capacity, now, window, cost, peek, force)
    except NoRoom:
        alone[:] = resized(alone, 0, capacity, window.period, min(capacity * 4 or 3, MAX_CAPACITY))
        return hit_alone(alone, now, window, cost, peek, force)


def book_alone(alone: bytearray, now: int, window: Window, cost: int, stamp: int) -> int:
    """`Store.book`, for a ring that has a bytearray to itself."""
    if stamp:
        refund(alone, 0, capacity_of(alone), now, window.period, stamp, cost)
    return hit_alone(alone, now, window, cost, False, True)[3]


def slots(buffer: Buffer, at: int, capacity: int, now: int, period: int) -> list[tuple[int, int]]:
    """(time until it leaves, count) for each live slot, oldest first."""
    stamp, count, _, _, _, _, head, size = _read(buffer, at)
    every = [*_closed(buffer, at, capacity, period, stamp, head, size), (stamp, count)]
    return [(when + period - now, hits) for when, hits in every if hits and when + period > now]


def combined(rings: Sequence[bytearray], period: int) -> bytearray:
    """One ring with all the hits and the longest ban of these, and the first one's quota."""
    tick = _tick(period)
    every = sorted(
        (leaves - period, count)
        for each in rings
        for leaves, count in slots(each, 0, capacity_of(each), 0, period)
    )
    stamp, count = every.pop() if every else (0, 0)
    closed = [(-(-when // tick) * tick, hits) for when, hits in every]
    while len(closed) > MAX_CAPACITY:
        closed = _joined(closed, period)
    oldest, total = closed[0][0] if closed else stamp, count + sum(hits for _, hits in closed)
    banned, quota = max(_read(each)[3] for each in rings), _read(rings[0])[5]
    result = bytearray(
        _pack(stamp, count, oldest, banned, min(total, MAX_COUNT), quota, 0, len(closed))
    )
    _write_closed(result, 0, closed, period)
    return result


def terms(buffer: Buffer, at: int) -> tuple[int, int]:
    """The quota at the latest hit, and the end of the ban."""
    _, _, _, banned, _, quota, _, _ = _read(buffer, at)
    return quota, banned


def expires(buffer: Buffer, at: int, period: int) -> int:
    """When the ring will hold no hit and no ban."""
    stamp, _, _, banned, _, _, _, _ = _read(buffer, at)
    return int(max(stamp + period, banned))


def _drop_old(
    buffer: Buffer, at: int, capacity: int, edge: int, period: int
) -> tuple[int, int, int, int]:
    """Oldest stamp, total, head and size, without the closed slots that have left."""
    stamp, count, _, _, total, _, head, size = _read(buffer, at)
    for slot_stamp, slot_count in _closed(buffer, at, capacity, period, stamp, head, size):
        if slot_stamp > edge:
            if head >= capacity:  # once a lap, recount: this repairs a torn header
                closed = _closed(buffer, at, capacity, period, stamp, head, size)
                total = count + sum(hits for _, hits in closed)
            return slot_stamp, max(total, count), head % capacity, size
        total -= slot_count
        head += 1
        size -= 1
    return stamp, count, 0, 0


def _closed(
    buffer: Buffer, at: int, capacity: int, period: int, newest: int, head: int, size: int
) -> Iterator[Slot]:
    """The closed slots, oldest first."""
    tick = _tick(period)
    top, at = -(-newest // tick), at + HEADER_SIZE
    for position in range(head, head + min(size, capacity)):
        ticks, count = _SLOT.unpack_from(buffer, at + position % capacity * SLOT_SIZE)
        yield (top - (top - ticks & 0xFFFFFFFF)) * tick, count


def _write_closed(buffer: Buffer, at: int, closed: Sequence[Slot], period: int) -> None:
    tick, start = _tick(period), at + HEADER_SIZE
    packed = b"".join(_SLOT.pack(stamp // tick & 0xFFFFFFFF, count) for stamp, count in closed)
    buffer[start : start + len(packed)] = packed


def _joined(closed: list[Slot], period: int) -> list[Slot]:
    """One slot fewer: the first of the smallest pairs of neighbours within one sixtieth."""

    def harm(place: int) -> tuple[bool, int]:
        (first, first_count), (second, second_count) = closed[place : place + 2]
        return _number(first, period) != _number(second, period), first_count + second_count

    place = min(range(len(closed) - 1), key=harm)
    hits = min(harm(place)[1], MAX_COUNT)
    return [*closed[:place], (closed[place + 1][0], hits), *closed[place + 2 :]]


def _number(stamp: int, period: int) -> int:
    """Which sixtieth of a period it is in, counted from the epoch."""
    return stamp * SLOTS // period


def _tick(period: int) -> int:
    return period // _EXACT_BELOW + 1
