"""The site stays up, and stays limited, while its store is down."""

import os
from itertools import product

import pytest
from django.core.management import CommandError
from django.http import HttpResponse

from ratelimit_window import Limit, ratelimit
from ratelimit_window.engine import process
from ratelimit_window.signals import store_changed
from ratelimit_window.stores import StoreError, StoreOptions, Window, failover
from ratelimit_window.stores.cache import CacheStore
from ratelimit_window.stores.local import LocalStore
from tests.support import faults, servers
from tests.support.calls import command, data, ok, statuses, used
from tests.support.servers import Memcached, MemcachedByPylibmc, Redis, wait_until

MEMCACHED = Memcached, MemcachedByPylibmc
CASES = [*product([Redis], faults.REDIS), *product(MEMCACHED, faults.ANY_SERVER)]
pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def changes(monkeypatch):
    monkeypatch.setattr(failover, "PROBE_INTERVAL", 0.02)
    heard = []

    def receiver(healthy, **kwargs):
        heard.append(healthy)

    store_changed.connect(receiver)
    yield heard
    store_changed.disconnect(receiver)


@pytest.fixture
def down(settings):
    settings.CACHES = {
        "default": servers.redis_cache(f"redis://:hunter2@127.0.0.1:{servers.free_port()}")
    }


@pytest.mark.parametrize(("kind", "fault"), CASES)
def test_a_fault_and_the_return(ratelimits, settings, serve, view, changes, caplog, kind, fault):
    serve(a=ratelimit("2/h", name="a")(view))
    do, undo = faults.REDIS[fault]
    with kind() as server:
        settings.CACHES = {"default": server.cache()}
        assert statuses("/a/", 3, REMOTE_ADDR="192.0.2.1") == [200, 200, 429]
        ratelimits.advance(5)
        do(server)
        assert statuses("/a/", 3, REMOTE_ADDR="192.0.2.2") == [200, 200, 429]
        assert statuses("/a/", 1, REMOTE_ADDR="192.0.2.1") == [429]
        with pytest.raises(CommandError, match="not healthy"):
            command("status")
        assert used() == {("a", "192.0.2.1"): 2, ("a", "192.0.2.2"): 2}
        assert changes == [False]
        undo(server)
        wait_until(lambda: changes == [False, True])
        statuses("/a/", 1, REMOTE_ADDR="192.0.2.3")
        assert data("status")["healthy"]
        assert used()["a", "192.0.2.3"] == 1
    assert [each[:25] for each in caplog.messages if "store" in each] == [
        "The counter store is down",
        "The counter store is back",
    ]


def test_no_request_waits_once_the_breaker_is_open(down, monkeypatch):
    limit = Limit("9/h", name="a")
    limit.hit()
    monkeypatch.setattr(process.get().store.primary, "hit", None)
    assert limit.hit().remaining == 7


def test_down_at_start_up(settings, changes):
    limit = Limit("1/h", name="a")
    with Redis() as server:
        server.kill()
        settings.CACHES = {"default": server.cache()}
        assert [bool(limit.hit()) for _ in range(2)] == [True, False]
        server.start()
        wait_until(lambda: changes == [False, True])
        limit.hit("other")
        assert server("KEYS", "*:a:3600:*")


def test_allow_and_deny(down, configure, serve, client, view):
    configure(ON_STORE_ERROR="deny", LIMITS=[{"name": "trial", "rate": "1/m", "mode": "watch"}])
    serve(
        deny=ratelimit("9/m", on_store_error="local", name="spared")(ratelimit("1/m")(view)),
        allow=ratelimit("1/m", on_store_error="allow")(view),
        local=ratelimit("1/m", on_store_error="local", name="local")(view),
    )
    denied = client.get("/deny/")
    assert (denied.status_code, denied["Retry-After"], "RateLimit" in denied) == (503, "5", False)
    assert statuses("/allow/", 2) + statuses("/local/", 2) + statuses("/ping/", 1) == [
        200,
        200,
        200,
        429,
        200,
    ]
    assert list(used()) == [("local", "127.0.0.1")]


def test_a_stored_rule_chooses_what_an_outage_does(down, admin_client):
    fields = {"name": "r", "mode": "enforce", "action": "limit", "rate": "9/m", "path": "/ping"}
    admin_client.post("/admin/ratelimit_window/rule/add/", fields | {"on_store_error": "deny"})
    assert statuses("/ping/", 1) == [503]
    assert "they all get a 503" in admin_client.get("/admin/ratelimit_window/rule/").text
    assert '"on_store_error": "deny"' in command("export")


def test_a_refund_goes_to_the_store_that_took_the_charge(down, serve):
    serve(a=ratelimit("1/m", count="errors")(ok))
    assert statuses("/a/", 3) == [200] * 3


def test_a_store_that_fails_while_the_view_runs(settings, serve):
    with Redis() as server:
        settings.CACHES = {"default": server.cache()}
        serve(a=ratelimit("1/m", count="errors")(lambda request: server.kill() or HttpResponse()))
        assert statuses("/a/", 2) == [200, 200]


def test_the_live_page_says_so_and_shows_no_password(down, admin_client, caplog):
    page = admin_client.get("/admin/ratelimit_window/live/").text
    assert "Store in trouble" in page
    assert "counted per host" in page
    assert "hunter2" not in page + caplog.text


def test_one_dead_shard_leaves_the_others_in_use(settings):
    with Redis() as alive, Redis() as dead:
        sharded = {"CLIENT_CLASS": "django_redis.client.ShardClient"}
        settings.CACHES = {"default": servers.redis_cache([alive.url, dead.url], **sharded)}
        limit = Limit("1/h", name="a")
        assert all(limit.hit(number) for number in range(40))
        kept = alive("DBSIZE")
        dead.kill()
        assert sum(not limit.hit(number) for number in range(40)) == kept > 0


def test_a_sentinel_failover(settings, changes):
    with servers.sentinel_group() as (primary, replica, _, cache):
        settings.CACHES = {"default": cache}
        limit = Limit("9/h", name="a")
        limit.hit(cost=5)
        wait_until(lambda: replica("DBSIZE"))
        primary.kill()
        assert limit.hit()
        wait_until(lambda: changes == [False, True], 60)
        assert limit.hit().remaining == 3


def test_the_loss_of_a_cluster_primary(settings, changes):
    with servers.cluster(replicas=True) as nodes:
        settings.CACHES = {"default": nodes[0].cache()}
        limit = Limit("9/h", name="a")
        assert all(limit.hit(number, cost=5) for number in range(30))
        wait_until(lambda: nodes[3]("DBSIZE") == nodes[0]("DBSIZE"))
        nodes[0].kill()
        assert all(limit.peek(number) for number in range(30))
        wait_until(lambda: changes == [False, True], 60)
        wait_until(lambda: {limit.peek(number).remaining for number in range(30)} == {4})


@pytest.mark.parametrize("kind", MEMCACHED)
def test_an_idle_connection_that_memcached_closed_is_no_outage(
    settings, changes, monkeypatch, kind
):
    with kind() as server:
        settings.CACHES = {"default": server.cache()}
        limit = Limit("9/h", name="a")
        limit.hit()
        server.kill()
        server.start()
        monkeypatch.setattr("ratelimit_window.stores.cache_backends._TRUSTED_IDLE", 0)
        assert (limit.hit().remaining, changes) == (8, [])


@pytest.mark.parametrize("kind", MEMCACHED)
@pytest.mark.parametrize("dead", [0, 1])
def test_any_dead_memcached_server_is_noticed_and_frees_no_one(settings, kind, dead):
    charges = [(Window("a", 1, 3_600_000), str(number), 1) for number in range(30)]
    with kind() as one, kind() as two:
        locations = [server.cache()["LOCATION"] for server in (one, two)]
        settings.CACHES = {"default": one.cache() | {"LOCATION": locations}}
        store = CacheStore(StoreOptions())
        store.hit(charges)
        (one, two)[dead].kill()
        answers = set()
        for charge in charges:
            try:
                answers.add("refused" if store.hit([charge], peek=True)[0][1] else "admitted")
            except StoreError:
                answers.add("error")
        assert answers == {"refused", "error"}
        assert store.status().problem
        store.close()


@pytest.mark.parametrize("kind", MEMCACHED)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_leaves_the_parents_connection_alone(settings, changes, kind):
    with kind() as server:
        settings.CACHES = {"default": server.cache()}
        limit = Limit("1/h", name="a")
        limit.hit()
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        assert (bool(limit.hit()), changes) == (False, [])


def test_a_caches_password_is_not_shown(settings, configure):
    backend = "django.core.cache.backends.locmem.LocMemCache"
    settings.CACHES = {
        "default": {"BACKEND": backend, "LOCATION": "x://u:hunter2@host/1?password=p"}
    }
    configure(STORE="cache")
    assert data("status")["location"] == "x://host/1"


class OwnStore(LocalStore):
    remote = True


def test_a_store_of_the_sites_own(configure):
    configure(STORE=f"{__name__}.OwnStore")
    assert [bool(Limit("1/h", name="a").hit()) for _ in range(2)] == [True, False]
    assert type(process.get().store.primary) is OwnStore


def test_a_reset_during_an_outage_says_what_it_did(settings, db):
    with Redis() as server:
        settings.CACHES = {"default": server.cache()}
        limit = Limit("1/h", name="a")
        server.kill()
        assert [bool(limit.hit("zed")) for _ in range(2)] == [True, False]
        with pytest.raises(CommandError, match="this host keeps during an outage were reset"):
            command("reset", "zed")
        assert limit.hit("zed")
