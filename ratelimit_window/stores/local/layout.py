"""The format of the local store's table.

    header | fingerprints | worths | limit names | records

A way is a place for one counter: a fingerprint of its key, a worth (expiry << 8 | rank),
and a record, which is a label and a ring.
"""

import secrets
from struct import Struct
from zlib import crc32

from ...core import clock, ring
from ...core.windows import Window
from ..base import INTERNAL, Counter

VERSION = 1
MAGIC = b"rlwindow"
WAYS = 32

HEADER = Struct("<8sII16s")  # magic, version, buckets, salt
DROPPED = Struct("<Q")  # follows the header
INDEX_AT = 64

NAMES, NAME_SIZE = 4096, 100
LABEL = Struct("<II68s")  # checksum of the limit's name, period in seconds, client
NEW_RECORD = Struct(f"{LABEL.format}{len(ring.EMPTY)}x")
RECORD = LABEL.size + ring.HEADER_SIZE + ring.MAX_CAPACITY * ring.SLOT_SIZE


def buckets_for(counters: int) -> int:
    return counters * 10 // 295 + 1


def size_of(buckets: int) -> int:
    return INDEX_AT + NAMES * NAME_SIZE + buckets * WAYS * (16 + RECORD)


def new_header(buckets: int, salt: bytes | None = None) -> bytes:
    return HEADER.pack(MAGIC, VERSION, buckets, salt or secrets.token_bytes(16))


def counters(
    worths: list[int], records: bytearray, names: dict[int, str], only: str | None
) -> list[Counter]:
    """The live counters in what `Table.copy` gave."""
    now = clock.now()
    wanted = None if only is None else crc32(only.encode())
    windows: dict[tuple[int, int, int, int], Window] = {}
    found = []
    for way, worth in enumerate(worths):
        if worth >> 8 <= now:
            continue
        checksum, seconds, label = LABEL.unpack_from(records, way * RECORD)
        client = label.rstrip(b"\0").decode(errors="replace")
        if wanted not in (None, checksum) or client.startswith(INTERNAL) or not seconds:
            continue
        at = way * RECORD + LABEL.size
        quota, banned = ring.terms(records, at)
        terms = checksum, quota, seconds * 1000, max(banned - now, 0)
        window = windows.get(terms) or windows.setdefault(
            terms, Window(only or names.get(checksum, f"{checksum:08x}"), *terms[1:])
        )
        used, wait, _, _ = ring.hit(records, at, ring.MAX_CAPACITY, now, window, 1, True)
        if used or wait:
            found.append(Counter(window.name, window.period, client, quota, used, wait))
    return found
