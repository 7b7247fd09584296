"""A ban rests only on requests that counted."""

import asyncio

import pytest
from django.http import HttpResponse
from django.test import AsyncRequestFactory
from django.views.decorators.cache import never_cache

from ratelimit_window import ratelimit
from tests.support.calls import aok, statuses

pytestmark = pytest.mark.usefixtures("each_store", "ratelimits")


def at_once(decorate, running, further):
    """Holds some requests in the view while further ones come. Gives those, then one more."""

    async def run():
        started, release = asyncio.Queue(), asyncio.Event()

        async def hold(request):
            started.put_nowait(None)
            await release.wait()
            return HttpResponse()

        view, factory, held = decorate(hold), AsyncRequestFactory(), []
        for _ in range(running):
            held.append(asyncio.create_task(view(factory.get("/"))))
            await started.get()
        meanwhile = [await view(factory.get("/")) for _ in range(further)]
        release.set()
        await asyncio.gather(*held)
        return meanwhile, await view(factory.get("/"))

    return asyncio.run(run())


def test_good_requests_in_parallel_earn_no_ban():
    meanwhile, afterwards = at_once(ratelimit("10/m", count="errors", ban="1h"), 10, 2)
    assert [int(each["Retry-After"]) <= 66 for each in meanwhile] == [True, True]
    assert afterwards.status_code == 200


def test_requests_that_a_limit_further_in_refuses_earn_no_ban():
    closed = ratelimit("0/m", name="closed")(aok)

    def decorate(hold):
        async def view(request):
            await hold(request)
            return await closed(request)

        return ratelimit("2/m", name="outer", ban="1h")(never_cache(view))

    _, afterwards = at_once(decorate, 2, 1)
    assert b'["closed"]' in afterwards.content


def test_errors_that_counted_do_earn_a_ban(serve, client, ratelimits):
    serve(a=ratelimit("2/m", count="errors", ban="1h")(lambda request: HttpResponse(status=400)))
    assert statuses("/a/", 2) == [400, 400]
    assert client.get("/a/")["Retry-After"] == "3600"
    ratelimits.advance("5m")
    assert client.get("/a/")["Retry-After"] == "3300"
