"""A change that would close or limit the editor's admin pages is asked about first."""

import pytest
from django.contrib.admin.models import LogEntry
from django.db.models.signals import post_save

from ratelimit_window.models import Override, Rule
from tests.admin.test_rule_form import confirmation
from tests.support.admin import APP, RULE, staff

pytestmark = pytest.mark.django_db

LOGIN = "login page (/admin/login/)"
BLOCK = RULE | {"action": "block", "rate": ""}
HERE = "127.0.0.0/8"


@pytest.fixture
def office():
    Rule.objects.create(name="shut", action="block", path="/admin/*")
    return Rule.objects.create(name="office", action="allow", networks=HERE)


def test_a_limit_with_no_path_is_asked_about_then_saved(admin_client):
    asked = admin_client.post(f"{APP}rule/add/", RULE)
    assert "r would limit you to 5/m on" in asked.text
    assert LOGIN in asked.text
    assert not Rule.objects.exists()
    admin_client.post(f"{APP}rule/add/", RULE | {"_confirm": confirmation(asked)})
    assert Rule.objects.count() == 1


def test_an_anonymous_block_of_the_editors_network_names_the_login_page(admin_client):
    asked = admin_client.post(f"{APP}rule/add/", BLOCK | {"networks": HERE, "users": "anonymous"})
    assert f"{LOGIN} when signed out" in asked.text
    assert "signed in" not in " ".join(asked.context["adminform"].form.risks)


def test_the_editors_address_is_the_one_behind_the_proxy(admin_client, configure):
    configure(TRUSTED_PROXIES=1)
    via = {"HTTP_X_FORWARDED_FOR": "192.0.2.7"}
    add = f"{APP}rule/add/"
    assert LOGIN in admin_client.post(add, BLOCK | {"networks": "192.0.2.0/24"}, **via).text
    assert admin_client.post(add, BLOCK | {"networks": HERE}, **via).status_code == 302


@pytest.mark.parametrize("action", ["turn_off", "watch", "delete_selected"])
def test_a_bulk_action_on_the_allow_rule_that_covers_the_editor_asks(
    admin_client, client, office, action
):
    chosen = {"_selected_action": office.pk, "action": action, "post": "yes"}
    assert LOGIN in admin_client.post(f"{APP}rule/", chosen).text
    assert client.get("/admin/login/").status_code == 200
    assert not LogEntry.objects.exists()
    admin_client.post(f"{APP}rule/", chosen | {"_confirm": "yes"})
    assert client.get("/admin/login/").status_code == 403


def test_deleting_the_allow_rule_that_covers_the_editor_asks(admin_client, office):
    page = f"{APP}rule/{office.pk}/delete/"
    assert LOGIN in admin_client.get(page).text
    assert LOGIN in admin_client.post(page, {"post": "yes"}).text
    assert admin_client.post(page, {"post": "yes", "_confirm": "yes"}).status_code == 302
    assert Rule.objects.count() == 1


def test_staff_who_may_not_delete_are_not_asked_but_refused(office):
    assert staff("change_rule").get(f"{APP}rule/{office.pk}/delete/").status_code == 403


@pytest.mark.parametrize("whom", ["", "127.0.0.1", "127.0.0.0/24"])
def test_enforcing_a_watched_block_by_override_asks(admin_client, whom):
    Rule.objects.create(name="shut", action="block", mode="watch", networks=HERE)
    typed = {"limit": "shut", "mode": "enforce", "client": whom}
    assert LOGIN in admin_client.post(f"{APP}override/add/", typed).text
    assert not Override.objects.exists()


def test_deleting_the_override_that_lifts_a_block_asks(admin_client):
    Rule.objects.create(name="shut", action="block", networks=HERE)
    override = Override.objects.create(limit="shut", mode="off")
    assert LOGIN in admin_client.post(f"{APP}override/{override.pk}/delete/", {"post": "y"}).text


def test_a_block_that_starts_later_and_an_allow_rule_that_ends_are_asked_about(
    admin_client, office
):
    ending = BLOCK | {"name": "office", "action": "allow", "networks": HERE}
    ending |= {"expires_0": "2099-01-01", "expires_1": "12:00"}
    assert (
        "2099, 12:00: shut would"
        in admin_client.post(f"{APP}rule/{office.pk}/change/", ending).text
    )
    Rule.objects.all().delete()
    later = BLOCK | {"networks": HERE, "starts_0": "2099-01-01", "starts_1": "12:00"}
    assert "2099, 12:00: r would block" in admin_client.post(f"{APP}rule/add/", later).text


def test_a_block_of_another_admin_page_names_it(admin_client):
    asked = admin_client.post(f"{APP}rule/add/", BLOCK | {"path": "/admin/auth/*"})
    assert "/admin/auth/user/ when signed in" in asked.text
    assert LOGIN not in asked.text


@pytest.mark.parametrize(
    ("stored", "typed", "asks"),
    [
        (BLOCK | {"path": "*.php"}, {"description": "Scanners"}, False),
        (RULE, {"rate": "50/m"}, False),
        (RULE, {"rate": "1000/h"}, False),
        (RULE, {"name": "new"}, False),
        (RULE | {"path": "/ping"}, {"rate": "1/m"}, False),
        (RULE, {"rate": "4/m"}, True),
        (RULE, {"key": "global"}, True),
        (RULE, {"ban": "1h"}, True),
    ],
)
def test_only_an_edit_that_takes_something_away_asks(admin_client, stored, typed, asks):
    rule = Rule.objects.create(**stored)
    response = admin_client.post(f"{APP}rule/{rule.pk}/change/", stored | typed)
    assert response.status_code == (200 if asks else 302)


def test_trying_a_deletion_writes_no_history(admin_client, office):
    """The admin's log may be in another database, where the rollback does not reach."""
    Override.objects.create(limit="office", client="192.0.2.1", mode="off")
    written = []

    def note(instance, **kwargs):
        written.append(instance)

    post_save.connect(note, LogEntry)
    page = admin_client.get(f"{APP}rule/{office.pk}/delete/").text
    post_save.disconnect(note, LogEntry)
    assert LOGIN in page
    assert not written


@pytest.mark.parametrize(
    ("limit", "whom", "rate", "asks"),
    [
        ("auth-address", "127.0.0.1", "0/s", True),
        ("auth-account", "admin", "0/s", True),
        ("auth-account", "ann", "0/s", False),
        ("auth-account", "admin", "1/15m", False),
    ],
)
def test_an_override_that_makes_the_login_guard_refuse_the_editor_asks(
    admin_client, settings, limit, whom, rate, asks
):
    backends = settings.AUTHENTICATION_BACKENDS
    settings.AUTHENTICATION_BACKENDS = ["ratelimit_window.auth.LoginGuard", *backends]
    typed = {"limit": limit, "client": whom, "rate": rate}
    answer = admin_client.post(f"{APP}override/add/", typed)
    assert (f"{limit} would block you" in answer.text) == asks
    assert Override.objects.exists() != asks
