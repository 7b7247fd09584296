"""The decorator's rate, method, cost, ban and block, and calls written for django-ratelimit."""

import pytest
from django.contrib.auth.models import User
from django.http import HttpResponse

from ratelimit_window import ratelimit
from tests.support.calls import ME, ok, problems, statuses, used


async def akey(request):
    return "x"


def one_a_minute(request):
    return 1, 60


def with_group(group, request):
    return "x"


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("method", "limited"),
    [
        ("post", {"post"}),
        (["PUT", "get"], {"put", "get", "head"}),
        (ratelimit.UNSAFE, {"post", "put"}),
    ],
)
def test_only_the_chosen_methods_are_limited(serve, method, limited):
    serve(a=ratelimit("0/m", method=method)(ok))
    tried = "get", "head", "post", "put"
    assert {each for each in tried if statuses("/a/", 1, method=each) == [429]} == limited


@pytest.mark.django_db
def test_preflights_have_a_quota_of_their_own_and_other_options_count(serve):
    serve(a=ratelimit("1/m")(ok), b=ratelimit("1/m")(ok))
    cors = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    assert statuses("/a/", 2, method="options", headers=cors) == [200, 429]
    assert statuses("/a/", 1, method="post") == [200]
    assert statuses("/a/", 1, method="options", headers=cors, data="work") == [429]
    assert statuses("/a/", 1, method="options", headers=cors | {"Authorization": "x"}) == [429]
    assert statuses("/b/", 2, method="options") == [200, 429]


@pytest.mark.django_db
def test_a_request_is_admitted_only_if_its_cost_fits(each_store, serve, client, view):
    serve(a=ratelimit("10/m", cost=lambda request: int(request.GET["n"]))(view))
    too_dear = client.get("/a/?n=11")
    assert (too_dear.status_code, "Retry-After" in too_dear) == (429, False)
    assert [client.get(f"/a/?n={n}").status_code for n in (6, 6, 4)] == [200, 429, 200]


@pytest.mark.django_db
def test_a_rate_function_may_use_the_orm(serve, client, view):
    serve(a=ratelimit(lambda request: None if User.objects.exists() else "1/m")(view))
    assert statuses("/a/", 2) == [200, 429]
    User.objects.create(username="anyone")
    assert statuses("/a/", 2) == [200, 200]


@pytest.mark.django_db
def test_a_ban_refuses_the_client_until_it_ends(ratelimits, serve, client):
    serve(a=ratelimit("1/m", ban="1h")(ok))
    assert [client.get("/a/").get("Retry-After") for _ in range(2)] == [None, "3600"]
    ratelimits.advance("59m")
    assert client.get("/a/")["RateLimit"].endswith(";r=0;t=60")
    ratelimits.advance("1m")
    assert statuses("/a/", 1) == [200]


@pytest.mark.django_db
def test_block_false_marks_the_request_and_lets_it_through(serve, client):
    def tell(request):
        return HttpResponse(f"{request.limited} {bool(request.ratelimit)} {request.ratelimit.name}")

    serve(a=ratelimit("9/m", name="hard")(ratelimit("1/m", name="soft", block=False)(tell)))
    assert [client.get("/a/").content for _ in range(2)] == [b"False True soft", b"True False soft"]
    assert used() == {("hard", ME): 2, ("soft", ME): 1}


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate": "5/year"}, "rate: '5/year' is not a rate"),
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


@pytest.mark.parametrize(
    "rate", ["1/m", "1/60", "1/5m", (1, 60), one_a_minute, f"{__name__}.one_a_minute"]
)
@pytest.mark.parametrize(
    "key", ["ip", "user_or_ip", "header:x-real-ip", f"{__name__}.one_a_minute"]
)
def test_the_usual_django_ratelimit_call_works_unchanged(serve, rate, key):
    serve(a=ratelimit(key=key, rate=rate, method="POST", block=True)(ok))
    assert statuses("/a/", 2, method="post") + statuses("/a/", 1) == [200, 429, 200]


def test_what_differs_from_django_ratelimit_says_so(settings, serve):
    with pytest.raises(TypeError, match="called `name` here"):
        ratelimit(group="a", key="ip", rate="1/m", method=ratelimit.ALL)
    with pytest.raises(ValueError, match="drop its `group`"):
        ratelimit(key=with_group, rate="1/m")
    serve(a=ratelimit(key=f"{__name__}.with_group", rate="1/m")(ok))
    settings.RATELIMIT_USE_CACHE = "limits"
    assert "drop its `group`" in problems()["E003"]
    assert 'RATELIMIT_WINDOW["CACHE"]' in problems()["E009"]
