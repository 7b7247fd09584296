"""Rules on Django REST framework's views, which learn their user late."""

import pytest
from django.views.decorators.cache import cache_page

from ratelimit_window import ratelimit
from ratelimit_window.contrib import drf
from ratelimit_window.contrib.drf import RuleThrottle, Throttle
from ratelimit_window.models import Rule
from tests.support.calls import ME, problems, statuses, used
from tests.support.drf import Base, admitted, api

pytestmark = pytest.mark.usefixtures("users", "ratelimits")


class Choosy(Base):
    throttle_classes = [RuleThrottle]

    def get_throttles(self):
        return super().get_throttles() if "throttle" in self.request.query_params else []


@pytest.mark.parametrize("middleware", [True, False])
def test_rules_see_the_token_user_and_charge_once(settings, serve, middleware):
    settings.MIDDLEWARE = settings.MIDDLEWARE if middleware else []
    serve(a=api(RuleThrottle))
    Rule.objects.create(name="address", rate="99/m")
    Rule.objects.create(name="anonymous", rate="1/m", users="anonymous")
    Rule.objects.create(name="members", rate="4/m", key="user", users="signed_in")
    Rule.objects.create(name="pro", rate="3/m", key="user", group="pro")
    assert (admitted(), admitted("free"), admitted("pro")) == (1, 4, 3)
    assert used() == {
        ("address", ME): 8,
        ("anonymous", ME): 1,
        ("members", "user:1"): 4,
        ("members", "user:2"): 3,
        ("pro", "user:2"): 3,
    }


@pytest.mark.parametrize("rule", [{}, {"key": "user"}, {"users": "anonymous"}])
def test_a_bad_token_is_refused_once_over_the_limit(serve, rule):
    serve(a=api(RuleThrottle))
    Rule.objects.create(name="r", rate="3/m", **rule)
    assert statuses("/a/", 4, HTTP_TOKEN="wrong") == [401, 401, 401, 429]


def test_a_redirect_for_a_missing_slash_is_counted_apart(settings, serve):
    settings.MIDDLEWARE = ["django.middleware.common.CommonMiddleware", *settings.MIDDLEWARE]
    serve(a=api(RuleThrottle))
    Rule.objects.create(name="r", rate="9/m", key="user")
    assert statuses("/a", 2, HTTP_TOKEN="pro", follow=True) == [200, 200]
    assert used() == {("r", "user:2"): 2, ("r", f"{ME} + redirect"): 2}


def test_a_refusal_before_the_throttle_charges_no_waiting_rule(serve):
    Rule.objects.create(name="users", rate="99/h", key="user")
    serve(a=ratelimit("1/h", name="own")(api(RuleThrottle)))
    assert (admitted(), used()) == (1, {("own", ME): 1, ("users", ME): 1})


def test_an_address_rule_still_counts_pages_served_before_the_throttle(serve):
    Rule.objects.create(name="users", rate="2/h", key="user")
    Rule.objects.create(name="addresses", rate="4/h")
    serve(a=cache_page(60, key_prefix="served")(api(RuleThrottle)))
    assert admitted() == 4


@pytest.mark.parametrize("url", ["/a/", "/a/?throttle"])
def test_rules_reach_a_view_that_picks_its_throttles(serve, client, url):
    serve(a=Choosy.as_view())
    Rule.objects.create(name="users", rate="2/m", key="user")
    Rule.objects.create(name="pro", action="allow", group="pro")
    Rule.objects.create(name="bad", action="block", networks="192.0.2.1")
    assert statuses(url, 3, HTTP_TOKEN="free") == [200, 200, 429]
    assert client.get(url, HTTP_TOKEN="free")["Retry-After"] == "60"
    assert statuses(url, 3, HTTP_TOKEN="pro") == [200] * 3
    assert statuses(url, 1, REMOTE_ADDR="192.0.2.1") == [403]
    assert used() == {("users", "user:1"): 2}


def test_rules_reach_a_view_that_empties_its_throttles(serve):
    def initial(self, request):
        self.throttle_classes = []
        Base.initial(self, request)

    serve(a=api(RuleThrottle, initial=initial))
    Rule.objects.create(name="users", rate="2/m", key="user")
    assert admitted("free") == 2


def test_a_token_users_group_can_be_allowed_or_blocked(serve, client):
    serve(a=api(Throttle("1/m"), RuleThrottle))
    Rule.objects.create(name="address", rate="1/m")
    Rule.objects.create(name="pro", action="allow", group="pro")
    assert (admitted("free"), admitted("pro")) == (1, 6)
    Rule.objects.filter(name="pro").update(action="block", mode="enforce")
    response = client.get("/a/", HTTP_TOKEN="pro", REMOTE_ADDR="192.0.2.1")
    assert (response.status_code, response.json()) == (403, {"detail": "This request is blocked."})
    assert ("address", "192.0.2.1") not in used()


@pytest.mark.parametrize("other", ["allow", "block"])
def test_an_allowed_address_beats_all_that_waits_for_the_user(serve, other):
    serve(a=ratelimit("1/m")(api(RuleThrottle)))
    Rule.objects.create(name="office", action="allow", networks=ME)
    Rule.objects.create(name="pro", action=other, group="pro")
    assert (admitted(), admitted("pro")) == (6, 6)


def test_with_no_middleware_an_allow_rule_covers_an_earlier_throttle(settings, serve):
    settings.MIDDLEWARE = []
    serve(a=api(Throttle("1/m"), RuleThrottle))
    Rule.objects.create(name="pro", action="allow", group="pro")
    assert (admitted("free"), admitted("pro")) == (1, 6)


def test_the_checks_report_a_misconfigured_api(settings, serve):
    serve(a=api(RuleThrottle))
    assert problems() == {}
    settings.REST_FRAMEWORK = {"NUM_PROXIES": 1}
    assert list(problems()) == ["E008"]
    serve(a=ratelimit("1/m", key="user")(api()))
    assert sorted(problems()) == ["E007", "W006"]
    assert "ratelimit_window.contrib.drf.RuleThrottle" in problems()["W006"]
    serve(a=api(drf.ScopedRateThrottle, throttle_scope="missing"))
    assert "rate set for 'missing' scope" in problems()["E001"]
