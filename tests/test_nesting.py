"""Limited functions that a view calls, and layers that change a refusal on its way out."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import pytest
from django.contrib.auth.mixins import LoginRequiredMixin
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse, HttpResponseRedirect
from django.views import View
from django.views.decorators.cache import never_cache

from ratelimit_window import ratelimit
from ratelimit_window.limits.registry import limits_in_code
from tests.support.calls import aok, ok, statuses, used

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _site_rule(configure):
    configure(LIMITS=[{"name": "site", "rate": "99/m"}])


def counts():
    return {name: count for (name, _), count in used().items()}


def deny(request, decision):
    raise PermissionDenied


def test_each_call_is_charged(serve, client):
    scarce, other = ratelimit("3/h")(ok), ratelimit("9/h")(ok)

    def calling(request):
        found = [each(request).status_code for each in [scarce] * 5 + [other]]
        return HttpResponse(str(found))

    serve(a=ratelimit("2/h")(calling))
    assert client.get("/a/").text == "[200, 200, 200, 429, 429, 200]"
    assert statuses("/a/", 2) == [200, 429]


def test_calls_that_run_at_once_are_each_charged(each_store, serve, client):
    @ratelimit("3/h")
    async def scarce(request):
        await asyncio.sleep(0)
        return await aok(request)

    async def gathering(request):
        responses = await asyncio.gather(*[scarce(request) for _ in range(10)])
        return HttpResponse(sum(each.status_code == 200 for each in responses))

    serve(a=gathering)
    assert 0 < int(client.get("/a/").text) <= 3


def test_calls_that_share_a_name_are_each_charged(serve, client):
    first, second = (ratelimit("9/h", name="n")(ok) for _ in range(2))
    serve(a=lambda request: first(request) and second(request))
    client.get("/a/")
    assert counts() == {"site": 1, "n": 2}


def test_a_call_that_has_run_stays_charged_when_a_later_one_is_refused(serve):
    done, closed = ratelimit("9/h", name="done")(ok), ratelimit("0/h")(ok)
    serve(a=lambda request: done(request) and closed(request))
    assert (statuses("/a/", 2), counts()) == ([429, 429], {"done": 2})


def test_a_view_that_survives_a_refusal_is_still_charged(serve):
    closed = ratelimit("0/h")(ok)
    serve(a=ratelimit("2/h")(lambda request: closed(request) and HttpResponse()))
    assert statuses("/a/", 3) == [200, 200, 429]


def test_a_refusal_turned_into_a_redirect_uses_no_quota(serve):
    limited = ratelimit("1/h", name="own")(ok)

    @wraps(limited)
    def redirecting(request):
        response = limited(request)
        return HttpResponseRedirect("/") if response.status_code == 429 else response

    serve(a=redirecting)
    assert (statuses("/a/", 3), counts()) == ([200, 302, 302], {"site": 1, "own": 1})


def test_a_refusal_view_that_raises_uses_no_quota(configure, serve, view):
    configure(REFUSAL_VIEW=f"{__name__}.deny")
    serve(a=ratelimit("1/h", name="own")(view))
    assert (statuses("/a/", 3), counts()) == ([200, 403, 403], {"site": 1, "own": 1})


def test_an_allow_rule_covers_every_call(configure, serve, client):
    configure(LIMITS=[{"name": "open", "action": "allow"}])
    scarce = ratelimit("1/h")(ok)
    serve(a=lambda request: [scarce(request) for _ in range(3)][-1])
    assert statuses("/a/", 1) == [200]


def test_one_decorator_on_a_class_and_on_its_base_charges_once(serve):
    around, on_get = ratelimit("9/h", name="around"), ratelimit("9/h", name="get")

    @around
    class Base(View):
        @on_get
        def get(self, request):
            return HttpResponse()

    @around
    class Child(Base):
        @on_get
        def get(self, request):
            return super().get(request)

    serve(a=Child.as_view())
    assert (statuses("/a/", 1), counts()) == ([200], {"site": 1, "around": 1, "get": 1})


@pytest.mark.parametrize("middleware", [True, False])
def test_calls_that_share_a_name_and_run_at_once_are_each_charged(settings, serve, middleware):
    settings.MIDDLEWARE = settings.MIDDLEWARE if middleware else []

    async def slow(request):
        await asyncio.sleep(0)
        return HttpResponse()

    calls = [ratelimit("9/h", name="n")(slow) for _ in range(2)]

    async def gathering(request):
        return (await asyncio.gather(*[each(request) for each in calls]))[0]

    serve(a=gathering)
    assert (statuses("/a/", 2), counts()["n"]) == ([200, 200], 4)


def test_layers_apart_share_one_decision_though_planned_in_a_thread(serve, view):
    inner = never_cache(ratelimit("1/h", name="inner", key=lambda request: "k")(view))
    serve(a=ratelimit("9/h", name="outer", key=lambda request: "k")(inner))
    assert (statuses("/a/", 3), counts()) == ([200, 429, 429], {"site": 1, "outer": 1, "inner": 1})


def test_an_exception_counts_inside_the_middleware_too(serve):
    @ratelimit("2/h", count=lambda request, response: response.status_code == 200)
    def export(request):
        raise PermissionDenied

    serve(a=export)
    assert statuses("/a/", 3) == [403, 403, 429]


def test_a_limited_base_class_skips_no_later_mixin(serve):
    @ratelimit("2/h")
    class Limited(View):
        pass

    class Private(LoginRequiredMixin, View):
        def get(self, request):
            return HttpResponse()

    class Page(Limited, Private):
        pass

    serve(a=Page.as_view())
    assert statuses("/a/", 3) == [302, 302, 429]


def test_layers_with_a_plain_thread_between_are_all_or_nothing(serve):
    inner = ratelimit("1/h", name="inner")(ok)

    @ratelimit("9/h", name="outer")
    def outer(request):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(inner, request).result()

    serve(a=outer)
    assert (statuses("/a/", 3), counts()["outer"]) == ([200, 429, 429], 1)


def test_a_named_limit_is_listed_though_no_url_leads_to_it():
    class Helper:
        @ratelimit("1/h", name="hidden")
        def changelist_view(self, request):
            return HttpResponse()

    assert limits_in_code()["hidden"].source == f"decorator in {__name__}"
