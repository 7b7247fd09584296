"""Rows and a rule file that the release with migration 0003 wrote."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from django.contrib.auth.models import Group, User

from ratelimit_window.models import Override, Rule
from ratelimit_window.rules import earlier
from ratelimit_window.rules.overrides import OVERRIDE_FIELDS
from ratelimit_window.rules.ruleset import RuleSet
from ratelimit_window.rules.snapshot import Snapshot
from tests.support.calls import command, remarks
from tests.support.servers import ROOT
from tests.support.site import Site

FILE = ROOT / "tests/formats/rules-v1-overrides.json"


def test_its_rows_apply_before_the_migration_and_are_whole_after_it():
    site = Site(workers=1, migrate=False)
    site.manage("migrate", "auth")
    site.manage("migrate", "ratelimit_window", "0003")
    with closing(sqlite3.connect(site.folder / "db")) as database:
        database.executescript((ROOT / "tests/formats/rows-0003.sql").read_text())
    with site:
        assert "q=4;" in site.get("/a/").headers["RateLimit-Policy"]
        site.manage("migrate")
        site.shell("User.objects.create(pk=2, username='ann')")
        assert site.manage("ratelimit", "export").stdout == FILE.read_text()
        site.shell("Override.objects.create(limit='api', group='pro', mode='off')")
        assert "'pro'" in site.manage("migrate", "ratelimit_window", "0003").stderr
        with closing(sqlite3.connect(site.folder / "db")) as database:
            count = database.execute("SELECT count(*) FROM ratelimit_window_override").fetchone()
        assert count == (5,)  # the group's did not become everyone's


@pytest.mark.django_db
def test_its_file_imports_and_the_version_rises_only_when_needed(tmp_path):
    User.objects.create(username="ann"), Group.objects.create(name="pro")
    assert "64.0.0.0/2" in remarks("import", FILE)
    assert command("export") == FILE.read_text()
    for whom in ["--group", "pro"], ["--client", "192.0.2.0/24"]:
        command("set", "api", "--rate", "50/m", *whom)
        (tmp_path / "file").write_text(exported := command("export"))
        Override.objects.all().delete()
        command("import", tmp_path / "file")
        assert (json.loads(exported)["version"], command("export")) == (2, exported)
        command("unset", "api", *whom)


def test_its_copy_of_the_rules_serves_a_worker_with_no_database(tmp_path):
    snapshot = Snapshot(None)
    row = {"limit": "a", "client": "", "rate": "1/m", "mode": "", "expires": None}
    snapshot._path = lambda layout: tmp_path / str(hash(layout))
    snapshot._path((earlier.RULE_FIELDS, earlier.OVERRIDE_FIELDS)).write_text(
        json.dumps([[], [row]])
    )
    assert snapshot.load() == ([], [row])


def test_a_copy_from_before_exceptions_keeps_a_name_that_begins_with_a_bang(tmp_path):
    snapshot = Snapshot(None)
    row = dict.fromkeys(earlier.RULE_FIELDS, "") | {"name": "r", "action": "block"}
    row |= {"group": "!a, b", "url_name": "c, !d"}
    snapshot._path = lambda layout: tmp_path / str(hash(layout))
    snapshot._path((earlier.RULE_FIELDS, OVERRIDE_FIELDS)).write_text(json.dumps([[row], []]))
    rule = RuleSet(*snapshot.load()).rules["r"]
    assert (rule.group.wanted, rule.url_names.wanted) == (("!a, b",), ("c", "!d"))


def test_a_name_that_begins_with_a_bang_survives_the_migration_both_ways():
    site = Site(workers=1, migrate=False)
    site.manage("migrate", "auth")
    site.manage("migrate", "ratelimit_window", "0005")
    row = dict.fromkeys(earlier.RULE_FIELDS, "") | {"starts": None, "expires": None, "cost": 1}
    row |= {"name": "r", "action": "block", "group": "!a, b", "url_name": "!d"}

    def run(statement, *values):
        with closing(sqlite3.connect(site.folder / "db")) as database, database:
            return database.execute(statement, values).fetchall()

    def insert(row):
        names, marks = ", ".join(f'"{name}"' for name in row), ", ".join("?" * len(row))
        run(f"INSERT INTO ratelimit_window_rule ({names}) VALUES ({marks})", *row.values())

    insert(row)
    with site:
        assert site.get("/open/").status == 200  # as exceptions, they would block everyone
        site.manage("migrate")
        said = site.shell(
            "r = Rule.objects.get().compile(); print(*r.group.wanted, *r.url_names.wanted)"
        )
        assert said.strip() == "!a, b !d"
        insert(row | {"name": "newer", "group": "", "url_name": ""})  # as the earlier release does
        run("UPDATE ratelimit_window_rule SET user_agent = 'bot' WHERE name = 'newer'")
        site.manage("migrate", "ratelimit_window", "0005")
        assert run('SELECT "group", url_name FROM ratelimit_window_rule') == [("!a, b", "!d")]


NEWER = [{"url_name": "admin:*"}, {"url_name": "login, signup"}, {"host": "a.test, b.test"}]


@pytest.mark.django_db
@pytest.mark.parametrize("condition", NEWER, ids=str)
def test_a_condition_that_the_release_would_never_match_needs_version_3(condition):
    Rule.objects.create(name="r", rate="1/m", **condition)
    assert json.loads(command("export"))["version"] == 3


def test_going_back_deletes_and_names_the_rules_that_the_release_would_misread():
    site = Site(workers=1)
    conditions = [{"url_name": "admin:login"}, {"user_agent": "bot"}, *NEWER]
    rows = [{"name": f"r{n}", "rate": "1/m", **each} for n, each in enumerate(conditions)]
    site.shell(f"Rule.objects.bulk_create([Rule(**row) for row in {rows}])")
    said = site.manage("migrate", "ratelimit_window", "0001").stderr
    assert re.findall(r"Deleting the rule '(\w+)'", said) == ["r1", "r2", "r3", "r4"]
    with closing(sqlite3.connect(site.folder / "db")) as database:
        assert database.execute("SELECT name FROM ratelimit_window_rule").fetchall() == [("r0",)]
