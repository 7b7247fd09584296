"""`Limit`, for code with no request."""

import asyncio

from django.contrib.auth.models import User

from ratelimit_window import Limit, ratelimit
from tests.support.calls import data, ok, statuses


def test_hit_charges_peek_does_not_and_reset_clears(each_store, ratelimits):
    sms = Limit("2/h", name="sms")
    assert (sms.peek("a").remaining, sms.hit("a").remaining, sms.hit("a").remaining) == (2, 1, 0)
    refused = sms.hit("a")
    assert (bool(refused), refused.name, refused.quota) == (False, "sms", 2)
    assert 3600 <= refused.retry_after <= 3960
    assert not sms.peek("a")
    assert sms.hit("b").retry_after == 0
    sms.reset("a")
    assert sms.hit("a")


def test_the_async_forms_hit_peek_and_reset_alike(each_store):
    sms = Limit("1/h", name="sms")

    async def run():
        found = [await sms.apeek(1), await sms.ahit(1), await sms.ahit("1"), await sms.apeek(1)]
        await sms.areset(1)
        return [bool(each) for each in (*found, await sms.ahit(1))]

    assert asyncio.run(run()) == [True, True, False, False, True]


def test_a_client_may_be_nothing_a_user_a_number_or_bytes(db):
    limit, user = Limit("1/h", name="a", reveal=True), User.objects.create(username="ann")
    assert all([limit.hit(), limit.hit(user), limit.hit(0), limit.hit(b"x")])
    assert {row["client"] for row in data("top")} == {"global", f"user:{user.pk}", "0", "x"}


def test_no_rate_admits_and_a_cost_that_never_fits_is_refused_with_no_wait():
    unlimited, never = Limit(None, name="a").hit(), Limit("3/h", name="b").hit(cost=4)
    assert (bool(unlimited), unlimited.remaining) == (True, None)
    assert (bool(never), never.remaining, never.retry_after) == (False, 3, None)


def test_a_limit_can_reset_a_views_counter_of_the_same_name(serve):
    serve(a=ratelimit("1/h", name="login", key="post:username")(ok))
    statuses("/a/", 1, method="post", data={"username": "Ann"})
    Limit("1/h", name="login").reset("ann")
    assert statuses("/a/", 2, method="post", data={"username": "ann"}) == [200, 429]
