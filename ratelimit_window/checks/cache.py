"""Whether the cache that holds the counters can be built. No server is asked."""

from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured, ValidationError

from .. import conf
from ..stores.base import StoreOptions
from ..stores.cache import CacheStore
from ..stores.cache.backends import Alias
from ..stores.choice import store_class


@checks.register("ratelimit")
def check_cache(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        options = conf.get()
        if not issubclass(store_class(options.store, options.cache), CacheStore):
            return []
    except (ImproperlyConfigured, ValidationError, ImportError):  # reported as E001 or E002
        return []
    try:
        Alias(StoreOptions(cache=options.cache)).validate()
    except Exception as error:  # each driver has errors of its own
        return [
            checks.Warning(
                f"The cache {options.cache!r} cannot be used for counting: {error!r}",
                hint="Correct its LOCATION, OPTIONS or KEY_FUNCTION. Until then the store is "
                "down, and ON_STORE_ERROR applies.",
                id="ratelimit_window.W040",
            )
        ]
    return []
