"""What a limit is called, and so which views share a counter."""

import gc
import re

import pytest
from django.http import HttpResponse
from django.test import RequestFactory
from django.utils.decorators import method_decorator
from django.views import View

from ratelimit_window import ratelimit
from ratelimit_window.limits.registry import limits_in_code
from tests.support.calls import ok, statuses, used

pytestmark = pytest.mark.django_db


class Sync(View):
    def get(self, request):
        return HttpResponse()


def test_views_share_a_counter_only_when_given_the_same_name(serve):
    unnamed = [ratelimit("1/m")(Sync.as_view()) for _ in range(2)]
    named = [ratelimit("1/m", name="shared")(each) for each in (ok, Sync.as_view())]
    serve(**dict(zip("abcd", unnamed + named, strict=True)))
    assert [statuses(f"/{each}/", 1)[0] for each in "abcd"] == [200, 200, 200, 429]
    assert {name for name, _ in used()} == {f"{__name__}.Sync", f"{__name__}.Sync-2", "shared"}


def test_subclasses_of_a_limited_view_count_apart(serve):
    base = method_decorator(ratelimit("1/m"), name="dispatch")(type("Base", (Sync,), {}))
    serve(a=type("A", (base,), {}).as_view(), b=type("B", (base,), {}).as_view())
    assert statuses("/a/", 2) + statuses("/b/", 2) == [200, 429, 200, 429]


def test_a_view_decorated_anew_at_each_request_is_still_limited(serve):
    def outer(request):
        return ratelimit("2/m")(Sync.as_view())(request)

    serve(a=outer)
    assert statuses("/a/", 4) == [200, 200, 429, 429]


def test_views_do_not_affect_each_other(ratelimits, serve):
    serve(a=ratelimit("5/h")(ok), b=ratelimit("100/2s")(ok))
    assert set(statuses("/a/", 5) + statuses("/b/", 100)) == {200}
    ratelimits.advance(2)
    assert statuses("/a/", 1) + statuses("/b/", 1) == [429, 200]


def test_a_named_limit_is_listed_though_no_url_leads_to_it():
    class Helper:
        @ratelimit("1/h", name="hidden")
        def changelist_view(self, request):
            return HttpResponse()

    assert limits_in_code()["hidden"].source == f"decorator in {__name__}"


@pytest.mark.parametrize("method", ["dispatch", "get"])
@pytest.mark.parametrize("routed", [True, False])
def test_a_helper_that_makes_the_decorator_for_each_request_still_limits(
    db, serve, client, method, routed
):
    @method_decorator(lambda view: ratelimit("2/h")(view), name=method)
    @method_decorator(lambda view: ratelimit("9/h")(view), name=method)
    class Page(Sync):
        pass

    if routed:
        serve(a=Page.as_view())
    found = []
    for _ in range(10):
        response = client.get("/a/") if routed else Page.as_view()(RequestFactory().get("/"))
        found.append(response.status_code)
        gc.collect(0)
    assert found.count(200) == 2
    assert sorted(used().values()) == [2, 2]


def test_a_view_decorated_anew_outside_any_request_keeps_its_name():
    found = [ratelimit("2/h")(ok)(RequestFactory().get("/")).status_code for _ in range(3)]
    assert found == [200, 200, 429]


def test_names_do_not_depend_on_the_order_of_requests(serve, client):
    first, second = (ratelimit("9/h")(ratelimit("9/m")(ok)) for _ in range(2))
    serve(b=second, a=first)
    name = "tests.support.calls.ok"
    policies = [
        re.findall('"(.*?)"', client.get(url)["RateLimit-Policy"]) for url in ("/b/", "/a/")
    ]
    assert policies == [[f"{name}-4", f"{name}-3"], [f"{name}-2", name]]
