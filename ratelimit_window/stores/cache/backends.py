"""Back ends for a cache alias, set up for counting: short timeouts and no hidden errors.

They are ours, since Django's would reconnect at each request. Each speaks to one memcached
server: given several, a driver spreads a counter over them and reads a dead one as empty.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.cache import BaseCache
from django.core.cache.backends.memcached import BaseMemcachedCache, PyLibMCCache, PyMemcacheCache
from django.utils.module_loading import import_string

from ..base import StoreError, StoreOptions

_MAX_IDLE = 32
_TRUSTED_IDLE = 1.0  # seconds; after that the server may have hung up, which is no outage

# Dropping one of pylibmc's in a forked child would hang up on the parent too.
_inherited: list[object] = []


class Pool:
    """The back ends for one server. A thread borrows one at a time."""

    def __init__(self, options: StoreOptions, location: object) -> None:
        self._options = options
        self._location = location
        self._process = os.getpid()
        self._idle: list[tuple[BaseCache, float]] = []

    @contextlib.contextmanager
    def borrow(self) -> Iterator[BaseCache]:
        cache = self._take() or self._connect()
        try:
            yield cache
        except Exception as error:  # each cache's driver has errors of its own
            cache.close()
            self.close()
            raise StoreError(f"Cache {self._options.cache!r}: {error!r}") from error
        if len(self._idle) < _MAX_IDLE:
            self._idle.append((cache, time.monotonic()))
        else:
            cache.close()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        if os.getpid() != self._process:
            _inherited.extend(idle)
        for cache, _ in idle:
            cache.close()

    def _take(self) -> BaseCache | None:
        try:
            cache, since = self._idle.pop()
        except IndexError:
            return None
        if time.monotonic() - since <= _TRUSTED_IDLE:
            return cache
        cache.close()  # pylibmc ignores this, and lets go of its socket only when dropped
        return None

    def _connect(self) -> BaseCache:
        params: dict[str, Any] = dict(settings.CACHES[self._options.cache])
        own = params["OPTIONS"] = dict(params.get("OPTIONS") or {})
        backend, timeout = import_string(params.pop("BACKEND")), self._options.timeout
        params.pop("LOCATION", None)
        if issubclass(backend, PyMemcacheCache):
            own |= {"connect_timeout": timeout, "timeout": timeout, "no_delay": True}
            own |= {"ignore_exc": False, "use_pooling": False}
        elif issubclass(backend, PyLibMCCache):
            micro = int(timeout * 1_000_000)
            timeouts = {"connect_timeout": micro // 1000, "send_timeout": micro}
            timeouts |= {"receive_timeout": micro, "_poll_timeout": micro // 1000}
            own["behaviors"] = own.get("behaviors", {}) | timeouts
        cache = backend(self._location, params)
        # Our keys are short and plain, and checking a dozen of them takes as long as a round trip.
        cache.validate_key = lambda key: None
        if issubclass(backend, PyMemcacheCache):
            [cache._cache] = cache._cache.clients.values()  # there is no server to choose
        return cache  # type: ignore[no-any-return]


def pools(options: StoreOptions) -> list[Pool]:
    """In the same order on every host."""
    alias: dict[str, Any] = settings.CACHES[options.cache]
    location = alias.get("LOCATION", "")
    if not issubclass(import_string(alias["BACKEND"]), BaseMemcachedCache):
        return [Pool(options, location)]
    servers = re.split("[;,]", location) if isinstance(location, str) else location
    return [Pool(options, [server]) for server in sorted(servers, key=str)]
