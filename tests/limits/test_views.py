"""The decorator on every kind of view."""

import inspect

import pytest
from django.contrib.auth.mixins import LoginRequiredMixin
from django.http import HttpResponse
from django.test import RequestFactory
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache

from ratelimit_window import ratelimit
from ratelimit_window.limits.registry import limits_in_code
from tests.support.calls import ok, statuses, used

pytestmark = pytest.mark.django_db


class Sync(View):
    def get(self, request):
        return HttpResponse()


class Async(View):
    async def get(self, request):
        return HttpResponse()


def test_a_client_over_the_limit_is_refused_until_retry_after_has_passed(
    each_store, ratelimits, serve, client, view
):
    serve(a=ratelimit("2/m")(view))
    assert statuses("/a/", 3) == [200, 200, 429]
    wait = int(client.get("/a/")["Retry-After"])
    assert 60 <= wait <= 66
    ratelimits.advance(wait - 1)
    assert statuses("/a/", 1) == [429]
    ratelimits.advance(1)
    assert statuses("/a/", 3) == [200, 200, 429]


def test_the_decorator_needs_no_middleware_app_or_templates(settings, serve, client):
    settings.MIDDLEWARE, settings.TEMPLATES = [], []
    serve(a=ratelimit("0/m")(ok))
    response = client.get("/a/", HTTP_ACCEPT="text/html")
    assert (response.status_code, b"<h1>Too many requests" in response.content) == (429, True)


@pytest.mark.parametrize("base", [Sync, Async])
@pytest.mark.parametrize(
    "how", ["class", "as_view", "dispatch", "get", "list", "method", "own dispatch"]
)
def test_class_views_are_limited_apart(serve, base, how):
    limit = ratelimit("1/m")

    def make():
        class Page(base):
            if how == "method":
                get = limit(base.get)
            if how == "own dispatch":

                @limit
                def dispatch(self, request):
                    return super().dispatch(request)

        if how in ("dispatch", "get"):
            method_decorator(limit, name=how)(Page)
        if how == "list":
            method_decorator([limit, never_cache], name="get")(Page)
        if how == "class":
            limit(Page)
        return limit(Page.as_view()) if how == "as_view" else Page.as_view()

    serve(a=make(), b=make())
    names = {name for name in limits_in_code() if "make.Page" in name}
    assert statuses("/a/", 2) + statuses("/b/", 2) == [200, 429, 200, 429]
    assert {name for name, _ in used()} == names
    assert len(names) == 2


def test_a_method_needs_no_self_to_be_limited(serve):
    def bare(function):
        def hiding(*args, **kwargs):
            return function(*args, **kwargs)

        return hiding

    class Odd(View):
        @ratelimit("1/m")
        @bare
        def get(self, request):
            return HttpResponse()

        @ratelimit("1/m")
        def post(this, request):  # noqa: N805
            return HttpResponse()

    serve(a=Odd.as_view(), b=ratelimit("1/m")(bare(ok)))
    for path, method in ("/a/", "get"), ("/a/", "post"), ("/b/", "get"):
        assert statuses(path, 2, method=method) == [200, 429]
    assert {"get", "post"} < {name.rpartition(".")[2] for name, _ in used()}


def test_the_signature_is_kept(view):
    limited = ratelimit("1/m")(view)
    assert inspect.signature(limited) == inspect.signature(view)
    assert inspect.iscoroutinefunction(limited) == inspect.iscoroutinefunction(view)


def test_one_request_object_used_again_is_a_new_request():
    limited, request = ratelimit("2/m")(ok), RequestFactory().get("/")
    assert [limited(request).status_code for _ in range(4)] == [200, 200, 429, 429]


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
