"""The breaker, the fallback and remembered refusals, over a store that fails on demand."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest
from prometheus_client import CollectorRegistry

from ratelimit_window import Limit, ratelimit
from ratelimit_window.contrib.prometheus import Collector
from ratelimit_window.engine import process
from ratelimit_window.operations import activity
from ratelimit_window.rules import loader
from ratelimit_window.stores import Store, StoreError, Window
from ratelimit_window.stores.base import INTERNAL
from ratelimit_window.stores.failover import Failover
from ratelimit_window.stores.local import LocalStore
from ratelimit_window.stores.refusals import FLOOD
from tests.support import faults, servers
from tests.support.calls import statuses
from tests.support.servers import wait_until

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits", "changes")]

tenant = ContextVar("tenant", default="")
TWO = Window("a", 2, 3_600_000)
TEN = Window("a", 10, 60_000)


class Flaky(Store):
    """A remote store with only the six methods and tenants."""

    def __init__(self, options):
        super().__init__(options)
        self.inner = LocalStore(options, private="a test")
        self.error = self.bookkeeping_error = None
        self.hits = 0

    def tenant(self):
        return tenant.get()

    def check(self, bookkeeping=True):
        if error := self.error or (bookkeeping and self.bookkeeping_error):
            raise error

    def own(self, client):
        return client if client.startswith(INTERNAL) else self.tenant() + client

    def hit(self, charges, peek=False):
        self.check(charges[0][1].startswith(INTERNAL))
        self.hits += 1
        return self.inner.hit([(w, self.own(client), cost) for w, client, cost in charges], peek)

    def refund(self, refunds):
        self.check(False)
        self.inner.refund([((w, self.own(who), n), stamp) for (w, who, n), stamp in refunds])

    def reset(self, counters):
        self.check()
        self.inner.reset([(window, self.own(client)) for window, client in counters])

    def scan(self, name=None):
        self.check()
        return self.inner.scan(name)

    def slots(self, window, client):
        self.check()
        return self.inner.slots(window, client)

    def status(self):
        self.check()
        return self.inner.status()


@pytest.fixture
def store(configure, ratelimits):
    configure(STORE=f"{__name__}.Flaky")
    return process.get().store


def wait(store, window=TWO, cost=1):
    return store.hit([(window, "kim", cost)])[0][1]


def admitted(store, count, window=TWO):
    return sum(not wait(store, window) for _ in range(count))


def fail(store, ratelimits):
    ratelimits.advance(1)  # past any remembered refusal
    store.primary.error = StoreError("down")


def recover(store):
    store.primary.error = None
    wait_until(lambda: not store.outage)


def test_a_flapping_redis_gives_at_most_one_extra_quota(settings, ratelimits, changes):
    limit, passed = Limit("20/20s", name="a"), 0
    break_it, mend_it = faults.REDIS["out of memory"]
    with servers.Redis() as server:
        settings.CACHES = {"default": server.cache()}
        passed += sum(bool(limit.hit()) for _ in range(15))
        for flap in range(1, 6):
            break_it(server)
            limit.hit(f"client {flap}")  # a refusal alone writes nothing, and so would not fail
            passed += sum(bool(limit.hit()) for _ in range(30))
            mend_it(server)
            wait_until(lambda: len(changes) == 2 * flap)  # noqa: B023 - called at once
            passed += sum(bool(limit.hit()) for _ in range(30))
            ratelimits.advance(3)
    assert passed == 40


def test_a_refusal_between_two_outages_keeps_the_counts_of_the_first(store, ratelimits):
    assert admitted(store, 10, TEN) == 10
    ratelimits.advance(50)
    fail(store, ratelimits)
    assert admitted(store, 11, TEN) == 10
    recover(store)
    assert wait(store, TEN) == 9000
    ratelimits.advance(10)
    fail(store, ratelimits)
    assert admitted(store, 10, TEN) == 0


def test_a_refused_client_stays_refused_in_an_outage_until_its_time_is_up(store, ratelimits):
    assert admitted(store, 3) == 2
    fail(store, ratelimits)
    assert wait(store) == 3_599_000
    ratelimits.advance(3599)
    assert admitted(store, 3) == 2


def test_a_noted_refusal_charges_no_other_limit(store, ratelimits):
    admitted(store, 3)
    fail(store, ratelimits)
    store.hit([(TEN, "kim", 1), (TWO, "kim", 1)])
    assert admitted(store, 11, TEN) == 10


@pytest.mark.parametrize("change", ["refund", "reset", "a higher quota"])
def test_a_noted_refusal_is_lifted_by(store, ratelimits, change):
    charge = TWO, "kim", 1
    [(_, _, _, stamp)] = store.hit([charge])
    admitted(store, 2)
    if change == "refund":
        store.refund([(charge, stamp)])
    elif change == "reset":
        store.reset([charge[:2]])
    fail(store, ratelimits)
    assert not wait(store, Window("a", 3, TWO.period) if "quota" in change else TWO)


def test_tenants_share_no_refusal_and_no_outage_count(store, ratelimits):
    def by_tenant(*names):
        found = []
        for name in names:
            token = tenant.set(name)
            found.append(admitted(store, 3))
            listed = [(each.client, each.used) for batch in store.scan() for each in batch]
            assert not store.outage or listed == [("kim", 2)] * bool(found[-1])
            tenant.reset(token)
        return found

    assert by_tenant("x", "y") == [2, 2]
    fail(store, ratelimits)
    assert by_tenant("x", "v", "w") == [0, 2, 2]


@pytest.mark.parametrize("worker", ["the same", "another"])
def test_waiting_retry_after_works_after_a_cheaper_hit(store, ratelimits, worker):
    other = store if worker == "the same" else Failover(store.primary, "local", print)
    for cost in 1, 7:
        wait(store, TEN, cost)
        ratelimits.advance(10)
    for _ in range(FLOOD * 2 if other is store else 1):
        assert wait(store, TEN, 3) == 40_000
    assert not wait(other, TEN, 1)
    assert wait(store, TEN, 3) == 50_000
    ratelimits.advance(50)
    assert not wait(store, TEN, 3)


@pytest.mark.parametrize(("cost", "calls"), [(1, 1), (3, FLOOD), (11, 1)])
def test_a_flood_of_any_cost_spares_the_store(store, cost, calls):
    wait(store, TEN, 10 if cost == 1 else 9)
    store.primary.hits = 0
    assert all(wait(store, TEN, cost) for _ in range(100))
    assert store.primary.hits == calls


@pytest.mark.parametrize("error", [StoreError("denied"), KeyError("surprise")])
def test_bookkeeping_never_opens_the_breaker(store, changes, error):
    store.primary.bookkeeping_error = error
    Limit("9/h", name="a").hit()
    process.get().flush()
    loader.announce(store)
    assert store.status().problem
    for look in (
        lambda: list(store.scan()),
        lambda: store.slots(TWO, "kim"),
        lambda: store.reset([(TWO, "kim")]),
        lambda: activity.this_week(["a"]),
    ):
        with pytest.raises(StoreError):
            look()
    assert (store.outage, changes) == ("", [])


def test_totals_that_could_not_be_written_are_written_later(store, ratelimits):
    names = [f"limit-{number}" for number in range(50)]
    limits = [Limit("1/h", name=name) for name in names]
    store.primary.bookkeeping_error = StoreError("denied")
    for limit in limits:
        limit.hit()
    process.get().flush()
    fail(store, ratelimits)
    for limit in limits * 2:
        limit.hit()
    process.get().flush()
    store.primary.bookkeeping_error = None
    recover(store)
    expected = {"admitted": 2, "refused": 1, "watched": 0}
    assert activity.this_week(names) == dict.fromkeys(names, expected)


def test_an_unexpected_exception_is_an_outage_and_no_500(store, serve, view, caplog):
    serve(a=ratelimit("2/h")(view))
    store.primary.error = TypeError("hunter2")
    assert statuses("/a/", 3) == [200, 200, 429]
    assert store.status().problem == "The store raised TypeError."
    assert "TypeError: hunter2" in caplog.text
    recover(store)


def test_an_unexpected_exception_in_a_refund_is_not_raised(store):
    [(_, _, _, stamp)] = store.hit([(TWO, "kim", 1)])
    store.primary.error = TypeError()
    store.refund([((TWO, "kim", 1), stamp)])
    assert store.outage


def test_async_requests_in_an_outage_need_no_thread(store, ratelimits):
    fail(store, ratelimits)
    wait(store, TEN)

    async def with_every_thread_busy():
        loop, done = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        busy = loop.run_in_executor(None, done.wait, 10)
        [(_, _, _, stamp)] = await store.ahit([(TWO, "kim", 1)])
        await store.arefund([((TWO, "kim", 1), stamp)])
        done.set()
        return await busy

    assert asyncio.run(with_every_thread_busy())
    assert admitted(store, 3) == 2


def test_prometheus_leaves_a_gap_where_totals_cannot_be_read(store, monkeypatch):
    limit = Limit("9/h", name="a")
    limit.hit()
    monkeypatch.setattr(store.primary, "status", store.primary.inner.status)
    store.primary.bookkeeping_error = StoreError("denied")
    registry = CollectorRegistry()
    registry.register(Collector())
    names = [sample.name for metric in registry.collect() for sample in metric.samples]
    assert names == ["ratelimit_window_store_up"]
