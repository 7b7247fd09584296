"""Servers that refuse some commands, or route a script by its keys."""

import asyncio
from dataclasses import replace
from unittest import TestCase

import pytest

from ratelimit_window import Limit, ratelimit
from ratelimit_window.engine import process
from ratelimit_window.stores import StoreError, StoreOptions, Window
from ratelimit_window.stores.redis import RedisStore
from ratelimit_window.testing.contract import StoreContract
from tests.support import servers
from tests.support.calls import data, ok, statuses
from tests.support.redis import Twemproxy, limited_user, one_endpoint

HOUR = 3_600_000
OPTIONS = StoreOptions(timeout=5)


@pytest.fixture(scope="module")
def hidden_slots():
    with one_endpoint() as cache:
        yield cache


@pytest.fixture(scope="module")
def proxy():
    with servers.Redis() as one, servers.Redis() as two, Twemproxy(one, two) as proxy:
        yield proxy.cache()


@pytest.fixture
def hidden_cluster(cluster_nodes):
    return limited_user(cluster_nodes, "-cluster")


class TestOneEndpointThatEnforcesSlots(StoreContract, TestCase):
    @pytest.fixture
    def cache(self, hidden_slots):
        return hidden_slots

    @pytest.fixture(autouse=True)
    def _alias(self, settings, cache):
        settings.CACHES = {"default": cache}

    def make_store(self, options):
        return RedisStore(replace(options, timeout=5))


class TestClusterThatRefusesToDescribeItself(TestOneEndpointThatEnforcesSlots):
    use_async = True

    @pytest.fixture
    def cache(self, hidden_cluster):
        return hidden_cluster


@pytest.mark.parametrize("kind", ["hidden_slots", "hidden_cluster", "proxy"])
def test_limits_and_totals_in_several_slots_cause_no_outage(
    db, request, settings, serve, changes, kind
):
    settings.CACHES = {"default": request.getfixturevalue(kind)}
    serve(a=ratelimit("2/h", name="a")(ratelimit("30/h", name="all", key="global")(ok)))
    answers = []
    for number in range(20):
        answers += statuses("/a/", 3, REMOTE_ADDR=f"192.0.2.{number}")
        process.get().totals.flush(process.get().store.primary)
    assert answers == [200, 200, 429] * 15 + [429] * 15
    assert (data("status")["healthy"], changes) == (True, [])


def test_behind_a_proxy_a_counter_is_the_same_whatever_is_charged_with_it(settings, proxy):
    settings.CACHES = {"default": proxy}
    store, window = RedisStore(OPTIONS), Window("together", 99, HOUR)
    for number in range(20):
        store.hit([(window, str(number), 1), (window, "all", 1)])
    assert store.hit([(window, "all", 0)])[0][0] == 20


def test_a_new_process_lists_every_member_of_a_cluster_that_refuses_cluster(
    settings, hidden_cluster
):
    settings.CACHES = {"default": hidden_cluster}
    RedisStore(OPTIONS).hit([(Window("listed", 9, HOUR), str(n), 1) for n in range(50)])
    assert sum(map(len, RedisStore(OPTIONS).scan("listed"))) == 50


@pytest.mark.parametrize("kind", ["denied", "proxy"])
def test_a_refused_scan_is_explained_and_leaves_requests_alone(settings, redis_server, proxy, kind):
    cache = proxy if kind == "proxy" else limited_user([redis_server], "-scan")
    settings.CACHES = {"default": cache}
    store, charges = RedisStore(OPTIONS), [(Window("unlisted", 9, HOUR), "a", 1)]
    store.hit(charges)
    with pytest.raises(StoreError, match="cannot be listed with SCAN"):
        list(store.scan())
    assert store.hit(charges)[0][0] == 2


def test_bookkeeping_that_times_out_leaves_requests_alone(settings):
    with servers.Redis() as server:
        settings.CACHES = {"default": server.cache()}
        store, window = RedisStore(StoreOptions(timeout=0.1)), Window("a", 9, HOUR)
        server.freeze()
        totals = [(window, "!admitted", 1)]
        for call in (
            lambda: store.hit(totals),
            lambda: asyncio.run(store.ahit(totals)),
            lambda: store.slots(window, "a"),
            lambda: list(store.scan()),
        ):
            with pytest.raises(StoreError):
                call()
        assert store.status().problem
        server.thaw()
        servers.wait_until(lambda: server("PING"))
        assert store.hit([(window, "a", 1)])[0][0] == 1


def test_a_slot_that_is_half_moved_still_counts_all_or_nothing(settings):
    with servers.cluster() as nodes:
        settings.CACHES = {"default": nodes[0].cache()}
        store = RedisStore(OPTIONS)
        charges = [(Window("a", 3, HOUR), "a", 1), (Window("b", 9, HOUR), "a", 1)]
        store.hit(charges)
        [source] = [node for node in nodes if node("DBSIZE")]
        target, [key, _] = nodes[nodes.index(source) - 1], source("KEYS", "*")
        slot = source("CLUSTER", "KEYSLOT", key)
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source("CLUSTER", "MYID"))
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target("CLUSTER", "MYID"))
        source("MIGRATE", "127.0.0.1", target.port, key, 0, 5000)
        answers = [store.hit(charges), asyncio.run(store.ahit(charges)), store.hit(charges)]
        assert [[used for used, *_ in each] for each in answers] == [[2, 2], [3, 3], [3, 3]]
        assert store.hit(charges[1:], peek=True)[0][0] == 3


def test_a_cluster_that_refuses_cluster_recovers_from_the_loss_of_a_primary(db, settings, changes):
    with servers.cluster(replicas=True) as nodes:
        settings.CACHES = {"default": limited_user(nodes, "-cluster")}
        limit = Limit("9/h", name="a")
        assert all(limit.hit(number, cost=5) for number in range(30))
        servers.wait_until(lambda: nodes[4]("DBSIZE") == nodes[1]("DBSIZE"))
        nodes[1].kill()
        servers.wait_until(lambda: {limit.peek(n).remaining for n in range(30)} == {4}, 60)
        assert changes[-1]


@pytest.mark.parametrize(
    ("memory", "policy", "named"),
    [
        ("50mb", "allkeys-lru", True),
        ("50mb", "volatile-ttl", True),
        ("50mb", "noeviction", False),
        ("0", "allkeys-lru", False),
    ],
)
def test_status_names_a_policy_that_can_drop_counters(db, settings, memory, policy, named):
    with servers.Redis("--maxmemory", memory, "--maxmemory-policy", policy) as server:
        settings.CACHES = {"default": server.cache()}
        status = data("status")
        assert (status["healthy"], policy in status["note"]) == (True, named)
