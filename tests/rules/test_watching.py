"""A rule in watch mode counts, and changes nothing."""

from io import BytesIO

import pytest
from django.views.decorators.csrf import csrf_exempt

from ratelimit_window.engine import process
from ratelimit_window.models import Override
from ratelimit_window.operations import activity
from tests.support.calls import ok, used

pytestmark = pytest.mark.django_db


def test_watching_changes_no_response(rules, client):
    rules(
        {"mode": "watch", "rate": "1/m"},
        {"mode": "watch", "action": "block"},
        {"mode": "watch", "action": "allow"},
        {"mode": "off", "rate": "0/m"},
        {"rate": "3/m"},
    )
    responses = [client.get("/ping/") for _ in range(4)]
    assert [each.status_code for each in responses] == [200, 200, 200, 429]
    assert {each["RateLimit-Policy"] for each in responses} == {'"r4";q=3;w=60'}
    assert not responses[2].wsgi_request.limited
    totals = {each.limit: each.totals for each in activity.last_hour(["r0", "r1", "r4"], 9)[0]}
    assert totals == {
        "r0": {"admitted": 1, "refused": 0, "watched": 3},
        "r1": {"admitted": 0, "refused": 0, "watched": 4},
        "r4": {"admitted": 3, "refused": 1, "watched": 0},
    }


def test_watching_users_adds_no_vary_header(rules, admin_client):
    rules({"mode": "watch", "rate": "1/m", "key": "user", "users": "signed_in"})
    assert "Vary" not in admin_client.get("/ping/")
    assert list(used().values()) == [1]
    assert "Cookie" in admin_client.get("/admin/")["Vary"]


def test_watching_leaves_a_large_upload_unread(settings, rules, serve, client):
    def upload(request):
        request.upload_handlers = []  # which fails once the body has been parsed
        return ok(request)

    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    serve(a=csrf_exempt(upload))
    rules({"mode": "watch", "rate": "1/m", "key": "post:k"})
    assert client.post("/a/", {"k": "x", "file": BytesIO(bytes(5000))}).status_code == 200

    serve(a=csrf_exempt(ok))
    Override.objects.create(limit=next(iter(process.get().loader.ruleset.rules)), mode="enforce")
    padded = ({"k": "x", "file": BytesIO(bytes(5000))} for _ in range(2))
    assert [client.post("/a/", each).status_code for each in padded] == [200, 429]
