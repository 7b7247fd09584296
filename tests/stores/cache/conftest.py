import secrets

import pytest

from ratelimit_window.core import clock
from ratelimit_window.stores import StoreOptions
from ratelimit_window.stores.cache import CacheStore


@pytest.fixture
def open_store(settings, monkeypatch):
    """open_store(alias) is one more worker. They share their counters, and the clock stands."""
    monkeypatch.setattr(clock, "now", lambda: 1_900_000_000_123)
    opened, own = [], f"-{secrets.token_hex(4)}"

    def open_store(alias, namespace=own):
        settings.CACHES = {"default": alias}
        opened.append(CacheStore(StoreOptions(namespace=namespace, timeout=5)))
        return opened[-1]

    yield open_store
    for store in opened:
        store.close()
