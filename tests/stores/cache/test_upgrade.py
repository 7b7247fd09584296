"""What commit 008f19a left on two memcached servers: each key with its flags and value."""

import json
from pathlib import Path

import pytest
from pymemcache import Client

from ratelimit_window.stores import Window
from tests.support.servers import Memcached, MemcachedByPylibmc

SAMPLE = json.loads((Path(__file__).parents[2] / "formats/memcached-v1.json").read_text())
DAY = 86_400_000


@pytest.mark.parametrize("kind", [Memcached, MemcachedByPylibmc])
def test_old_counters_and_bans_are_counted_and_listed(open_store, kind):
    with kind() as one, kind() as two:
        locations = sorted(server.cache()["LOCATION"] for server in (one, two))
        for location, items in zip(locations, SAMPLE[kind.backend], strict=True):
            client = Client(location, default_noreply=False)
            for key, (flags, value) in items.items():
                client.set(key, bytes.fromhex(value), flags=flags)
            client.close()
        store = open_store(one.cache() | {"LOCATION": locations, "KEY_PREFIX": "site"}, "")

        listed = {(each.name, each.client, each.used) for batch in store.scan() for each in batch}
        assert listed == {("ban", "a", 1), *(("login", client, 3) for client in "abcd")}
        login, ban = Window("login", 10, 3_600_000), Window("ban", 1, 60_000, ban=DAY)
        assert [store.hit([(login, client, 1)])[0][0] for client in "abcd"] == [4] * 4
        assert store.hit([(ban, "a", 1)], peek=True)[0][1] == DAY
