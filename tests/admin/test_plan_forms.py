"""Groups, networks and durations in the override form, and slips in the rule form."""

import pytest
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError

from ratelimit_window import Limit
from ratelimit_window.models import Override, Rule
from ratelimit_window.operations.steering import after
from tests.support.admin import APP, RULE, staff

pytestmark = pytest.mark.django_db

ADD = f"{APP}override/add/"


@pytest.fixture(autouse=True)
def _limit():
    Rule.objects.create(name="a", path="/a/", rate="9/m", key="user", cost=3)
    Group.objects.create(name="pro")


def test_a_group_a_network_and_everyone_each_have_their_own(admin_client):
    for whom in {}, {"group": "pro"}, {"client": " 2001:DB8::/32"}:
        assert admin_client.post(ADD, {"limit": "a", "rate": "30/m", **whom}).status_code == 302
    assert "group pro" in admin_client.get(f"{APP}override/").text
    found = admin_client.get(f"{APP}override/?q=2001:db8:5::1").context["cl"].result_list
    assert [each.client for each in found] == ["2001:db8::/32"]


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"duration": "30"}, "needs a unit"),
        ({"duration": "soon"}, "not a duration"),
        ({"duration": "1h", "expires_0": "2099-01-01", "expires_1": "12:00"}, "not both"),
        ({"client": "192.0.2.1", "group": "pro"}, "not both"),
        ({"client": "127.9.1.0/2"}, "64.0.0.0/2"),
        ({"rate": "2/m"}, "costs 3, so 2/m refuses every one"),
    ],
)
def test_a_slip_in_an_override_is_not_saved_without_a_word(admin_client, typed, said):
    assert said in admin_client.post(ADD, {"limit": "a", "rate": "30/m"} | typed).text
    assert not Override.objects.exists()


def test_a_duration_sets_the_expiry_also_after_a_confirmation(admin_client, ratelimits):
    typed = {"limit": "a", "rate": "2/m", "duration": "1h"}
    form = admin_client.post(ADD, typed).context["adminform"].form
    ratelimits.advance(100)
    admin_client.post(ADD, typed | {"_confirm": form.confirmation})
    assert abs(Override.objects.get().expires - after(3600)).total_seconds() < 30


@pytest.mark.parametrize(("name", "label"), [("a", ""), ("task", "user:")])
def test_a_reopened_override_shows_the_username(admin_client, name, label):
    _ = Limit("9/m", name="task")
    ann, bob = User.objects.create(username="ann"), User.objects.create(username="bob")
    override = Override.objects.create(limit=name, client=f"user:{ann.pk}", rate="30/m")
    page = f"{APP}override/{override.pk}/change/"
    assert f'value="{label}ann"' in admin_client.get(page).text
    for user in ann, bob:
        typed = {"limit": name, "client": label + user.username, "rate": "40/m"}
        assert admin_client.post(page, typed).status_code == 302
        assert Override.objects.get().client == f"user:{user.pk}"


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"expires_0": "2001-01-01", "expires_1": "12:00"}, ["has passed"]),
        ({"action": "block", "rate": "", "ban": "1h"}, ["has a ban"]),
        ({"action": "allow", "rate": "", "ban": "1h"}, ["has a ban"]),
        ({"networks": "127.9.1.0/2"}, ["64.0.0.0/2, from 64.0.0.0 to 127.255.255.255"]),
        ({"networks": "one\n10.0.0.0/8\ntwo, three"}, ["'one'", "'two'", "'three'"]),
    ],
)
def test_a_slip_in_a_rule_is_refused(admin_client, typed, said):
    response = admin_client.post(f"{APP}rule/add/", RULE | {"path": "/x/"} | typed)
    errors = " ".join(
        e for each in response.context["adminform"].form.errors.values() for e in each
    )
    assert [each for each in said if each in errors] == said


def test_a_stored_rule_with_those_slips_can_still_be_edited():
    rule = Rule.objects.create(
        name="old", action="block", ban="1h", networks="127.9.1.0/2", expires=after(-60)
    )
    rule.networks += "\n192.0.2.0/24"
    rule.full_clean()
    rule.expires = after(-600)
    with pytest.raises(ValidationError, match="has passed"):
        rule.full_clean()


def test_someone_who_may_only_view_can_open_an_override():
    override = Override.objects.create(limit="a", group="pro", rate="30/m")
    page = staff("view_override").get(f"{APP}override/{override.pk}/change/").text
    assert ("30/m" in page, "Lasts for" in page) == (True, False)
