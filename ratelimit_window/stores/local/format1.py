"""Reading a table of format 1, to take its counters over.

header | fingerprints | expiries | limit names | records
"""

import contextlib
import os
from collections.abc import Iterator
from struct import Struct
from zlib import crc32

from ...core import clock, ring
from ..base import StoreError
from .layout import Saved
from .locks import TRY_LOCK, UNLOCK, flock, wait_for_flock

FILE = "counters-v1"

_HEADER = Struct("<8sII48x")  # magic, version, buckets of 32 records
_NAMES, _NAME_SIZE = 4096, 100
# checksum of the limit's name, period in seconds, client, ring
_RECORD = Struct(f"<II68s{ring.HEADER_SIZE + 60 * ring.SLOT_SIZE}s")


def read(folder: int, timeout: float) -> bytes:
    with open(os.open(FILE, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
        with contextlib.suppress(StoreError):  # a frozen worker writes nothing either
            wait_for_flock(file.fileno(), TRY_LOCK, timeout)
        try:
            return file.read()
        finally:
            flock(file.fileno(), UNLOCK)


def saved(table: bytes) -> Iterator[Saved]:
    magic, version, buckets = _HEADER.unpack(table[: _HEADER.size].ljust(_HEADER.size))
    places, now = buckets * 32, clock.now()
    names_at = _HEADER.size + places * 16
    records_at = names_at + _NAMES * _NAME_SIZE
    if (magic, version, len(table)) != (b"rlwindow", 1, records_at + places * _RECORD.size):
        return
    every = (table[at : at + _NAME_SIZE] for at in range(names_at, records_at, _NAME_SIZE))
    names = {
        crc32(name): name.decode(errors="replace") for name in (n.rstrip(b"\0") for n in every)
    }
    for place, expiry in enumerate(memoryview(table)[names_at - places * 8 : names_at].cast("Q")):
        if expiry >> 8 > now:
            checksum, seconds, label, data = _RECORD.unpack_from(
                table, records_at + place * _RECORD.size
            )
            if seconds and checksum in names:
                client = label.rstrip(b"\0").decode(errors="replace")
                yield Saved(
                    f"{names[checksum]}:{seconds}:", client, seconds * 1000, bytearray(data)
                )
