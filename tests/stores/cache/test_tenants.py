"""A key function that reads the current tenant."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ratelimit_window import Limit
from ratelimit_window.stores import StoreError, Window
from tests.support.cache import key_by_tenant, tenant
from tests.support.calls import data

WINDOW = Window("a", 3, 3_600_000)
BY_FUNCTION = {"KEY_FUNCTION": key_by_tenant}


@pytest.fixture(
    params=[
        BY_FUNCTION,
        BY_FUNCTION | {"BACKEND": "django.core.cache.backends.memcached.PyLibMCCache"},
        BY_FUNCTION | {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
        {"BACKEND": "tests.support.cache.KeysByTenant"},
    ],
    ids=["pymemcache", "pylibmc", "local memory", "make_key"],
)
def alias(request, memcached_server):
    return memcached_server.cache() | request.param


def test_each_tenant_gets_one_quota_over_all_workers(open_store, alias):
    workers = [open_store(alias) for _ in range(3)]
    for name in "one", "two", "with a space\r\n", "é" * 200:
        with tenant(name):
            assert sum(not each.hit([(WINDOW, "x", 1)])[0][1] for each in workers * 3) == 3
            assert asyncio.run(workers[0].ahit([(WINDOW, "x", 1)]))[0][1]


def test_a_scan_lists_only_the_tenants_own_counters(open_store, alias):
    worker, observer = open_store(alias), open_store(alias)
    for name, cost in ("one", 1), ("two", 2):
        with tenant(name):
            worker.hit([(WINDOW, "both", cost), (WINDOW, name, cost)])
    with ThreadPoolExecutor(1) as background:
        background.submit(worker.flush).result()
    for name, cost in ("one", 1), ("two", 2):
        with tenant(name):
            listed = sorted((each.client, each.used) for batch in observer.scan() for each in batch)
            assert listed == [("both", cost), (name, cost)]


def test_bookkeeping_needs_no_tenant_and_is_shared(open_store, alias):
    store = open_store(alias)
    store.hit([(WINDOW, "!total", 1)])
    assert store.status().problem == ""
    with tenant("one"):
        assert store.hit([(WINDOW, "!total", 1)])[0][0] == 2


def test_tenant_differs_when_the_keys_do(open_store, alias, memcached_server):
    store, plain, seen = open_store(alias), open_store(memcached_server.cache()), []
    for name in "one", "two", "one":
        with tenant(name):
            seen.append(store.tenant())
            assert plain.tenant() == ""
    assert seen[0] == seen[2] != seen[1]


def test_a_key_function_that_raises_is_a_store_error(open_store, alias):
    store = open_store(alias)
    assert store.tenant() == ""
    with pytest.raises(StoreError, match="LookupError"):
        store.hit([(WINDOW, "x", 1)])


@pytest.mark.django_db
def test_top_shows_the_current_tenant(settings, memcached_server):
    settings.CACHES = {"default": memcached_server.cache() | BY_FUNCTION}
    limit = Limit("3/h", name="a", reveal=True)
    for name in "first", "second":
        with tenant(name):
            limit.hit(name)
    with tenant("second"):
        shown = str(data("top"))
    assert ("first" in shown, "second" in shown) == (False, True)
