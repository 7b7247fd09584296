"""A flood of refused requests hardly reaches Redis, and no limit is loosened for that."""

import asyncio
import re
from functools import wraps

import pytest
from django.contrib.auth.models import User
from django.http import Http404, HttpResponse
from django.test import RequestFactory
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from rest_framework.generics import ListAPIView
from rest_framework.response import Response

from ratelimit_window import ratelimit
from ratelimit_window.contrib.drf import Throttle
from tests.support.calls import aok, counts, ok, statuses
from tests.support.drf import api

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


@pytest.fixture(autouse=True)
def script_calls(settings, redis_server):
    settings.CACHES = {"default": redis_server.cache()}

    def count():
        stats = redis_server("INFO", "commandstats")
        return sum(map(int, re.findall(rb"cmdstat_eval\w*:calls=(\d+)", stats)))

    return count


def full(**options):
    return ratelimit("1/h", name="full", **options)


def roomy():
    return ratelimit("99/h", name="roomy")


def page(*decorators):
    get = method_decorator(decorators[-1])(lambda self, request: HttpResponse())
    made = type("Page", (View,), {"get": get})
    return (decorators[0](made) if decorators[1:] else made).as_view()


VIEWS = {
    "function": lambda: full()(ok),
    "async": lambda: full()(aok),
    "key function": lambda: full(key=lambda request: "k")(ok),
    "three layers": lambda: roomy()(never_cache(full()(ok))),
    "middle layer": lambda: full()(never_cache(roomy()(ok))),
    "method": lambda: page(full()),
    "class and method": lambda: page(roomy(), full()),
    "throttle": lambda: api(Throttle("1/h", name="full", key="user")),
    "later throttle": lambda: api(Throttle("99/h"), Throttle("1/h", name="full")),
    "earlier throttle": lambda: api(Throttle("1/h", name="full"), Throttle("99/h")),
    "handler": lambda: api(Throttle("99/h"), get=full()(lambda self, request: Response())),
    "handler alone": lambda: api(get=full()(lambda self, request: Response())),
    "generic": lambda: type(
        "Rows", (ListAPIView,), {"list": full()(lambda self, request: Response())}
    ).as_view(),
}


@pytest.mark.parametrize("kind", VIEWS)
def test_a_flood_costs_under_one_call_in_a_hundred(configure, serve, script_calls, kind):
    configure(LIMITS=[{"name": "site", "rate": "9/h"}])
    serve(a=VIEWS[kind]())
    assert statuses("/a/", 1) == [200]
    before = script_calls()
    assert set(statuses("/a/", 1000)) == {429}
    assert script_calls() - before < 10
    assert set(counts().values()) == {1}


def test_others_are_charged_in_full_during_a_flood(configure, serve):
    configure(LIMITS=[{"name": "all", "rate": "4/h", "key": "global"}])
    runs = []
    serve(a=full()(lambda request: runs.append(1) or ok(request)))
    for number in range(1, 7):
        statuses("/a/", 3)
        statuses("/a/", 1, REMOTE_ADDR=f"192.0.2.{number}")
    assert (len(runs), counts()["all"]) == (4, 4)


def test_a_flood_is_no_cover_for_guessing_tokens(configure, serve):
    User.objects.create(username="ann")
    configure(LIMITS=[{"name": "bad-tokens", "rate": "3/h", "count": "errors"}])
    serve(a=api(Throttle("1/h", key="user")))
    guesses = []
    for _ in range(6):
        statuses("/a/", 2, HTTP_TOKEN="ann")
        guesses += statuses("/a/", 1, HTTP_TOKEN="wrong")
    assert guesses == [401] * 3 + [429] * 3


def test_a_refund_elsewhere_does_not_make_a_worker_forget_a_refusal(script_calls):
    closed, free = full()(ok), ratelimit("9/h", name="free", count="errors")(ok)
    for view in closed, closed, free:
        view(RequestFactory().get("/"))
    before = script_calls()
    assert (closed(RequestFactory().get("/")).status_code, script_calls()) == (429, before)


def test_a_flood_is_no_cover_for_what_raises_between_two_limits(serve, view):
    guesses, limited = [], full()(view)

    def look_up(request):
        if "guess" in request.GET:
            guesses.append(1)
            raise Http404

    @wraps(limited)
    async def achecking(request):
        return look_up(request) or await limited(request)

    checking = wraps(limited)(lambda request: look_up(request) or limited(request))
    serve(a=ratelimit("5/h")(achecking if view is aok else checking))
    for _ in range(20):
        statuses("/a/", 2)
        statuses("/a/?guess", 1)
    assert len(guesses) == 4


def test_one_refusal_lets_only_one_request_past_an_outer_limit_uncharged():
    limited, entered = full()(aok), []

    @ratelimit("5/h")
    @wraps(limited)
    async def checking(request):
        if "guess" not in request.GET:
            return await limited(request)
        entered.append(1)
        await asyncio.sleep(0.1)
        return HttpResponse(status=401)

    async def run():
        for _ in range(2):
            await checking(RequestFactory().get("/"))
        return await asyncio.gather(*[checking(RequestFactory().get("/?guess")) for _ in range(30)])

    answered = [each.status_code for each in asyncio.run(run())].count(401)
    assert (answered, len(entered)) == (4, 5)
