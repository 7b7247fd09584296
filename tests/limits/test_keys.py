"""Who is counted together, and who apart."""

import json
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.urls import path

from ratelimit_window import ratelimit
from ratelimit_window.request import clients
from tests.support.calls import command, data, ok, statuses, used

pytestmark = pytest.mark.django_db
FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize("key", ["user", "user_or_ip", lambda request: request.user])
def test_users_count_apart_and_visitors_by_address(serve, client, view, key):
    serve(a=ratelimit("1/m", key=key, name="a")(view))
    client.get("/a/")
    users = [User.objects.create(username=name) for name in ("ann", "bob")]
    for user in users:
        client.force_login(user)
        assert statuses("/a/", 2, client) == [200, 429]
    assert {who for _, who in used()} == {"127.0.0.1", *(f"user:{user.pk}" for user in users)}


def test_a_global_key_counts_everyone_together(serve, client):
    serve(a=ratelimit("1/m", key="global")(ok))
    assert [client.get("/a/", REMOTE_ADDR=f"192.0.2.{n}").status_code for n in (1, 2)] == [200, 429]


@pytest.mark.parametrize(
    ("key", "send"),
    [
        ("header:x-key", lambda c, v: c.get("/a/-/", headers={"X-Key": v})),
        ("cookie:k", lambda c, v: c.get("/a/-/", HTTP_COOKIE=f"k={v}")),
        ("get:k", lambda c, v: c.get("/a/-/", {"k": v})),
        ("url:k", lambda c, v: c.get(f"/a/{v}/")),
        ("post:k", lambda c, v: c.post("/a/-/", {"k": v})),
        ("post:k", lambda c, v: c.post("/a/-/", f"k={v}", content_type=FORM)),
        ("post:k", lambda c, v: c.put("/a/-/", f"k={v}", content_type=FORM)),
        ("post:k", lambda c, v: c.post("/a/-/", {"k": v}, content_type="application/json")),
        ("post:k", lambda c, v: c.post("/a/-/", json.dumps({"k": v}), content_type="text/plain")),
        (("ip", "get:k"), lambda c, v: c.get("/a/-/", {"k": v})),
        (lambda request: request.GET["k"], lambda c, v: c.get("/a/-/", {"k": v})),
    ],
)
def test_values_count_apart_and_are_found_again(serve, client, view, key, send):
    serve(path("a/<k>/", ratelimit("1/m", key=key)(view)))
    assert [send(client, value).status_code for value in ("ann", "bob", "ann")] == [200, 200, 429]
    assert [row["used"] for row in data("show", "bob")] == [1]
    assert "bob" not in command("top")


@pytest.mark.parametrize(
    "key", ["post:k", "get:k", "header:k", "cookie:k", "url:k", lambda r: None]
)
def test_a_missing_value_counts_by_address(serve, client, key):
    serve(a=ratelimit("1/m", key=key)(ok))
    found = [client.post("/a/", REMOTE_ADDR=f"192.0.2.{n}").status_code for n in (1, 2, 1)]
    assert found == [200, 200, 429]


def test_a_value_cannot_pass_for_an_address_or_a_user(serve, client):
    serve(a=ratelimit("1/m", key="header:k", reveal=True)(ok))
    found = [
        client.get("/a/", HTTP_K=value).status_code for value in ("127.0.0.1", "", "!admitted")
    ]
    assert found == [200, 200, 200]


@pytest.mark.parametrize("reveal", [False, True])
def test_long_values_with_spaces_count_apart_under_a_short_id(each_store, serve, client, reveal):
    serve(a=ratelimit("1/m", key="header:k", reveal=reveal)(ok))
    values = ["{é} *" * 1400 + end for end in "aba"]
    assert [client.get("/a/", HTTP_K=value).status_code for value in values] == [200, 200, 429]
    [row] = data("show", values[1])
    assert len(row["client_id"].encode()) <= 68


def test_a_token_is_nowhere_to_be_seen(settings, redis_server, serve, client, admin_client, caplog):
    settings.CACHES = {"default": redis_server.cache()}
    serve(a=ratelimit("1/m", key="header:Authorization", name="api")(ok))
    token = "Bearer SeCrEt-T0ken"
    refusal = [client.get("/a/", HTTP_AUTHORIZATION=token) for _ in range(2)][1]
    command("set", "api", "--rate", "5/m", "--client", token)
    places = [
        refusal.serialize(),
        redis_server("KEYS", "*"),
        caplog.text,
        command("top"),
        command("show", token, "--json"),
        command("export"),
        admin_client.get("/admin/ratelimit_window/live/").content,
        admin_client.get("/admin/ratelimit_window/override/").content,
    ]
    assert not [place for place in places if "secret-t0ken" in str(place).lower()]
    assert client.get("/a/", HTTP_AUTHORIZATION=token).status_code == 200


def test_an_ipv6_network_and_a_uuid_fit_one_client():
    parts = ["2001:1db8:1234:5678::/64", clients.of_user(uuid4())]
    assert clients.combine(parts).split(",") == parts
