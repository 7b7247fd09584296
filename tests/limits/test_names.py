"""What a limit is called, and so which views share a counter."""

import pytest
from django.http import HttpResponse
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
