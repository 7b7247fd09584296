"""What the store takes from a cache alias."""

import asyncio
import socket
import ssl
import subprocess
import sys
import threading
from hashlib import sha256

import fakeredis
import pytest
from django.core.cache.backends.redis import RedisCache

from ratelimit_window import ratelimit
from ratelimit_window.stores import StoreOptions, Window
from ratelimit_window.stores.redis import RedisStore
from ratelimit_window.stores.redis.alias import read_alias
from tests.support import servers
from tests.support.calls import ok, problems, statuses, used

OPTIONS = StoreOptions(timeout=5)
CHARGES = [(Window("a", 3, 3_600_000), "a", 1)]
BUILT_IN = "django.core.cache.backends.redis.RedisCache"
VALKEY = "django_valkey.cache.ValkeyCache"
FAKE = fakeredis.FakeRedisConnection

current = threading.local()


def by_tenant(key, prefix, version):
    return f"{current.tenant}:{prefix}:{version}:{key}"


def hashed(key, prefix, version):
    return sha256(by_tenant(key, prefix, version).encode()).hexdigest()


class TenantCache(RedisCache):
    def make_key(self, key, version=None):
        return by_tenant(key, self.key_prefix, self.version)


@pytest.fixture
def server(redis_server):
    redis_server("FLUSHALL")
    yield redis_server
    vars(current).clear()


def count(store):
    return store.hit(CHARGES)[0][0]


@pytest.mark.parametrize(
    "alias",
    [
        {"KEY_FUNCTION": by_tenant},
        {"KEY_FUNCTION": hashed, "BACKEND": BUILT_IN},
        {"KEY_FUNCTION": by_tenant, "BACKEND": VALKEY},
        {"BACKEND": f"{__name__}.TenantCache"},
    ],
)
def test_each_tenant_has_counters_of_its_own(settings, server, alias):
    settings.CACHES = {"default": server.cache() | alias}
    workers, tenants = [RedisStore(OPTIONS) for _ in range(3)], set()
    for current.tenant in "ab":
        # A store's first async call connects in a thread, which has no tenant.
        assert [asyncio.run(store.ahit(CHARGES))[0][0] for store in workers] == [1, 2, 3]
        assert [each.used for batch in workers[0].scan() for each in batch] == [3]
        tenants.add(workers[0].tenant())
    assert len(tenants) == 2
    workers[0].reset([CHARGES[0][:2]])
    assert count(workers[1]) == 1
    current.tenant = "a"
    assert workers[1].hit(CHARGES)[0][1]


def test_top_shows_the_current_tenant(db, settings, server, serve):
    settings.CACHES = {"default": server.cache() | {"KEY_FUNCTION": by_tenant}}
    serve(a=ratelimit("9/h", name="a")(ok))
    for current.tenant, hits in ("a", 2), ("b", 1):
        statuses("/a/", hits)
        assert used() == {("a", "127.0.0.1"): hits}


def test_totals_need_no_tenant(settings, server, caplog):
    settings.CACHES = {"default": server.cache() | {"KEY_FUNCTION": by_tenant}}
    store = RedisStore(OPTIONS)
    store.hit([(CHARGES[0][0], "!admitted", 1)])
    store.probe()
    assert (server("EXISTS", ":1:rlw1:a:3600:{!admitted}"), caplog.messages) == (1, [])


def test_a_key_function_that_raises_is_logged_once_and_the_limit_holds(settings, server, caplog):
    settings.CACHES = {"default": server.cache() | {"KEY_FUNCTION": by_tenant}}
    store = RedisStore(OPTIONS)
    assert [count(store), count(store)] == [1, 2]
    assert ["KEY_FUNCTION" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("backend", [VALKEY, "django_valkey.async_cache.cache.AsyncValkeyCache"])
def test_django_valkey_shares_counters_with_django_redis(settings, server, backend):
    settings.CACHES = {"default": server.cache(), "valkey": server.cache() | {"BACKEND": backend}}
    store = RedisStore(StoreOptions(cache="valkey", timeout=5))
    assert [count(RedisStore(OPTIONS)), count(store)] == [1, 2]
    assert asyncio.run(store.ahit(CHARGES))[0][0] == 3


def test_django_valkey_counts_on_a_cluster(settings, cluster_nodes):
    backend = "django_valkey.cluster_cache.cache.ClusterValkeyCache"
    settings.CACHES = {"default": cluster_nodes[0].cache() | {"BACKEND": backend}}
    store = RedisStore(StoreOptions(namespace="valkey", timeout=5))
    assert [count(store), count(store), store.status().store] == [1, 2, "redis cluster"]


def test_django_valkey_counts_on_shards(settings, server):
    locations = [server.url, server.url.replace("/0", "/1")]
    alias = servers.redis_cache(locations, CLIENT_CLASS="django_valkey.client.ShardClient")
    settings.CACHES = {"default": alias | {"BACKEND": VALKEY}}
    store = RedisStore(OPTIONS)
    assert [count(store), count(store), store.status().store] == [1, 2, "redis sharded"]


def test_django_valkey_counts_behind_sentinel(settings, server):
    with servers.Sentinel(server) as sentinel:
        alias = servers.redis_cache(
            "valkey://main/0",
            CLIENT_CLASS="django_valkey.client.SentinelClient",
            SENTINELS=[["127.0.0.1", sentinel.port]],
        )
        settings.CACHES = {"default": alias | {"BACKEND": VALKEY}}
        store = RedisStore(OPTIONS)
        assert [count(store), count(store), store.status().store] == [1, 2, "redis sentinel"]


def in_another_process(alias, before, then):
    code = f"""
{before}
from django.conf import settings
settings.configure(CACHES={{"default": {alias!r}}})
from ratelimit_window.stores import StoreError, StoreOptions, Window
from ratelimit_window.stores.redis import RedisStore
store, charges = RedisStore(StoreOptions(timeout=0.5)), [(Window("a", 50, 60000), "a", 1)]
{then}
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=servers.ROOT, capture_output=True, text=True, check=False
    )
    assert not done.returncode, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(("backend", "said"), [(VALKEY, ""), (BUILT_IN, "not installed")])
def test_only_the_aliass_own_driver_is_needed(server, backend, said):
    alias, before = server.cache() | {"BACKEND": backend}, "import sys; sys.modules['redis'] = None"
    problem = in_another_process(alias, before, "print(store.status().problem)")
    assert said in problem if said else not problem


def test_under_gevent_a_wait_for_redis_lets_other_requests_run(server):
    then = """
import gevent, redis
store = RedisStore(StoreOptions(timeout=9))
store.hit(charges)
redis.Redis.from_url(settings.CACHES["default"]["LOCATION"]).client_pause(100)
hits = [gevent.spawn(store.hit, charges) for _ in range(80)]
gevent.sleep(0)
waiting = not any(hit.ready() for hit in hits)
print(waiting, sum(bool(hit.get()[0][3]) for hit in hits))
"""
    before = "from gevent import monkey; monkey.patch_all()"
    assert in_another_process(server.cache(), before, then) == "True 49"


def test_under_gevent_time_spent_in_another_view_is_no_timeout(server):
    then = """
import gevent
store.hit(charges)
hit = gevent.spawn(store.hit, charges)
gevent.spawn(monkey.get_original("time", "sleep"), 0.7)
print(hit.get()[0][0])
"""
    before = "from gevent import monkey; monkey.patch_all()"
    assert in_another_process(server.cache(), before, then) == "2"


@pytest.mark.parametrize(
    ("alias", "said"),
    [
        ({"OPTIONS": {"CONNECTION_POOL_KWARGS": {"connection_class": FAKE}}}, "fakeredis"),
        ({"BACKEND": BUILT_IN, "OPTIONS": {"connection_class": FAKE}}, "fakeredis"),
        ({"BACKEND": BUILT_IN, "OPTIONS": {"connection_class": dict}}, "redis-py"),
        ({"LOCATION": "127.0.0.1:1"}, "scheme"),
        ({"LOCATION": ""}, "Missing connections"),
        ({"OPTIONS": {"CLIENT_CLASS": "no.such.Client"}}, "not installed"),
    ],
)
def test_an_alias_that_cannot_count_fails_the_check_and_limits_still_hold(
    db, settings, server, serve, caplog, alias, said
):
    settings.CACHES = {"default": server.cache() | alias}
    serve(a=ratelimit("2/h")(ok))
    assert said in problems()["E030"]
    assert statuses("/a/", 3) == [200, 200, 429]
    assert said in caplog.text


@pytest.mark.parametrize("wanted", [True, False])
def test_socket_keepalive_is_honoured(settings, server, wanted):
    options = {"socket_keepalive": wanted, "socket_keepalive_options": {socket.TCP_KEEPCNT: 7}}
    settings.CACHES = {"default": server.cache(CONNECTION_POOL_KWARGS=options)}
    store = RedisStore(OPTIONS)
    count(store)
    option = store._servers.only._idle[0].socket.getsockopt
    assert bool(option(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) == wanted
    assert (option(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 7) == wanted


def test_tls_without_a_certificate_check_is_kept_so(settings):
    alias = servers.redis_cache(
        "rediss://127.0.0.1:1/0", CONNECTION_POOL_KWARGS={"ssl_cert_reqs": None}
    )
    settings.CACHES = {"default": alias}
    [endpoint] = read_alias("default").endpoints.values()
    assert endpoint.unconnected(1).cert_reqs == ssl.CERT_NONE
