"""The decorator: on every kind of view, with every argument."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.http import HttpResponse
from django.test import Client, RequestFactory
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache

from ratelimit_window import ratelimit
from ratelimit_window.engine import process
from ratelimit_window.limits.registry import limits_in_code
from tests.support.calls import ok, statuses, used

ME = "127.0.0.1"
pytestmark = pytest.mark.django_db


class Sync(View):
    def get(self, request):
        return HttpResponse()


class Async(View):
    async def get(self, request):
        return HttpResponse()


def test_limit_and_release(each_store, ratelimits, serve, client, view):
    serve(a=ratelimit("2/m")(view))
    assert statuses("/a/", 3) == [200, 200, 429]
    wait = int(client.get("/a/")["Retry-After"])
    assert 60 <= wait <= 66
    ratelimits.advance(wait - 1)
    assert statuses("/a/", 1) == [429]
    ratelimits.advance(1)
    assert statuses("/a/", 3) == [200, 200, 429]


def test_needs_no_middleware_app_or_templates(settings, serve, client):
    settings.MIDDLEWARE, settings.TEMPLATES = [], []
    serve(a=ratelimit("0/m")(ok))
    response = client.get("/a/", HTTP_ACCEPT="text/html")
    assert (response.status_code, b"<h1>Too many requests" in response.content) == (429, True)


@pytest.mark.parametrize("base", [Sync, Async])
@pytest.mark.parametrize(
    "how", ["class", "as_view", "dispatch", "get", "list", "method", "own dispatch"]
)
def test_class_views(serve, base, how):
    limit = ratelimit("1/m")

    def make():
        class Page(base):
            if how == "method":
                get = limit(base.get)
            if how == "own dispatch":

                @limit
                def dispatch(self, request):
                    return super().dispatch(request)

        if how in ("dispatch", "get"):
            method_decorator(limit, name=how)(Page)
        if how == "list":
            method_decorator([limit, never_cache], name="get")(Page)
        if how == "class":
            limit(Page)
        return limit(Page.as_view()) if how == "as_view" else Page.as_view()

    serve(a=make(), b=make())
    names = {name for name in limits_in_code() if "make.Page" in name}
    assert statuses("/a/", 2) + statuses("/b/", 2) == [200, 429, 200, 429]
    assert {name for name, _ in used()} == names
    assert len(names) == 2


def test_a_method_with_no_parameter_called_self(serve):
    def bare(function):
        def hiding(*args, **kwargs):
            return function(*args, **kwargs)

        return hiding

    class Odd(View):
        @ratelimit("1/m")
        @bare
        def get(self, request):
            return HttpResponse()

        @ratelimit("1/m")
        def post(this, request):  # noqa: N805
            return HttpResponse()

    serve(a=Odd.as_view(), b=ratelimit("1/m")(bare(ok)))
    for path, method in ("/a/", "get"), ("/a/", "post"), ("/b/", "get"):
        assert statuses(path, 2, method=method) == [200, 429]
    assert {"get", "post"} < {name.rpartition(".")[2] for name, _ in used()}


def test_subclasses_of_a_limited_view_count_apart(serve):
    base = method_decorator(ratelimit("1/m"), name="dispatch")(type("Base", (Sync,), {}))
    serve(a=type("A", (base,), {}).as_view(), b=type("B", (base,), {}).as_view())
    assert statuses("/a/", 2) + statuses("/b/", 2) == [200, 429, 200, 429]


def test_names(serve):
    unnamed = [ratelimit("1/m")(Sync.as_view()) for _ in range(2)]
    named = [ratelimit("1/m", name="shared")(each) for each in (ok, Sync.as_view())]
    serve(**dict(zip("abcd", unnamed + named, strict=True)))
    assert [statuses(f"/{each}/", 1)[0] for each in "abcd"] == [200, 200, 200, 429]
    assert {name for name, _ in used()} == {f"{__name__}.Sync", f"{__name__}.Sync-2", "shared"}


def test_a_view_decorated_anew_at_each_request_is_still_limited(serve):
    def outer(request):
        return ratelimit("2/m")(Sync.as_view())(request)

    serve(a=outer)
    assert statuses("/a/", 4) == [200, 200, 429, 429]


def test_the_signature_is_kept(view):
    limited = ratelimit("1/m")(view)
    assert inspect.signature(limited) == inspect.signature(view)
    assert inspect.iscoroutinefunction(limited) == inspect.iscoroutinefunction(view)


def test_one_request_object_used_again_is_a_new_request():
    limited, request = ratelimit("2/m")(ok), RequestFactory().get("/")
    assert [limited(request).status_code for _ in range(4)] == [200, 200, 429, 429]


@pytest.mark.parametrize(
    ("method", "limited"),
    [
        ("post", {"post"}),
        (["PUT", "get"], {"put", "get", "head"}),
        (ratelimit.UNSAFE, {"post", "put"}),
    ],
)
def test_methods(serve, method, limited):
    serve(a=ratelimit("0/m", method=method)(ok))
    tried = "get", "head", "post", "put"
    assert {each for each in tried if statuses("/a/", 1, method=each) == [429]} == limited


def test_a_preflight_is_free_but_other_options_count(serve):
    serve(a=ratelimit("1/m")(ok), b=ratelimit("1/m")(ok))
    cors = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    assert statuses("/a/", 2, method="options", headers=cors) == [200, 200]
    assert statuses("/a/", 1, method="post") == [200]
    assert statuses("/a/", 1, method="options", headers=cors, data="work") == [429]
    assert statuses("/a/", 1, method="options", headers=cors | {"Authorization": "x"}) == [429]
    assert statuses("/b/", 2, method="options") == [200, 429]


def test_costs(each_store, serve, client, view):
    serve(a=ratelimit("10/m", cost=lambda request: int(request.GET["n"]))(view))
    too_dear = client.get("/a/?n=11")
    assert (too_dear.status_code, "Retry-After" in too_dear) == (429, False)
    assert [client.get(f"/a/?n={n}").status_code for n in (6, 6, 4)] == [200, 429, 200]


def test_a_rate_from_a_function_that_uses_the_orm(serve, client, view):
    serve(a=ratelimit(lambda request: None if User.objects.exists() else "1/m")(view))
    assert statuses("/a/", 2) == [200, 429]
    User.objects.create(username="anyone")
    assert statuses("/a/", 2) == [200, 200]


def test_a_ban(ratelimits, serve, client):
    serve(a=ratelimit("1/m", ban="1h")(ok))
    assert [client.get("/a/").get("Retry-After") for _ in range(2)] == [None, "3600"]
    ratelimits.advance("59m")
    assert client.get("/a/")["RateLimit"].endswith(";r=0;t=60")
    ratelimits.advance("1m")
    assert statuses("/a/", 1) == [200]


def test_block_false(serve, client):
    def tell(request):
        return HttpResponse(f"{request.limited} {bool(request.ratelimit)} {request.ratelimit.name}")

    serve(a=ratelimit("9/m", name="hard")(ratelimit("1/m", name="soft", block=False)(tell)))
    assert [client.get("/a/").content for _ in range(2)] == [b"False True soft", b"True False soft"]
    assert used() == {("hard", ME): 2, ("soft", ME): 1}


class TestSeveralLimits:
    def test_a_refusal_by_one_rate_spares_the_other(self, each_store, serve):
        serve(a=ratelimit("5/d, 2/m")(ok))
        assert statuses("/a/", 5).count(200) == 2
        assert set(used().values()) == {2}

    @pytest.mark.parametrize("between", [lambda view: view, never_cache])
    def test_stacked(self, each_store, serve, view, between):
        inner = ratelimit("2/m", name="inner")(view)
        serve(a=ratelimit("5/d", name="outer")(between(inner)))
        assert statuses("/a/", 5).count(200) == 2
        assert used() == {("outer", ME): 2, ("inner", ME): 2}

    def test_stacked_decorators_ask_the_store_once(self, serve, monkeypatch):
        serve(a=ratelimit("5/d")(ratelimit("5/h")(ratelimit("5/m")(ok))))
        store, sizes = process.get().store, []
        hit = store.hit
        monkeypatch.setattr(store, "hit", lambda c, *a: sizes.append(len(c)) or hit(c, *a))
        statuses("/a/", 1)
        assert sizes == [3]

    def test_a_decorator_between_two_limits_keeps_its_place(self, serve):
        serve(a=ratelimit("3/m")(login_required(ratelimit("1/m")(ok))))
        assert statuses("/a/", 4) == [302, 302, 302, 429]

    def test_middleware_and_view(self, each_store, configure, serve, view):
        configure(LIMITS=[{"name": "site", "rate": "100/m"}])
        serve(a=ratelimit("3/m", name="view")(view))
        assert statuses("/a/", 10).count(200) == 3
        assert used() == {("site", ME): 3, ("view", ME): 3}

    @pytest.mark.parametrize("outer", ["stacked", "apart", "middleware"])
    def test_the_longest_wait_is_given_and_named(
        self, ratelimits, configure, serve, client, view, outer
    ):
        limited = ratelimit("1/1440s", name="long")(view)
        if outer == "middleware":
            configure(LIMITS=[{"name": "short", "rate": "1/38s"}])
        else:
            limited = never_cache(limited) if outer == "apart" else limited
            limited = ratelimit("1/38s", name="short")(limited)
        serve(a=limited)
        client.get("/a/")
        ratelimits.advance(19)
        response = client.get("/a/")
        assert (response["Retry-After"], response["RateLimit"]) == ("1421", '"long";r=0;t=1421')
        assert response.json()["violated-policies"] == ["long", "short"]
        ratelimits.advance(1421)
        assert statuses("/a/", 1) == [200]

    @pytest.mark.parametrize("between", [lambda view: view, never_cache])
    def test_one_name_twice_on_a_request_is_charged_once(self, each_store, serve, between):
        serve(a=ratelimit("9/m", name="n")(between(ratelimit("3/m", name="n")(ok))))
        assert statuses("/a/", 5) == [200, 200, 200, 429, 429]

    def test_views_do_not_affect_each_other(self, ratelimits, serve):
        serve(a=ratelimit("5/h")(ok), b=ratelimit("100/2s")(ok))
        assert set(statuses("/a/", 5) + statuses("/b/", 100)) == {200}
        ratelimits.advance(2)
        assert statuses("/a/", 1) + statuses("/b/", 1) == [429, 200]


class TestCount:
    def test_only_failed_logins(self, each_store, serve):
        User.objects.create_user("ann", password="right")
        limit = ratelimit("3/15m", key="post:username", method="POST", count="failed_logins")
        serve(a=limit(LoginView.as_view(template_name="admin/login.html")))
        good, bad = ({"username": "ann", "password": each} for each in ("right", "wrong"))
        assert statuses("/a/", 10, method="post", data=good) == [302] * 10
        assert statuses("/a/", 4, method="post", data=bad) == [200, 200, 200, 429]
        assert statuses("/a/", 1, method="post", data=good) == [429]

    def test_parallel_guesses_cannot_slip_through(self, each_store):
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

    def test_errors_and_exceptions(self, serve):
        serve(a=ratelimit("2/m", count="errors")(lambda r: HttpResponse(status=int(r.GET["s"]))))
        client = Client(raise_request_exception=False)
        found = [client.get(f"/a/?s={each}").status_code for each in (200, 302, 404, "x", 200)]
        assert found == [200, 302, 404, 500, 429]

    def test_a_function_that_uses_the_orm(self, serve, client, view):
        serve(a=ratelimit("1/m", name="a", count=lambda r, response: User.objects.exists())(view))
        assert [client.get("/a/")["RateLimit"][:7] for _ in range(2)] == ['"a";r=1'] * 2
        User.objects.create(username="anyone")
        assert statuses("/a/", 2) == [200, 429]


async def akey(request):
    return "x"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate": "5/month"}, "rate: '5/month' is not a rate"),
        ({"key": "usr"}, "key: 'usr' is not a key"),
        ({"key": "header:"}, "not a key"),
        ({"key": akey}, "is async"),
        ({"method": "GTE"}, "method: 'GTE' is not one of"),
        ({"cost": 0}, "cost: 0"),
        ({"count": "failed"}, "count: 'failed' is not one of: all, errors, failed_logins"),
        ({"count": lambda request: True}, r"must take \(request, response\)"),
        ({"ban": "soon"}, "ban: 'soon' is not a duration"),
        ({"name": 'a "b"'}, "name: .* is not a name"),
        ({"on_store_error": "open"}, "local, allow, deny"),
    ],
)
def test_a_typo_fails_at_import(arguments, message):
    with pytest.raises(ValueError, match=message):
        ratelimit(**{"rate": "1/m", **arguments})
