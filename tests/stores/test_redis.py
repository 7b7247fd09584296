"""What is particular to Redis, beyond the contract."""

import asyncio
import struct

import pytest

from ratelimit_window import Limit, ratelimit
from ratelimit_window.stores import StoreError, StoreOptions, Window, clock
from ratelimit_window.stores.redis import RedisStore
from tests.support import servers
from tests.support.calls import command, ok, statuses

DAY = 86_400_000
OPTIONS = StoreOptions(timeout=5)


@pytest.fixture
def redis(settings):
    with servers.Redis() as server:
        settings.CACHES = {"default": server.cache() | {"KEY_PREFIX": "site", "TIMEOUT": 300}}
        yield server


def calls(redis, name):
    stats = redis("INFO", "commandstats").decode()
    return int(stats.partition(f"cmdstat_{name}:calls=")[2].partition(",")[0] or 0)


@pytest.mark.parametrize("quota", [100, 10**9])
def test_a_full_counter_takes_at_most_700_bytes(redis, ratelimits, quota):
    store, window = RedisStore(OPTIONS), Window("shop.checkout.views.PaymentView.post", quota, DAY)
    for _ in range(200):
        ratelimits.advance(1439)
        store.hit([(window, "2001:db8:aaaa:bbbb::/64", quota // 100)])
    [key] = redis("KEYS", "*")
    assert len(store.slots(window, "2001:db8:aaaa:bbbb::/64")) >= 60
    assert redis("MEMORY", "USAGE", key) <= 700


def test_a_counter_of_version_1_opens_whole(redis, monkeypatch):
    now = 1_900_000_600_000
    header = now.to_bytes(6, "little") + struct.pack("<I6xII", 2, 3, 3)
    redis(
        "SET", "site:1:rlw1:three:3600:{a}", header + struct.pack("<II", (now - 600_000) % 2**32, 1)
    )
    monkeypatch.setattr(clock, "now", lambda: now)
    found = [each for batch in RedisStore(OPTIONS).scan() for each in batch]
    assert found == [("three", 3_600_000, "a", 3, 3, 3_000_000)]


def test_keys_have_the_prefix_and_expire_by_their_period_and_are_never_listed_with_keys(
    db, redis, serve
):
    serve(a=ratelimit("1/d", name="a")(ok))
    statuses("/a/", 2)
    command("top"), command("status"), command("show", "127.0.0.1")
    assert (calls(redis, "keys"), calls(redis, "scan") > 0) == (0, True)
    lives = {key: redis("PTTL", key) for key in redis("KEYS", "*")}
    assert all(key.startswith(b"site:1:rlw1") and life != -1 for key, life in lives.items())
    assert [life > DAY - 60_000 for key, life in lives.items() if b"{127.0.0.1}" in key] == [True]


def test_the_servers_clock_decides(redis, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 10**9)
    [(_, _, _, stamp)] = RedisStore(OPTIONS).hit([(Window("a", 1, 1000), "a", 1)])
    assert abs(stamp / 1000 - int(redis("TIME")[0])) < 60


def test_three_limits_take_one_call_and_a_flood_almost_none(redis, ratelimits, serve):
    serve(a=ratelimit("2/m")(ratelimit("9/h", key="global")(ratelimit("9/d")(ok))))
    statuses("/a/", 1)
    before = calls(redis, "evalsha")
    assert statuses("/a/", 50).count(200) == 1
    assert calls(redis, "evalsha") - before == 2
    redis("FLUSHALL")  # as a reset on another host would
    ratelimits.advance(0.9)
    assert statuses("/a/", 1) == [200]


def test_a_refusal_is_never_remembered_past_its_wait(redis, ratelimits):
    limit = Limit("1/s", name="a")
    limit.hit()
    ratelimits.advance(0.95)
    assert not limit.hit()
    ratelimits.advance(0.05)
    assert limit.hit()


@pytest.mark.parametrize("event", [("SCRIPT", "FLUSH"), ("CLIENT", "KILL", "TYPE", "normal")])
@pytest.mark.parametrize("awaited", [False, True])
def test_a_flushed_script_or_a_killed_connection_is_no_outage(redis, caplog, event, awaited):
    limit = Limit("9/h", name="a")
    limit.hit()
    redis(*event)
    assert (asyncio.run(limit.ahit()) if awaited else limit.hit()).remaining == 7
    assert not caplog.messages


def test_far_more_requests_than_connections_admit_exactly_the_quota(redis):
    store, window = RedisStore(OPTIONS), Window("a", 700, DAY)

    async def burst():
        return await asyncio.gather(*(store.ahit([(window, "a", 1)]) for _ in range(1000)))

    assert sum(bool(verdict[3]) for [verdict] in asyncio.run(burst())) == 700


def test_a_cancelled_request_still_gets_its_reply_and_no_one_else_does(redis):
    store, window = RedisStore(OPTIONS), Window("a", 100, DAY)
    store.hit([(window, "first", 50)])

    async def cancel_one_then_ask():
        redis.freeze()
        task = asyncio.create_task(store.ahit([(window, "first", 1)]))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.sleep(0)
        redis.thaw()
        await asyncio.wait([task])
        return await store.ahit([(window, "second", 1)])

    assert asyncio.run(cancel_one_then_ask())[0][0] == 1


def test_a_timeout_is_not_retried_whatever_the_alias_says(redis, settings):
    settings.CACHES = {
        "default": servers.redis_cache(f"{redis.url}?retry_on_timeout=1&socket_timeout=999")
    }
    store, charges = RedisStore(StoreOptions(timeout=0.2)), [(Window("a", 9, DAY), "a", 1)]
    store.hit(charges)
    redis.freeze()
    with pytest.raises(StoreError, match="Timeout"):
        store.hit(charges)
    redis.thaw()
    assert RedisStore(OPTIONS).hit(charges, peek=True)[0][0] <= 2


def test_a_slot_that_moves_within_a_cluster_keeps_its_count(settings):
    with servers.cluster() as nodes:
        settings.CACHES = {"default": nodes[0].cache()}
        store, charges = RedisStore(OPTIONS), [(Window("a", 9, DAY), "a", 1)]
        counts = [store.hit(charges)[0][0]]
        [source] = [node for node in nodes if node("DBSIZE")]
        target, [key] = nodes[nodes.index(source) - 1], source("KEYS", "*")
        slot = source("CLUSTER", "KEYSLOT", key)
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source("CLUSTER", "MYID"))
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target("CLUSTER", "MYID"))
        source("MIGRATE", "127.0.0.1", target.port, key, 0, 5000)
        counts.append(store.hit(charges)[0][0])
        for node in target, *nodes:
            node("CLUSTER", "SETSLOT", slot, "NODE", target("CLUSTER", "MYID"))
        counts.append(asyncio.run(store.ahit(charges))[0][0])
        assert counts == [1, 2, 3]


def test_top_and_reset_cover_every_node(db, settings, cluster_nodes):
    settings.CACHES = {"default": cluster_nodes[1].cache()}
    limit = Limit("1/h", name="a")
    assert all(limit.hit(number) for number in range(60))
    assert all(node("DBSIZE") for node in cluster_nodes)
    assert command("reset", "--limit", "a") == "Reset 60 counters.\n"
    assert all(limit.hit(number) for number in range(60))
