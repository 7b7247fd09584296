"""The cache store on memcached, or any cache whose `incr` is atomic.

A hit adds to its slot first and reads the others afterwards, so of two racing hits at least
one sees the other; a hit that does not fit is taken back.

Of several memcached servers, one holds all of a counter's slots, and the first the index and
the documents.
"""

import re
import time
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any, TypeAlias
from zlib import crc32

from django.conf import settings

from ...core import clock
from ...core.windows import Charge, Refund, Verdict, Window
from ..base import INTERNAL, PROBE, Counter, Status, Store, StoreOptions, is_site_wide
from .backends import Alias
from .connections import Connection, Increment
from .index import Index
from .servers import Pool, Servers
from .slots import Slots, judge

VERSION = 1

_REFRESH_EVERY = 10  # seconds between looks at a cluster's list of nodes

# (position among the caller's charges, charge, its keys)
_Placed: TypeAlias = tuple[int, Charge, Slots]


class CacheStore(Store):
    def __init__(self, options: StoreOptions) -> None:
        super().__init__(options)
        self._prefix = f"rlw{VERSION}{options.namespace}:"
        self._alias = Alias(options)
        self._servers = self._internal = Servers(self._alias)
        if self._alias.has_key_function:  # background threads have no tenant to give it
            self._internal = Servers(Alias(options, default_keys=True))
        self._index = Index(self._internal, self._prefix)
        self.pins_tenants = self._alias.has_key_function
        self._latest = 0
        self._refreshed = time.monotonic()

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        verdicts: list[Verdict] = [(0, 0, 0, 0)] * len(charges)
        now = clock.now()
        for pool, share in self._by_server(charges, now).items():
            increments: list[Increment] = []
            keys: list[str] = []
            for _, (window, _, cost), slots in share:
                keys += [*slots.keys, slots.ban] if window.ban else slots.keys
                if _adds(window, cost, peek):
                    # This is `_seconds`, without the cost of a call.
                    increments.append((slots.current, cost, (slots.leaves - now) // 1000 + 2))
                    keys.remove(slots.current)
            with pool.borrow() as connection:
                found = connection.exchange(increments, keys)
                for position, charge, slots in share:
                    verdicts[position] = self._verdict(connection, charge, slots, found, now, peek)
        return self.all_or_nothing(charges, verdicts) if len(charges) > 1 else verdicts

    def refund(self, refunds: Sequence[Refund]) -> None:
        for (window, client, cost), stamp in refunds:
            pool, slots = self._place(window, client, stamp)
            with pool.borrow() as connection:
                if connection.decrement(slots.current, cost) and window.ban:
                    connection.delete_many([slots.ban])

    def book(self, entries: Sequence[Refund]) -> list[int]:
        """A charge that moves is added first, so that the count is never too low."""
        now, stamps = clock.now(), []
        for (window, client, cost), stamp in entries:
            pool, slots = self._place(window, client, self._steady(now))
            life = _seconds(slots.leaves - now)
            with pool.borrow() as connection:
                found = connection.exchange([(slots.current, cost, life)], [])
            if found[slots.current] == cost:  # the first in its slot
                self._enter(window, client, _listed_for(window))
            if stamp:
                self.refund([((window, client, cost), stamp)])
            stamps.append(slots.leaves - window.period - 1)
        return stamps

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        for window, client in counters:
            pool, slots = self._place(window, client, self._steady(clock.now()))
            with pool.borrow() as connection:
                connection.delete_many([*slots.keys, slots.ban])

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        now = clock.now()
        pool, slots = self._place(window, client, self._steady(now))
        with pool.borrow() as connection:
            return slots.live(connection.exchange([], slots.keys), now)

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        self._index.write()
        for entries in self._index.read(self.tenant()):
            charges = [
                (Window(limit, quota, period), client, 1)
                for limit, quota, period, client in entries
                if name in (None, limit)
            ]
            yield list(self._counters(charges))

    def save_document(self, name: str, text: str, life: int) -> None:
        with self._internal.pools()[0].borrow() as connection:
            connection.set_many({self._prefix + name: text}, _seconds(life))

    def load_documents(self, names: Sequence[str]) -> list[str | None]:
        keys = [self._prefix + name for name in names]
        with self._internal.pools()[0].borrow() as connection:
            found = connection.exchange([], keys)
        return [str(found[key]) if key in found else None for key in keys]

    def status(self) -> Status:
        alias = settings.CACHES[self.options.cache]
        kind = "memcached" if self._alias.is_memcached else "cache"
        location = str(alias.get("LOCATION") or self.options.cache)
        return Status(kind, re.sub(r"(?<=//).*@|\?.*", "", location), self.problem())  # no password

    def tenant(self) -> str:
        try:
            return self._alias.make_key(self._prefix) if self._alias.has_key_function else ""
        except Exception:  # the hit that follows fails in the same way, and reports it
            return ""

    def probe(self) -> None:
        self._refresh()
        _, slots = self._place(*PROBE[:2], clock.now())
        for pool in self._internal.pools():
            with pool.borrow() as connection:
                connection.exchange([(slots.current, 1, 2)], [slots.ban])

    def flush(self) -> None:
        if time.monotonic() - self._refreshed >= _REFRESH_EVERY:
            self._refresh()
        self._index.write()

    def close(self) -> None:
        self._servers.close()
        self._internal.close()

    def _verdict(
        self,
        connection: Connection,
        charge: Charge,
        slots: Slots,
        found: dict[str, Any],
        now: int,
        peek: bool,
    ) -> Verdict:
        """Let a charge stand or take it back, and start, shorten or lift the counter's ban."""
        window, client, cost = charge
        added = _adds(window, cost, peek)
        if added:
            found[slots.current] -= cost
        banned = slots.banned_until(found, window.quota)
        if banned > now + window.ban:  # the ban has been made shorter
            banned = now + window.ban if peek else self._ban(connection, charge, slots, now)
        live = slots.live(found, now)
        used, wait, reset = judge(live, window, cost, banned - now)
        if added and not wait:
            if slots.ban in found:
                connection.delete_many([slots.ban])
            newest = now + live[-1][0] if live else 0
            if newest // window.period != slots.leaves // window.period:  # once in each period
                self._enter(window, client, _listed_for(window))
            return used + cost, 0, reset or slots.leaves - now, slots.leaves - window.period - 1
        if added:
            connection.decrement(slots.current, cost)
        if wait > 0 and window.ban and not banned and not peek:
            wait = max(wait, self._ban(connection, charge, slots, now) - now)
        return used, wait, reset, 0

    def _ban(self, connection: Connection, charge: Charge, slots: Slots, now: int) -> int:
        """The key outlives the ban, so that no retry starts another while there is no room."""
        window, client, _ = charge
        until, life = now + window.ban, max(window.ban, window.period * 11 // 10)
        connection.set_many({slots.ban: (until, window.quota)}, _seconds(life))
        self._enter(window, client, window.ban)
        return until

    def _enter(self, window: Window, client: str, life: int) -> None:
        if not client.startswith(INTERNAL):
            self._index.add(self.tenant(), (window.name, window.quota, window.period, client), life)

    def _counters(self, charges: Sequence[Charge]) -> Iterator[Counter]:
        now = clock.now()
        for pool, share in self._by_server(charges, now).items():
            keys = [key for _, _, slots in share for key in (*slots.keys, slots.ban)]
            with pool.borrow() as connection:
                found = connection.exchange([], keys)
                for _, (window, client, cost), slots in share:
                    ban = slots.banned_until(found, window.quota) - now
                    used, wait, _ = judge(slots.live(found, now), window, cost, ban)
                    if used or wait > 0:
                        yield Counter(window.name, window.period, client, window.quota, used, wait)

    def _by_server(self, charges: Sequence[Charge], now: int) -> dict[Pool, list[_Placed]]:
        shares: dict[Pool, list[_Placed]] = {}
        latest = self._steady(now)
        for position, charge in enumerate(charges):
            pool, slots = self._place(charge[0], charge[1], latest)
            shares.setdefault(pool, []).append((position, charge, slots))
        return shares

    def _place(self, window: Window, client: str, when: int) -> tuple[Pool, Slots]:
        """Which server has the counter, and under which keys."""
        digest = blake2b((window.prefix + client).encode(), digest_size=12).digest()
        pools = (self._internal if is_site_wide(client) else self._servers).pools()
        slots = Slots(f"{self._prefix}{digest.hex()}/", window.period, when)
        return pools[crc32(digest) % len(pools)], slots

    def _steady(self, now: int) -> int:
        """A clock that steps back must not hide the slots that were filled before."""
        self._latest = latest = max(self._latest, now)
        return latest

    def _refresh(self) -> None:
        self._refreshed = time.monotonic()
        for servers in {self._servers, self._internal}:
            servers.refresh()


def _adds(window: Window, cost: int, peek: bool) -> bool:
    return not peek and 0 < cost <= window.quota


def _seconds(life: int) -> int:
    """Rounded up, and one more, since memcached may expire a key a second early."""
    return life // 1000 + 2


def _listed_for(window: Window) -> int:
    """An entry in the index stands for a period of hits, the last of which counts for another."""
    return window.period * 22 // 10
