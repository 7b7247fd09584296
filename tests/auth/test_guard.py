"""The login guard on Django's own views."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth import aauthenticate, authenticate
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView, PasswordChangeView
from django.core import checks
from django.db import OperationalError, transaction
from django.http import HttpRequest, HttpResponse
from django.test import AsyncClient, Client
from django.views.debug import ExceptionReporter
from django.views.decorators.csrf import csrf_exempt
from rest_framework.authentication import BasicAuthentication
from rest_framework.response import Response
from rest_framework.views import APIView

from ratelimit_window import conf, usage
from ratelimit_window.auth import aattempts_left, accounts, attempts, attempts_left
from ratelimit_window.limits.logins import DEVICE_COOKIE
from ratelimit_window.models import Override
from ratelimit_window.signals import request_refused
from tests.support import asgi
from tests.support.calls import command

MODEL = "django.contrib.auth.backends.ModelBackend"
WRONG, IN, REFUSED = 200, 302, 429
SPENT = [WRONG] * 5 + [REFUSED]


class Backend:
    """Needs no database, so threads can share it. It notes each password that it checks."""

    checked = []
    during = None

    def authenticate(self, request, password=None, **credentials):
        self.checked.append(password)
        if Backend.during:
            Backend.during()
        return User(pk=1) if password == "right" else None

    async def aauthenticate(self, request, password=None, **credentials):
        self.checked.append(password)
        await (Backend.during() if Backend.during else asyncio.sleep(0))
        return User(pk=1) if password == "right" else None


@csrf_exempt
def check(request):
    return HttpResponse(status=204 if authenticate(request, **request.GET.dict()) else 401)


async def acheck(request):
    return HttpResponse(status=204 if await aauthenticate(request, **request.GET.dict()) else 401)


class Basic(APIView):
    authentication_classes = (BasicAuthentication,)

    def get(self, request):
        return Response(attempts_left(request, "kim"))


@pytest.fixture(autouse=True)
def site(settings, serve, ratelimits):
    settings.AUTHENTICATION_BACKENDS = [conf.GUARD, MODEL]
    serve(
        login=LoginView.as_view(template_name="admin/login.html"),
        change=PasswordChangeView.as_view(success_url="/ping/"),
        check=check,
        acheck=acheck,
        basic=Basic.as_view(),
    )


@pytest.fixture
def kim(db):
    return User.objects.create_superuser("kim", "kim@example.com", "right")


@pytest.fixture
def checked(settings, monkeypatch):
    settings.AUTHENTICATION_BACKENDS = [conf.GUARD, f"{__name__}.Backend"]
    monkeypatch.setattr(Backend, "checked", [])
    return Backend.checked


def post(name="kim", password="wrong", client=None, path="/login/", **extra):
    return (client or Client()).post(path, {"username": name, "password": password}, **extra)


def tries(count, *args, **kwargs):
    return [post(*args, **kwargs).status_code for _ in range(count)]


def ask(password="wrong", path="/check/", client=None, **credentials):
    query = {**(credentials or {"username": "kim"}), "password": password}
    return (client or Client()).get(path, query).status_code


def browser_of(name):
    client = Client()
    assert post(name, "right", client).status_code == IN
    del client.cookies["sessionid"]
    return client


def test_the_sixth_attempt_is_refused_until_retry_after(kim, each_store, ratelimits):
    assert tries(3) + tries(3, path="/admin/login/") == SPENT
    response = post(password="right", HTTP_ACCEPT="text/html")
    assert response.status_code == REFUSED
    assert b"Try again in 1" in response.content
    assert "RateLimit" not in response.headers
    ratelimits.advance(int(response["Retry-After"]))
    assert tries(1, password="right") == [IN]


def test_good_logins_use_nothing_and_clear_nothing(kim, each_store):
    assert tries(4) + tries(25, password="right") + tries(2) == [WRONG] * 4 + [IN] * 25 + SPENT[4:]


def test_an_account_that_does_not_exist_behaves_the_same(kim):
    assert tries(6, "nobody") == tries(6) == SPENT
    assert post("nobody").content == post().content


@pytest.mark.parametrize("path", ["/check/", "/acheck/"])
def test_a_refused_attempt_checks_no_password(checked, get, path):
    found = [get(f"{path}?username=kim&password={each}") for each in ["right"] * 9 + ["x"] * 9]
    assert found == [204] * 9 + [401] * 5 + [429] * 4
    assert checked.count("x") == 5


@pytest.mark.parametrize(
    "name", ["KIM", " k im ", "kím", "\uff4bim", "k\u200bi\xadm", "k\u0131m", "KİM", "kim\x01"]
)
def test_spellings_share_a_budget(checked, name):
    assert [ask(username=each) for each in ["kim"] * 5 + [name]] == [401] * 5 + [429]


def test_a_padded_name_checks_no_password(checked):
    assert ask("right", username="kim" + "\u200b" * 1000) == 401
    assert checked == []


@pytest.mark.parametrize(("fixed", "varied"), [("email", "username"), ("login", "tenant")])
def test_a_second_credential_gives_no_way_round(checked, fixed, varied):
    assert [ask(**{fixed: "kim", varied: str(n)}) for n in range(6)] == [401] * 5 + [429]


def test_an_address_gets_twenty_failures(checked):
    assert [ask(username=f"u{n}") for n in range(21)] == [401] * 20 + [429]
    assert ask("right", client=Client(REMOTE_ADDR="192.0.2.9")) == 204


def test_calls_with_no_request_or_no_password_are_not_limited(checked, rf):
    for _ in range(30):
        authenticate(username="kim", password="x")
        authenticate(rf.get("/"), remote_user="kim")
        assert ask("") == 401
    assert ask("right") == 204


def test_sessions_and_force_login_work_as_before(kim, settings):
    settings.AUTHENTICATION_BACKENDS = [MODEL]
    earlier = Client()
    earlier.force_login(kim)
    settings.AUTHENTICATION_BACKENDS = [conf.GUARD, MODEL]
    later = Client()
    later.force_login(kim)
    assert [each.get("/admin/").status_code for each in (earlier, later)] == [200, 200]


def test_a_post_that_fails_csrf_counts_for_nothing(kim):
    assert tries(9, client=Client(enforce_csrf_checks=True)) == [403] * 9
    assert tries(6) == SPENT


def test_a_request_outside_the_middleware_is_limited(checked, rf):
    for password in ["right"] * 9 + ["x"] * 9 + ["right"]:
        user = authenticate(rf.get("/"), username="kim", password=password)
    assert (user, checked) == (None, ["right"] * 9 + ["x"] * 5)


def test_a_made_up_request_counts_as_the_real_one(checked, serve):
    def view(request):
        authenticate(HttpRequest(), **request.GET.dict())
        return HttpResponse()

    serve(check=view)
    assert [ask(username=f"u{n}") for n in range(21)][-2:] == [200, 429]
    assert ask(client=Client(REMOTE_ADDR="192.0.2.9")) == 200


@pytest.mark.parametrize(
    ("password", "expected"), [("right", {204: 20}), ("x", {401: 5, 429: 15})], ids=["right", "x"]
)
def test_parallel_attempts_are_judged_exactly(checked, each_store, monkeypatch, password, expected):
    assert ask("right") == 204
    monkeypatch.setattr(Backend, "during", lambda: threading.Event().wait(0.05))
    with ThreadPoolExecutor(20) as pool:
        assert Counter(pool.map(ask, [password] * 20)) == expected


def test_an_attempt_that_waits_in_vain_is_told_to_come_back_soon(checked, monkeypatch, configure):
    configure(LOGIN_RATES={"account": "1/h"})
    monkeypatch.setattr(attempts, "MAX_WAIT", 0.05)
    seen = []

    def meanwhile():
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(Client().get, "/check/?username=kim&password=right").result())

    monkeypatch.setattr(Backend, "during", meanwhile)
    assert ask("right") == 204
    assert (seen[0].status_code, seen[0]["Retry-After"]) == (429, "1")


def test_guesses_gathered_in_one_request_all_count(checked, serve):
    async def view(request):
        calls = (aauthenticate(request, username="kim", password="x") for _ in range(12))
        await asyncio.gather(*calls)
        return HttpResponse()

    serve(check=view)
    assert async_to_sync(AsyncClient().get)("/check/").status_code == 429
    assert len(checked) == 5


def test_one_request_may_check_many_correct_passwords(checked, serve):
    def view(request):
        users = [authenticate(request, username="kim", password="right") for _ in range(9)]
        authenticate(request, username="kim", password="")
        return HttpResponse(f"{all(users)} {attempts_left(request, 'kim') >= 4}")

    serve(check=view)
    assert [Client().get("/check/").content for _ in range(3)] == [b"True True"] * 3


@pytest.mark.parametrize("path", ["/check/", "/acheck/"])
def test_a_back_end_that_raises_gives_no_free_guess(checked, monkeypatch, path):
    monkeypatch.setattr(Backend, "during", lambda: 1 / 0)
    client = Client(raise_request_exception=False)
    assert [ask(path=path, client=client) for _ in range(6)] == [500] * 5 + [429]


@pytest.mark.parametrize("path", ["/check/", "/acheck/"])
def test_an_outage_of_the_database_uses_no_budget(checked, monkeypatch, path):
    monkeypatch.setattr(Backend, "during", Mock(side_effect=OperationalError))
    client = Client(raise_request_exception=False)
    assert [ask(path=path, client=client) for _ in range(7)] == [500] * 7


@pytest.mark.parametrize(
    ("kind", "password", "left"), [("sync", "x", 4), ("sync", "right", 5), ("async", "x", 4)]
)
def test_hanging_up_is_no_free_guess(checked, serve, monkeypatch, rf, kind, password, left):
    credentials, began = {"username": "kim", "password": password}, threading.Event()

    def view(request):
        return HttpResponse(bool(authenticate(request, **credentials)))

    async def aview(request):
        return HttpResponse(bool(await aauthenticate(request, **credentials)))

    def during():
        began.set()
        return asyncio.sleep(5) if kind == "async" else threading.Event().wait(0.2)

    async def visit():
        return await asgi.request("/check/", asyncio.to_thread(began.wait, 5))

    serve(check=view if kind == "sync" else aview)
    monkeypatch.setattr(Backend, "during", during)
    assert asyncio.run(visit()) is None
    assert attempts_left(rf.get("/"), "kim") == left


def test_rest_framework_refunds_before_the_view_and_refuses_in_its_own_format(kim):
    right = {"HTTP_AUTHORIZATION": "Basic a2ltOnJpZ2h0"}
    assert Client().get("/basic/", **right).json() == 5
    tries(5)
    response = Client().get("/basic/", **right)
    assert (response.status_code, response["Retry-After"]) == (429, "900")
    assert "throttled" in response.json()["detail"]


def test_ninja_refuses_in_its_own_format(checked, serve):
    from django.urls import path
    from ninja import NinjaAPI

    import ratelimit_window.contrib.ninja  # noqa: F401 - as at the start of a site with the guard

    api = NinjaAPI(urls_namespace="guarded")

    @api.get("/")
    def token(request):
        return bool(authenticate(request, username="kim", password="x"))

    serve(path("ninja/", api.urls))
    response = [Client().get("/ninja/") for _ in range(6)][-1]
    assert (response.status_code, response["Retry-After"]) == (429, "900")
    assert list(response.json()) == ["detail"]


def test_a_refusal_is_announced_once_and_uses_no_quota_of_a_rule(checked, each_store, site_rule):
    heard = []

    def note(sender, **kwargs):
        heard.append(sender)

    request_refused.connect(note)
    assert [ask() for _ in range(8)] == [401] * 5 + [429] * 3
    assert heard == ["auth-account"] * 3
    assert [(each.name, each.used) for each in usage("127.0.0.1")] == [("site", 5)]


@pytest.mark.parametrize(
    ("limits", "last"),
    [({}, 401), ({"limits": "auth-account"}, 401), ({"limits": "auth-device"}, 429)],
)
def test_an_allow_rule_lifts_what_it_names(checked, configure, limits, last):
    configure(LIMITS=[{"name": "office", "action": "allow", "path": "/check/", **limits}])
    assert [ask() for _ in range(6)][-1] == last


@pytest.mark.parametrize(("policy", "last"), [("local", 429), ("allow", 401), ("deny", 503)])
def test_an_outage_follows_on_store_error(checked, settings, configure, policy, last):
    from tests.support import servers

    with servers.Redis() as server:
        settings.CACHES = {"default": server.cache()}
    configure(ON_STORE_ERROR=policy)
    assert [ask() for _ in range(6)][-1] == last


def test_an_operator_finds_and_resets_an_account_by_username(kim):
    tries(5, "KÍM")
    tries(5, "kim@example.com")
    assert command("show", "kim").count("auth-account") == 2
    command("reset", "kim")
    assert tries(1) + tries(1, "kim@example.com") == [WRONG] * 2


def test_overrides_and_watch_mode_apply(kim):
    command("set", "auth-account", "--client", "Kim", "--rate", "2/h")
    assert tries(3) == SPENT[3:]
    Override.objects.create(limit="auth-account", mode="watch")
    assert tries(3) == [WRONG] * 3


def test_the_admin_lists_the_limits(kim, client):
    tries(6)
    client.force_login(kim)
    page = client.get("/admin/ratelimit_window/", follow=True)
    assert page.status_code == 200
    assert all(f"auth-{each}" in command("list") for each in ("account", "address", "device"))


def test_attempts_left_is_the_tightest_budget(checked, rf, ratelimits):
    ask()
    request = rf.get("/")
    assert [attempts_left(request, name) for name in ("KIM", "ann", "")] == [4, 5, 19]
    assert async_to_sync(aattempts_left)(request, "kim") == 4
    ratelimits.off()
    assert attempts_left(request, "kim") is None


def test_the_owners_browser_gets_in_during_an_attack(kim, each_store):
    browser = browser_of("kim")
    assert tries(6) == SPENT
    assert [post(f"u{n}").status_code for n in range(16)][-1] == REFUSED
    assert tries(1, "kim", "right", browser) == [IN]


def test_a_browser_keeps_its_budget_across_logins_and_has_no_other(kim):
    browser = browser_of("kim")
    found = tries(4, client=browser) + tries(1, "kim", "right", browser) + tries(2, client=browser)
    assert found == [WRONG] * 4 + [IN, WRONG, REFUSED]
    assert tries(1) == [WRONG]


def test_the_cookie_follows_the_session_cookie_and_holds_five_accounts(db, settings):
    settings.SESSION_COOKIE_SECURE, browser = True, Client()
    for n in range(6):
        User.objects.create_user(f"u{n}", password="right")
        cookie = post(f"u{n}", "right", browser).cookies[DEVICE_COOKIE]
    assert (cookie["httponly"], cookie["secure"], cookie["samesite"]) == (True, True, "Lax")
    tries(5, "u0")
    tries(5, "u1")
    assert tries(1, "u0", "right", browser) + tries(1, "u1", "right", browser) == [REFUSED, IN]


@pytest.mark.parametrize(
    ("name", "email", "typed"),
    [
        ("eve", "", "kim"),
        ("KIM", "", "kim"),
        ("kím", "", "kim"),
        ("eve", "kim@example.com", "kim@example.com"),
        ("eve", "kim", "kim"),
        ("kim@example.com", "", "kim@example.com"),
    ],
)
def test_a_cookie_is_good_for_no_other_account(kim, name, email, typed):
    User.objects.create_user(name, email, "right")
    browser = browser_of(name)
    tries(5, typed)
    assert tries(1, typed, client=browser) == [REFUSED]


def test_a_cookie_covers_its_users_own_address(kim):
    browser = browser_of("kim")
    assert tries(6, "kim@example.com") == SPENT
    assert tries(1, "Kim@example.com", client=browser) == [WRONG]


def test_all_of_an_accounts_browsers_share_twenty_failures(kim):
    browsers = [browser_of("kim") for _ in range(6)]
    assert sum(tries(5, client=each).count(WRONG) for each in browsers) == 20


@pytest.mark.parametrize("cookie", ["", "x", "a:b:c", "é:\x7f:", ":" * 3000])
def test_a_forged_cookie_counts_for_nothing_and_costs_no_query(checked, cookie):
    client = Client(HTTP_COOKIE=f"{DEVICE_COOKIE}={cookie}")  # SimpleCookie refuses some of these
    assert [ask(client=client) for _ in range(6)] == [401] * 5 + [429]


@pytest.fixture
def change(django_capture_on_commit_callbacks):
    def change(user):
        with django_capture_on_commit_callbacks(execute=True):
            user.set_password("right")
            user.save()

    return change


def test_a_new_password_ends_the_cookie_and_clears_failures_once(kim, each_store, change):
    browser = browser_of("kim")
    tries(5)
    change(kim)
    assert tries(6) == SPENT
    change(User.objects.create_user("KIM"))
    assert tries(1) + tries(1, "kim", "right", browser) == [REFUSED] * 2


def test_a_new_password_clears_failures_under_an_override_for_a_network(transactional_db):
    user = User.objects.create_user("kim", password="old")
    Override.objects.create(limit="auth-account", client="127.0.0.0/8", rate="5/h")
    assert tries(6) == SPENT
    user.set_password("right")
    user.save()
    assert tries(1, password="right") == [IN]


def test_a_new_user_a_hash_upgrade_and_a_rollback_clear_nothing(transactional_db, settings):
    tries(5)
    user = User(username="kim")
    user.set_password("right")
    user.save()
    settings.PASSWORD_HASHERS = [*settings.PASSWORD_HASHERS]
    User.objects.update(password=make_password("right", "shortsalt"))
    assert authenticate(username="kim", password="right").password.count("shortsalt") == 0
    with transaction.atomic():
        user.set_password("other")
        user.save()
        transaction.set_rollback(True)
    assert tries(1) == [REFUSED]


def test_only_the_owners_browser_gets_a_cookie_for_a_new_password(transactional_db, serve):
    kim = User.objects.create_user("kim", password="right")

    def reset(request):
        kim.set_password("right")
        kim.save()
        return HttpResponse()

    serve(reset=reset, login=LoginView.as_view(template_name="admin/login.html"))
    staff, owner = Client(), Client()
    staff.force_login(User.objects.create_user("ann"))
    assert DEVICE_COOKIE not in staff.get("/reset/").cookies
    owner.get("/reset/")
    assert tries(6) + tries(1, "kim", "right", owner) == [*SPENT, IN]


def test_changing_ones_password_renews_the_cookie(transactional_db):
    User.objects.create_user("kim", password="right")
    owner = Client()
    post("kim", "right", owner)
    form = {"old_password": "right", "new_password1": "new", "new_password2": "new"}
    assert owner.post("/change/", form).status_code == 302
    assert tries(6) + tries(1, "kim", "new", owner) == [*SPENT, IN]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, []),
        ({"AUTHENTICATION_BACKENDS": [MODEL, conf.GUARD]}, ["E060"]),
        ({"AUTHENTICATION_BACKENDS": [conf.GUARD]}, ["E061"]),
        ({"MIDDLEWARE": []}, ["E062"]),
        ({"RATELIMIT_WINDOW": {"LOGIN_RATES": {"acount": "1/m"}}}, ["E001"]),
        ({"RATELIMIT_WINDOW": {"LOGIN_RATES": {"account": "often"}}}, ["E001"]),
        (
            {
                "AUTHENTICATION_BACKENDS": [MODEL],
                "RATELIMIT_WINDOW": {"LOGIN_RATES": {"account": "1/m"}},
            },
            ["W061"],
        ),
    ],
)
def test_check_finds_a_wrong_setup(settings, serve, values, expected):
    serve()
    for name, value in values.items():
        setattr(settings, name, value)
    assert [each.id[-4:] for each in checks.run_checks(tags=["ratelimit"])] == expected


@pytest.mark.parametrize("path", ["/check/", "/acheck/"])
def test_an_error_report_does_not_show_the_password(checked, monkeypatch, path):
    monkeypatch.setattr(accounts, "get_user_model", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        ask("hunter2", path)
    frames = ExceptionReporter(None, caught.type, caught.value, caught.tb).get_traceback_frames()
    ours = [each for each in frames if "ratelimit_window/auth" in each["filename"]]
    assert any(each["function"] == "names_in" for each in ours)
    assert "hunter2" not in repr([dict(each["vars"]).get("credentials") for each in ours])
