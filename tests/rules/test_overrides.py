"""Changing a limit's rate or mode, for everyone or for one client."""

import pytest
from django.core.exceptions import ValidationError

from ratelimit_window import Limit, ratelimit
from ratelimit_window.models import Override
from tests.support.calls import ME, command, ok, statuses

pytestmark = pytest.mark.django_db


def test_an_override_changes_one_limit_and_keeps_its_count(each_store, settings, serve):
    settings.MIDDLEWARE = []
    serve(a=ratelimit("2/m", name="a")(ok), b=ratelimit("2/m", name="b")(ok))
    assert statuses("/a/", 3) == [200, 200, 429]
    Override.objects.create(limit="a", rate="3/m")
    assert statuses("/a/", 2) + statuses("/b/", 3) == [200, 429, 200, 200, 429]


def test_a_clients_override_beats_everyones_until_it_expires(ratelimits):
    sms = Limit("9/d", name="sms")
    command("set", "sms", "--rate", "1/d")
    command("set", "sms", "--rate", "5/d", "--client", "ann", "--for", "2h")
    assert (sms.hit("ann").quota, sms.hit("bob").quota) == (5, 1)
    ratelimits.advance("2h")
    assert not sms.hit("ann")
    command("unset", "sms")
    assert sms.hit("ann").remaining == 7


@pytest.mark.parametrize(
    ("rule", "mode", "status"),
    [
        ({"rate": "0/m"}, "off", 200),
        ({"rate": "0/m"}, "watch", 200),
        ({"rate": "0/m", "mode": "off"}, "enforce", 429),
        ({"action": "block"}, "off", 200),
        ({"action": "block", "mode": "watch"}, "enforce", 403),
    ],
)
def test_a_clients_override_changes_the_mode_for_that_client_alone(rules, rule, mode, status):
    rules(rule)
    Override.objects.create(limit="r0", mode=mode, client=ME)
    assert statuses("/ping/", 1) == [status]
    assert statuses("/ping/", 1, REMOTE_ADDR="192.0.2.1") != [status]


def test_loosening_frees_a_banned_client(each_store, serve):
    serve(a=ratelimit("1/m", name="a", ban="1d")(ok))
    assert statuses("/a/", 2) == [200, 429]
    command("set", "a", "--rate", "3/m")
    assert statuses("/a/", 3) == [200, 200, 429]


def test_a_temporary_override_takes_precedence_over_a_permanent_one(ratelimits):
    sms = Limit("9/d", name="sms")
    command("set", "sms", "--rate", "50/d")
    command("set", "sms", "--rate", "400/d", "--for", "1h")
    assert "replaces: 400/d until" in command("set", "sms", "--rate", "500/d", "--for", "1h")
    assert sms.peek().quota == 500
    ratelimits.advance("1h")
    assert sms.peek().quota == 50
    command("set", "sms", "--rate", "1/d", "--for", "1h")
    assert "applies again: 50/d" in command("unset", "sms")
    command("unset", "sms")
    assert (sms.peek().quota, Override.objects.count()) == (9, 0)


@pytest.mark.parametrize("key", ["header:X-Real-IP", "header:X-Key", ("ip", "header:X-Key")])
def test_an_address_can_be_the_client_of_an_override_on_a_header_key(serve, key):
    serve(a=ratelimit("0/m", name="a", key=key)(ok))
    command("set", "a", "--mode", "off", "--client", "192.0.2.9")
    assert statuses("/a/", 1, REMOTE_ADDR="192.0.2.9", HTTP_X_REAL_IP="192.0.2.9") == [200]


def test_an_overrides_client_must_be_in_its_stored_form():
    with pytest.raises(ValidationError, match="neither an address nor user:"):
        Override(limit="a", client="ann", rate="5/d").full_clean()


@pytest.mark.parametrize(
    "terms", [{"mode": "off"}, {"mode": "watch"}, {"rate": "1/m", "client": "192.0.2.1"}]
)
def test_an_override_asks_no_key_function_about_a_request_with_no_rate(db, serve, terms):
    serve(a=ratelimit(lambda request: None, key=lambda request: request.user.email, name="n")(ok))
    Override.objects.create(limit="n", **terms)
    assert statuses("/a/", 2) == [200, 200]
