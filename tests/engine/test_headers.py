"""The headers that tell a client its quota."""

import http_sf
import pytest
from django.core.cache import cache
from django.template.response import TemplateResponse
from django.views.decorators.cache import cache_page

from ratelimit_window import ratelimit
from ratelimit_window.core import clock
from tests.support.calls import ok

pytestmark = pytest.mark.usefixtures("ratelimits")


def parsed(response, name):
    return http_sf.parse(response[name].encode(), tltype="list")


def test_headers_are_structured_fields(ratelimits, serve, client):
    serve(a=ratelimit("100/m, 3/d", name="api")(ratelimit("50/h", name="b")(ok)))
    client.get("/a/")
    ratelimits.advance(2400)
    response = client.get("/a/")
    assert parsed(response, "RateLimit-Policy") == [
        ("api/1m", {"q": 100, "w": 60}),
        ("api/1d", {"q": 3, "w": 86_400}),
        ("b", {"q": 50, "w": 3600}),
    ]
    assert parsed(response, "RateLimit") == [("api/1d", {"r": 1, "t": 84_000})]


def test_headers_can_be_x_ratelimit_or_switched_off(configure, serve, client):
    serve(a=ratelimit("5/m")(ok))
    configure(HEADERS="X-RateLimit")
    found = {name: value for name, value in client.get("/a/").items() if "RateLimit" in name}
    assert found == {
        "X-RateLimit-Limit": "5",
        "X-RateLimit-Remaining": "4",
        "X-RateLimit-Reset": str(-(-clock.now() // 1000) + 60),
    }
    configure(HEADERS=None)
    assert not [name for name in client.get("/a/").headers if "RateLimit" in name]


def test_a_submitted_key_shows_no_quota(serve, client):
    serve(a=ratelimit("1/m", key="post:username")(ok))
    responses = [client.post("/a/", {"username": "ann"}) for _ in range(2)]
    assert not [name for each in responses for name in each.headers if "RateLimit" in name]
    assert responses[1]["Retry-After"] == "60"


@pytest.mark.parametrize("style", ["ratelimit", "x-ratelimit"])
@pytest.mark.parametrize("how", ["middleware", "cache_page"])
@pytest.mark.parametrize("page", [ok, lambda request: TemplateResponse(request, "admin/404.html")])
def test_no_cached_page_carries_a_visitors_quota(
    db, settings, configure, serve, client, style, how, page
):
    cache.clear()
    configure(HEADERS=style)
    limited = ratelimit("9/m")(page)
    if how == "middleware":
        around = [
            f"django.middleware.cache.{each}CacheMiddleware" for each in ("Update", "FetchFrom")
        ]
        settings.MIDDLEWARE = [around[0], *settings.MIDDLEWARE, around[1]]
    serve(a=cache_page(60)(limited) if how == "cache_page" else limited)
    first, cached = client.get("/a/"), client.get("/a/", REMOTE_ADDR="192.0.2.1")
    quota = [any("RateLimit" in name for name in each.headers) for each in (first, cached)]
    assert (quota, cached["Content-Type"]) == ([True, False], first["Content-Type"])


def test_the_limit_with_the_largest_share_used_is_reported(serve, client):
    serve(a=ratelimit("50/m", name="requests")(ratelimit("1000/m", name="tokens", cost=900)(ok)))
    assert client.get("/a/")["RateLimit"] == '"tokens";r=100;t=60'


@pytest.mark.parametrize("length", [5, 90])
def test_headers_stay_small_under_many_rules(configure, client, length):
    names = [f"{'r' * length}{number}" for number in range(60)]
    configure(LIMITS=[{"name": name, "rate": f"{100 - n}/m"} for n, name in enumerate(names)])
    response = client.get("/ping/")
    assert len(response.serialize_headers()) < 1000
    assert (
        parsed(response, "RateLimit-Policy")[0][0]
        == parsed(response, "RateLimit")[0][0]
        == names[-1]
    )
