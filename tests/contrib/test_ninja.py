"""Throttles, rules and the decorator on Django Ninja's operations."""

from uuid import uuid4

import pytest
from django.contrib.auth.models import Group, User
from django.urls import path
from ninja import NinjaAPI, Schema
from ninja.decorators import decorate_view
from ninja.security import APIKeyHeader

from ratelimit_window import ratelimit
from ratelimit_window.contrib.ninja import RuleThrottle, Throttle
from ratelimit_window.limits.registry import limits_in_code
from ratelimit_window.models import Rule
from tests.support.calls import problems, statuses, used

pytestmark = pytest.mark.usefixtures("ratelimits")


class Answer(Schema):
    number: int


@pytest.fixture(params=["sync", "async"])
def mount(request, db, serve):
    users = {name: User.objects.create(username=name) for name in ("free", "pro")}
    users["pro"].groups.add(Group.objects.create(name="pro"))

    class Token(APIKeyHeader):
        param_name = "Token"

        def authenticate(self, request, key):
            return users.get(key)

    def operation(request, number: int = 1):
        return {"number": number}

    async def aoperation(request, number: int = 1):
        return {"number": number}

    def mount(decorator=lambda view: view, **options):
        api = NinjaAPI(auth=Token(), urls_namespace=uuid4().hex, **options)
        api.get("/a/", response=Answer)(
            decorator(operation if request.param == "sync" else aoperation)
        )
        serve(path("", api.urls))

    return mount


def admitted(token):
    return statuses("/a/", 5, HTTP_TOKEN=token).count(200)


@pytest.mark.parametrize("how", ["throttle", "decorator"])
def test_a_throttle_or_the_decorator_counts_by_token_user(settings, mount, client, how):
    settings.MIDDLEWARE = []
    kind = Throttle if how == "throttle" else ratelimit
    mount(**{how: kind("2/m", key="user", name="api")})
    assert "api" in limits_in_code()
    first = client.get("/a/?number=7", HTTP_TOKEN="free")
    assert (first.json(), first["RateLimit"]) == ({"number": 7}, '"api";r=1;t=60')
    assert (admitted("free"), admitted("pro")) == (1, 2)
    refusal = client.get("/a/", HTTP_TOKEN="free")
    assert refusal.json() == {"detail": "Too many requests."}
    assert [refusal[name] for name in ("Retry-After", "RateLimit")] == ["60", '"api";r=0;t=60']


def test_throttles_and_decorator_are_all_or_nothing(mount):
    mount(ratelimit("2/m"), throttle=[Throttle("9/d"), Throttle("9/h")])
    assert admitted("free") == 2
    assert list(used().values()) == [2, 2, 2]


def test_a_name_shared_by_a_throttle_and_a_decorator_is_charged_once(mount):
    mount(ratelimit("2/h", name="n"), throttle=Throttle("2/h", name="n"))
    assert statuses("/a/", 3, HTTP_TOKEN="free") == [200, 200, 429]


def test_count_sees_the_response(mount):
    mount(throttle=Throttle("1/m", count="errors"))
    assert admitted("free") == 5
    assert statuses("/a/?number=x", 2, HTTP_TOKEN="free") == [422, 429]


def test_rules_see_the_token_user(mount):
    mount(throttle=RuleThrottle())
    Rule.objects.create(name="anonymous", rate="1/m", users="anonymous")
    Rule.objects.create(name="pro", rate="3/m", key="user", group="pro")
    assert (admitted("free"), admitted("pro")) == (5, 3)
    assert statuses("/a/", 2, HTTP_TOKEN="wrong") == [401, 429]
    assert problems() == {}


def test_an_exempt_operation_is_spared_the_rules(mount):
    Rule.objects.create(name="closed", rate="0/m")
    mount(ratelimit.exempt)
    assert admitted("free") == 5


@pytest.mark.parametrize("decorator", [ratelimit("9/m"), ratelimit.exempt], ids=["limit", "exempt"])
def test_annotations_that_are_strings_still_resolve(db, serve, client, decorator):
    api = NinjaAPI(urls_namespace=uuid4().hex)

    @api.post("/a/")
    @decorator
    def echo(request, payload: "Answer"):
        return payload

    serve(path("", api.urls))
    assert client.post("/a/", {"number": 7}, "application/json").json() == {"number": 7}


def test_the_decorator_on_a_streaming_operation_names_the_throttle():
    def rows(request):
        yield {}

    async def arows(request):
        yield {}

    for each in rows, arows:
        with pytest.raises(TypeError, match="Throttle"):
            ratelimit("1/m")(each)
        assert ratelimit.exempt(each) is each  # Ninja must still see a generator


def test_a_check_warns_of_an_api_with_no_rule_throttle(mount):
    mount()
    assert "contrib.ninja.RuleThrottle" in problems()["W007"]


def test_a_decorators_count_sees_the_response_that_ninja_makes(db, serve):
    api = NinjaAPI(urls_namespace=uuid4().hex)

    @api.get("/a/", response={400: dict})
    @ratelimit("2/m", count="errors")
    def failing(request):
        return {}

    serve(path("", api.urls))
    assert statuses("/a/", 3) == [400, 400, 429]


def test_operations_under_decorate_view_count_apart(db, serve):
    api = NinjaAPI(urls_namespace=uuid4().hex)

    @api.get("/a/")
    @decorate_view(ratelimit("1/m"))
    def first(request):
        return {}

    @api.get("/b/")
    @decorate_view(ratelimit("1/m"))
    def second(request):
        return {}

    serve(path("", api.urls))
    assert statuses("/a/", 2) + statuses("/b/", 2) == [200, 429, 200, 429]


def test_a_stored_rule_applies_from_the_first_request_with_no_middleware(mount, settings):
    settings.MIDDLEWARE = []
    mount(throttle=RuleThrottle())
    Rule.objects.create(name="api", rate="1/m")
    assert statuses("/a/", 2, HTTP_TOKEN="free") == [200, 429]
