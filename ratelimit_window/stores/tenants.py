"""Telling tenants apart by the keys that a cache alias makes for them."""

import logging
from typing import Any

from django.core.cache.backends.base import BaseCache, default_key_func

from .base import is_site_wide, pinned_tenant

logger = logging.getLogger("ratelimit_window")


class Prefixes:
    """The alias makes only the start of a key, so that one that hashes leaves the rest readable."""

    def __init__(self, cache: Any, stem: str) -> None:
        self._cache, self._stem = cache, stem
        self.default: str = default_key_func(stem, cache.key_prefix, cache.version)
        # The back ends of django-valkey are no BaseCache, and their make_key may be async.
        self._overridden = isinstance(cache, BaseCache) and (
            type(cache).make_key is not BaseCache.make_key
        )
        self.has_tenants = self._overridden or cache.key_func is not default_key_func
        self._complained = False

    def tenant(self) -> str:
        """The current tenant's prefix, or "" if the alias has no tenants."""
        if not self.has_tenants:
            return ""
        if pinned := pinned_tenant.get():
            return pinned
        cache = self._cache
        try:
            if self._overridden:
                return str(cache.make_key(self._stem))
            return str(cache.key_func(self._stem, cache.key_prefix, cache.version))
        except Exception:  # such as outside any tenant; the request must still be counted
            if not self._complained:
                self._complained = True
                logger.exception("The cache's KEY_FUNCTION failed. Such calls share counters.")
            return self.default

    def prefix(self, client: str = "") -> str:
        return self.default if is_site_wide(client) else self.tenant() or self.default
