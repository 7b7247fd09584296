"""The login guard with unusual back ends, views and credentials."""

# ruff: noqa: F811 - the fixtures are imported

import asyncio
import json
import threading

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth import aauthenticate, authenticate
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, Client

from ratelimit_window import conf
from ratelimit_window.auth import attempts_left
from tests.support import asgi
from tests.support.admin import APP
from tests.support.calls import command

from .test_guard import (  # noqa: F401 - fixtures among them
    IN,
    REFUSED,
    SPENT,
    WRONG,
    ask,
    browser_of,
    checked,
    kim,
    site,
    tries,
)


class Nesting:
    inner = None

    def authenticate(self, request, nested=False, **credentials):
        if not nested:
            authenticate(request, nested=True, **self.inner)


@pytest.mark.parametrize(
    ("name", "password"), [("kim", "right"), ("service", "right"), ("service", ""), ("kim", "")]
)
def test_a_back_end_that_calls_authenticate_hides_no_failure(
    checked, settings, monkeypatch, rf, name, password
):
    settings.AUTHENTICATION_BACKENDS = [
        conf.GUARD,
        f"{__name__}.Nesting",
        settings.AUTHENTICATION_BACKENDS[1],
    ]
    monkeypatch.setattr(Nesting, "inner", {"username": name, "password": password})
    assert [ask() for _ in range(6)] == [401] * 5 + [429]
    assert attempts_left(rf.get("/"), "service") == 5


def test_a_new_password_clears_the_failures_of_the_accounts_browsers(transactional_db):
    user = User.objects.create_user("kim", password="right")
    for stolen in [browser_of("kim") for _ in range(4)]:
        tries(5, client=stolen)
    user.set_password("right")
    user.save()
    assert tries(1, "kim", "right", browser_of("kim")) == [IN]


@pytest.mark.parametrize("odd", ["\0", "a\ud800", " ", "\u200b", 7, 1.5, True, ["a"], {"a": 1}])
def test_odd_credentials_are_counted(checked, serve, odd):
    def view(request):
        return HttpResponse(bool(authenticate(request, **json.loads(request.body))))

    serve(check=view)
    body = {"username": odd, "password": odd}
    found = [Client().post("/check/", body, "application/json").status_code for _ in range(6)]
    assert found == SPENT


def test_a_check_in_a_streaming_response_is_limited(checked, serve):
    def view(request):
        calls = (authenticate(request, username="kim", password="x") for _ in range(9))
        return StreamingHttpResponse(map(str, calls))

    serve(check=view)
    assert Client().get("/check/").getvalue() == b"None" * 9
    assert len(checked) == 5


def test_a_sync_view_under_asgi_is_limited(checked):
    get = async_to_sync(AsyncClient().get)
    found = [get(f"/check/?username=kim&password={each}") for each in ["right"] * 6 + ["x"] * 6]
    assert [each.status_code for each in found] == [204] * 6 + [401] * 5 + [429]


def test_a_rollback_undoes_no_failure(checked, transactional_db, configure, serve):
    @transaction.atomic
    def view(request):
        authenticate(request, username="kim", password="x")
        transaction.set_rollback(True)
        return HttpResponse()

    configure(STORE="database")
    serve(check=view)
    assert [ask() for _ in range(6)] == SPENT


def test_an_operator_resets_and_overrides_a_users_browsers(kim):
    browser = browser_of("kim")
    assert tries(6, client=browser) == SPENT
    shown = command("show", "kim")
    assert "auth-device" in shown
    assert "auth-address" in shown
    command("reset", "kim")
    command("set", "auth-device", "--client", "kim", "--rate", "2/h")
    assert tries(3, client=browser) == [WRONG, WRONG, REFUSED]


def test_an_override_for_a_network_applies(checked, db):
    command("set", "auth-address", "--client", "127.0.0.0/24", "--rate", "2/h")
    assert [ask(username=f"u{n}") for n in range(3)] == [401, 401, 429]


class Raising(ModelBackend):
    def authenticate(self, request, username=None, password=None):
        if user := super().authenticate(request, username=username, password=password):
            return user
        raise ValidationError("Wrong password.")


def test_a_wrong_password_counts_when_the_form_catches_the_back_ends_error(kim, settings):
    settings.AUTHENTICATION_BACKENDS = [conf.GUARD, f"{__name__}.Raising"]
    assert tries(6, password="right") + tries(6) == [IN] * 6 + SPENT


def test_a_correct_password_is_refunded_before_the_view_goes_on(checked, serve):
    def view(request):
        authenticate(request, username="kim", password="right")
        return HttpResponse(str(attempts_left(request, "kim")))

    serve(check=view)
    assert Client().get("/check/").content == b"5"


def test_hanging_up_after_a_correct_password_counts_for_nothing(checked, serve, rf):
    accepted = threading.Event()

    async def view(request):
        await aauthenticate(request, username="kim", password="right")
        accepted.set()
        await asyncio.sleep(5)

    async def visit():
        return await asgi.request("/check/", asyncio.to_thread(accepted.wait, 5))

    serve(check=view)
    assert asyncio.run(visit()) is None
    assert attempts_left(rf.get("/"), "kim") == 5


@pytest.mark.parametrize(
    ("limit", "typed"),
    [("auth-account", "kim"), ("auth-address", "127.0.0.1"), ("auth-device", "kim")],
)
def test_the_admin_finds_resets_and_overrides_each_limit(
    kim, admin_client, configure, limit, typed
):
    configure(LOGIN_RATES={"account": None, "address": None, limit[5:]: "5/h"})
    browser = browser_of("kim") if limit == "auth-device" else None
    assert tries(6, client=browser) == SPENT
    page = admin_client.post(f"{APP}live/search/", {"q": typed}, follow=True)
    [row] = page.context["clients"]
    counter = {"limit": limit, "client": row["usage"].client_id, "period": 3600}
    admin_client.post(f"{APP}live/reset/", counter)
    override = {"limit": limit, "client": typed, "rate": "2/h"}
    assert admin_client.post(f"{APP}override/add/", override).status_code == 302
    assert tries(3, client=browser) == SPENT[3:]
