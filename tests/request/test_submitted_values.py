"""Keys read from a request's body, and attempts to disguise them."""

from io import BytesIO

import pytest
from django.http import HttpResponse
from django.views.decorators.csrf import csrf_exempt

from ratelimit_window import ratelimit
from tests.support.calls import ok

pytestmark = pytest.mark.django_db
FORM = "application/x-www-form-urlencoded"


def test_spellings_of_a_name_are_one_client(serve, client):
    serve(a=ratelimit("1/m", key="post:username")(ok))
    names = ["Bob", " bob ", "BOB\t", "\uff22\uff4f\uff42", " " * 5000 + "\uff42ob"]
    found = [client.post("/a/", {"username": name}).status_code for name in names]
    assert found == [200, 429, 429, 429, 429]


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
