"""A request that is served without a layer gets just what a layer would give it."""

import copy
import threading

import pytest
from django.http import HttpResponse
from django.test import RequestFactory

from ratelimit_window import Limit, decorators, ratelimit
from ratelimit_window.engine import process
from ratelimit_window.engine.limiter import guard
from tests.support.calls import ok


def failing(request):
    raise KeyError


def settling(request):
    request.ratelimit.settle(2)
    return ok(request)


def views(name):
    inner = ratelimit("1/h", name=f"{name}-inner")(ok)
    return {
        "plain": ok,
        "failing": failing,
        "settling": settling,
        "nested": lambda request: inner(request),
        "nested twice": lambda request: [inner(request), ok(request)][1],
        "nested with a copy": lambda request: inner(copy.copy(request)),
    }


def outcomes(name, kind, method):
    view, seen = ratelimit("3/h", name=name)(views(name)[kind]), []
    for _ in range(5):
        request = RequestFactory().generic(method, "/")
        try:
            response = view(request)
            answer = response.status_code, response.content, sorted(response.headers.items())
        except KeyError:
            answer = None
        seen.append((answer, request.limited, repr(request.ratelimit)))
    totals = process.get().totals
    return repr((seen, totals.admitted[name], totals.refused[name])).replace(name, "NAME")


@pytest.mark.parametrize("method", ["GET", "OPTIONS", "PURGE"])
@pytest.mark.parametrize("style", ["ratelimit", "x-ratelimit", None])
@pytest.mark.parametrize("kind", views("any"))
def test_answers_headers_and_totals_equal_those_of_a_layer(
    ratelimits, configure, monkeypatch, kind, style, method
):
    configure(HEADERS=style)
    direct = outcomes("direct", kind, method)
    monkeypatch.setattr(
        decorators, "guard_directly", lambda view, limit, owner: guard(view, (limit,), (), owner)
    )
    assert direct == outcomes("layered", kind, method)
    assert "429" in direct


def test_threads_that_share_a_request_are_each_charged():
    together, statuses = threading.Barrier(4), []

    def address(request):
        together.wait()  # so that each is past the test for other layers
        return "one"

    view = ratelimit("9/h", name="shared", key=address)(lambda request: HttpResponse())
    request = RequestFactory().get("/")
    threads = [
        threading.Thread(target=lambda: statuses.append(view(request).status_code))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (statuses, Limit("9/h", name="shared").peek("one").used) == ([200] * 4, 4)
