"""`ratelimit` and `ratelimit.exempt` on Django REST framework's views."""

from functools import wraps

import pytest
from django.urls import include, path
from rest_framework.decorators import action, api_view, authentication_classes
from rest_framework.generics import CreateAPIView
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ViewSet

from ratelimit_window import ratelimit
from ratelimit_window.contrib.drf import RuleThrottle, Throttle
from ratelimit_window.limits.registry import limits_in_code
from ratelimit_window.models import Rule
from tests.support.calls import problems, statuses
from tests.support.drf import Base, Token, admitted, api

pytestmark = pytest.mark.usefixtures("users", "ratelimits")


def signup(decorator, *throttles):
    class Signup(CreateAPIView):
        throttle_classes = throttles

        @decorator
        def create(self, request):
            return Response()

    return Signup.as_view()


@pytest.mark.parametrize("url", ["/function/", "/method/", "/set/", "/set/extra/"])
def test_the_decorator_counts_by_token_user(serve, client, url):
    limit = ratelimit("1/m", key="user")

    @api_view()
    @authentication_classes([Token])
    @limit
    def function(request):
        return Response()

    class Method(Base):
        @limit
        def get(self, request):
            return Response()

    class Set(ViewSet):
        authentication_classes = [Token]

        @limit
        def list(self, request):
            return Response()

        @action(detail=False)
        @limit
        def extra(self, request):
            return Response()

    router = SimpleRouter()
    router.register("set", Set, "set")
    serve(path("", include(router.urls)), function=function, method=Method.as_view())
    assert len([name for name in limits_in_code() if "test_the_decorator" in name]) == 4
    first, other, again = (client.get(url, HTTP_TOKEN=each) for each in ("free", "pro", "free"))
    assert [each.status_code for each in (first, other, again)] == [200, 200, 429]
    assert "RateLimit" in first
    assert (again["Retry-After"], list(again.json())) == ("60", ["detail"])


def test_the_decorator_limits_a_whole_viewset(serve):
    class Set(ViewSet):
        def list(self, request):
            return Response()

    serve(a=ratelimit("2/m")(Set.as_view({"get": "list"})))
    assert admitted() == 2


def test_a_handler_of_api_view_may_be_wrapped(serve):
    function = api_view()(ratelimit("1/h", name="n")(lambda request: Response()))
    handler = function.cls.get
    function.cls.get = wraps(handler)(lambda *both: handler(*both[:2]))  # as schema packages do
    serve(a=function)
    assert (list(problems()), admitted()) == (["W006"], 1)


@pytest.mark.parametrize("outer", ["throttle", "ip", "user"])
def test_a_refusal_on_a_generic_method_spares_the_outer_limit(serve, client, ratelimits, outer):
    if outer != "throttle":
        Rule.objects.create(name="outer", rate="1/m", key=outer)
    serve(a=signup(ratelimit("1/h"), Throttle("1/m") if outer == "throttle" else RuleThrottle))
    client.post("/a/")
    ratelimits.advance("1m")
    assert [client.post("/a/")["Retry-After"] for _ in range(2)] == ["3540"] * 2
    ratelimits.advance("59m")
    assert statuses("/a/", 2, method="post") == [200, 429]


def test_exempt_works_below_api_view_and_on_one_handler(serve):
    Rule.objects.create(name="closed", rate="0/m")
    function = api_view()(ratelimit.exempt(lambda request: Response()))
    serve(a=function, b=api(get=ratelimit.exempt(Base.get)))
    assert statuses("/a/", 1) + statuses("/b/", 1) == [200, 200]
    assert statuses("/b/", 1, method="head") + statuses("/b/", 1, method="post") == [200, 429]


def test_exempt_works_on_a_generic_views_method(serve):
    Rule.objects.create(name="closed", rate="0/m")
    serve(a=signup(ratelimit.exempt))
    assert statuses("/a/", 1, method="post") == [200]
