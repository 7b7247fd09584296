"""A client that disconnects under ASGI, which cancels its request at any await."""

import asyncio
import contextlib
import threading
from functools import wraps

import pytest
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponse

from ratelimit_window import ratelimit
from tests.support import asgi
from tests.support.calls import aok, counts, ok

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("ratelimits")]


@pytest.fixture(autouse=True)
def _global_rule(configure):
    configure(LIMITS=[{"name": "all", "rate": "200/h", "key": "global"}])


@pytest.mark.parametrize("middleware", ["ours alone", "the usual"])
def test_a_blocked_client_that_hangs_up_uses_no_outer_quota(
    each_store, settings, serve, view, middleware
):
    settings.MIDDLEWARE = settings.MIDDLEWARE[-1 if middleware == "ours alone" else 0 :]
    serve(a=ratelimit("5/h", name="own")(view))

    async def run():
        site = ASGIHandler()
        assert [await asgi.request("/a/", None, site) for _ in range(5)] == [200] * 5
        return [await asgi.request("/a/", asgi.after_turns(n), site) for n in range(250)]

    assert None in asyncio.run(run())
    assert counts() == {"all": 5, "own": 5}


@pytest.mark.parametrize("decorator", [lambda view: view, ratelimit("9/h", method="POST")])
def test_hanging_up_once_the_view_has_started_is_charged(serve, decorator):
    async def run():
        started = asyncio.Event()

        async def slow(request):
            started.set()
            await asyncio.Event().wait()

        serve(a=decorator(slow))
        await asgi.request("/a/", started.wait())

    asyncio.run(run())
    assert counts() == {"all": 1}


def test_a_sync_view_does_not_start_once_its_outer_charge_is_given_back(serve):
    entered, gone, done, runs = threading.Event(), threading.Event(), threading.Event(), []
    limited = ratelimit("9/h", name="own")(lambda request: runs.append(1) or ok(request))

    @wraps(limited)
    def dawdling(request):
        entered.set()
        gone.wait(10)
        try:
            return limited(request)
        finally:
            done.set()

    async def leave():
        await asyncio.to_thread(entered.wait, 10)
        asyncio.get_running_loop().call_later(0.1, gone.set)

    serve(a=dawdling)
    asyncio.run(asgi.request("/a/", leave()))
    assert (done.wait(10), runs, counts()) == (True, [], {})


def test_aborted_requests_are_not_errors_and_start_no_ban(each_store, serve):
    async def run():
        started = asyncio.Queue()

        @ratelimit("10/m", count="errors", ban="1h")
        async def page(request):
            if request.path == "/a/":
                started.put_nowait(None)
                await asyncio.Event().wait()
            return HttpResponse()

        serve(a=page, b=page)
        for _ in range(11):
            await asgi.request("/a/", started.get())
        return await asgi.request("/b/")

    assert asyncio.run(run()) == 200


def test_a_call_that_times_out_does_not_stop_the_next(serve):
    limited = ratelimit("9/h")(aok)

    @ratelimit("9/h")
    @wraps(limited)
    async def stuck(request):
        await asyncio.Event().wait()

    async def page(request):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stuck(request), 0.05)
        return await limited(request)

    serve(a=page)
    assert asyncio.run(asgi.request("/a/")) == 200
