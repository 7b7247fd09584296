"""Which counters exist, for caches that cannot list their keys.

Each counter is entered once a period in a log of numbered pages, which is read backwards.
A tenant has logs of its own. The tenant is part of their names, because the thread that
writes them has none.
"""

import contextlib
from collections import deque
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, TypeAlias

from ...core.rates import MAX_SECONDS
from .servers import Servers

# (name, quota, period, client)
Entry: TypeAlias = tuple[str, int, int, str]

_MAX_UNWRITTEN = 20_000
_PER_PAGE = 20  # entries under one key
_PAGES_AT_ONCE = 20
_LOG_LIFE = 3 * MAX_SECONDS
_MAGNITUDES = range(_LOG_LIFE.bit_length() + 1)  # of an entry's life; there is a log for each


class Index:
    def __init__(self, servers: Servers, prefix: str) -> None:
        self._servers = servers
        self._prefix = prefix
        self._unwritten: deque[tuple[str, int, Entry]] = deque(maxlen=_MAX_UNWRITTEN)

    def add(self, tenant: str, entry: Entry, life: int) -> None:
        self._unwritten.append((tenant, (life // 1000 + 2).bit_length(), entry))

    def write(self) -> None:
        by_log: dict[tuple[str, int], list[Entry]] = {}
        with contextlib.suppress(IndexError):  # until it is empty, whichever thread empties it
            while True:
                tenant, magnitude, entry = self._unwritten.popleft()
                by_log.setdefault((tenant, magnitude), []).append(entry)
        for (tenant, magnitude), entries in by_log.items():
            log = self._log(tenant, magnitude)
            pages = [entries[at : at + _PER_PAGE] for at in range(0, len(entries), _PER_PAGE)]
            with self._servers.pools()[0].borrow() as connection:
                length = connection.exchange([(log, len(pages), _LOG_LIFE)], [])[log]
                numbered = enumerate(pages, length - len(pages) + 1)
                connection.set_many({f"{log}{n}": page for n, page in numbered}, 1 << magnitude)

    def read(self, tenant: str) -> Iterator[list[Entry]]:
        """The newest first. An entry may come twice, and may outlive its counter."""
        pool = self._servers.pools()[0]
        with pool.borrow() as connection:
            lengths = connection.exchange([], [self._log(tenant, each) for each in _MAGNITUDES])
        for log, length in lengths.items():
            for last in range(length, 0, -_PAGES_AT_ONCE):
                keys = [f"{log}{n}" for n in range(last, max(last - _PAGES_AT_ONCE, 0), -1)]
                with pool.borrow() as connection:
                    pages = connection.exchange([], keys)
                    entries = [_entry(each) for key in keys for each in pages.get(key, ())[::-1]]
                if not entries:  # a log's entries expire in order, so the rest have too
                    break
                yield entries

    def _log(self, tenant: str, magnitude: int) -> str:
        digest = tenant and blake2b(ascii(tenant).encode(), digest_size=12).hexdigest()
        return f"{self._prefix}{digest}log{magnitude}/"


def _entry(stored: Any) -> Entry:
    """The alias's serializer may give back a list, or something of no use."""
    name, quota, period, client = stored
    return name, quota, period, client
