"""Headers, refusals, the signal and the log."""

import http_sf
import pytest
from django.contrib.auth.models import User
from django.http import HttpResponse

from ratelimit_window import ratelimit
from ratelimit_window.core import clock
from ratelimit_window.signals import request_refused
from tests.support.calls import ok, statuses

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


def test_other_header_styles(configure, serve, client):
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


def test_a_problem_document(serve, client, view):
    serve(a=ratelimit("1/m", name="a")(view))
    response = [client.get("/a/") for _ in range(2)][1]
    assert response["Content-Type"] == "application/problem+json"
    assert response["Cache-Control"] == "no-store"
    assert response.json() == {
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too many requests",
        "status": 429,
        "detail": "Try again in 60 seconds.",
        "violated-policies": ["a"],
    }


def test_a_site_can_replace_the_page(settings, tmp_path, serve, admin_client, view):
    (tmp_path / "ratelimit_window").mkdir()
    (tmp_path / "ratelimit_window/refused.html").write_text("{{ user }}: {{ decision.name }}")
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    serve(a=ratelimit("0/m", name="a")(view))
    assert admin_client.get("/a/", HTTP_ACCEPT="text/html,*/*").content == b"admin: a"


def own_view(request, decision):
    return HttpResponse(f"{decision.retry_after} {User.objects.count()}", status=429)


async def own_async_view(request, decision):
    return HttpResponse(f"{decision.retry_after} {await User.objects.acount()}", status=429)


@pytest.mark.parametrize("name", ["own_view", "own_async_view"])
def test_a_view_of_the_sites_own(db, configure, serve, client, view, name):
    configure(REFUSAL_VIEW=f"{__name__}.{name}")
    serve(a=ratelimit("1/m")(view))
    response = [client.get("/a/") for _ in range(2)][1]
    assert (response.content, response["Retry-After"]) == (b"60 0", "60")


def test_each_refusal_is_signalled(db, serve, view):
    heard = []

    def receiver(sender, request, decision, **kwargs):
        heard.append((sender, request.path, decision.retry_after, User.objects.count()))
        raise RuntimeError("must not reach the client")

    request_refused.connect(receiver)
    serve(a=ratelimit("1/m", name="a")(view))
    found = statuses("/a/", 3)
    request_refused.disconnect(receiver)
    assert (found, heard) == ([200, 429, 429], [("a", "/a/", 60, 0)] * 2)


def test_a_flood_makes_few_log_lines(ratelimits, serve, caplog):
    serve(a=ratelimit("0/m", name="a", key="header:k", reveal=True)(ok))
    statuses("/a/", 50, HTTP_K="x\n\x1b[2J")
    ratelimits.advance(10)
    statuses("/a/", 1)
    assert caplog.messages == [
        "Limit a refused x%0A%1B[2J",
        "Limit a refused 127.0.0.1 (and 49 more since its last line)",
    ]
