"""The cache store on memcached, or any cache whose `incr` is atomic.

A period is cut into ten slots, each a number under its own key, and a slot counts until
one period after its end. A hit adds to its slot first and reads the others afterwards, so
of two racing hits at least one sees the other; a hit that does not fit is taken back.

These caches cannot list their keys. Each counter is therefore entered in a numbered log,
once a period, and `scan` reads the log backwards.
"""

import contextlib
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

from django.conf import settings
from django.core.cache.backends.base import BaseCache

from ..core import clock
from ..core.rates import MAX_SECONDS
from ..core.windows import NEVER, Charge, Refund, Verdict, Window
from .base import INTERNAL, Counter, Status, Store, StoreError, StoreOptions
from .cache_backends import connect

VERSION = 1
SLOTS = 10

_MAX_IDLE = 32
_TRUSTED_IDLE = 1.0  # seconds
_MAX_REMEMBERED = 20_000
_SCAN_BATCH = 200
_LOG_LIFE = 3 * MAX_SECONDS
_LOGS = range(_LOG_LIFE.bit_length() + 1)  # one for each order of magnitude of an entry's life


class CacheStore(Store):
    def __init__(self, options: StoreOptions) -> None:
        super().__init__(options)
        self._prefix = f"rlw{VERSION}{options.namespace}:"
        self._idle: list[tuple[BaseCache, float]] = []
        self._latest = 0
        self._unlogged: deque[tuple[int, object]] = deque(maxlen=_MAX_REMEMBERED)
        self._added: set[str] = set()  # slots that exist, most likely

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        with self._cache() as cache:
            verdicts = [self._hit(cache, charge, peek) for charge in charges]
        return self.all_or_nothing(charges, verdicts) if len(charges) > 1 else verdicts

    def refund(self, refunds: Sequence[Refund]) -> None:
        with self._cache() as cache:
            for (window, client, cost), stamp in refunds:
                _take_back(cache, f"{self._stem(window, client)}{_number(stamp, window)}", cost)

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        with self._cache() as cache:
            for window, client in counters:
                stem = self._stem(window, client)
                cache.delete_many([*self._slot_keys(stem, window), stem + "ban"])

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        keys = self._slot_keys(self._stem(window, client), window)
        with self._cache() as cache:
            return _live(keys, cache.get_many(keys), clock.now())

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        self.flush()
        with self._cache() as cache:
            lengths = cache.get_many([f"{self._prefix}log{log}/" for log in _LOGS])
        for log, length in lengths.items():
            for stop in range(length + 1, 0, -_SCAN_BATCH):
                numbers = range(stop - 1, max(stop - 1 - _SCAN_BATCH, 0), -1)
                with self._cache() as cache:
                    found = cache.get_many([f"{log}{number}" for number in numbers])
                    entries = [found[key] for n in numbers if (key := f"{log}{n}") in found]
                    counters = self._read(cache, [e for e in entries if name in (None, e[0])])
                yield counters
                if not found:  # a log's entries expire in order, so the rest have too
                    break

    def status(self) -> Status:
        alias = settings.CACHES[self.options.cache]
        kind = "memcached" if "memcached" in alias["BACKEND"].lower() else "cache"
        location = str(alias.get("LOCATION") or self.options.cache)
        return Status(kind, re.sub(r"(?<=//).*@|\?.*", "", location), self.problem())  # no password

    def flush(self) -> None:
        by_log: dict[int, list[object]] = {}
        with contextlib.suppress(IndexError):  # until it is empty, whichever thread empties it
            while True:
                magnitude, entry = self._unlogged.popleft()
                by_log.setdefault(magnitude, []).append(entry)
        for magnitude, entries in by_log.items():
            log = f"{self._prefix}log{magnitude}/"
            with self._cache() as cache:
                last = _add(cache, log, len(entries), _LOG_LIFE)
                numbered = {
                    f"{log}{last - back}": entry for back, entry in enumerate(entries[::-1])
                }
                cache.set_many(numbered, 1 << magnitude)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for cache, _ in idle:
            cache.close()

    def _hit(self, cache: BaseCache, charge: Charge, peek: bool) -> Verdict:
        window, client, cost = charge
        stem = self._stem(window, client)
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

    def _stem(self, window: Window, client: str) -> str:
        digest = blake2b((window.prefix + client).encode(), digest_size=12).hexdigest()
        return f"{self._prefix}{digest}/"

    def _enter(self, window: Window, client: str, life: int) -> None:
        if not client.startswith(INTERNAL):
            magnitude = (life // 1000 + 2).bit_length()
            self._unlogged.append((magnitude, (window.name, window.quota, window.period, client)))

    def _read(self, cache: BaseCache, entries: list[Any]) -> list[Counter]:
        now, wanted = clock.now(), []
        for name, quota, period, client in entries:
            window = Window(name, quota, period)
            stem = self._stem(window, client)
            wanted.append((window, client, stem + "ban", self._slot_keys(stem, window)))
        found = cache.get_many([key for _, _, ban, keys in wanted for key in (ban, *keys)])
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

    @contextlib.contextmanager
    def _cache(self) -> Iterator[BaseCache]:
        """A back end of our own: Django's would reconnect at each request, with no timeout."""
        try:
            cache, since = self._idle.pop()
            if time.monotonic() - since > _TRUSTED_IDLE:
                cache.close()  # it reconnects; the server may have closed it, which is no outage
        except IndexError:
            cache = connect(self.options)
        try:
            yield cache
        except Exception as error:  # each cache's driver has errors of its own
            cache.close()
            self.close()
            raise StoreError(f"Cache {self.options.cache!r}: {error!r}") from error
        if len(self._idle) < _MAX_IDLE:
            self._idle.append((cache, time.monotonic()))
        else:
            cache.close()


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


def _take_back(cache: BaseCache, key: str, amount: int) -> None:
    with contextlib.suppress(ValueError):  # the slot has left, or was reset
        cache.decr(key, amount)
