"""The slips of a first day get a message that says what to write instead."""

import re

import pytest
from django.urls import include

from ratelimit_window import ratelimit
from ratelimit_window.contrib.drf import Throttle
from tests.support.calls import ok, problems, statuses
from tests.support.drf import api

pytestmark = pytest.mark.usefixtures("db", "ratelimits")


def test_a_misspelt_argument_is_told_the_real_one():
    with pytest.raises(TypeError, match=r"`methods`\. It is called `method`"):
        ratelimit("1/m", methods=["POST"])


def test_a_second_rate_by_position_is_told_to_join_them():
    with pytest.raises(TypeError, match=r"^ratelimit\(\) takes only the rate by position"):
        ratelimit("10/s", "1000/h")


def test_a_decorator_around_include_is_told_to_write_a_rule():
    with pytest.raises(TypeError, match="add a rule"):
        ratelimit("1/m")(include([]))


def test_a_rate_function_that_returns_no_rate_is_named(rf):
    def plan(request):
        return "free"

    with pytest.raises(ValueError, match=r"plan\(\), the rate function of 'tokens'"):
        ratelimit(plan, name="tokens")(ok)(rf.get("/"))


def test_a_throttle_with_no_rate_fails_the_check(serve):
    serve(a=api(Throttle))
    assert "lists Throttle with no rate" in problems()["E001"]


def test_a_cost_that_no_request_can_pay_gets_a_warning(settings):
    rule = {"name": "words", "rate": "60/m, 5000/month", "cost": 1000}
    settings.RATELIMIT_WINDOW = {"LIMITS": [rule]}
    assert "cost of 1000 is more than 60/m allows" in problems()["W019"]
    assert statuses("/", 1) == [429]


@pytest.mark.parametrize("rate", ["1000/m, 2 at once", "0/m"])
def test_a_cost_that_fits_and_a_closed_limit_get_no_warning(settings, rate):
    settings.RATELIMIT_WINDOW = {"LIMITS": [{"name": "words", "rate": rate, "cost": 1000}]}
    assert "W019" not in problems()


@pytest.mark.parametrize(
    ("name", "together", "apart"),
    [
        ("RATELIMIT_IPV4_MASK", ["192.0.2.1", "192.0.2.2"], ["2001:db8::1", "2001:db8:0:1::1"]),
        ("RATELIMIT_IPV6_MASK", ["2001:db8::1", "2001:db8:0:1::1"], ["192.0.2.1", "192.0.2.2"]),
    ],
)
def test_the_key_suggested_for_an_old_mask_widens_only_that_family(
    settings, rf, name, together, apart
):
    setattr(settings, name, 24)
    view = ratelimit("1/m", key=re.search(r'key="(.*?)"', problems()["E009"])[1])(ok)
    answers = [view(rf.get("/", REMOTE_ADDR=each)).status_code for each in together + apart]
    assert answers == [200, 429, 200, 200]


@pytest.mark.parametrize("name", ["RATELIMIT_WINDOWS", "RATE_LIMIT_WINDOW", "RATELIMIT"])
def test_a_misspelt_setting_is_told_the_real_one(settings, name):
    setattr(settings, name, {"LIMITS": [{"name": "site", "rate": "1/m"}]})
    assert re.fullmatch(rf"{name} is not read.* called RATELIMIT_WINDOW\.", problems()["W020"])


@pytest.mark.parametrize("value", [60, {"login": 60}])
def test_a_setting_of_the_site_with_a_similar_name_is_left_alone(settings, configure, value):
    configure(TRUSTED_PROXIES=0)
    settings.RATE_LIMIT_WINDOW = value
    assert "W020" not in problems()
