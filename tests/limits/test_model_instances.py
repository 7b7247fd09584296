"""Model instances as clients."""

import pytest
from django.apps import apps
from django.contrib.auth.models import Group, Permission
from django.contrib.sessions.models import Session
from django.db import models
from django.test.utils import isolate_apps

from ratelimit_window import Limit
from ratelimit_window.models import Override
from ratelimit_window.operations import instances
from ratelimit_window.request import clients
from tests.support.calls import command, data, remarks

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


@pytest.fixture
def teams():
    return Limit("1/h", name="teams")


@pytest.fixture
def acme():
    return Group.objects.create(pk=1, name="Acme <Ltd>")


def test_instances_of_different_models_count_apart(teams, acme):
    assert [bool(teams.hit(x)) for x in (acme, Permission(pk=1), acme)] == [True, True, False]
    assert {row["client_id"] for row in data("top")} == {"auth.Group:1", "auth.Permission:1"}


def test_an_instance_is_shown_and_found_by_its_name(teams, acme, admin_client):
    teams.hit(acme)
    assert [row["client"] for row in data("show", "acme <ltd>")] == ["Acme <Ltd> (auth.Group:1)"]
    page = admin_client.post("/admin/ratelimit_window/live/search/", {"q": acme.name}, follow=True)
    assert "Acme &lt;Ltd&gt; (auth.Group:1)" in page.text
    assert "Reset 1 counter" in command("reset", acme.name)


@pytest.mark.parametrize("typed", ["Beta", "2", "auth.Group:2", "auth.group:beta"])
def test_an_override_takes_a_name_or_a_primary_key(teams, acme, admin_client, tmp_path, typed):
    beta = Group.objects.create(pk=2, name="Beta")
    teams.hit(acme)
    command("set", "teams", "--rate", "5/h", "--client", typed)
    (tmp_path / "rules.json").write_text(command("export"))
    assert "0 changes" in command("import", tmp_path / "rules.json")
    assert (teams.hit(beta).quota, teams.hit(acme).quota) == (5, 1)
    assert (
        "Beta (auth.Group:2)" in admin_client.get("/admin/ratelimit_window/override/?q=beta").text
    )


def test_a_primary_key_that_is_text_stays_secret(teams):
    teams.hit(Session(pk="s3cret-token"))
    [row] = data("top")
    assert row["client_id"].startswith("sessions.Session:#")
    assert "s3cret" not in str(row)
    command("set", "teams", "--rate", "5/h", "--client", row["client_id"])
    assert teams.hit(Session(pk="s3cret-token")).quota == 5


def test_set_says_when_it_has_not_seen_the_client(teams, acme):
    teams.hit(acme)
    assert remarks("set", "teams", "--rate", "5/h", "--client", acme.name) == ""
    assert "no live counter" in remarks("set", "teams", "--rate", "5/h", "--client", "Acne")


@pytest.mark.parametrize(("hit", "named"), [(None, True), (Group(pk=1), True), (1, False)])
def test_list_names_an_override_for_a_bare_primary_key(teams, hit, named):
    Override.objects.create(limit="teams", client=clients.of_value("1", False), rate="5/h")
    if hit:
        teams.hit(hit)
    assert ("enter it again" in remarks("list")) == named


def test_a_primary_key_given_as_text_is_the_same_client(teams, acme):
    assert [bool(teams.hit(each)) for each in (acme, Group(pk="1"))] == [True, False]


def test_a_client_that_was_cut_short_hides_no_other_name(acme):
    cut = clients.combine(["x" * 34, "auth.Group:" + "9" * 30])
    assert instances.names_of([cut, "auth.Group:1"]) == {"auth.Group:1": acme.name}


def test_an_override_finds_an_instance_of_a_model_with_a_long_name(teams, acme, monkeypatch):
    monkeypatch.setattr(Group._meta, "object_name", "Group" * 14)
    monkeypatch.setitem(apps.all_models["auth"], "group" * 14, Group)
    command("set", "teams", "--rate", "5/h", "--client", f"{Group._meta.label}:1")
    assert teams.hit(acme).quota == 5


@isolate_apps("django.contrib.auth")
def test_an_incomplete_composite_key_is_an_error(teams):
    class Seat(models.Model):  # noqa: DJ008
        pk = models.CompositePrimaryKey("row", "number")
        row, number = models.IntegerField(), models.IntegerField()

        class Meta:
            app_label = "auth"

    assert [bool(teams.hit(Seat(row=1, number=n))) for n in (1, 2, "1")] == [True, True, False]
    with pytest.raises(ValueError, match="no primary key"):
        teams.hit(Seat(row=1))
