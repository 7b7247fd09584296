"""`usage`, and a `Limit` whose rate is chosen by a function."""

import asyncio
import json

import pytest
from django.contrib.auth.models import AnonymousUser, Group, User
from django.http import JsonResponse
from django.template import Context, Template
from django.urls import path

from ratelimit_window import Limit, ausage, ratelimit, usage
from ratelimit_window.core import clock
from ratelimit_window.engine import process
from ratelimit_window.models import Override
from tests.support.calls import command, ok, statuses

pytestmark = pytest.mark.usefixtures("ratelimits")


def plan(client):
    return {"free": "1/m", "paid": "3/h"}.get(client)


def mine(client, *names, name=None):
    """Limits that other tests' modules define are listed too."""
    items = usage(client, name)
    return [(each.name, each.rate, each.used) for each in items if name or each.name in names]


@pytest.mark.parametrize("rate", [plan, f"{__name__}.plan"])
def test_a_function_chooses_the_rate_of_each_client(rate):
    limit = Limit(rate, name="plans")
    admitted = [sum(bool(limit.hit(who)) for _ in range(5)) for who in ("free", "paid", "staff")]
    assert admitted == [1, 3, 5]
    assert not limit.peek("paid")
    limit.reset("paid")
    assert limit.peek("paid").remaining == 3


@pytest.mark.django_db(transaction=True)
def test_a_rate_function_may_query_under_async_and_an_override_wins():
    limit = Limit(lambda client: f"{User.objects.count() + 2}/m", name="plans")
    assert asyncio.run(limit.ahit("a")).quota == 2
    override = Override.objects.create(limit="plans", rate="9/m")
    assert limit.hit("a").quota == asyncio.run(ausage("a", "plans"))[0].quota == 9
    override.delete()


def test_a_rate_function_must_take_the_client():
    with pytest.raises(ValueError, match=r"rate: .* must take \(client\)"):
        Limit(lambda: "1/m", name="a")


def test_usage_lists_each_rate_in_one_call_and_charges_nothing(each_store, monkeypatch):
    clock.now = lambda: 1_894_708_800_000  # noon on 15 January 2030, as a memcached slot begins
    tokens = Limit("100/m, 5000/month", name="tokens")
    tokens.hit("acme", 30)
    store, calls = process.get().store, []
    hit = store.hit
    monkeypatch.setattr(store, "hit", lambda *given: calls.append(given) or hit(*given))
    items = usage("acme", "tokens")
    assert len(calls) == 1
    assert json.loads(JsonResponse({"usage": items}).content)["usage"][0] == {
        "name": "tokens", "rate": "100/m", "quota": 100, "used": 30, "remaining": 70,
        "resets_in": 66 if each_store == "memcached" else 60,
    }  # fmt: skip
    page = Template("{% for each in items %}{{ each.rate }} {{ each.used }};{% endfor %}")
    assert page.render(Context({"items": usage("acme", "tokens")})) == "100/m 30;5000/month 30;"


def test_a_request_sees_the_limits_of_other_views_and_rules(serve, rf, configure):
    configure(
        LIMITS=[
            {"name": "api", "rate": "9/m", "path": "/a/"},
            {"name": "office", "rate": "9/m", "networks": "10.0.0.0/8"},
            {"name": "trial", "rate": "9/m", "mode": "watch"},
        ]
    )
    serve(
        path("b/<slug>/", ratelimit("5/m", key="url:slug", name="slug")(ok)),
        a=ratelimit(lambda request: "5/h", method="POST")(ok),
        c=ratelimit("5/m", key=lambda request: request.team, name="team")(ok),
    )
    statuses("/a/", 2, method="post")
    names = "api", "office", "trial", "slug", "team", "tests.support.calls.ok"
    assert mine(rf.get("/usage/"), *names) == [("api", "9/m", 2), (names[-1], "5/h", 2)]
    with pytest.raises(ValueError, match="counts by url:slug"):
        usage(rf.get("/usage/"), "slug")


def test_a_value_sees_only_the_limits_that_count_it(serve, db):
    team, user = Group.objects.create(name="a"), User.objects.create(username="ann")
    serve(
        a=ratelimit("5/m", key=lambda request: team, name="team")(ok),
        b=ratelimit("5/m", key="user", name="user")(ok),
        c=ratelimit("5/m", name="address")(ok),
    )
    statuses("/a/", 2)
    assert mine(team, "team", "user", "address") == [("team", "5/m", 2)]
    assert mine(user, "team", "user", "address") == [("user", "5/m", 0)]
    with pytest.raises(ValueError, match="counts by ip"):
        usage(user, "address")
    with pytest.raises(ValueError, match="no primary key"):
        usage(AnonymousUser())


def test_a_rate_that_needs_a_request_is_read_through_a_limit_of_the_same_name(serve):
    serve(a=ratelimit(lambda request: "3/h", key=lambda request: "paid", name="tokens")(ok))
    statuses("/a/", 2)
    with pytest.raises(ValueError, match="needs a request"):
        usage("paid", "tokens")
    tokens = Limit(plan, name="tokens")
    assert mine("paid", name=tokens.name) == [("tokens", "3/h", 2)]


def test_an_organisation_sees_its_idle_views_and_only_the_limits_that_have_counted_it(
    serve, db, ratelimits
):
    org = Group.objects.create(name="acme")
    serve(a=ratelimit("5/m", key=lambda request: org, name="chat")(ok))
    provider, tokens = Limit("9/s", name="provider"), Limit("9/m, 99/d", name="tokens")
    provider.hit()
    names = "chat", "provider", "tokens"
    assert mine(org, *names) == [("chat", "5/m", 0)]
    assert mine(org, name="tokens") == [("tokens", "9/m", 0), ("tokens", "99/d", 0)]
    tokens.hit(org)
    ratelimits.advance("2m")
    assert mine(org, *names) == [("chat", "5/m", 0), ("tokens", "9/m", 0), ("tokens", "99/d", 1)]


def test_a_view_with_a_fixed_rate_is_read_by_organisation(serve, db):
    org = Group.objects.create(name="acme")
    serve(a=ratelimit("50/m", key=lambda request: org, cost=7, name="tokens")(ok))
    statuses("/a/", 2)
    assert mine(org, name="tokens") == [("tokens", "50/m", 14)]


@pytest.mark.parametrize("whom", [(), ("--client", "auth.Group:1")])
@pytest.mark.parametrize(
    ("change", "shown"),
    [({"rate": "8/h"}, [("tokens", "8/h", 2)]), ({"mode": "off"}, []), ({"mode": "watch"}, [])],
)
def test_an_override_stands_in_for_a_rate_that_needs_a_request(serve, db, whom, change, shown):
    org = Group.objects.create(pk=1, name="acme")
    serve(a=ratelimit(lambda request: "3/h", key=lambda request: org, name="tokens")(ok))
    statuses("/a/", 2)
    [(option, value)] = change.items()
    command("set", "tokens", *whom, f"--{option}", value)
    assert mine(org, name="tokens") == shown


def test_a_limit_that_gives_a_view_its_rate_is_listed_while_idle_and_its_error_is_raised(serve):
    serve(a=ratelimit(lambda request: "3/h", key=lambda request: "paid", name="tokens")(ok))
    tokens = Limit(lambda client: {"paid": "3/h"}[client], name="tokens")
    assert mine("paid", tokens.name) == [("tokens", "3/h", 0)]
    with pytest.raises(KeyError):
        usage("other", "tokens")


def test_a_request_is_refused_for_a_named_limit_without_a_key(rf):
    tokens = Limit("9/m", name="tokens")
    tokens.hit("acme")
    with pytest.raises(ValueError, match="has no key"):
        usage(rf.get("/"), "tokens")


@pytest.mark.parametrize(
    ("key", "client"),
    [
        ("ip", User(pk=1)),
        ("user", Group(pk=1)),
        ("user", 1),
        ("header:X-Key", User(pk=1)),
        (("user", "ip"), User(pk=1)),
        (plan, None),
    ],
)
def test_naming_a_limit_with_a_client_that_its_key_cannot_give_is_an_error(key, client):
    limit = Limit("9/m", key=key, name="votes")
    with pytest.raises(ValueError, match="not of that kind"):
        usage(client, limit.name)


def test_an_unknown_name_is_an_error():
    tokens = Limit("1/m", name="tokens")
    with pytest.raises(ValueError, match=f"Did you mean: {tokens.name}"):
        usage("acme", "token")


def test_the_month_misses_the_hits_and_refunds_of_an_outage(settings, redis_server, monkeypatch):
    settings.CACHES = {"default": redis_server.cache()}
    tokens = Limit("1000/month", name="tokens")
    earlier = tokens.hit("acme", 500)
    with monkeypatch.context() as patch:
        patch.setattr(process.get().store, "outage", "It is down.")
        earlier.settle(100)
        assert tokens.hit("acme", 900)
    assert mine("acme", name="tokens") == [("tokens", "1000/month", 500)]


def test_an_outage_shows_no_figures(monkeypatch):
    tokens = Limit("9/m", name="tokens")
    tokens.hit("acme")
    monkeypatch.setattr(process.get().store, "outage", "It is down.")
    assert mine("acme", name="tokens") == [("tokens", "9/m", None)]
