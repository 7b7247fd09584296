"""`count=`: limits that keep a charge only for some responses."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.http import HttpResponse
from django.test import Client, RequestFactory

from ratelimit_window import ratelimit
from tests.support.calls import statuses

pytestmark = pytest.mark.django_db


def test_only_failed_logins_count(each_store, serve):
    User.objects.create_user("ann", password="right")
    limit = ratelimit("3/15m", key="post:username", method="POST", count="failed_logins")
    serve(a=limit(LoginView.as_view(template_name="admin/login.html")))
    good, bad = ({"username": "ann", "password": each} for each in ("right", "wrong"))
    assert statuses("/a/", 10, method="post", data=good) == [302] * 10
    assert statuses("/a/", 4, method="post", data=bad) == [200, 200, 200, 429]
    assert statuses("/a/", 1, method="post", data=good) == [429]


def test_parallel_guesses_cannot_slip_through(each_store):
    runs, all_answered = [], threading.Event()

    @ratelimit("5/m", count="failed_logins")
    def login(request):
        runs.append(1)
        all_answered.wait(30)
        return HttpResponse()

    def guess(_):
        if login(RequestFactory().post("/")).status_code == 429:
            refused.append(1)
        if len(refused) + len(runs) == 100:
            all_answered.set()

    refused = []
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(guess, range(100)))
    assert len(runs) == 5 or (each_store == "memcached" and 0 < len(runs) < 5)


def test_errors_and_exceptions_count_and_successes_do_not(serve):
    serve(a=ratelimit("2/m", count="errors")(lambda r: HttpResponse(status=int(r.GET["s"]))))
    client = Client(raise_request_exception=False)
    found = [client.get(f"/a/?s={each}").status_code for each in (200, 302, 404, "x", 200)]
    assert found == [200, 302, 404, 500, 429]


def test_a_count_function_may_use_the_orm(serve, client, view):
    serve(a=ratelimit("1/m", name="a", count=lambda r, response: User.objects.exists())(view))
    assert [client.get("/a/")["RateLimit"][:7] for _ in range(2)] == ['"a";r=1'] * 2
    User.objects.create(username="anyone")
    assert statuses("/a/", 2) == [200, 429]
