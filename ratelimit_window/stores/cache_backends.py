"""A back end for a cache alias, set up for counting: short timeouts and no hidden errors."""

from typing import Any
from zlib import crc32

from django.conf import settings
from django.core.cache import BaseCache
from django.core.cache.backends.memcached import PyLibMCCache, PyMemcacheCache
from django.utils.module_loading import import_string

from .base import StoreOptions


class _ByCounter:
    """Chooses pymemcache's server: one for all of a counter's slots, and with a quick hash."""

    def __init__(self) -> None:
        self.nodes: list[str] = []

    def add_node(self, node: str) -> None:
        self.nodes = sorted({*self.nodes, node})

    def remove_node(self, node: str) -> None:
        """A dead server is an outage; its counters must not start afresh on another."""

    def get_node(self, key: str) -> str:
        return self.nodes[crc32(key.rpartition("/")[0].encode()) % len(self.nodes)]


def connect(options: StoreOptions) -> BaseCache:
    params: dict[str, Any] = dict(settings.CACHES[options.cache])
    own = params["OPTIONS"] = dict(params.get("OPTIONS") or {})
    backend = import_string(params.pop("BACKEND"))
    if issubclass(backend, PyMemcacheCache):
        own |= {"connect_timeout": options.timeout, "timeout": options.timeout, "no_delay": True}
        own |= {"ignore_exc": False, "use_pooling": False, "hasher": _ByCounter}
    elif issubclass(backend, PyLibMCCache):
        micro = int(options.timeout * 1_000_000)
        timeouts = {"connect_timeout": micro // 1000, "send_timeout": micro}
        timeouts |= {"receive_timeout": micro, "_poll_timeout": micro // 1000}
        own["behaviors"] = own.get("behaviors", {}) | timeouts
    cache = backend(params.pop("LOCATION", ""), params)
    # Our keys are short and plain, and checking a dozen of them takes as long as a round trip.
    cache.validate_key = lambda key: None
    if issubclass(backend, PyMemcacheCache) and len(servers := cache._cache.clients) == 1:
        [only] = servers.values()
        cache._cache.get_multi = only.get_many  # no need to choose a server for each key
    return cache  # type: ignore[no-any-return]
