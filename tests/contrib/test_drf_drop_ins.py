"""Each subclass is made twice, of REST framework's throttle and of ours, and must act alike."""

import pytest
from django.core.cache import cache
from django.core.management import call_command
from rest_framework import throttling
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.test import APIRequestFactory
from rest_framework.views import APIView

from ratelimit_window.contrib import drf
from ratelimit_window.contrib.drf import RuleThrottle, Throttle
from ratelimit_window.models import Override, Rule
from tests.support.calls import counts, statuses
from tests.support.drf import admitted, api

pytestmark = pytest.mark.usefixtures("users", "ratelimits")
RATES = {"anon": "2/min", "user": "3/min", "up": "1/hour", "none": None}


def by_team(self, request, view=None):
    return request.headers.get("Team")


def sets_its_numbers(base):
    def __init__(self):  # noqa: N807
        base.__init__(self)
        self.num_requests, self.duration = 4, 600

    return {"__init__": __init__}


def picks_its_scope(base):
    def allow_request(self, request, view):
        self.scope = "up" if request.user.is_authenticated else "anon"
        self.rate = self.get_rate()
        self.num_requests, self.duration = self.parse_rate(self.rate)
        return base.allow_request(self, request, view)

    return {"allow_request": allow_request}


def records_by_itself(self):
    self.history.insert(0, self.now)
    self.cache.set(self.key, self.history, self.duration)
    return True


def reads_its_state(base):
    def allow_request(self, request, view):
        allowed = base.allow_request(self, request, view)
        view.headers["Seen"] = f"{self.rate} {self.num_requests - len(self.history)} {self.key}"
        return allowed

    return {"allow_request": allow_request}


SUBCLASSES = {
    "anon": ("Anon", lambda base: {}),
    "user": ("User", lambda base: {}),
    "scoped": ("Scoped", lambda base: {}),
    "scope_attr": ("Scoped", lambda base: {"scope_attr": "other_scope"}),
    "no scope": ("Scoped", lambda base: {"scope_attr": "absent"}),
    "scope": ("User", lambda base: {"scope": "up"}),
    "rate": ("Anon", lambda base: {"rate": "4/day"}),
    "no rate": ("User", lambda base: {"scope": "none"}),
    "get_rate": ("User", lambda base: {"get_rate": lambda self: "1/d"}),
    "parse_rate": ("User", lambda base: {"rate": "two", "parse_rate": lambda self, _: (2, 900)}),
    "get_ident": ("Anon", lambda base: {"get_ident": by_team}),
    "get_ident of users": ("User", lambda base: {"get_ident": by_team}),
    "get_cache_key": ("User", lambda base: {"get_cache_key": by_team}),
    "cache_format": ("User", lambda base: {"cache_format": "all_%(scope)s"}),
    "simple": ("Simple", lambda base: {"scope": "anon", "get_cache_key": by_team}),
    "simple, no scope": ("Simple", lambda base: {"rate": "1/m", "get_cache_key": by_team}),
    "num_requests": ("User", sets_its_numbers),
    "scope by request": ("User", picks_its_scope),
    "lenient failure": ("User", lambda base: {"throttle_failure": lambda self: True}),
    "records nothing": ("User", lambda base: {"throttle_success": lambda self: True}),
    "records by itself": ("User", lambda base: {"throttle_success": records_by_itself}),
    "state": ("User", reads_its_state),
    "wait": ("User", lambda base: {"wait": lambda self: 7777}),
}


@pytest.mark.parametrize("subclass", SUBCLASSES)
def test_a_subclass_acts_as_one_of_the_frameworks_own(serve, client, subclass):
    name, attributes = SUBCLASSES[subclass]

    def outcomes(module):
        cache.clear()
        base = getattr(module, f"{name}RateThrottle")
        throttle = type("Own", (base,), {"THROTTLE_RATES": RATES, **attributes(base)})
        serve(a=api(throttle, throttle_scope="up", other_scope="anon"))
        responses = [
            client.get("/a/", headers={"Token": token, "Team": team}, REMOTE_ADDR=address)
            for token in ("", "free", "pro")
            for team, address in (("x", "192.0.2.1"), ("y", "192.0.2.1"), ("x", "192.0.2.2"))
            for _ in range(3)
        ]
        return [(r.status_code, r.get("Seen"), r.get("Retry-After") == "7777") for r in responses]

    assert issubclass(
        getattr(drf, f"{name}RateThrottle"), getattr(throttling, f"{name}RateThrottle")
    )
    assert outcomes(drf) == outcomes(throttling)


@pytest.mark.parametrize("one_request", [True, False])
def test_a_drop_in_asked_directly_answers_truly(one_request):
    throttle = type("Own", (drf.AnonRateThrottle,), {"rate": "2/min"})()
    requests = [Request(APIRequestFactory().get("/")) for _ in range(4)]
    answers = [throttle.allow_request(requests[0] if one_request else r, None) for r in requests]
    assert (answers, throttle.wait()) == ([True, True, False, False], 60)


@pytest.mark.parametrize(("rate", "wait"), [("2/15m", "900"), ("9/s, 2/h", "3600")])
def test_a_drop_in_also_takes_our_spellings_of_a_rate(serve, client, rate, wait):
    serve(a=api(type("Own", (drf.AnonRateThrottle,), {"rate": rate})))
    assert (admitted(), client.get("/a/")["Retry-After"]) == (2, wait)


@pytest.mark.parametrize("base", [drf.AnonRateThrottle, drf.ScopedRateThrottle])
def test_an_override_limits_a_scope_whose_rate_is_none(serve, client, base):
    throttle = type("Own", (base,), {"THROTTLE_RATES": RATES, "scope": "none"})
    serve(a=api(throttle, throttle_scope="none"))
    assert statuses("/a/", 3) == [200, 200, 200]
    call_command("ratelimit", "set", "none", "--rate", "2/h")
    assert statuses("/a/", 3) == [200, 200, 429]
    assert client.get("/a/")["Retry-After"] == "3600"


def test_a_test_can_give_a_rate_to_a_scope_that_has_none(serve, ratelimits):
    serve(a=api(type("Own", (drf.UserRateThrottle,), {"THROTTLE_RATES": RATES, "scope": "none"})))
    ratelimits.set("none", "1/h")
    assert statuses("/a/", 2) == [200, 429]


def test_an_override_spares_a_request_for_which_a_subclass_drops_the_rate(serve):
    Override.objects.create(limit="user", rate="1/h")
    attributes = {"THROTTLE_RATES": RATES, "get_rate": lambda self: None}
    serve(a=api(type("Own", (drf.UserRateThrottle,), attributes)))
    assert statuses("/a/", 2) == [200, 200]


def asks_by_itself(self, request):
    Throttle("1/h", name="asked")().allow_request(request, self)
    return Response()


def checks_by_itself(self, request):
    for throttle in self.get_throttles():
        throttle.allow_request(request, self)


@pytest.mark.parametrize("key", ["ip", "user"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"throttled": lambda self, request, wait: None},
        {"check_throttles": checks_by_itself},
        {"get": asks_by_itself, "check_throttles": lambda self, request: None},
    ],
)
def test_rules_hold_where_a_view_ignores_its_throttles(serve, key, attributes):
    Rule.objects.create(name="rule", rate="3/h", key=key)
    serve(a=api(Throttle("1/h"), RuleThrottle, **attributes))
    assert statuses("/a/", 20, HTTP_TOKEN="free").count(200) == 3
    assert counts()["rule"] == 3


def test_count_sees_the_response_when_the_handler_runs_the_throttles(serve):
    def get(self, request):
        APIView.check_throttles(self, request)
        return Response()

    serve(a=api(Throttle("2/h", count="errors"), get=get, check_throttles=lambda *_: None))
    assert admitted() == 6


def test_throttles_that_a_view_picks_count_apart(serve):
    few, many = Throttle("2/h"), Throttle("99/h")
    serve(a=api(get_throttles=lambda self: [(few if self.request.query_params else many)()]))
    assert (admitted(), statuses("/a/?few", 3)) == (6, [200, 200, 429])
