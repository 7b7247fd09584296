import pytest

from ratelimit_window.signals import store_changed
from ratelimit_window.stores import failover


@pytest.fixture
def changes(monkeypatch):
    monkeypatch.setattr(failover, "PROBE_INTERVAL", 0.02)
    heard = []

    def receiver(healthy, **kwargs):
        heard.append(healthy)

    store_changed.connect(receiver)
    yield heard
    store_changed.disconnect(receiver)
