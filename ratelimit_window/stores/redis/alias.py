"""Reading a cache alias of Django's own back end, django-redis or django-valkey."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from django.core.cache import BaseCache, caches

from ..base import StoreError

_DRIVERS = ("redis", "valkey")
_INHERITED = ("host", "port", "path", "db", "username", "password", "credential_provider")
_INHERITED_FAMILIES = ("ssl_", "socket_keepalive")


@dataclass(frozen=True)
class Endpoint:
    """How to connect to one server."""

    connection_class: Any
    arguments: dict[str, Any] = field(repr=False)

    @property
    def host(self) -> str:
        return str(self.arguments.get("host", "localhost"))

    def __str__(self) -> str:
        place = self.arguments.get("path") or f"{self.host}:{self.arguments.get('port', 6379)}"
        return f"{place}/{self.arguments.get('db', 0)}"

    def at(self, host: str, port: int) -> "Endpoint":
        return replace(self, arguments=self.arguments | {"host": host, "port": port})

    def unconnected(self, timeout: float) -> Any:
        timeouts = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        return self.connection_class(**self.arguments, **timeouts, protocol=2)


@dataclass(frozen=True)
class Alias:
    cache: Any
    endpoints: dict[str, Endpoint]  # by location
    shard: Callable[[str], str] | None = None  # from a key to its location
    sentinels: tuple[Endpoint, ...] = ()
    service: str = ""  # what the sentinels call the primary
    problem: str = ""  # why it cannot be used for counting


def read_alias(name: str) -> Alias:
    """Connects to nothing and never raises: requests fail over, and the system check says why."""
    try:
        return _read(caches.create_connection(name))
    except StoreError as error:
        problem = str(error)
    except ImportError as error:
        problem = f"The cache needs a package that is not installed: {error}."
    except Exception as error:  # the back ends raise anything for a wrong option
        problem = f"The cache's settings cannot be used: {error!r}."
    return Alias(BaseCache({}), {}, problem=problem)


def _read(cache: Any) -> Alias:
    shard = None
    extra: dict[str, Any] = {}
    if hasattr(cache, "_servers"):  # Django's own
        client = cache._cache
        pools = {
            url: client._pool_class.from_url(url, **client._pool_options) for url in client._servers
        }
    else:
        client = cache.client
        factory, shard = client.connection_factory, getattr(client, "get_server_name", None)
        pools = {
            url: factory.get_connection_pool(factory.make_connection_params(url))
            for url in client._server
        }
        # The cluster back end of django-valkey has its credentials here.
        extra = getattr(factory, "base_client_cls_kwargs", {})
    endpoints = {url: _endpoint(pool, extra) for url, pool in pools.items()}
    first = next(iter(pools.values()))
    if manager := getattr(first, "sentinel_manager", None):
        sentinels = tuple(_endpoint(each.connection_pool, {}) for each in manager.sentinels)
        return Alias(cache, endpoints, shard, sentinels, first.service_name)
    return Alias(cache, endpoints, shard)


def _endpoint(pool: Any, extra: dict[str, Any]) -> Endpoint:
    given = pool.connection_kwargs | extra
    arguments = {
        name: value
        for name, value in given.items()
        if name in _INHERITED or name.startswith(_INHERITED_FAMILIES)
    }
    kind = pool.connection_class
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    if "fakeredis" in packages:
        raise StoreError("The cache uses fakeredis, which has no server to run the Lua script.")
    if not (package := next((name for name in packages if name in _DRIVERS), None)):
        raise StoreError(f"The cache's {kind.__name__} is not from redis-py or valkey-py.")
    driver = import_module(f"{package}.connection")
    # We ask the sentinels ourselves, and share blocking connections with async callers.
    managed = hasattr(pool, "sentinel_manager")
    if managed or extra.get("ssl") or not issubclass(kind, driver.AbstractConnection):
        secure = extra.get("ssl") or any(base.__name__ == "SSLConnection" for base in kind.__mro__)
        over_tcp = driver.SSLConnection if secure else driver.Connection
        kind = driver.UnixDomainSocketConnection if "path" in arguments else over_tcp
    # Unless these are None, the driver sends CLIENT SETINFO, on which some proxies hang up.
    accepted = inspect.signature(driver.AbstractConnection).parameters
    greetings = ["driver_info"] if "driver_info" in accepted else ["lib_name", "lib_version"]
    endpoint = Endpoint(kind, arguments | dict.fromkeys(greetings))
    endpoint.unconnected(1)  # an argument that the class does not take raises now
    return endpoint
