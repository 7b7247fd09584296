"""The names of counters in Redis: `<prefix><limit>:<seconds>:{<client>}`."""

import logging
import re
from functools import lru_cache
from typing import Any

from django.core.cache.backends.base import BaseCache, default_key_func

from ...core.windows import Window
from ..base import INTERNAL, is_site_wide, pinned_tenant

logger = logging.getLogger("ratelimit_window")

VERSION = 1

_WINDOW = re.compile(r"(.*):(\d+(?:\.\d+)?):", re.DOTALL)


class Keys:
    """KEY_FUNCTION makes only the prefix, so that one that hashes leaves the rest readable."""

    def __init__(self, cache: Any, namespace: str) -> None:
        self._cache = cache
        self._stem = f"rlw{VERSION}{namespace}:"
        self._default: str = default_key_func(self._stem, cache.key_prefix, cache.version)
        # The back ends of django-valkey are no BaseCache, and their make_key may be async.
        self._overridden = isinstance(cache, BaseCache) and (
            type(cache).make_key is not BaseCache.make_key
        )
        self.custom = self._overridden or cache.key_func is not default_key_func
        self._complained = False

    def tenant(self) -> str:
        if not self.custom:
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
            return self._default

    def prefix(self) -> str:
        return self.tenant() or self._default

    def counter(self, window: Window, client: str) -> bytes:
        by_tenant = self.custom and not is_site_wide(client)
        prefix = self.prefix() if by_tenant else self._default
        # The braces keep a client's counters together in a cluster or on a shard.
        return f"{prefix}{window.prefix}{{{client}}}".encode()

    def document(self, name: str) -> bytes:
        return f"{self._default}document:{{{name}}}".encode()

    def probe(self, tag: bytes) -> bytes:
        return b"%bprobe:{%b}" % (self._default.encode(), tag)


def pattern(prefix: str, name: str | None) -> bytes:
    """For SCAN."""
    start = prefix + (f"{name}:" if name else "")
    return (re.sub(r"[*?\[\]\\]", r"\\\g<0>", start) + "*").encode()


def parts(prefix: str, key: bytes) -> tuple[str, int, str] | None:
    """Limit, period and client, if the key is the counter of an ordinary client."""
    head, _, rest = key.decode(errors="replace")[len(prefix) :].partition("{")
    window = _window(head)
    if not window or rest[-1:] != "}" or rest[:1] == INTERNAL:
        return None
    return window[0], window[1], rest[:-1]


@lru_cache(maxsize=4096)
def _window(head: str) -> tuple[str, int] | None:
    found = _WINDOW.fullmatch(head)
    return (found[1], round(float(found[2]) * 1000)) if found else None


def hash_tag(key: bytes) -> bytes:
    """The part of a key by which Redis places it."""
    tag, brace, _ = key.partition(b"{")[2].partition(b"}")
    return tag if tag and brace else key
