"""Several limits on one request are charged all together or not at all."""

import pytest
from django.contrib.auth.decorators import login_required
from django.views.decorators.cache import never_cache

from ratelimit_window import ratelimit
from ratelimit_window.engine import process
from tests.support.calls import ME, ok, statuses, used

pytestmark = pytest.mark.django_db


def test_a_refusal_by_one_rate_spares_the_other(each_store, serve):
    serve(a=ratelimit("5/d, 2/m")(ok))
    assert statuses("/a/", 5).count(200) == 2
    assert set(used().values()) == {2}


@pytest.mark.parametrize("between", [lambda view: view, never_cache])
def test_a_refusal_by_an_inner_decorator_spares_the_outer_one(each_store, serve, view, between):
    inner = ratelimit("2/m", name="inner")(view)
    serve(a=ratelimit("5/d", name="outer")(between(inner)))
    assert statuses("/a/", 5).count(200) == 2
    assert used() == {("outer", ME): 2, ("inner", ME): 2}


def test_stacked_decorators_ask_the_store_once(serve, monkeypatch):
    serve(a=ratelimit("5/d")(ratelimit("5/h")(ratelimit("5/m")(ok))))
    store, sizes = process.get().store, []
    hit = store.hit
    monkeypatch.setattr(store, "hit", lambda c, *a: sizes.append(len(c)) or hit(c, *a))
    statuses("/a/", 1)
    assert sizes == [3]


def test_a_decorator_between_two_limits_keeps_its_place(serve):
    serve(a=ratelimit("3/m")(login_required(ratelimit("1/m")(ok))))
    assert statuses("/a/", 4) == [302, 302, 302, 429]


def test_a_refusal_by_the_view_spares_the_middlewares_limit(each_store, configure, serve, view):
    configure(LIMITS=[{"name": "site", "rate": "100/m"}])
    serve(a=ratelimit("3/m", name="view")(view))
    assert statuses("/a/", 10).count(200) == 3
    assert used() == {("site", ME): 3, ("view", ME): 3}


@pytest.mark.parametrize("outer", ["apart", "middleware"])
def test_a_limit_that_was_not_reached_gives_its_wait_to_the_retry(
    ratelimits, configure, serve, client, view, outer
):
    limited = ratelimit("1/1440s", name="long")(view)
    if outer == "middleware":
        configure(LIMITS=[{"name": "short", "rate": "1/38s"}])
    else:
        limited = ratelimit("1/38s", name="short")(never_cache(limited))
    serve(a=limited)
    client.get("/a/")
    for wait in 38, 1402:
        assert client.get("/a/")["Retry-After"] == str(wait)
        ratelimits.advance(wait)
    assert statuses("/a/", 1) == [200]


def test_the_longest_wait_is_given_and_named(ratelimits, serve, client, view):
    serve(a=ratelimit("1/38s", name="short")(ratelimit("1/1440s", name="long")(view)))
    client.get("/a/")
    ratelimits.advance(19)
    response = client.get("/a/")
    assert (response["Retry-After"], response["RateLimit"]) == ("1421", '"long";r=0;t=1421')
    assert response.json()["violated-policies"] == ["long", "short"]
    ratelimits.advance(1421)
    assert statuses("/a/", 1) == [200]


@pytest.mark.parametrize("between", [lambda view: view, never_cache])
def test_one_name_twice_on_a_request_is_charged_once(each_store, serve, between):
    serve(a=ratelimit("9/m", name="n")(between(ratelimit("3/m", name="n")(ok))))
    assert statuses("/a/", 5) == [200, 200, 200, 429, 429]
