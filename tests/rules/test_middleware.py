"""How the middleware applies rules: their order, exemptions and what it avoids doing."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import SyncToAsync
from django.core.exceptions import ImproperlyConfigured
from django.test import AsyncRequestFactory

from ratelimit_window import ratelimit
from ratelimit_window.middleware import RateLimitMiddleware
from ratelimit_window.models import Rule
from tests.support.calls import ME, aok, ok, statuses, used

pytestmark = pytest.mark.django_db


def test_allow_wins_then_block_then_every_limit(rules, serve, client):
    serve(a=ratelimit("0/m")(ok))
    rules(
        {"action": "allow", "networks": "192.0.2.1"},
        {"action": "block", "networks": "192.0.2.0/24"},
        {"rate": "5/m"},
        {"rate": "1/h"},
    )
    assert statuses("/a/", 3, REMOTE_ADDR="192.0.2.1") == [200] * 3
    blocked = client.get("/ping/", REMOTE_ADDR="192.0.2.2")
    assert (blocked.status_code, "Retry-After" in blocked, "RateLimit" in blocked) == (
        403,
        False,
        False,
    )
    assert statuses("/ping/", 2) == [200, 429]
    assert used() == {("r2", ME): 1, ("r3", ME): 1}


def test_an_exempt_view_is_spared_limits_but_not_blocks(rules, serve, view):
    serve(a=ratelimit.exempt(view), b=view)
    rules({"rate": "0/m"}, {"action": "block", "networks": "192.0.2.1"})
    found = statuses("/a/", 1) + statuses("/b/", 1) + statuses("/a/", 1, REMOTE_ADDR="192.0.2.1")
    assert found == [200, 429, 403]


def test_no_query_is_made_and_no_user_loaded_unless_a_matching_rule_asks(
    admin_client, django_assert_num_queries
):
    Rule.objects.create(name="all", rate="9/m")
    Rule.objects.create(name="users", rate="9/m", key="user", path="/search")
    admin_client.get("/ping/")
    with django_assert_num_queries(0):
        assert "Vary" not in admin_client.get("/ping/")
    with django_assert_num_queries(2):
        admin_client.get("/search/")


@pytest.mark.parametrize("store", ["local", "redis"])
def test_async_requests_stay_on_the_event_loop(
    settings, configure, redis_server, monkeypatch, store
):
    configure(LIMITS=[{"name": "site", "rate": "9/m"}])
    if store == "redis":
        settings.CACHES = {"default": redis_server.cache()}
    site = RateLimitMiddleware(ratelimit("3/m", key=("ip", "header:k"))(aok))

    async def run():
        await site(AsyncRequestFactory().get("/"))  # the first one connects
        with monkeypatch.context() as patch:
            patch.delattr(SyncToAsync, "__call__")
            patch.delattr(ThreadPoolExecutor, "submit")
            return [(await site(AsyncRequestFactory().get("/"))).status_code for _ in range(4)]

    assert asyncio.run(run()) == [200, 200, 429, 429]


def test_a_typo_in_the_settings_stops_the_server_from_starting(configure):
    configure(LIMITS=[{"name": "api", "rate": "1/m", "methods": "GET"}])
    with pytest.raises(ImproperlyConfigured, match=r"LIMITS\['api'\].*Did you mean: method\?"):
        RateLimitMiddleware(ok)
