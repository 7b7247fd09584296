"""`Limit`, given a request or a value that a view's key has seen."""

import asyncio
from decimal import Decimal

import pytest
from django.contrib.auth.models import AnonymousUser, User
from django.http import HttpResponse
from django.test import RequestFactory
from django.urls import path

from ratelimit_window import Limit, ratelimit
from tests.support.calls import command, data, ok, statuses, used

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


def request(address="192.0.2.1", user=None, **form):
    made = RequestFactory().post("/", form, REMOTE_ADDR=address)
    made.user = user or AnonymousUser()
    return made


def test_a_request_counts_by_address_unless_there_is_a_key():
    limit = Limit("1/h", name="a")
    assert [bool(limit.hit(request(each))) for each in ("192.0.2.1",) * 2] == [True, False]
    assert (bool(limit.hit(request("192.0.2.2"))), bool(limit.peek("192.0.2.1"))) == (True, False)
    limit.reset(request())
    assert used() == {("a", "192.0.2.2"): 1}


def test_the_key_and_the_methods_read_the_request():
    limit, ann = Limit("2/h", name="a", key="user", method="POST"), User.objects.create()
    for each in request(user=ann), request(), RequestFactory().get("/"):
        assert asyncio.run(limit.ahit(each))
    decision = limit.peek(ann)
    assert (decision.used, decision.quota, decision.resets_in) == (1, 2, 3600)
    assert used() == {("a", f"user:{ann.pk}"): 1, ("a", "192.0.2.1"): 1}


def test_an_allow_rule_covers_a_request_given_to_a_limit(configure, serve):
    configure(LIMITS=[{"name": "office", "action": "allow", "networks": "192.0.2.1"}])
    closed = Limit("0/h", name="closed")
    serve(a=lambda request: HttpResponse(status=200 if closed.hit(request) else 400))
    assert statuses("/a/", 1, REMOTE_ADDR="192.0.2.1") + statuses("/a/", 1) == [200, 400]


@pytest.mark.parametrize("where", ["view", "rule", "own key"])
def test_peek_and_reset_find_a_value_however_the_key_spelt_it(configure, serve, where):
    terms = {"rate": "1/h", "name": "login", "key": "post:username"}
    configure(LIMITS=[terms] if where == "rule" else [])
    serve(a=ok if where == "rule" else ratelimit(**terms)(ok))
    limit = Limit(**terms) if where == "own key" else Limit("1/h", name="login")
    statuses("/a/", 1, method="post", data={"username": "kim"})
    assert not limit.peek(" Kim")
    limit.reset("KIM")
    assert statuses("/a/", 2, method="post", data={"username": "kim"}) == [200, 429]


def test_values_that_differ_in_case_stay_apart_under_no_such_key():
    limit = Limit("1/h", name="tokens")
    limit.hit("abc")
    limit.reset("ABC")
    assert (bool(limit.peek("ABC")), bool(limit.peek("abc"))) == (True, False)


@pytest.mark.parametrize(
    "spellings",
    [
        ["7", "007", "+7", "\u0667"],
        ["Report", "REPORT", "report"],
        ["ABCDEF00-0000-0000-0000-000000000001", "abcdef00000000000000000000000001"],
    ],
)
def test_respelling_a_url_argument_gains_no_quota(serve, spellings):
    serve(path("a/<id>/", ratelimit("1/h", name="a", key="url:id")(ok)))
    found = [statuses(f"/a/{each}/", 1)[0] for each in spellings]
    assert found == [200] + [429] * (len(spellings) - 1)
    assert [len(data("show", each)) for each in spellings] == [1] * len(spellings)
    command("set", "a", "--mode", "off", "--client", spellings[1])
    assert statuses(f"/a/{spellings[0]}/", 1) == [200]


@pytest.mark.parametrize("client", [AnonymousUser(), User()], ids=["anonymous", "unsaved"])
def test_a_client_that_cannot_be_told_apart_is_an_error(client):
    with pytest.raises(ValueError, match="pass the request"):
        Limit("1/h", name="a").hit(client)


@pytest.mark.parametrize("cost", [-400, -0.5, float("nan"), "2", None, Decimal("NaN"), 1j])
def test_a_cost_that_is_negative_or_no_number_is_an_error(cost):
    with pytest.raises(ValueError, match="cost: "):
        Limit("9/h", name="a").hit("x", cost)


def test_a_cost_is_rounded_up_and_zero_is_free():
    limit = Limit("9/h", name="a")
    assert [limit.hit("x", cost).used for cost in (0, 1.2, float("inf"))] == [0, 2, 2]
