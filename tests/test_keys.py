import json
from io import BytesIO

import pytest
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from ratelimit_window import ratelimit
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


def test_global(serve, client):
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


def test_spellings_of_a_name_are_one_client(serve, client):
    serve(a=ratelimit("1/m", key="post:username")(ok))
    names = ["Bob", " bob ", "BOB\t", "\uff22\uff4f\uff42", " " * 5000 + "\uff42ob"]
    found = [client.post("/a/", {"username": name}).status_code for name in names]
    assert found == [200, 429, 429, 429, 429]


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
def test_a_long_value_with_spaces(each_store, serve, client, reveal):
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


def test_the_view_can_still_read_a_multipart_body(serve, client):
    def echo(request):
        return HttpResponse(f"{b'bob' in request.body} {request.POST['k']}")

    serve(a=csrf_exempt(ratelimit("1/m", key="post:k")(echo)))
    assert client.post("/a/", {"k": "bob"}).content == b"True bob"


def test_padding_a_form_with_a_large_upload_does_not_evade(settings, serve, client):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    serve(a=ratelimit("1/m", key="post:k")(ok))
    client.post("/a/", {"k": "bob"})
    assert client.post("/a/", {"k": "bob", "file": BytesIO(bytes(5000))}).status_code == 429


def test_a_name_in_disguise_gains_one_quota_at_most(settings, serve, client):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    serve(a=ratelimit("1/m", key="post:k")(ok))
    disguises = [
        ('{"k": "+AGI-ob"}', "application/json; charset=utf-7"),
        ('{"k": "b+AG8-b"}', "application/json; charset=utf-7"),
        ('{"x": "&k=1&", "k": "bob"}', FORM),
        ('{"x": "&k=2&", "k": "bob"}', FORM),
        ('{"k": "bob"}' + " " * 2000, "application/json"),
    ]
    found = [
        client.generic("POST", "/a/", *each, REMOTE_ADDR=f"192.0.2.{n}").status_code
        for n, each in enumerate(disguises)
    ]
    assert found == [200, 429, 429, 429, 429]
