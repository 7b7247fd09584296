"""Whether the chosen store can count with these settings. No server is asked."""

from collections.abc import Iterator
from pathlib import Path

from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as Caution
from django.db import router

from .. import conf
from ..stores.base import StoreError, StoreOptions
from ..stores.cache import CacheStore
from ..stores.cache.backends import Alias
from ..stores.choice import cache_kind, store_class
from ..stores.database import DatabaseStore
from ..stores.database.routing import site_connection
from ..stores.redis import RedisStore
from ..stores.redis.alias import read_alias
from ..validation import reraise

_USE_LOCAL = 'Use "STORE": "local", which all workers on the host share.'


def check() -> Iterator[CheckMessage]:
    options = conf.get()
    try:
        with reraise(ValueError):
            chosen = store_class(options.store, options.cache)
    except (ValueError, ImportError) as error:
        yield Error(f"{conf.SETTING}: {error}", id="ratelimit_window.E002")
        return
    if options.store == "cache" and cache_kind(options.cache) == "locmem":
        yield Caution(
            "A local-memory cache counts in each process apart, and keeps only 300 keys.",
            hint=_USE_LOCAL,
            id="ratelimit_window.W002",
        )
    if options.local_dir and not Path(options.local_dir).is_dir():
        yield Caution(
            f"LOCAL_DIR {options.local_dir!r} is not a directory.",
            hint="Create it, writable by the server's user. Until then, each process counts apart.",
            id="ratelimit_window.W003",
        )
    if issubclass(chosen, RedisStore):
        yield from _redis(options.cache)
    elif issubclass(chosen, CacheStore):
        yield from _cache(options.cache)
    elif issubclass(chosen, DatabaseStore):
        yield from _database()


def _redis(alias: str) -> Iterator[CheckMessage]:
    if problem := read_alias(alias).problem:
        yield Error(
            problem,
            hint=f'Redis needs this package\'s "redis" extra and a valid CACHES["{alias}"]. '
            f'To count on this host instead, set {conf.SETTING}["STORE"] to "local".',
            id="ratelimit_window.E030",
        )


def _cache(alias: str) -> Iterator[CheckMessage]:
    try:
        Alias(StoreOptions(cache=alias)).validate()
    except Exception as error:  # each driver has errors of its own
        yield Caution(
            f"The cache {alias!r} cannot be used for counting: {error!r}",
            hint="Correct its LOCATION, OPTIONS or KEY_FUNCTION. Until then the store is "
            "down, and ON_STORE_ERROR applies.",
            id="ratelimit_window.W040",
        )


def _database() -> Iterator[CheckMessage]:
    try:
        site = site_connection()
    except StoreError as error:
        yield Error(str(error), id="ratelimit_window.E050")
        return
    if site.vendor == "sqlite":
        if site.is_in_memory_db() and not conf.testing():
            yield Caution(
                "The database is in memory, so each process counts apart.",
                hint=_USE_LOCAL,
                id="ratelimit_window.W051",
            )
    elif not router.allow_migrate(site.alias, "ratelimit_window", model_name="counter"):
        yield Caution(
            f"DATABASE_ROUTERS sends counters to {site.alias!r}, but allows no table there.",
            hint="Make db_for_write and allow_migrate agree on ratelimit_window.Counter.",
            id="ratelimit_window.W052",
        )
