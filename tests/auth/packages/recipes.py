"""The recipes for allauth, as docs/recipes.md gives them."""

import itertools
import json

import pytest
from django.contrib.auth.models import User
from django.core import checks
from django.test import Client

from .docs import recipe
from .ways import JSON, visitor

MAILING = [
    ("One-time codes", "/accounts/login/code/", "auth/code/request", 20),
    ("Password reset", "/accounts/password/reset/", "auth/password/request", 10),
]


@pytest.fixture
def follow(settings, configure):
    """Applies a recipe. Gives a function that posts to the page and the two APIs in turn."""
    settings.ACCOUNT_RATE_LIMITS = False  # so that each refusal is the recipe's

    def follow(heading, page, api):
        configure(**recipe(heading)["RATELIMIT_WINDOW"])
        assert checks.run_checks(tags=["ratelimit"]) == []
        paths = itertools.cycle([page, f"/_allauth/browser/v1/{api}", f"/_allauth/app/v1/{api}"])

        def admitted(client, **fields):
            path = next(paths)
            return client.post(path, fields, *[JSON] * (path != page)).status_code != 429

        return admitted

    return follow


@pytest.mark.parametrize(("heading", "page", "api", "by_address"), MAILING)
class TestMails:
    def test_a_recipient_gets_three(self, follow, mailoutbox, heading, page, api, by_address):
        admitted = follow(heading, page, api)
        spellings = ["kim@example.com", "KIM@example.com", " kim@EXAMPLE.com "] * 2
        assert [admitted(visitor(), email=each) for each in spellings] == [True] * 3 + [False] * 3
        assert len(mailoutbox) == 3

    def test_json_under_another_content_type_sends_no_more(
        self, follow, mailoutbox, heading, page, api, by_address
    ):
        assert follow(heading, page, api)(visitor(), email="kim@example.com")
        body = json.dumps({"email": "kim@example.com"})
        for _ in range(6):
            visitor().post(f"/_allauth/app/v1/{api}", body, "text/plain")
        assert len(mailoutbox) == 3

    def test_an_address_is_limited_over_all_recipients(
        self, follow, heading, page, api, by_address
    ):
        admitted = follow(heading, page, api)
        found = [admitted(Client(), email=f"{n}@example.com") for n in range(by_address + 1)]
        assert found == [True] * by_address + [False]


@pytest.mark.parametrize(("addresses", "quota"), [(1, 10), (100, 50)])
def test_sign_ups_are_limited_by_address_and_by_network(follow, addresses, quota):
    admitted = follow("Sign-up", "/accounts/signup/", "auth/signup")
    passwords = dict.fromkeys(["password", "password1", "password2"], "a long password")
    for n in range(quota + 3):
        client = Client(REMOTE_ADDR=f"192.0.2.{n % addresses}")
        assert admitted(client, username=f"user{n}", **passwords) == (n < quota)
    assert User.objects.filter(username__startswith="user").count() == quota
