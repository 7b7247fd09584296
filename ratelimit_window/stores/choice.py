"""Which store the settings ask for."""

from django.conf import settings
from django.core.cache.backends.base import BaseCache
from django.utils.module_loading import import_string

from ..validation import invalid
from .base import Store
from .cache import CacheStore
from .database import DatabaseCacheStore, DatabaseStore
from .local import LocalStore

# By module, so that looking at one back end imports no other's driver.
_KINDS = {
    "django_redis.cache": "redis",
    "django_valkey.cache": "redis",
    "django_valkey.async_cache.cache": "redis",
    "django_valkey.cluster_cache.cache": "redis",
    "django.core.cache.backends.redis": "redis",
    "django.core.cache.backends.memcached": "memcached",
    "django.core.cache.backends.locmem": "locmem",
    "django.core.cache.backends.db": "database",
    "django.core.cache.backends.filebased": "file",
    "django.core.cache.backends.dummy": "dummy",
}


def cache_kind(alias: str) -> str:
    if alias not in settings.CACHES:
        raise invalid("CACHES has no alias %(value)s.", alias)
    backend = import_string(settings.CACHES[alias]["BACKEND"])
    kinds = (_KINDS[base.__module__] for base in backend.__mro__ if base.__module__ in _KINDS)
    return next(kinds, "get-and-set" if backend.incr is BaseCache.incr else "other")


def store_class(store: str, alias: str) -> type[Store]:
    if store == "local" or (
        store == "auto" and alias == "default" and alias not in settings.CACHES
    ):
        return LocalStore
    if store == "database":
        return DatabaseStore
    if store not in ("auto", "cache"):
        return _custom(store)
    kind = cache_kind(alias)
    if kind == "redis":
        from .redis import RedisStore

        return RedisStore
    if store == "auto" and kind != "memcached":
        return LocalStore
    if kind == "database":
        return DatabaseCacheStore
    if kind in ("file", "dummy", "get-and-set"):
        raise invalid(
            "The cache %(value)s is a %(kind)s cache. It has no atomic incr, so it cannot "
            'count parallel requests. Use Redis, memcached, or "STORE": "local" or "database".',
            alias,
            kind=kind,
        )
    return CacheStore


def _custom(path: str) -> type[Store]:
    try:
        found = import_string(path)
    except ImportError as error:
        found, reason = None, str(error)
    else:
        reason = "not a subclass of ratelimit_window.stores.Store"
    if isinstance(found, type) and issubclass(found, Store):
        return found
    message = "%(value)s is not auto, local, cache, database or the path of a store (%(reason)s)."
    raise invalid(message, path, reason=reason)
