"""Allow rules that name the limits which they lift."""

import pytest
from django.contrib.auth.models import Group, User
from django.http import HttpResponse

from ratelimit_window import Limit, ratelimit, usage
from ratelimit_window.contrib.drf import RuleThrottle, Throttle
from ratelimit_window.models import Rule
from tests.support.calls import ME, counts, data, ok, statuses
from tests.support.drf import admitted, api

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]

PAGES = {"name": "pages", "rate": "1/m"}
BLOCK = {"name": "shut", "action": "block", "networks": ME}


def allow(limits, **conditions):
    return {"action": "allow", "networks": ME, "limits": limits, **conditions}


def test_only_the_named_rule_is_lifted(rules, get):
    rules(PAGES, {"name": "login", "rate": "3/m"}, allow("pages"))
    assert [get("/ping/") for _ in range(4)] == [200, 200, 200, 429]
    assert counts() == {"login": 3}
    assert statuses("/ping/", 2, REMOTE_ADDR="192.0.2.1") == [200, 429]


@pytest.mark.parametrize(("lifted", "left"), [("outer", "inner"), ("inner", "outer")])
def test_only_the_named_decorator_is_lifted(serve, rules, view, get, lifted, left):
    serve(a=ratelimit("2/m", name="outer")(ratelimit("2/m", name="inner")(view)))
    rules(allow(lifted))
    assert [get("/a/") for _ in range(3)] == [200, 200, 429]
    assert counts() == {left: 2}


def test_a_refusal_by_a_limit_that_is_left_uses_no_quota(serve, rules):
    serve(a=ratelimit("9/m", name="lifted")(ratelimit("1/m", name="login")(ok)))
    rules({"name": "site", "rate": "9/m"}, allow("lifted"))
    assert statuses("/a/", 3) == [200, 429, 429]
    assert counts() == {"site": 1, "login": 1}


def test_several_allow_rules_add_up(serve, rules):
    serve(a=ratelimit("1/m", name="a")(ok))
    rules(PAGES, {"name": "site", "rate": "3/m"}, allow("pages"), allow("a"))
    assert statuses("/a/", 4) == [200, 200, 200, 429]


def test_an_allow_rule_that_names_nothing_still_lifts_everything(rules):
    rules(PAGES, BLOCK, allow("pages"), {"action": "allow", "networks": ME})
    assert statuses("/ping/", 2) == [200, 200]


def test_a_watched_allow_rule_lifts_nothing(rules):
    rules(PAGES, allow("pages", mode="watch"))
    assert statuses("/ping/", 2) == [200, 429]


@pytest.mark.parametrize(("lifted", "expected"), [("pages", [403, 403]), ("shut", [200, 429])])
def test_a_block_is_lifted_only_by_name(rules, lifted, expected):
    rules(PAGES, BLOCK, allow(lifted))
    assert statuses("/ping/", 2) == expected


@pytest.mark.parametrize(("lifted", "blocked"), [("pages", True), ("shut", False)])
def test_top_shows_a_block_unless_it_is_lifted(serve, lifted, blocked):
    serve(a=ratelimit("9/m", name="a")(ok))
    statuses("/a/", 1)
    Rule.objects.bulk_create(Rule(**each) for each in (PAGES, BLOCK, allow(lifted, name="ours")))
    assert [row["blocked"] for row in data("top")] == [blocked]


def test_hit_and_usage_leave_out_only_the_named_limit(serve, rules, client):
    free, held = Limit("1/m", name="free", key="ip"), Limit("1/m", name="held", key="ip")

    def view(request):
        hits = [bool(each.hit(request)) for each in (free, free, held, held)]
        listed = [each.name for each in usage(request)]
        return HttpResponse(str([hits, "held" in listed, "free" in listed, usage(request, "free")]))

    serve(a=view)
    rules(allow("free"))
    assert client.get("/a/").text == str([[True, True, True, False], True, False, []])


@pytest.mark.parametrize("middleware", [True, False])
def test_a_token_users_allow_rule_lifts_only_what_it_names(settings, serve, rules, middleware):
    settings.MIDDLEWARE = settings.MIDDLEWARE if middleware else []
    User.objects.create(username="pro").groups.add(Group.objects.create(name="pro"))
    serve(a=api(RuleThrottle, Throttle("1/m", name="api"), Throttle("4/m", name="daily")))
    rules(PAGES, {"name": "site", "rate": "9/m"}, allow("pages\napi", group="pro"))
    assert admitted("pro") == 4
    assert counts() == {"site": 4, "daily": 4}


def test_a_rule_that_is_not_named_does_not_wait_for_the_token(
    serve, configure, django_assert_num_queries
):
    serve(a=api(RuleThrottle))
    configure(LIMITS=[PAGES, BLOCK, allow("pages", name="members", users="signed_in")])
    statuses("/a/", 1)
    with django_assert_num_queries(0):
        assert statuses("/a/", 1, HTTP_TOKEN="pro") == [403]
