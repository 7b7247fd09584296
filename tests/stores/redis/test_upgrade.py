"""What version 0.1.0 left in Redis. The sample was written by that version's store."""

import json

from ratelimit_window.stores import StoreOptions, Window, clock
from ratelimit_window.stores.redis import RedisStore
from tests.support.servers import ROOT

HOUR, CLIENT = 3_600_000, "192.0.2.1"


def test_counters_and_bans_of_the_first_release_still_count(settings, redis_server, monkeypatch):
    sample = json.loads((ROOT / "tests/formats/redis-v1.json").read_text())
    for key, value in sample["keys"].items():
        redis_server("SET", key, bytes.fromhex(value), "EX", 60)
    settings.CACHES = {"default": redis_server.cache() | {"KEY_PREFIX": "site"}}
    monkeypatch.setattr(clock, "now", lambda: sample["now"] + 120_000)
    store = RedisStore(StoreOptions(timeout=5))

    listed = {each.name: (each.used, each.wait) for batch in store.scan() for each in batch}
    assert listed == {"busy": (60, 0), "burst": (80, 0), "login": (0, 780_000)}
    assert store.hit([(Window("busy", 100, HOUR), CLIENT, 1)])[0][:2] == (61, 0)
    assert store.hit([(Window("burst", 100, HOUR), CLIENT, 21)])[0][:2] == (80, HOUR - 120_000)
    assert store.hit([(Window("login", 3, 60_000, ban=900_000), CLIENT, 1)])[0][1] == 780_000
