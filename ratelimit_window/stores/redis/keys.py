"""The names of counters in Redis: `<prefix><limit>:<seconds>:{<client>}`."""

import re
from functools import lru_cache
from typing import Any

from ...core.windows import Window
from ..base import INTERNAL
from ..tenants import Prefixes

VERSION = 1

_WINDOW = re.compile(r"(.*):(\d+(?:\.\d+)?):", re.DOTALL)


class Keys(Prefixes):
    def __init__(self, cache: Any, namespace: str) -> None:
        super().__init__(cache, f"rlw{VERSION}{namespace}:")

    def counter(self, window: Window, client: str) -> bytes:
        prefix = self.prefix(client) if self.has_tenants else self.default  # saves a call
        # The braces keep a client's counters together in a cluster or on a shard.
        return f"{prefix}{window.prefix}{{{client}}}".encode()

    def document(self, name: str) -> bytes:
        return f"{self.default}document:{{{name}}}".encode()

    def probe(self, tag: bytes) -> bytes:
        return b"%bprobe:{%b}" % (self.default.encode(), tag)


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
