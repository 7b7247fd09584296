"""Back ends for a cache alias, set up for counting: short timeouts and no hidden errors.

They are ours, since Django's would reconnect at each request. Each speaks to one memcached
server: given several, a driver spreads a counter over them and reads a dead one as empty.
"""

import copy
import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from hashlib import blake2b
from typing import Any

from django.conf import settings
from django.core.cache import BaseCache
from django.core.cache.backends.memcached import BaseMemcachedCache, PyLibMCCache, PyMemcacheCache
from django.utils.module_loading import import_string

from ..base import StoreError, StoreOptions, pinned_tenant
from .connections import Connection, Pipelined, ThroughDjango

_LONGEST_KEY = 250  # in bytes; memcached's limit
_OUR_LONGEST_KEY = 100
_NOT_IN_A_KEY = re.compile(r"[\x00-\x20\x7f\ud800-\udfff]")


class Alias:
    """One entry of CACHES. Nothing is built until it is needed, so its mistakes are raised late."""

    def __init__(self, options: StoreOptions, default_keys: bool = False) -> None:
        self.name = options.cache
        self._timeout = options.timeout
        self._params: dict[str, Any] = dict(settings.CACHES[options.cache])
        self._class = import_string(self._params.pop("BACKEND"))
        self._location = self._params.pop("LOCATION", "")
        self._default_keys = default_keys
        if default_keys:
            self._params.pop("KEY_FUNCTION", None)
        self.is_memcached = issubclass(self._class, BaseMemcachedCache)
        self.has_key_function = not default_keys and (
            bool(self._params.get("KEY_FUNCTION")) or self._class.make_key is not BaseCache.make_key
        )

    def make_key(self, key: str) -> str:
        return str(self._unconnected.make_key(key))

    def validate(self) -> None:
        """Raise what the settings are sure to cause. Only Django's own drivers are built here,
        since another may connect at once."""
        if self._class in (PyMemcacheCache, PyLibMCCache):
            self._unconnected._cache  # noqa: B018 - builds the driver
            self.servers()
        else:
            self._backend(self._location)

    def servers(self) -> list[tuple[str, Callable[[], Connection]]]:
        """Each server's name, and how to connect to it. This may ask a configuration endpoint."""
        found: list[tuple[str, Callable[[], Connection]]] = []
        for location in self._locations():
            if clients := self._pymemcache_clients(location):
                found += [(name, partial(self._pipelined, client)) for name, client in clients]
            else:
                found.append((str(location), partial(self._through_django, location)))
        return found

    def _locations(self) -> list[object]:
        """In the same order on every host."""
        location = self._location
        if not self.is_memcached or not location:  # a subclass may read it from the environment
            return [location]
        servers = re.split("[;,]", location) if isinstance(location, str) else location
        return [[server] for server in sorted(servers, key=str)]

    def _backend(self, location: object) -> Any:
        options = self._options(dict(self._params.get("OPTIONS") or {}))
        cache = self._class(location, self._params | {"OPTIONS": options})
        if self._default_keys:
            cache.make_key = partial(BaseCache.make_key, cache)
        elif self.has_key_function:
            cache.make_key = partial(_pinned_key, cache.make_key)
        return cache

    @cached_property
    def _unconnected(self) -> Any:
        return self._backend(self._location)

    def _options(self, given: dict[str, Any]) -> dict[str, Any]:
        seconds = self._timeout
        if issubclass(self._class, PyMemcacheCache):
            given |= {"connect_timeout": seconds, "timeout": seconds, "no_delay": True}
            given |= {"ignore_exc": False, "use_pooling": False, "default_noreply": False}
        elif issubclass(self._class, PyLibMCCache):
            micro = int(seconds * 1_000_000)
            ours = {"connect_timeout": micro // 1000, "_poll_timeout": micro // 1000}
            ours |= {"send_timeout": micro, "receive_timeout": micro}
            ours |= {"_noreply": False, "buffer_requests": False}
            given["behaviors"] = given.get("behaviors", {}) | ours
        elif any(base.__name__ == "BMemcached" for base in self._class.__mro__):
            given["socket_timeout"] = seconds
        return given

    def _pymemcache_clients(self, location: object) -> list[tuple[str, Any]]:
        """One for a plain address, one a node for ElastiCache's, and none for another driver."""
        if not issubclass(self._class, PyMemcacheCache):
            return []
        from pymemcache import Client, HashClient  # type: ignore[import-untyped]

        driver = self._backend(location)._cache
        if not isinstance(driver, HashClient):
            return []
        clients = sorted(driver.clients.items())
        driver.close()
        if not clients:
            raise StoreError(f"no memcached server was found at {location}")
        return clients if all(isinstance(client, Client) for _, client in clients) else []

    def _pipelined(self, template: Any) -> Connection:
        # The prefix goes into our keys, since not all of them pass through the driver.
        client, prefix = copy.copy(template), template.key_prefix.decode()
        client.key_prefix, client.allow_unicode_keys = b"", True
        head = "" if self.has_key_function else prefix + self.make_key("")
        is_plain = head and _is_valid(head + "k" * _OUR_LONGEST_KEY)

        def make_keys(keys: Sequence[str]) -> list[str]:
            if is_plain:
                return [head + key for key in keys]
            return [_valid(prefix + self.make_key(key)) for key in keys]

        return Pipelined(client, make_keys, self._unconnected.get_backend_timeout)

    def _through_django(self, location: object) -> Connection:
        cache = self._backend(location)
        # Django's check of a dozen keys takes as long as a round trip.
        cache.validate_key = lambda key: None
        if self.is_memcached:
            make_key = cache.make_key
            cache.make_key = lambda key, version=None: _valid(make_key(key, version))
        return ThroughDjango(cache)


def _pinned_key(make_key: Callable[..., str], key: str, version: int | None = None) -> str:
    """A tenant is the key that its function made of our prefix. Unless that hashed it, the rest
    of a key can be put in without asking the function."""
    pinned, prefix = pinned_tenant.get(), key[: key.find(":") + 1]
    if prefix and pinned.count(prefix) == 1:
        return pinned.replace(prefix, key)
    return make_key(key, version)


def _is_valid(key: str) -> bool:
    return not _NOT_IN_A_KEY.search(key) and len(key.encode()) <= _LONGEST_KEY


def _valid(key: str) -> str:
    """A tenant's name may hold anything, and a space would end the key in mid-command."""
    return key if _is_valid(key) else blake2b(ascii(key).encode(), digest_size=20).hexdigest()
