"""The cache store on memcached, or any cache whose `incr` is atomic.

A period is cut into ten slots, each a number under its own key, and a slot counts until
one period after its end. A hit adds to its slot first and reads the others afterwards, so
of two racing hits at least one sees the other; a hit that does not fit is taken back.

These caches cannot list their keys. Each counter is therefore entered in a log of numbered
pages, once a period, and `scan` reads the log backwards.

Of several memcached servers, one holds all of a counter's slots, and the first the logs.
"""

import contextlib
import re
from collections import deque
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any
from zlib import crc32

from django.conf import settings
from django.core.cache.backends.base import BaseCache

from ...core import clock
from ...core.rates import MAX_SECONDS
from ...core.windows import NEVER, Charge, Refund, Verdict, Window
from ..base import INTERNAL, PROBE, Counter, Status, Store, StoreError, StoreOptions
from .backends import Pool, pools

VERSION = 1
SLOTS = 10

_MAX_REMEMBERED = 20_000
_PER_PAGE = 20  # entries of a log under one key
_PAGES_AT_ONCE = 20
_LOG_LIFE = 3 * MAX_SECONDS
_LOGS = range(_LOG_LIFE.bit_length() + 1)  # one for each order of magnitude of an entry's life


class CacheStore(Store):
    def __init__(self, options: StoreOptions) -> None:
        super().__init__(options)
        self._prefix = f"rlw{VERSION}{options.namespace}:"
        self._pools = pools(options)
        self._latest = 0
        self._unlogged: deque[tuple[int, object]] = deque(maxlen=_MAX_REMEMBERED)
        self._added: set[str] = set()  # slots that exist, most likely

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        verdicts = []
        for charge in charges:
            stem, pool = self._place(charge[0], charge[1])
            with pool.borrow() as cache:
                verdicts.append(self._hit(cache, stem, charge, peek))
        return self.all_or_nothing(charges, verdicts) if len(charges) > 1 else verdicts

    def refund(self, refunds: Sequence[Refund]) -> None:
        for (window, client, cost), stamp in refunds:
            stem, pool = self._place(window, client)
            with pool.borrow() as cache:
                if _take_back(cache, f"{stem}{_number(stamp, window)}", cost) and window.ban:
                    cache.delete(stem + "ban")

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        for window, client in counters:
            stem, pool = self._place(window, client)
            with pool.borrow() as cache:
                cache.delete_many([*self._slot_keys(stem, window), stem + "ban"])

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        stem, pool = self._place(window, client)
        keys = self._slot_keys(stem, window)
        with pool.borrow() as cache:
            return _live(keys, cache.get_many(keys), clock.now())

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        self.flush()
        with self._pools[0].borrow() as cache:
            lengths = cache.get_many([f"{self._prefix}log{log}/" for log in _LOGS])
        for log, length in lengths.items():
            for stop in range(length + 1, 0, -_PAGES_AT_ONCE):
                numbers = range(stop - 1, max(stop - 1 - _PAGES_AT_ONCE, 0), -1)
                with self._pools[0].borrow() as cache:
                    found = cache.get_many([f"{log}{number}" for number in numbers])
                entries = [each for n in numbers for each in found.get(f"{log}{n}", ())[::-1]]
                yield self._read([entry for entry in entries if name in (None, entry[0])])
                if not found:  # a log's entries expire in order, so the rest have too
                    break

    def status(self) -> Status:
        alias = settings.CACHES[self.options.cache]
        kind = "memcached" if "memcached" in alias["BACKEND"].lower() else "cache"
        location = str(alias.get("LOCATION") or self.options.cache)
        return Status(kind, re.sub(r"(?<=//).*@|\?.*", "", location), self.problem())  # no password

    def probe(self) -> None:
        for pool in self._pools:
            with pool.borrow() as cache:
                self._hit(cache, self._place(*PROBE[:2])[0], PROBE, False)

    def flush(self) -> None:
        by_log: dict[int, list[object]] = {}
        with contextlib.suppress(IndexError):  # until it is empty, whichever thread empties it
            while True:
                magnitude, entry = self._unlogged.popleft()
                by_log.setdefault(magnitude, []).append(entry)
        for magnitude, entries in by_log.items():
            log = f"{self._prefix}log{magnitude}/"
            pages = [entries[at : at + _PER_PAGE] for at in range(0, len(entries), _PER_PAGE)]
            with self._pools[0].borrow() as cache:
                first = _add(cache, log, len(pages), _LOG_LIFE) - len(pages) + 1
                numbered = {f"{log}{number}": page for number, page in enumerate(pages, first)}
                cache.set_many(numbered, 1 << magnitude)

    def close(self) -> None:
        for pool in self._pools:
            pool.close()

    def _hit(self, cache: BaseCache, stem: str, charge: Charge, peek: bool) -> Verdict:
        window, client, cost = charge
        now = clock.now()
        keys = self._slot_keys(stem, window)
        current = list(keys)[SLOTS]
        adding = not peek and 0 < cost <= window.quota
        if adding:
            life = (keys[current] - now) // 1000 + 2
            is_new = current not in self._added and cache.add(current, cost, life)
            count = cost if is_new else _add(cache, current, cost, life)
            if len(self._added) >= _MAX_REMEMBERED:
                self._added.clear()
            self._added.add(current)
        wanted = [key for key in keys if key != current or not adding]
        found = cache.get_many([*wanted, stem + "ban"] if window.ban else wanted)
        if adding:
            found[current] = count - cost

        banned = _banned_until(found.get(stem + "ban"), window)
        if banned > now + window.ban:  # the ban has been made shorter
            banned = now + window.ban if peek else self._ban(cache, stem, window, client)
        live = _live(keys, found, now)
        used, wait, reset = _judge(live, window.quota, cost, banned - now)
        if adding and not wait:
            if stem + "ban" in found:
                cache.delete(stem + "ban")
            lap = keys[current] // window.period
            if not any((now + leaves) // window.period == lap for leaves, _ in live):
                self._enter(window, client, window.period * 22 // 10)
            return used + cost, 0, reset or keys[current] - now, keys[current] - window.period - 1
        if adding:
            _take_back(cache, current, cost)
        if wait > 0 and window.ban and not banned and not peek:
            wait = max(wait, self._ban(cache, stem, window, client) - now)
        return used, wait, reset, 0

    def _ban(self, cache: BaseCache, stem: str, window: Window, client: str) -> int:
        """The key outlives the ban, so that no retry starts another while there is no room."""
        until, life = clock.now() + window.ban, max(window.ban, window.period * 11 // 10)
        cache.set(stem + "ban", (until, window.quota), life // 1000 + 2)
        self._enter(window, client, window.ban)
        return until

    def _slot_keys(self, stem: str, window: Window) -> dict[str, int]:
        """When each slot leaves. The last lies ahead: a racing hit may be in it already."""
        # A clock that steps back must not hide the slots that were filled before.
        self._latest = latest = max(self._latest, clock.now())
        current = _number(latest, window)
        width = window.period // SLOTS
        return {
            f"{stem}{number}": (number + 1) * width + window.period
            for number in range(current - SLOTS, current + 2)
        }

    def _place(self, window: Window, client: str) -> tuple[str, Pool]:
        """How the counter's keys start, and which server has them."""
        digest = blake2b((window.prefix + client).encode(), digest_size=12).digest()
        return f"{self._prefix}{digest.hex()}/", self._pools[crc32(digest) % len(self._pools)]

    def _enter(self, window: Window, client: str, life: int) -> None:
        if not client.startswith(INTERNAL):
            magnitude = (life // 1000 + 2).bit_length()
            self._unlogged.append((magnitude, (window.name, window.quota, window.period, client)))

    def _read(self, entries: list[Any]) -> list[Counter]:
        now, wanted = clock.now(), []
        shares: dict[Pool, list[str]] = {}
        for name, quota, period, client in entries:
            window = Window(name, quota, period)
            stem, pool = self._place(window, client)
            ban, keys = stem + "ban", self._slot_keys(stem, window)
            wanted.append((window, client, ban, keys))
            shares.setdefault(pool, []).extend([ban, *keys])
        found: dict[str, Any] = {}
        for pool, share in shares.items():
            with pool.borrow() as cache:
                found |= cache.get_many(share)
        counters = []
        for window, client, ban, keys in wanted:
            live = _live(keys, found, now)
            used, wait, _ = _judge(
                live, window.quota, 1, _banned_until(found.get(ban), window) - now
            )
            if used or wait > 0:
                counters.append(
                    Counter(window.name, window.period, client, window.quota, used, wait)
                )
        return counters


def _number(stamp: int, window: Window) -> int:
    return stamp * SLOTS // window.period


def _live(keys: dict[str, int], found: dict[str, int], now: int) -> list[tuple[int, int]]:
    return [(leaves - now, found[key]) for key, leaves in keys.items() if found.get(key, 0) > 0]


def _banned_until(ban: tuple[int, int] | None, window: Window) -> int:
    return ban[0] if ban and window.quota <= ban[1] else 0


def _judge(live: list[tuple[int, int]], quota: int, cost: int, ban: int) -> tuple[int, int, int]:
    """(used, wait, reset)"""
    used = sum([count for _, count in live])
    wait, excess = max(ban, 0), used + cost - quota
    for leaves, count in live:
        if excess > 0:
            wait, excess = max(wait, leaves), excess - count
    return used, NEVER if cost > quota else wait, live[0][0] if live else 0


def _add(cache: BaseCache, key: str, amount: int, life: int) -> int:
    for _ in range(3):
        try:
            count = cache.incr(key, amount)
        except ValueError:
            if cache.add(key, amount, life):
                return amount
        else:
            if count:  # a back end that hides its errors answers None or False
                return count
    raise StoreError("it keeps nothing")


def _take_back(cache: BaseCache, key: str, amount: int) -> bool:
    with contextlib.suppress(ValueError):  # the slot has left, or was reset
        cache.decr(key, amount)
        return True
    return False
