"""`Throttle` and the drop-in classes for Django REST framework."""

import pytest
from rest_framework import throttling
from rest_framework.exceptions import Throttled
from rest_framework.response import Response

from ratelimit_window import ratelimit
from ratelimit_window.contrib import drf
from ratelimit_window.contrib.drf import Throttle
from ratelimit_window.limits.registry import limits_in_code
from ratelimit_window.models import Rule
from tests.support.calls import ME, command, statuses, used
from tests.support.drf import Base as SharedBase
from tests.support.drf import admitted, api

pytestmark = pytest.mark.usefixtures("users", "ratelimits")


class Base(SharedBase):
    """Defined here because a default name starts with the module of its view."""


class Closed(throttling.BaseThrottle):
    def allow_request(self, request, view):
        return "closed" not in request.query_params


def test_a_throttle_takes_the_decorators_arguments(settings, serve, client):
    settings.MIDDLEWARE = []
    serve(a=api(Throttle("2/m", key="user", name="api")))
    assert client.get("/a/", HTTP_TOKEN="free")["RateLimit"] == '"api";r=1;t=60'
    assert (admitted("free"), admitted("pro"), admitted()) == (1, 2, 2)
    response = client.get("/a/")
    assert response.json() == {"detail": "Request was throttled. Expected available in 60 seconds."}
    headers = [response[name] for name in ("Retry-After", "Cache-Control", "RateLimit")]
    assert headers == ["60", "no-store", '"api";r=0;t=60']


def test_throttles_are_all_or_nothing(serve, client):
    serve(
        a=api(
            Throttle("9/d", name="x"), Throttle("2/m", name="y"), Throttle("2/h", name="z"), Closed
        )
    )
    assert statuses("/a/?closed", 3) == [429] * 3
    assert admitted() == 2
    assert set(used().values()) == {2}
    assert client.get("/a/")["Retry-After"] == "3600"


def test_a_view_that_raises_throttled_itself_is_charged(serve):
    def get(self, request):
        raise Throttled

    serve(a=api(Throttle("9/m"), get=get))
    statuses("/a/", 2)
    assert list(used().values()) == [2]


def test_unnamed_throttles_are_named_in_the_urlconfs_order(serve):
    first, second = (Base.as_view(throttle_classes=[Throttle("9/m")]) for _ in range(2))
    serve(a=first, b=second)
    statuses("/b/", 1)
    assert list(used()) == [(f"{__name__}.Base.throttle-2", ME)]


def test_a_count_function_gets_the_frameworks_request_inside_the_middleware(serve):
    Rule.objects.create(name="site", rate="9/m", mode="watch")
    serve(a=api(Throttle("1/m", count=lambda request, response: "count" in request.query_params)))
    assert statuses("/a/", 2) + statuses("/a/?count", 2) == [200, 200, 200, 429]


def test_a_throttle_counts_errors_by_a_key_in_a_json_body(serve, client):
    serve(a=api(Throttle("2/m", key="post:name", count="errors")))
    client.raise_request_exception = False

    def post(name, status):
        return client.post("/a/", {"name": name, "status": status}, "application/json").status_code

    assert [post("ann", each) for each in (200, 200, 400, "x", 200)] == [200, 200, 400, 500, 429]
    assert post("bob", 200) == 200


def test_a_name_shared_by_a_later_throttle_and_a_decorator_is_charged_once(serve):
    get = ratelimit("4/h", name="n")(lambda self, request: Response())
    serve(a=api(Throttle("99/h"), Throttle("4/h", name="n"), get=get))
    assert admitted() == 4


def test_the_drop_in_classes_use_the_frameworks_rates_and_can_be_overridden(settings, serve):
    settings.REST_FRAMEWORK = {
        "DEFAULT_THROTTLE_RATES": {"anon": "1/day", "user": "3/min", "up": "2/hour"}
    }
    both = drf.AnonRateThrottle, drf.UserRateThrottle, drf.ScopedRateThrottle
    serve(a=api(*both), b=api(*both, throttle_scope="up"))
    assert {"anon", "user", "up"} <= limits_in_code().keys()
    assert (admitted(), admitted("free")) == (1, 3)
    assert statuses("/b/", 3, HTTP_TOKEN="pro") == [200, 200, 429]
    command("set", "user", "--rate", "4/m", "--client", "free")
    assert admitted("free") == 1


def test_a_subclass_keeps_its_own_rate_and_key(serve):
    class ByTenant(drf.UserRateThrottle):
        scope, rate = "tenant", "2/min"

        def get_cache_key(self, request, view):
            return request.headers.get("Token") or None

    serve(a=api(ByTenant))
    assert (admitted("free"), admitted("pro"), admitted()) == (2, 2, 6)


def test_get_ident_believes_no_forged_header(serve, client):
    class Own(drf.AnonRateThrottle):
        scope, rate = "own", "1/m"

        def get_cache_key(self, request, view):
            return self.get_ident(request)

    serve(a=api(Own))
    answers = [client.get("/a/", HTTP_X_FORWARDED_FOR=f"192.0.2.{n}") for n in range(2)]
    assert [each.status_code for each in answers] == [200, 429]
