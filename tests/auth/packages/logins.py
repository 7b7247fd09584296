"""LoginGuard with the real allauth, two-factor, REST framework, Simple JWT and OAuth toolkit."""

import itertools
import re
import time

import pytest
from allauth.mfa.totp.internal import auth as allauth_totp
from django.core import checks
from django.core.cache import cache
from django_otp.oath import totp
from django_otp.plugins.otp_totp.models import TOTPDevice

from . import ways
from .hashers import checked
from .ways import PAGES, STATUSES, visitor

each_way = pytest.mark.parametrize("way", STATUSES)


def attack(name="kim"):
    assert [ways.jwt(visitor(), name, "wrong").status_code for _ in range(6)][-1] == 429


def sign_out(client):
    """Unlike Client.logout, this keeps the other cookies."""
    client.post("/accounts/logout/")
    assert not signed_in(client)


def signed_in(client):
    return "_auth_user_id" in client.session


def test_the_site_passes_the_checks():
    assert checks.run_checks(tags=["ratelimit"]) == []


def test_the_check_on_allauths_own_limit_points_to_the_adapter(settings):
    """Turning `login_failed` off would also leave the codes of allauth.mfa without a limit."""
    settings.ACCOUNT_ADAPTER = "allauth.account.adapter.DefaultAccountAdapter"
    [warning] = checks.run_checks(tags=["ratelimit"])
    assert ("pre_authenticate" in warning.hint, "None" in warning.hint) == (True, False)


@each_way
@pytest.mark.parametrize("name", ["kim", "nobody"])
def test_the_sixth_guess_is_refused_whether_or_not_the_account_exists(way, name):
    found = [way(visitor(), name, "wrong").status_code for _ in range(6)]
    assert found == [STATUSES[way][1]] * 5 + [429]


@each_way
def test_a_refusal_checks_no_password_and_waiting_for_retry_after_works(way, ratelimits):
    attack()
    checked.clear()
    client = visitor()
    refusal = way(client, "kim", "right")
    assert (refusal.status_code, checked, signed_in(client)) == (429, [], False)
    ratelimits.advance(int(refusal["Retry-After"]))
    assert way(client, "kim", "right").status_code == STATUSES[way][0]


@each_way
def test_right_passwords_use_no_quota_and_clear_none(way):
    right, wrong = STATUSES[way]
    passwords = ["wrong"] * 4 + ["right"] * 6 + ["wrong"] * 2
    found = [way(visitor(), "kim", password).status_code for password in passwords]
    assert found == [wrong] * 4 + [right] * 6 + [wrong, 429]


@each_way
def test_an_address_gets_twenty_guesses_over_all_accounts(way):
    client = visitor()
    found = [way(client, f"user{n}", "wrong").status_code for n in range(21)]
    assert found == [STATUSES[way][1]] * 20 + [429]
    assert way(visitor(), "kim", "right").status_code == STATUSES[way][0]


@pytest.mark.parametrize("first", [0, 4])
def test_all_ways_and_spellings_share_one_budget(first):
    names = ["kim", "KIM", " Kim ", "\uff4bim", "kiM"]
    for way, name in zip(list(STATUSES)[first:], names, strict=False):
        assert way(visitor(), name, "wrong").status_code == STATUSES[way][1]
    assert {way(visitor(), "kim", "right").status_code for way in STATUSES} == {429}


def test_an_email_address_has_one_budget_in_whichever_field_it_comes():
    for way in ways.allauth, ways.headless_app, ways.admin, ways.basic, ways.oauth:
        assert way(visitor(), "Kim@Example.com", "wrong").status_code == STATUSES[way][1]
    assert {way(visitor(), "kim@example.com", "right").status_code for way in STATUSES} == {429}


def test_posts_that_fail_csrf_use_no_quota():
    for way in PAGES * 2:
        assert way(visitor(enforce_csrf_checks=True), "kim", "wrong").status_code == 403
    assert ways.allauth(visitor(), "kim", "right").status_code == 302


class TestRefusals:
    @pytest.fixture(autouse=True)
    def _attacked(self, kim):
        attack()

    @pytest.mark.parametrize("way", PAGES)
    def test_a_browser_is_told_how_long_to_wait(self, way):
        response = way(visitor(HTTP_ACCEPT="text/html"), "kim", "right")
        assert re.search(r"Try again in 1[56] minutes", response.text)

    @pytest.mark.parametrize("way", [ways.basic, ways.jwt])
    def test_rest_framework_answers_in_its_own_format(self, way):
        assert way(visitor(), "kim", "right").json()["detail"].startswith("Request was throttled")

    @pytest.mark.parametrize("way", [ways.headless_app, ways.headless_browser])
    def test_headless_allauth_answers_in_its_own_format(self, way):
        assert way(visitor(), "kim", "right").json() == {"status": 429}

    def test_the_token_endpoint_answers_in_the_format_of_oauth(self):
        assert set(ways.oauth(visitor(), "kim", "right").json()) == {"error", "error_description"}


def test_a_token_still_works_while_its_account_is_attacked():
    token = ways.jwt(visitor(), "kim", "right").json()["access"]
    attack()
    assert visitor().get("/me/", HTTP_AUTHORIZATION=f"Bearer {token}").json() == {"name": "kim"}


class TestTheOwner:
    @pytest.mark.parametrize(
        ("way", "name"),
        [
            *((way, "kim") for way in [*PAGES, ways.headless_browser]),
            (ways.allauth, "kim@example.com"),
            (ways.allauth, "Kim"),
            (ways.headless_browser, "Kim@example.com"),
        ],
    )
    def test_signs_in_from_the_usual_browser_during_an_attack(self, way, name):
        owner = visitor()
        way(owner, name, "right")
        sign_out(owner)
        attack(name)
        assert way(owner, name, "right").status_code == STATUSES[way][0]
        assert signed_in(owner)

    def test_signs_in_while_a_thousand_addresses_attack(self):
        owner, refused = visitor(), 0
        ways.allauth(owner, "kim", "right")
        for number, way in zip(range(1000), itertools.cycle(STATUSES)):
            refused += way(visitor(), "kim", f"guess{number}").status_code == 429
            if number % 100 == 99:
                sign_out(owner)
                ways.allauth(owner, "kim", "right")
                assert signed_in(owner)
        assert (refused, len(set(checked) - {"right"})) == (995, 5)

    def test_reauthenticates_during_an_attack(self):
        owner = visitor()
        ways.allauth(owner, "kim", "right")
        attack()
        attack("kim@example.com")
        assert owner.post("/accounts/reauthenticate/", {"password": "right"}).status_code == 302

    @pytest.mark.django_db(transaction=True)  # a new password takes effect at the commit
    def test_gets_in_on_a_new_browser_by_resetting_the_password(self, mailoutbox):
        attack()
        owner = visitor()
        owner.post("/accounts/password/reset/", {"email": "kim@example.com"})
        form = owner.get(re.search(r"/accounts/password/reset/key/\S+", mailoutbox[0].body)[0]).url
        owner.post(form, {"password1": "a new one", "password2": "a new one"})
        attack()
        ways.allauth(owner, "kim", "a new one")
        assert signed_in(owner)


class TestTwoSteps:
    @pytest.fixture
    def enter_code(self, kim):
        device = TOTPDevice.objects.create(user=kim, name="default")

        def enter_code(client):
            TOTPDevice.objects.update(last_t=-1)  # or each code is good only once
            code = f"{totp(device.bin_key):06}"
            form = {"login_view-current_step": "token", "token-otp_token": code}
            return client.post("/account/login/", form)

        return enter_code

    @pytest.fixture
    def allauth_code(self, kim):
        secret = allauth_totp.generate_totp_secret()
        allauth_totp.TOTP.activate(kim, secret)
        value = allauth_totp.hotp_value
        return lambda: allauth_totp.format_hotp_value(value(secret, int(time.time()) // 30))

    @pytest.mark.parametrize("same_browser", [True, False])
    def test_ten_correct_logins_in_a_row_pass(self, enter_code, same_browser):
        client = visitor()
        for _ in range(10):
            assert ways.two_factor(client, "kim", "right").status_code == 200
            assert not signed_in(client)
            assert (enter_code(client).status_code, signed_in(client)) == (302, True)
            sign_out(client)
            client = client if same_browser else visitor()

    def test_ten_correct_logins_in_a_row_pass_on_allauth(self, allauth_code, settings):
        settings.MFA_TOTP_TOLERANCE = 1
        for _ in range(10):
            cache.clear()  # or each code is good only once
            client = visitor()
            assert ways.allauth(client, "kim", "right").url == "/accounts/2fa/authenticate/"
            client.post("/accounts/2fa/authenticate/", {"code": allauth_code()})
            assert signed_in(client)

    def test_a_browser_is_known_only_after_the_second_step(self, enter_code):
        owner, halfway = visitor(), visitor()
        ways.two_factor(halfway, "kim", "right")
        ways.two_factor(owner, "kim", "right")
        enter_code(owner)
        sign_out(owner)
        attack()
        assert ways.two_factor(halfway, "kim", "right").status_code == 429
        ways.two_factor(owner, "kim", "right")
        assert (enter_code(owner).status_code, signed_in(owner)) == (302, True)

    def test_an_attack_between_the_steps_does_not_stop_the_second(self, enter_code):
        client = visitor()
        ways.two_factor(client, "kim", "right")
        attack()
        assert (enter_code(client).status_code, signed_in(client)) == (302, True)

    def test_allauth_still_limits_authenticator_codes(self, allauth_code):
        client = visitor()
        ways.allauth(client, "kim", "right")
        for code in ["wrong"] * 5 + [allauth_code()]:
            response = client.post("/accounts/2fa/authenticate/", {"code": code})
        assert ("Too many failed" in response.text, signed_in(client)) == (True, False)
