from functools import wraps

import pytest
from django.contrib.auth.models import Group, User
from django.urls import include, path
from django.views.decorators.cache import cache_page
from rest_framework import throttling
from rest_framework.authentication import BaseAuthentication
from rest_framework.decorators import action, api_view, authentication_classes
from rest_framework.exceptions import AuthenticationFailed, Throttled
from rest_framework.generics import CreateAPIView
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from ratelimit_window import ratelimit
from ratelimit_window.contrib import drf
from ratelimit_window.contrib.drf import RuleThrottle, Throttle
from ratelimit_window.limits.registry import limits_in_code
from ratelimit_window.models import Rule
from tests.support.calls import command, statuses, used
from tests.test_checks import problems

pytestmark = pytest.mark.usefixtures("users", "ratelimits")
ME = "127.0.0.1"


@pytest.fixture
def users(db):
    User.objects.create(pk=1, username="free")
    User.objects.create(pk=2, username="pro").groups.add(Group.objects.create(name="pro"))


class Token(BaseAuthentication):
    def authenticate(self, request):
        if not (token := request.headers.get("Token")):
            return None
        if user := User.objects.filter(username=token).first():
            return user, token
        raise AuthenticationFailed

    def authenticate_header(self, request):
        return "Token"


class Base(APIView):
    authentication_classes = [Token]

    def get(self, request):
        return Response({"limited": request.limited})

    def post(self, request):
        return Response(request.data, status=int(request.data["status"]))


def api(*throttles, **attributes):
    return type("Api", (Base,), {"throttle_classes": throttles, **attributes}).as_view()


def admitted(token="", count=6):
    return statuses("/a/", count, HTTP_TOKEN=token).count(200)


def test_a_throttle_with_the_decorators_arguments(settings, serve, client):
    settings.MIDDLEWARE = []
    serve(a=api(Throttle("2/m", key="user", name="api")))
    assert client.get("/a/", HTTP_TOKEN="free")["RateLimit"] == '"api";r=1;t=60'
    assert (admitted("free"), admitted("pro"), admitted()) == (1, 2, 2)
    response = client.get("/a/")
    assert response.json() == {"detail": "Request was throttled. Expected available in 60 seconds."}
    headers = [response[name] for name in ("Retry-After", "Cache-Control", "RateLimit")]
    assert headers == ["60", "no-store", '"api";r=0;t=60']


class Closed(throttling.BaseThrottle):
    def allow_request(self, request, view):
        return "closed" not in request.query_params


def test_throttles_are_all_or_nothing(serve, client):
    serve(
        a=api(
            Throttle("9/d", name="x"), Throttle("2/m", name="y"), Throttle("2/h", name="z"), Closed
        )
    )
    assert statuses("/a/?closed", 3) == [429] * 3
    assert admitted() == 2
    assert set(used().values()) == {2}
    assert client.get("/a/")["Retry-After"] == "3600"


def test_a_view_that_raises_throttled_itself_is_charged(serve):
    def get(self, request):
        raise Throttled

    serve(a=api(Throttle("9/m"), get=get))
    statuses("/a/", 2)
    assert list(used().values()) == [2]


def test_unnamed_throttles_are_named_in_the_urlconfs_order(serve):
    first, second = (Base.as_view(throttle_classes=[Throttle("9/m")]) for _ in range(2))
    serve(a=first, b=second)
    statuses("/b/", 1)
    assert list(used()) == [(f"{__name__}.Base.throttle-2", ME)]


def test_a_count_function_gets_the_frameworks_request_inside_the_middleware(serve):
    Rule.objects.create(name="site", rate="9/m", mode="watch")
    serve(a=api(Throttle("1/m", count=lambda request, response: "count" in request.query_params)))
    assert statuses("/a/", 2) + statuses("/a/?count", 2) == [200, 200, 200, 429]


def test_count_and_a_json_key(serve, client):
    serve(a=api(Throttle("2/m", key="post:name", count="errors")))
    client.raise_request_exception = False

    def post(name, status):
        return client.post("/a/", {"name": name, "status": status}, "application/json").status_code

    assert [post("ann", each) for each in (200, 200, 400, "x", 200)] == [200, 200, 400, 500, 429]
    assert post("bob", 200) == 200


@pytest.mark.parametrize("middleware", [True, False])
def test_rules_see_the_token_user_and_charge_once(settings, serve, middleware):
    settings.MIDDLEWARE = settings.MIDDLEWARE if middleware else []
    serve(a=api(RuleThrottle))
    Rule.objects.create(name="address", rate="99/m")
    Rule.objects.create(name="anonymous", rate="1/m", users="anonymous")
    Rule.objects.create(name="members", rate="4/m", key="user", users="signed_in")
    Rule.objects.create(name="pro", rate="3/m", key="user", group="pro")
    assert (admitted(), admitted("free"), admitted("pro")) == (1, 4, 3)
    assert used() == {
        ("address", ME): 8,
        ("anonymous", ME): 1,
        ("members", "user:1"): 4,
        ("members", "user:2"): 3,
        ("pro", "user:2"): 3,
    }


@pytest.mark.parametrize("rule", [{}, {"key": "user"}, {"users": "anonymous"}])
def test_a_fourth_bad_token(serve, rule):
    serve(a=api(RuleThrottle))
    Rule.objects.create(name="r", rate="3/m", **rule)
    assert statuses("/a/", 4, HTTP_TOKEN="wrong") == [401, 401, 401, 429]


def test_a_redirect_for_a_missing_slash_is_not_charged_as_anonymous(settings, serve):
    settings.MIDDLEWARE = ["django.middleware.common.CommonMiddleware", *settings.MIDDLEWARE]
    serve(a=api(RuleThrottle))
    Rule.objects.create(name="r", rate="9/m", key="user")
    assert statuses("/a", 2, HTTP_TOKEN="pro", follow=True) == [200, 200]
    assert used() == {("r", "user:2"): 2}


def test_allow_and_block_by_group(serve, client):
    serve(a=api(Throttle("1/m"), RuleThrottle))
    Rule.objects.create(name="address", rate="1/m")
    Rule.objects.create(name="pro", action="allow", group="pro")
    assert (admitted("free"), admitted("pro")) == (1, 6)
    Rule.objects.filter(name="pro").update(action="block", mode="enforce")
    response = client.get("/a/", HTTP_TOKEN="pro", REMOTE_ADDR="192.0.2.1")
    assert (response.status_code, response.json()) == (403, {"detail": "This request is blocked."})
    assert ("address", "192.0.2.1") not in used()


def test_drop_in_classes(settings, serve):
    settings.REST_FRAMEWORK = {
        "DEFAULT_THROTTLE_RATES": {"anon": "1/day", "user": "3/min", "up": "2/hour"}
    }
    both = drf.AnonRateThrottle, drf.UserRateThrottle, drf.ScopedRateThrottle
    serve(a=api(*both), b=api(*both, throttle_scope="up"))
    assert {"anon", "user", "up"} <= limits_in_code().keys()
    assert (admitted(), admitted("free")) == (1, 3)
    assert statuses("/b/", 3, HTTP_TOKEN="pro") == [200, 200, 429]
    command("set", "user", "--rate", "4/m", "--client", "free")
    assert admitted("free") == 1


def test_a_subclass_with_its_own_rate_and_key(serve):
    class ByTenant(drf.UserRateThrottle):
        scope, rate = "tenant", "2/min"

        def get_cache_key(self, request, view):
            return request.headers.get("Token") or None

    serve(a=api(ByTenant))
    assert (admitted("free"), admitted("pro"), admitted()) == (2, 2, 6)


@pytest.mark.parametrize("url", ["/function/", "/method/", "/set/", "/set/extra/"])
def test_the_decorator(serve, client, url):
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


def test_checks(settings, serve):
    serve(a=api(RuleThrottle))
    assert problems() == {}
    settings.REST_FRAMEWORK = {"NUM_PROXIES": 1}
    assert list(problems()) == ["E008"]
    serve(a=ratelimit("1/m", key="user")(api()))
    assert sorted(problems()) == ["E007", "W006"]
    assert "ratelimit_window.contrib.drf.RuleThrottle" in problems()["W006"]
    serve(a=api(drf.ScopedRateThrottle, throttle_scope="missing"))
    assert "no scope 'missing'" in problems()["E001"]


def test_a_name_shared_by_a_later_throttle_and_a_decorator_is_charged_once(serve):
    get = ratelimit("4/h", name="n")(lambda self, request: Response())
    serve(a=api(Throttle("99/h"), Throttle("4/h", name="n"), get=get))
    assert admitted() == 4


def test_a_refusal_before_the_throttle_charges_no_waiting_rule(serve):
    Rule.objects.create(name="users", rate="99/h", key="user")
    serve(a=ratelimit("1/h", name="own")(api(RuleThrottle)))
    assert (admitted(), used()) == (1, {("own", ME): 1, ("users", ME): 1})


def test_an_address_rule_still_counts_pages_served_before_the_throttle(serve):
    Rule.objects.create(name="users", rate="2/h", key="user")
    Rule.objects.create(name="addresses", rate="4/h")
    serve(a=cache_page(60, key_prefix="served")(api(RuleThrottle)))
    assert admitted() == 4


class Choosy(Base):
    throttle_classes = [RuleThrottle]

    def get_throttles(self):
        return super().get_throttles() if "throttle" in self.request.query_params else []


@pytest.mark.parametrize("url", ["/a/", "/a/?throttle"])
def test_rules_reach_a_view_that_picks_its_throttles(serve, client, url):
    serve(a=Choosy.as_view())
    Rule.objects.create(name="users", rate="2/m", key="user")
    Rule.objects.create(name="pro", action="allow", group="pro")
    Rule.objects.create(name="bad", action="block", networks="192.0.2.1")
    assert statuses(url, 3, HTTP_TOKEN="free") == [200, 200, 429]
    assert client.get(url, HTTP_TOKEN="free")["Retry-After"] == "60"
    assert statuses(url, 3, HTTP_TOKEN="pro") == [200] * 3
    assert statuses(url, 1, REMOTE_ADDR="192.0.2.1") == [403]
    assert used() == {("users", "user:1"): 2}


def test_the_decorator_around_a_viewsets_view(serve):
    class Set(ViewSet):
        def list(self, request):
            return Response()

    serve(a=ratelimit("2/m")(Set.as_view({"get": "list"})))
    assert admitted() == 2


def test_get_ident_believes_no_forged_header(serve, client):
    class Own(drf.AnonRateThrottle):
        scope, rate = "own", "1/m"

        def get_cache_key(self, request, view):
            return self.get_ident(request)

    serve(a=api(Own))
    answers = [client.get("/a/", HTTP_X_FORWARDED_FOR=f"192.0.2.{n}") for n in range(2)]
    assert [each.status_code for each in answers] == [200, 429]


@pytest.mark.parametrize("other", ["allow", "block"])
def test_an_allowed_address_beats_all_that_waits_for_the_user(serve, other):
    serve(a=ratelimit("1/m")(api(RuleThrottle)))
    Rule.objects.create(name="office", action="allow", networks=ME)
    Rule.objects.create(name="pro", action=other, group="pro")
    assert (admitted(), admitted("pro")) == (6, 6)


def test_with_no_middleware_an_allow_rule_covers_an_earlier_throttle(settings, serve):
    settings.MIDDLEWARE = []
    serve(a=api(Throttle("1/m"), RuleThrottle))
    Rule.objects.create(name="pro", action="allow", group="pro")
    assert (admitted("free"), admitted("pro")) == (1, 6)


def test_exempt_below_api_view_and_on_one_handler(serve):
    Rule.objects.create(name="closed", rate="0/m")
    function = api_view()(ratelimit.exempt(lambda request: Response()))
    serve(a=function, b=api(get=ratelimit.exempt(Base.get)))
    assert statuses("/a/", 1) + statuses("/b/", 1) == [200, 200]
    assert statuses("/b/", 1, method="head") + statuses("/b/", 1, method="post") == [200, 429]


def test_rules_reach_a_view_that_empties_its_throttles(serve):
    def initial(self, request):
        self.throttle_classes = []
        Base.initial(self, request)

    serve(a=api(RuleThrottle, initial=initial))
    Rule.objects.create(name="users", rate="2/m", key="user")
    assert admitted("free") == 2


def test_a_handler_of_api_view_may_be_wrapped(serve):
    function = api_view()(ratelimit("1/h", name="n")(lambda request: Response()))
    handler = function.cls.get
    function.cls.get = wraps(handler)(lambda *both: handler(*both[:2]))  # as schema packages do
    serve(a=function)
    assert (list(problems()), admitted()) == (["W006"], 1)


def signup(decorator, *throttles):
    class Signup(CreateAPIView):
        throttle_classes = throttles

        @decorator
        def create(self, request):
            return Response()

    return Signup.as_view()


@pytest.mark.parametrize("outer", ["throttle", "ip", "user"])
def test_retry_after_covers_the_limit_on_a_generic_views_method(serve, client, ratelimits, outer):
    if outer != "throttle":
        Rule.objects.create(name="outer", rate="1/m", key=outer)
    serve(a=signup(ratelimit("1/h"), Throttle("1/m") if outer == "throttle" else RuleThrottle))
    client.post("/a/")
    assert client.post("/a/")["Retry-After"] == "3600"
    ratelimits.advance("1h")
    assert statuses("/a/", 2, method="post") == [200, 429]


def test_exempt_on_a_generic_views_method(serve):
    Rule.objects.create(name="closed", rate="0/m")
    serve(a=signup(ratelimit.exempt))
    assert statuses("/a/", 1, method="post") == [200]
