import jsonschema
import pytest
from django.urls import get_resolver, include, path
from django.utils.module_loading import import_string
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.settings import spectacular_settings
from drf_spectacular.utils import OpenApiResponse, extend_schema
from drf_spectacular.validation import validate_schema
from rest_framework.decorators import action, api_view
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ViewSet

from ratelimit_window import ratelimit
from ratelimit_window.contrib.drf import RuleThrottle, ScopedRateThrottle, Throttle
from tests.support.drf import Base, api
from tests.support.servers import ROOT
from tests.test_docs import blocks

pytestmark = pytest.mark.usefixtures("ratelimits")


@pytest.fixture(autouse=True)
def _spectacular(settings, monkeypatch):
    settings.REST_FRAMEWORK = {
        "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
        "DEFAULT_THROTTLE_RATES": {"uploads": "1/m", "open": None},
    }
    documented = {}
    [line] = [b for b in blocks(ROOT / "docs/api-frameworks.md", "python") if "SPECTACULAR" in b]
    exec(line, documented)
    for name, value in documented["SPECTACULAR_SETTINGS"].items():
        monkeypatch.setattr(spectacular_settings, name, import_string(value))


def make_schema():
    generator = spectacular_settings.DEFAULT_GENERATOR_CLASS(patterns=get_resolver().url_patterns)
    schema = generator.get_schema(public=True)
    validate_schema(schema)
    return schema


def limited():
    return {
        f"{method} {url}"
        for url, operations in make_schema()["paths"].items()
        for method, operation in operations.items()
        if "429" in operation["responses"]
    }


def responses(url="/a/"):
    return make_schema()["paths"][url]["get"]["responses"]


def on_handler():
    return api(get=ratelimit("1/m", name="a")(lambda self, request: Response()))


WAYS = {
    "throttle": lambda: (api(Throttle("1/m", name="a")), None),
    "drop-in": lambda: (api(ScopedRateThrottle, throttle_scope="uploads"), None),
    "handler": lambda: (on_handler(), None),
    "function": lambda: (api_view()(ratelimit("1/m", name="a")(lambda request: Response())), None),
    "around": lambda: (ratelimit("1/m", name="a")(api()), None),
    "class": lambda: (ratelimit("1/m", name="a")(type("Api", (Base,), {})).as_view(), None),
    "rule": lambda: (api(), {}),
    "rule by user": lambda: (api(RuleThrottle), {"key": "user"}),
}


@pytest.mark.parametrize("style", ["ratelimit", "x-ratelimit", "none"])
@pytest.mark.parametrize("way", WAYS)
def test_the_schema_has_the_headers_and_body_that_are_sent(serve, configure, client, way, style):
    view, rule = WAYS[way]()
    rules = [] if rule is None else [{"name": "a", "path": "/a/", "rate": "1/m", **rule}]
    configure(HEADERS=style, LIMITS=rules)
    serve(a=view, b=api())
    schema = make_schema()
    for status in "200", "429":
        sent, described = client.get("/a/"), schema["paths"]["/a/"]["get"]["responses"][status]
        ours = {name for name in sent.headers if "RateLimit" in name or name == "Retry-After"}
        assert (str(sent.status_code), ours) == (status, set(described.get("headers", ())))
    body = described["content"][sent["Content-Type"]]["schema"]
    shape = schema["components"]["schemas"][body["$ref"].rpartition("/")[2]]
    jsonschema.validate(sent.json(), {**shape, "additionalProperties": False})
    assert len(described["content"]) == (2 if way == "rule by user" else 1)
    assert responses("/b/") == {"200": {"description": "No response body"}}


def test_only_the_limited_methods_and_actions_have_a_429(serve):
    class Orders(ViewSet):
        def list(self, request): ...

        @extend_schema(summary="Order")
        @ratelimit("1/m")
        def create(self, request): ...

        @action(detail=True, throttle_classes=[Throttle("1/m")])
        def export(self, request, pk): ...

    router = SimpleRouter()
    router.register("orders", Orders, "orders")
    shared = AutoSchema()
    serve(
        *router.urls,
        a=api(Throttle("1/m", method="POST", name="a"), schema=shared),
        b=api(ScopedRateThrottle, schema=shared),
        c=api(ScopedRateThrottle, throttle_scope="open"),
        d=api(RuleThrottle),
    )
    assert limited() == {"post /orders/", "get /orders/{id}/export/", "post /a/"}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"path": "/v1/*", "method": "POST"}, {"post /v1/{id}/"}),
        ({"url_name": "v1:item", "method": "GET"}, {"get /v1/{id}/"}),
        ({"path": "/a", "group": "free"}, {"get /a/", "post /a/"}),
        ({"path": "/v1/7/"}, set()),
        ({"mode": "watch"}, set()),
        ({"expires": "2001-01-01"}, set()),
        ({"path": "/exempt/"}, set()),
        ({"path": "/allowed/"}, set()),
    ],
)
def test_a_rule_marks_the_operations_that_it_can_refuse(serve, configure, rule, expected):
    allow = {"name": "health", "action": "allow", "path": "/allowed/"}
    office = {"name": "office", "action": "allow", "networks": ["192.0.2.0/24"]}
    configure(LIMITS=[{"name": "a", "rate": "1/m", **rule}, allow, office])
    items = path("v1/", include(([path("<int:pk>/", api(), name="item")], "v1")))
    serve(items, a=api(), exempt=ratelimit.exempt(api()), allowed=on_handler())
    assert limited() == expected


def test_a_limit_that_is_lifted_by_name_for_everyone_is_left_out(serve, configure):
    configure(LIMITS=[{"name": "free", "action": "allow", "limits": ["a"]}])
    serve(a=ratelimit("1/m", name="a")(api()), b=ratelimit("1/m", name="b")(api()))
    assert limited() == {"get /b/", "post /b/"}


def test_with_no_middleware_rules_mark_only_views_with_the_throttle(serve, settings, site_rule):
    settings.MIDDLEWARE = []
    serve(a=api(RuleThrottle), b=api(), c=api(Throttle("1/m", method="PUT", name="c")))
    assert limited() == {"get /a/", "post /a/"}
    assert list(responses()["429"]["content"]) == ["application/json"]


def test_a_limit_that_does_not_block_has_headers_and_no_429(serve):
    serve(a=ratelimit("1/m", block=False, name="a")(api()))
    assert (list(responses()), "RateLimit" in responses()["200"]["headers"]) == (["200"], True)


def test_a_limit_by_a_submitted_value_has_no_quota_headers(serve):
    serve(a=api(Throttle("1/m", key="get:email", name="a")))
    assert list(responses()["429"]["headers"]) == ["Retry-After"]


def test_a_sites_own_429_is_kept(serve):
    own = extend_schema(responses={429: OpenApiResponse(description="Ours")})
    serve(a=api(Throttle("1/m", name="a"), get=own(lambda self, request: Response())))
    refusal = responses()["429"]
    assert (refusal["description"], "Retry-After" in refusal["headers"]) == ("Ours", True)


def test_a_body_that_the_site_makes_is_not_guessed(serve, settings, configure, site_rule):
    settings.REST_FRAMEWORK = {
        **settings.REST_FRAMEWORK,
        "EXCEPTION_HANDLER": f"{__name__}.limited",
    }
    configure(REFUSAL_VIEW="tests.support.calls.ok")
    serve(a=on_handler())
    assert "content" not in responses()["429"]
