"""The site stays up, and stays limited, while its store is down."""

from itertools import product

import pytest
from django.core.management import CommandError
from django.http import HttpResponse

from ratelimit_window import Limit, ratelimit
from ratelimit_window.engine import process
from tests.support import faults, servers
from tests.support.calls import command, data, ok, statuses, used
from tests.support.servers import Memcached, MemcachedByPylibmc, Redis, wait_until

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("changes")]
MEMCACHED = Memcached, MemcachedByPylibmc
CASES = [*product([Redis], faults.REDIS), *product(MEMCACHED, faults.ANY_SERVER)]


@pytest.fixture
def down(settings):
    settings.CACHES = {
        "default": servers.redis_cache(f"redis://:hunter2@127.0.0.1:{servers.free_port()}")
    }


@pytest.mark.parametrize(("kind", "fault"), CASES)
def test_limits_hold_through_a_fault_and_the_store_is_used_again_after_it(
    ratelimits, settings, serve, view, changes, caplog, kind, fault
):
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
        assert used() == {("a", "192.0.2.2"): 2}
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


def test_a_store_that_is_down_at_start_up_is_used_once_it_is_up(settings, changes):
    limit = Limit("1/h", name="a")
    with Redis() as server:
        server.kill()
        settings.CACHES = {"default": server.cache()}
        assert [bool(limit.hit()) for _ in range(2)] == [True, False]
        server.start()
        wait_until(lambda: changes == [False, True])
        limit.hit("other")
        assert server("KEYS", "*:a:3600:*")


def test_no_request_waits_once_the_breaker_is_open(down, monkeypatch):
    limit = Limit("9/h", name="a")
    limit.hit()
    monkeypatch.setattr(process.get().store.primary, "hit", None)
    assert limit.hit().remaining == 7


def test_on_store_error_allows_denies_or_counts_locally(down, configure, serve, client, view):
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


def test_a_store_that_fails_while_the_view_runs_costs_no_response(settings, serve):
    with Redis() as server:
        settings.CACHES = {"default": server.cache()}
        serve(a=ratelimit("1/m", count="errors")(lambda request: server.kill() or HttpResponse()))
        assert statuses("/a/", 2) == [200, 200]


def test_the_live_page_reports_the_outage_and_shows_no_password(down, admin_client, caplog):
    page = admin_client.get("/admin/ratelimit_window/live/").text
    assert "Store in trouble" in page
    assert "counted per host" in page
    assert "hunter2" not in page + caplog.text


def test_a_reset_during_an_outage_says_what_it_did(settings, db):
    with Redis() as server:
        settings.CACHES = {"default": server.cache()}
        limit = Limit("1/h", name="a")
        server.kill()
        assert [bool(limit.hit("zed")) for _ in range(2)] == [True, False]
        with pytest.raises(CommandError, match="this host keeps during an outage were reset"):
            command("reset", "zed")
        assert limit.hit("zed")
