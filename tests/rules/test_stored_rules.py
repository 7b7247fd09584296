"""Rules in the database: validating, saving and reading them."""

from datetime import UTC, datetime
from io import StringIO
from unittest.mock import Mock

import pytest
from django.apps import apps
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import IntegrityError, OperationalError, transaction

from ratelimit_window import Limit
from ratelimit_window.models import Override, Rule
from ratelimit_window.rules import tables
from tests.support.calls import command, statuses

pytestmark = pytest.mark.django_db


class Replica:
    def db_for_read(self, model, **hints):
        return "lagging" if model in (Rule, Override) else None


def test_these_are_the_tables_and_no_migration_is_missing():
    models = apps.get_app_config("ratelimit_window").get_models()
    assert [each.__name__ for each in models if not each._meta.proxy] == [
        "Rule",
        "Override",
        "Counter",
        "CommandEntry",
        "SavedForm",
        "FormerName",
    ]
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)


def test_every_kind_of_write_applies_and_a_rollback_does_not():
    rule = Rule.objects.create(name="a", rate="0/m")
    assert statuses("/ping/", 1) == [429]
    Rule.objects.update(mode="off")
    with transaction.atomic():
        rule.save()
        assert statuses("/ping/", 1) == [429]
        transaction.set_rollback(True)
    assert statuses("/ping/", 1) == [200]
    rule.save()
    Rule.objects.all().delete()
    assert statuses("/ping/", 1) == [200]


def test_an_invalid_row_is_skipped_logged_and_marked(admin_client, caplog):
    Rule.objects.create(name="bad", rate="0/m", key="os.system")
    Rule.objects.create(name="good", rate="1/m", path="/ping")
    Override.objects.create(limit="good", rate="many")
    assert statuses("/ping/", 2) == [200, 429]
    assert "Rule 'bad' is skipped: key: 'os.system' names a function" in caplog.text
    for page in "rule", "limits", "override":
        assert b"so it is skipped" in admin_client.get(f"/admin/ratelimit_window/{page}/").content


def test_validation_gives_fields_their_usual_spelling():
    rule = Rule(name="a", rate="100 per Minute", method="put post", key="IP,Header:K", ban="60")
    rule.full_clean()
    rule.save()
    rule.refresh_from_db()
    assert (rule.rate, rule.method, rule.key, rule.ban) == (
        "100/m",
        "POST, PUT",
        "ip, header:K",
        "1m",
    )


def test_a_time_needs_a_year_that_a_database_can_hold():
    with pytest.raises(ValidationError, match="is not a time"):
        Rule(name="r", rate="5/m", starts=datetime(1, 1, 1, tzinfo=UTC)).full_clean()


def test_names_are_unique():
    limit = Limit("1/m", name="taken")
    with pytest.raises(ValidationError, match="override it"):
        Rule(name=limit.name, rate="1/m").full_clean()
    Rule.objects.create(name="a")
    with pytest.raises(IntegrityError), transaction.atomic():
        Rule.objects.create(name="a")


def test_a_rule_follows_its_renamed_group():
    group = Group.objects.create(name="pro")
    Rule.objects.create(name="a", rate="1/m", group="pro")
    group.name = "gold"
    group.save()
    assert Rule.objects.get().group == "gold"


def test_a_group_rename_that_fails_moves_no_rule(transactional_db):
    free, _ = (Group.objects.create(name=name) for name in ("free", "pro"))
    Rule.objects.create(name="r", rate="5/m", group="free")
    free.name = "pro"
    with pytest.raises(IntegrityError):
        free.save()
    assert Rule.objects.get().group == "free"


def test_rules_and_overrides_are_never_read_from_a_replica(settings):
    settings.DATABASE_ROUTERS = [Replica()]
    Rule.objects.create(name="r", rate="5/m")
    for rate in "9/m", "1/m":
        command("set", "r", "--rate", rate)
    assert Override.objects.get().rate == "1/m"


def test_the_command_says_when_it_cannot_read_the_rules(monkeypatch):
    monkeypatch.setattr(tables, "read", Mock(side_effect=OperationalError("gone")))
    for words in ["list"], ["explain", "/"], ["show", "ann"]:
        command(*words, stderr=(errors := StringIO()))
        assert "overrides and users are left out: gone" in errors.getvalue()
