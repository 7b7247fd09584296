"""A block that ends tells the visitor how long, and waiting that long works."""

import pytest

from ratelimit_window import Limit, ratelimit
from ratelimit_window.contrib.drf import RuleThrottle, Throttle
from ratelimit_window.models import Override, Rule
from ratelimit_window.operations.steering import after
from tests.support.calls import ME, ok, statuses
from tests.support.drf import api

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


def block(seconds, client=ME, rate="0/s"):
    Override.objects.create(limit="a", client=client, rate=rate, expires=seconds and after(seconds))


@pytest.fixture
def waits(client, ratelimits):
    def waits(status, seconds):
        response = client.get("/a/")
        wait = int(response["Retry-After"])
        assert (response.status_code, wait) == (status, pytest.approx(seconds, abs=30))
        ratelimits.advance(wait)
        assert client.get("/a/").status_code == 200
        return response.text

    return waits


def test_a_block_rule_says_how_long(serve, view, waits, client):
    serve(a=view)
    Rule.objects.create(name="a", action="block", expires=after(900))
    assert "15 minutes" in client.get("/a/", HTTP_ACCEPT="text/html").text
    assert "blocked. Try again in 15 minutes" in waits(403, 900)


def test_a_block_rule_says_how_long_in_rest_framework(serve, waits):
    serve(a=api(RuleThrottle))
    Rule.objects.create(name="a", action="block", users="anonymous", expires=after(900))
    assert "15 minutes" in waits(403, 900)


def test_a_block_that_an_override_enforces_ends_with_the_override(serve, waits):
    serve(a=ok)
    Rule.objects.create(name="a", action="block", mode="watch", expires=after(9000))
    Override.objects.create(limit="a", mode="enforce", expires=after(600))
    waits(403, 600)


def test_a_permanent_block_beside_a_timed_one_names_no_wait(serve, client):
    serve(a=ok)
    Rule.objects.create(name="a", action="block", expires=after(900))
    Rule.objects.create(name="b", action="block")
    assert "Retry-After" not in client.get("/a/")


def test_a_quota_of_zero_says_how_long_and_charges_nothing(each_store, serve, view, waits):
    serve(a=ratelimit("1/h", name="a")(view))
    block(900)
    assert "15 minutes" in waits(429, 900)


def test_a_quota_of_zero_says_how_long_in_a_throttle(serve, waits):
    serve(a=api(Throttle("3/m", name="a")))
    block(900)
    waits(429, 900)


@pytest.mark.parametrize("rate", ["0/s", "0/h"])
def test_the_wait_covers_a_counter_that_stays_full_for_longer(serve, waits, rate):
    serve(a=ratelimit("1/h", name="a")(ok))
    statuses("/a/", 1)
    block(900, rate=rate)
    waits(429, 3600)


def test_the_wait_covers_a_longer_block_underneath(serve, waits):
    serve(a=ratelimit("3/m", name="a")(ok))
    block(900), block(1800, "127.0.0.0/8")
    waits(429, 1800)


def test_a_limit_in_code_gives_the_wait_unless_a_permanent_block_follows():
    limit = Limit("3/m", name="a", key="ip")
    block(900)
    assert limit.hit(ME).retry_after == pytest.approx(900, abs=30)
    assert limit.hit(ME, cost=4).retry_after is None
    block(None)
    assert limit.hit(ME).retry_after is None
