"""The pages of rules say what is in force."""

import pytest
from django.contrib.auth.models import Group, User

from ratelimit_window.models import Override, Rule
from ratelimit_window.operations import counters
from ratelimit_window.operations.catalog import Catalog
from tests.support.admin import APP, RULE
from tests.support.calls import statuses

pytestmark = pytest.mark.django_db

PING = RULE | {"path": "/ping"}


def explained(client, path="/ping/", user=""):
    asked = {"path": path, "method": "GET", "address": "127.0.0.1", "user": user}
    return client.get(f"{APP}explain/", asked).context["explanation"]


def test_a_rule_that_can_never_matter_points_to_a_group_override(admin_client):
    Group.objects.create(name="pro")
    Rule.objects.create(**PING | {"name": "members", "rate": "3/m", "users": "signed_in"})
    pro = PING | {"rate": "10/m", "group": "pro"}
    advice = "To give pro more, add an override of members for that group."
    assert advice in admin_client.post(f"{APP}rule/add/", pro | {"_preview": "1"}).text
    admin_client.post(f"{APP}rule/add/", pro)
    for page in "rule/", "rule/", "limits/":
        assert advice in admin_client.get(APP + page).text


@pytest.mark.parametrize(
    "different",
    [{"rate": "30/m"}, {"mode": "watch"}, {"key": "user"}, {"method": "POST"}, {"path": "/p"}],
)
def test_a_rule_that_can_matter_gets_no_warning(admin_client, different):
    Rule.objects.create(**PING | {"name": "strict", "rate": "3/m"} | different)
    Rule.objects.create(**PING | {"name": "loose", "rate": "10/m", "method": "GET, POST"})
    assert "loose can never" not in admin_client.get(f"{APP}rule/").text


def test_the_list_form_bulk_action_and_explain_name_the_override(admin_client):
    rule = Rule.objects.create(**PING | {"mode": "off"})
    Override.objects.create(limit="r", mode="enforce", rate="2/m")
    chosen = {"_selected_action": rule.pk, "action": "turn_off"}
    told = admin_client.post(f"{APP}rule/", chosen, follow=True)
    listed = admin_client.get(f"{APP}rule/").text
    assert "Enforce, by an override" in listed
    for text in (
        listed,
        admin_client.get(f"{APP}rule/{rule.pk}/change/").text,
        " ".join(map(str, told.context["messages"])),
        explained(admin_client).findings[0].why,
    ):
        assert "to 2 per minute" in text
        assert "An override sets 2/m, enforce in place of 5/m, off." in text
        assert "It is off" not in text


@pytest.mark.parametrize("bulk", [False, True])
def test_deleting_a_rule_lists_its_overrides_and_removes_them(admin_client, bulk):
    rule = Rule.objects.create(**PING)
    Override.objects.create(limit="r", client="192.0.2.1", rate="9/m")
    other = Override.objects.create(limit="other", rate="9/m")
    page = f"{APP}rule/" if bulk else f"{APP}rule/{rule.pk}/delete/"
    chosen = {"_selected_action": rule.pk, "action": "delete_selected"}
    asked = admin_client.post(page, chosen) if bulk else admin_client.get(page)
    assert "Override: r (192.0.2.1)" in asked.text
    admin_client.post(page, chosen | {"post": "yes"})
    assert (list(Rule.objects.all()), list(Override.objects.all())) == ([], [other])


def test_a_members_counter_is_shown_under_the_groups_override(client):
    user = User.objects.create(username="ann")
    user.groups.add(Group.objects.create(name="pro"))
    Rule.objects.create(**PING | {"rate": "3/m", "key": "user"})
    Override.objects.create(limit="r", group="pro", rate="10/m")
    client.force_login(user)
    assert statuses("/ping/", 4, client) == [200] * 4
    (row,) = counters.top(Catalog(), 5).rows
    assert (row.rate, row.blocked) == ("10/m", False)


def test_limits_does_not_take_a_groups_override_for_everyones(admin_client):
    Rule.objects.create(**PING)
    Override.objects.create(limit="r", group="pro", rate="10/m")
    ((entry, _, override),) = admin_client.get(f"{APP}limits/").context["rows"]
    assert (entry.rate, override) == ("5/m", None)


def test_a_rule_whose_group_is_gone_is_marked(admin_client):
    group = Group.objects.create(name="pro")
    rule = Rule.objects.create(**PING, group="pro")
    group.delete()
    for page in "rule/", f"rule/{rule.pk}/change/", "limits/":
        assert "There is no group called pro" in admin_client.get(APP + page).text


@pytest.mark.parametrize("renamed", [False, True])
def test_a_deleted_or_renamed_rule_is_gone_from_limits(renamed):
    rule = Rule.objects.create(**PING | {"mode": "watch"})
    statuses("/ping/", 7)
    rule.name = "new" if renamed else "r"
    rule.save() if renamed else rule.delete()
    catalog = Catalog()
    catalog.survey()
    assert [entry.name for entry in catalog.entries()] == ["new"] * renamed


def test_explain_admits_the_editors_own_admin_request(admin_client):
    Rule.objects.create(name="shut", action="block")
    for path, status in (f"{APP}rule/", 200), ("/admin/auth/user/", 403):
        real = admin_client.get(path).status_code
        assert explained(admin_client, path, "admin").status == real == status


def test_explain_takes_an_inactive_user_for_anonymous(admin_client, client):
    client.force_login(User.objects.create(username="gone", is_active=False))
    Rule.objects.create(name="shut", action="block", users="anonymous", path="/ping")
    explanation = explained(admin_client, user="gone")
    assert explanation.status == client.get("/ping/").status_code == 403
    assert "inactive" in explanation.outcome


def test_explain_says_that_a_watched_allow_rule_only_would_exempt(admin_client, client):
    Rule.objects.create(name="friends", action="allow", mode="watch", path="/ping")
    Rule.objects.create(name="shut", action="block", path="/ping")
    explanation = explained(admin_client)
    assert explanation.status == client.get("/ping/").status_code == 403
    assert [each.result for each in explanation.findings] == ["refuses", "would exempt"]


@pytest.mark.parametrize(
    ("typed", "found"),
    [("192.0.2.77", 1), ("2001:db8::1", 1), ("192.0.2.0/25", 1), ("192.0.3.1", 0), ("a/b", 0)],
)
def test_a_search_for_an_address_finds_the_rules_that_hold_it(admin_client, typed, found):
    Rule.objects.create(**PING, networks="192.0.2.0/24\n2001:db8::/32")
    assert admin_client.get(f"{APP}rule/", {"q": typed}).context["cl"].result_count == found
