"""Limits with other code between them, which may change a refusal on its way out."""

from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import pytest
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse, HttpResponseRedirect
from django.views import View
from django.views.decorators.cache import never_cache

from ratelimit_window import ratelimit
from tests.support.calls import counts, ok, statuses

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("site_rule")]


def deny(request, decision):
    raise PermissionDenied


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


def test_layers_apart_share_one_decision_though_planned_in_a_thread(serve, view):
    inner = never_cache(ratelimit("1/h", name="inner", key=lambda request: "k")(view))
    serve(a=ratelimit("9/h", name="outer", key=lambda request: "k")(inner))
    assert (statuses("/a/", 3), counts()) == ([200, 429, 429], {"site": 1, "outer": 1, "inner": 1})


def test_layers_with_a_plain_thread_between_are_all_or_nothing(serve):
    inner = ratelimit("1/h", name="inner")(ok)

    @ratelimit("9/h", name="outer")
    def outer(request):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(inner, request).result()

    serve(a=outer)
    assert (statuses("/a/", 3), counts()["outer"]) == ([200, 429, 429], 1)


def test_an_exception_counts_inside_the_middleware_too(serve):
    @ratelimit("2/h", count=lambda request, response: response.status_code == 200)
    def export(request):
        raise PermissionDenied

    serve(a=export)
    assert statuses("/a/", 3) == [403, 403, 429]
