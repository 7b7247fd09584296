"""Limited functions that a view calls."""

import asyncio

import pytest
from django.http import HttpResponse

from ratelimit_window import ratelimit
from tests.support.calls import aok, counts, ok, statuses

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("site_rule")]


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


def test_a_call_that_has_run_stays_charged_when_a_later_one_is_refused(serve):
    done, closed = ratelimit("9/h", name="done")(ok), ratelimit("0/h")(ok)
    serve(a=lambda request: done(request) and closed(request))
    assert (statuses("/a/", 2), counts()) == ([429, 429], {"done": 2})


def test_a_view_that_survives_a_refusal_is_still_charged(serve):
    closed = ratelimit("0/h")(ok)
    serve(a=ratelimit("2/h")(lambda request: closed(request) and HttpResponse()))
    assert statuses("/a/", 3) == [200, 200, 429]


def test_an_allow_rule_covers_every_call(configure, serve, client):
    configure(LIMITS=[{"name": "open", "action": "allow"}])
    scarce = ratelimit("1/h")(ok)
    serve(a=lambda request: [scarce(request) for _ in range(3)][-1])
    assert statuses("/a/", 1) == [200]
