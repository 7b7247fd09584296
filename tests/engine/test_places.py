"""`N at once`: when a place is held, and when it is freed."""

import asyncio
import gc
import io
import os
import threading
from contextvars import ContextVar
from unittest.mock import Mock

import pytest
from asgiref.sync import async_to_sync
from django.http import FileResponse, HttpResponse, StreamingHttpResponse
from django.test import Client
from django.urls import path
from django.views.decorators.cache import cache_page
from ninja import NinjaAPI
from rest_framework.views import APIView

from ratelimit_window import Limit, ratelimit
from ratelimit_window.contrib import drf, ninja
from ratelimit_window.core import periods
from ratelimit_window.engine import process
from ratelimit_window.models import Rule
from ratelimit_window.stores.base import StoreError
from ratelimit_window.testing import advance
from tests.support import asgi
from tests.support.calls import ok, statuses


def one(view, rate="1 at once", **options):
    return ratelimit(rate, name="one", **options)(view)


def taken():
    counters = (each for batch in process.store().scan("one") for each in batch)
    return sum(each.used for each in counters if each.period == periods.AT_ONCE)


def stream(request):
    return StreamingHttpResponse(iter([b"a", b"b"]))


def file(request):
    return FileResponse(io.BytesIO(b"ab"))


def broken(request):
    raise ZeroDivisionError


def finish(response):
    return b"".join(response.streaming_content)


def replace_response(get_response):
    return lambda request: get_response(request) and stream(request)


def slow_way_out(get_response):
    async def middleware(request):
        await get_response(request)
        await asyncio.Event().wait()

    return middleware


slow_way_out.async_capable, slow_way_out.sync_capable = True, False


def test_requests_one_after_another_are_all_admitted(each_store, serve, view, get):
    serve(a=one(view))
    assert [get("/a/") for _ in range(3)] == [200] * 3


@pytest.mark.parametrize("count", ["all", "errors", lambda request, response: False])
@pytest.mark.parametrize("view", [stream, file])
def test_a_stream_holds_its_place_and_frees_only_that(serve, client, view, count):
    options = {} if count == "all" else {"count": count}
    serve(a=one(view, "2 at once", **options))
    first, second = client.get("/a/"), client.get("/a/")
    refusal = client.get("/a/")
    assert (refusal.status_code, refusal["Retry-After"]) == (429, "1")
    finish(first)
    first.wsgi_request.close()  # a second time
    assert taken() == 1
    finish(second)
    assert taken() == 0


@pytest.mark.parametrize("way", ["rule", "drf", "ninja"])
def test_rules_and_throttles_hold_a_place_too(serve, configure, client, way):
    if way == "rule":
        configure(LIMITS=[{"name": "one", "rate": "1 at once"}])
        serve(a=stream)
    elif way == "drf":
        throttles = [drf.Throttle("1 at once", name="one")]
        attributes = {"throttle_classes": throttles, "get": lambda self, request: stream(request)}
        serve(a=type("Chat", (APIView,), attributes).as_view())
    else:
        api = NinjaAPI(urls_namespace="places")
        api.get("/a/", throttle=ninja.Throttle("1 at once", name="one"))(file)
        serve(path("", api.urls))
    response = client.get("/a/")
    assert client.get("/a/").status_code == 429
    finish(response)
    assert taken() == 0


def test_the_place_goes_with_the_response_that_a_middleware_sends_instead(serve, settings):
    settings.MIDDLEWARE = [f"{__name__}.replace_response", *settings.MIDDLEWARE]
    serve(a=one(ok))
    response = Client().get("/a/")
    gc.collect()
    advance("1m")
    assert taken() == 1
    finish(response)
    assert taken() == 0


@pytest.mark.parametrize(("view", "options"), [(broken, {}), (ok, {"count": lambda a, b: 1 / 0})])
def test_an_exception_frees_the_place(rf, view, options):
    with pytest.raises(ZeroDivisionError):
        one(view, "1 at once, 5/m", **options)(rf.get("/"))
    assert taken() == 0


def test_a_generator_that_is_collected_inside_the_store_frees_its_place_later(monkeypatch):
    def parts():
        with Limit("1 at once", name="one").hit():
            yield

    cycle = [parts()]
    next(cycle[0])
    cycle.append(cycle)
    with monkeypatch.context() as patch:
        patch.setattr(process.get().store, "refund", refunds := Mock())
        del cycle
        gc.collect()
    refunds.assert_not_called()
    assert taken() == 0


def test_a_flood_that_an_inner_limit_refuses_frees_only_its_own_places(
    each_store, serve, configure, client
):
    configure(LIMITS=[{"name": "one", "rate": "100 at once"}])
    serve(a=ratelimit("1/h", name="inner")(stream))
    response = client.get("/a/")
    assert statuses("/a/", 5) == [429] * 5
    assert taken() == 1
    finish(response)
    assert taken() == 0


def test_a_long_stream_keeps_its_place(each_store, serve, client):
    serve(a=one(stream))
    response = client.get("/a/")
    for step in "11s", "30s", "1h":
        advance(step)
        assert client.get("/a/").status_code == 429
    finish(response)
    assert statuses("/a/", 1) == [200]


@pytest.mark.django_db
def test_places_outlast_an_edit_of_their_rule(each_store, serve, client):
    rule = Rule.objects.create(name="one", rate="1 at once", mode="watch")
    serve(a=stream)
    responses = [client.get("/a/"), client.get("/a/")]  # only the first had a place
    rule.mode, rule.rate = "enforce", "2 at once"
    rule.save()
    advance("11s")
    responses += client.get("/a/"), client.get("/a/")
    assert [each.status_code for each in responses] == [200, 200, 200, 429]
    rule.delete()
    for response in responses[:3]:
        finish(response)
    assert taken() == 0


@pytest.mark.django_db(transaction=True)
def test_the_database_store_keeps_a_place_until_it_is_freed(configure):
    configure(STORE="database", TIMEOUT=5)
    limit = Limit("1 at once", name="one")
    with limit.hit():
        advance("1m")
        assert not limit.hit(wait=0.1)
    with limit.hit(wait=1) as decision:
        assert decision
    assert (taken(), process.get().store.outage) == (0, "")


def test_a_cached_response_holds_nothing(serve):
    serve(a=cache_page(60, key_prefix="places")(one(ok)))
    assert statuses("/a/", 2) == [200, 200]


def test_with_a_request_factory_only_a_stream_holds_a_place(rf):
    kept = [one(ok)(rf.get("/")) for _ in range(2)]
    assert [each.status_code for each in kept] == [200, 200]
    one(stream)(rf.get("/"))
    assert taken() == 1
    advance("41s")
    assert taken() == 0


def test_a_hang_up_frees_the_place_of_an_async_view(serve):
    async def run():
        started = asyncio.Event()

        async def view(request):
            started.set()
            await asyncio.Event().wait()

        serve(a=one(view))
        await asgi.request("/a/", started.wait())

    asyncio.run(run())
    assert taken() == 0


@pytest.mark.parametrize("way", ["rule", "decorator"])
def test_a_sync_view_is_in_flight_after_a_hang_up(serve, settings, configure, way):
    settings.MIDDLEWARE = ["ratelimit_window.middleware.RateLimitMiddleware"]
    started, go_on = threading.Event(), threading.Event()

    def view(request):
        started.set()
        go_on.wait(20)
        return HttpResponse()

    if way == "rule":
        configure(LIMITS=[{"name": "one", "rate": "1 at once"}])
    serve(a=view if way == "rule" else one(view))

    async def run():
        hung_up = asyncio.ensure_future(asyncio.to_thread(started.wait, 20))
        first = asyncio.ensure_future(asgi.request("/a/", hung_up))
        await hung_up
        await asgi.after_turns(50)
        second = await asgi.request("/a/")
        go_on.set()
        return await first, second

    assert asyncio.run(run()) == (None, 429)
    assert taken() == 0


def test_a_hang_up_on_the_way_out_frees_the_place(serve, settings):
    settings.MIDDLEWARE = [f"{__name__}.slow_way_out"]

    async def run():
        answered = asyncio.Event()

        async def view(request):
            answered.set()
            return HttpResponse()

        serve(a=one(view))
        await asgi.request("/a/", answered.wait())

    asyncio.run(run())
    assert taken() == 0


def test_a_stream_that_raises_under_asgi_frees_the_place(serve):
    async def parts():
        yield b"a"
        raise ZeroDivisionError

    serve(a=one(lambda request: StreamingHttpResponse(parts())))
    with pytest.raises(ZeroDivisionError):
        asyncio.run(asgi.request("/a/"))
    assert taken() == 0


def test_a_with_block_frees_the_place_of_a_decision(each_store):
    limit = Limit("1 at once", name="one")

    async def run():
        async with await limit.ahit("ann") as decision:
            return bool(decision), bool(await limit.ahit("ann"))

    with limit.hit("ann") as first:
        with limit.hit("ann") as second:
            assert first
            assert not second
        assert not limit.peek("ann")
    assert async_to_sync(run)() == (True, False)
    assert limit.peek("ann")


def test_a_dropped_decision_keeps_its_place_for_a_while_and_is_logged(caplog):
    limit = Limit("1 at once", name="one")
    assert limit.hit()
    advance("30s")
    assert not limit.peek()
    advance("11s")
    assert limit.peek()
    assert "never freed" in caplog.text


def test_a_place_that_is_freed_during_its_renewal_is_gone(monkeypatch):
    decision, store = Limit("1 at once", name="one").hit(), process.get().store
    book = store.book

    def book_and_free(entries):
        stamps = book(entries)
        with decision:
            return stamps

    monkeypatch.setattr(store, "book", book_and_free)
    advance("11s")
    assert taken() == 0


def test_a_place_follows_the_store_through_an_outage(settings, redis_server, monkeypatch):
    settings.CACHES = {"default": redis_server.cache()}
    limit, store = Limit("1 at once", name="one"), process.get().store

    def down(*args):
        raise StoreError("down")

    with limit.hit():
        with monkeypatch.context() as patch:
            for operation in "hit", "book", "probe":
                patch.setattr(store.primary, operation, down)
            advance("45s")
            assert not limit.peek()
            assert store.outage
        store.outage = ""
        advance("11s")
        assert not limit.peek()
    assert limit.peek()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_leaves_its_parents_place_alone(settings, redis_server):
    settings.CACHES = {"default": redis_server.cache()}
    with Limit("1 at once", name="one").hit() as decision:
        if not (child := os.fork()):
            with decision:
                pass
            os._exit(0)
        os.waitpid(child, 0)
        assert taken() == 1


local, variable = threading.local(), ContextVar("tenant", default="public")


def by_thread(key, prefix, version):
    return f"{getattr(local, 'tenant', 'public')}:{key}"


def hashed_by_context(key, prefix, version):
    return str(hash((variable.get(), key)))


@pytest.mark.parametrize("function", [by_thread, hashed_by_context])
@pytest.mark.parametrize("server", ["redis_server", "memcached_server"])
def test_a_place_stays_with_the_tenant_that_took_it(request, settings, server, function):
    cache = request.getfixturevalue(server).cache()
    settings.CACHES = {"default": cache | {"KEY_FUNCTION": function}}
    limit = Limit("1 at once", name="one")

    def become(tenant):
        local.tenant = tenant
        variable.set(tenant)

    become("a")
    with limit.hit():
        become("public")
        advance("1m")
        assert limit.peek()
        become("a")
        assert not limit.peek()
        become("public")
    become("a")
    assert limit.peek()
    become("public")
