"""Every cache set-up either counts exactly or is an outage; none is a 500."""

import pytest
from pymemcache.serde import compressed_serde

from ratelimit_window import ratelimit
from ratelimit_window.stores import StoreError, Window
from tests.support import cache as parts
from tests.support.calls import ok, problems, statuses
from tests.support.servers import Memcached, free_port

HOUR, DAY = 3_600_000, 86_400_000
PYLIBMC = "django.core.cache.backends.memcached.PyLibMCCache"
WORKING = {
    "default_noreply": {"OPTIONS": {"default_noreply": True}},
    "pooling and hidden errors": {"OPTIONS": {"use_pooling": True, "ignore_exc": True}},
    "the driver's prefix": {"OPTIONS": {"key_prefix": b"site:"}},
    "JSON": {"OPTIONS": {"serde": parts.JsonSerde()}},
    "pickled numbers": {"OPTIONS": {"serde": parts.PicklingSerde()}},
    "compression": {"OPTIONS": {"serde": compressed_serde}},
    "a prefix with a space": {"KEY_PREFIX": "my sité"},
    "a long prefix": {"KEY_PREFIX": "p" * 230},
    "no caching": {"TIMEOUT": 0},
    "a driver property": {"BACKEND": "tests.support.cache.DriverAsProperty"},
    "another driver": {"BACKEND": "tests.support.cache.AnotherDriver"},
    "bmemcached": {"BACKEND": "django_bmemcached.memcached.BMemcached"},
    "binary pylibmc": {"BACKEND": PYLIBMC, "OPTIONS": {"binary": True}},
    "pylibmc without replies": {"BACKEND": PYLIBMC, "OPTIONS": {"behaviors": {"_noreply": True}}},
    "local memory": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
}
MISTAKES = {
    "a word for a port": {"LOCATION": "127.0.0.1:port"},
    "a number": {"LOCATION": 5},
    "None": {"LOCATION": None},
    "no servers": {"LOCATION": []},
    "an unknown option": {"OPTIONS": {"MAX_ENTRIES": 5}},
    "an unknown behaviour": {"BACKEND": PYLIBMC, "OPTIONS": {"behaviors": {"unknown": 1}}},
    "a missing key function": {"KEY_FUNCTION": "tests.missing"},
    "two endpoints": {
        "BACKEND": "django_elastipymemcache.backend.ElastiPymemcache",
        "LOCATION": ["one", "two"],
    },
}


def assert_exact(workers):
    window = Window("a", 5, HOUR, ban=DAY)
    waits = [worker.hit([(window, "x", 1)])[0][1] for _ in range(3) for worker in workers]
    assert waits == [0] * 5 + [DAY] * 4
    for worker in workers:
        worker.flush()
    listed = {(each.client, each.used, each.wait) for batch in workers[0].scan() for each in batch}
    assert (listed, workers[0].status().problem) == ({("x", 5, DAY)}, "")
    workers[0].reset([(window, "x")])
    assert workers[1].hit([(window, "x", 1)])[0][:2] == (1, 0)


@pytest.mark.parametrize("name", WORKING)
def test_three_workers_count_exactly(open_store, memcached_server, name):
    assert_exact([open_store(memcached_server.cache() | WORKING[name]) for _ in range(3)])
    assert problems() == {}


@pytest.mark.parametrize("driver", [{}, {"BACKEND": PYLIBMC}])
def test_a_unix_socket_counts_exactly(open_store, driver):
    with parts.MemcachedOnSocket() as server:
        assert_exact([open_store(server.cache() | driver) for _ in range(3)])


def test_many_charges_in_one_call_are_all_made(open_store, memcached_server):
    store = open_store(memcached_server.cache())
    charges = [(Window("a", 9, 40 * DAY), str(number), 2) for number in range(1000)]
    assert [{verdict[0] for verdict in store.hit(charges)} for _ in range(2)] == [{2}, {4}]


@pytest.mark.django_db
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_and_limits_hold(settings, serve, changes, memcached_server, name):
    settings.CACHES = {"default": memcached_server.cache() | MISTAKES[name]}
    serve(a=ratelimit("2/h", name="a")(ok))
    assert (statuses("/a/", 3), changes[0]) == ([200, 200, 429], False)
    assert list(problems()) == ["W040"]


@pytest.mark.django_db
@pytest.mark.parametrize("name", ["default_noreply", "binary pylibmc", "bmemcached"])
def test_limits_hold_where_no_server_listens(settings, serve, changes, memcached_server, name):
    nowhere = {"LOCATION": f"127.0.0.1:{free_port()}"}
    settings.CACHES = {"default": memcached_server.cache() | WORKING[name] | nowhere}
    serve(a=ratelimit("2/h", name="a")(ok))
    assert (statuses("/a/", 3), changes) == ([200, 200, 429], [False])


def test_elasticache_counts_exactly_on_both_nodes(open_store):
    charges = [(Window("b", 1, HOUR), str(number), 1) for number in range(40)]
    with Memcached() as one, Memcached() as two, parts.ConfigurationEndpoint(one, two) as endpoint:
        workers = [open_store(endpoint.cache()) for _ in range(3)]
        assert_exact(workers)
        workers[0].hit(charges)
        one.kill()
        answers = set()
        for charge in charges:
            try:
                answers.add("refused" if workers[1].hit([charge])[0][1] else "admitted")
            except StoreError:
                answers.add("error")
        assert answers == {"refused", "error"}

        endpoint.nodes.remove(one)
        assert workers[1].status().problem == ""


def test_workers_follow_a_new_elasticache_node(open_store, monkeypatch):
    monkeypatch.setattr("ratelimit_window.stores.cache.store._REFRESH_EVERY", 0)
    charges = [(Window("a", 9, HOUR), str(number), 1) for number in range(40)]
    with Memcached() as one, Memcached() as two, parts.ConfigurationEndpoint(one) as endpoint:
        running = open_store(endpoint.cache())
        running.hit(charges, peek=True)
        endpoint.nodes.append(two)
        running.flush()
        running.hit(charges)
        assert {verdict[0] for verdict in open_store(endpoint.cache()).hit(charges)} == {2}

        endpoint.nodes.clear()
        running.flush()
        assert {verdict[0] for verdict in running.hit(charges)} == {3}
        assert "no memcached server" in open_store(endpoint.cache()).status().problem
