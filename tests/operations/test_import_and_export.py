"""Rule files."""

import json
from io import StringIO
from pathlib import Path
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group, User
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError

from ratelimit_window.models import Override, Rule
from ratelimit_window.records import CommandEntry
from ratelimit_window.request import clients
from ratelimit_window.rules.ruleset import settings_rules
from tests.support.calls import command, remarks, statuses

pytestmark = pytest.mark.django_db
SEARCH = {"name": "search", "path": "/search/*", "rate": "30/m", "mode": "enforce"}
VERSION_1 = Path(__file__).parents[1] / "formats/rules-v1.json"


@pytest.fixture
def load(tmp_path):
    def load(content, *options):
        if isinstance(content, list):
            content = {"version": 1, "rules": content}
        file = tmp_path / "rules.json"
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return command("import", file, *options)

    return load


def test_the_smallest_file_applies_and_a_second_import_changes_nothing(load):
    assert "+ rule search" in load([SEARCH])
    assert statuses("/search/", 31)[29:] == [200, 429]
    assert json.loads(command("export"))["rules"] == [SEARCH]
    assert load([SEARCH]) == "Made 0 changes.\n"


def test_an_import_warns_of_values_that_would_have_no_effect(tmp_path):
    allow = {"name": "a", "action": "allow", "networks": "192.0.2.0/24", "limits": "a, search"}
    file = tmp_path / "rules.json"
    file.write_text(json.dumps({"version": 3, "rules": [SEARCH | {"path": "/a, /b"}, allow]}))
    said = remarks("import", file)
    assert "several paths" in said
    assert "no limit called a to lift" in said
    assert "no limit called search" not in said


def test_version_1_comes_back_whole_and_users_travel_by_name(load):
    Group.objects.create(name="pro")
    User.objects.create(pk=901, username="ann@example.com")
    load(VERSION_1.read_bytes())
    assert Override.objects.filter(client="user:901,=gold").exists()
    assert json.loads(command("export")) == json.loads(VERSION_1.read_text())


def test_an_override_whose_user_was_cut_to_fit_survives_a_round_trip(load):
    client = clients.combine(["192.0.2.1", "#" + "a" * 20, clients.of_user(uuid4())])
    Override.objects.create(limit="a", client=client, rate="9/m")
    assert load(command("export").encode(), "--prune") == "Made 0 changes.\n"


def test_rules_match_by_name_and_others_stay_unless_pruned(load):
    other = Rule.objects.create(name="other", rate="1/m")
    search = Rule.objects.create(name="search", rate="5/m", method="POST")
    Override.objects.create(limit="other", mode="off")
    said = load([SEARCH], "--dry-run", "--prune")
    assert 'rate: "5/m" -> "30/m"' in said
    assert "- rule other" in said
    assert Rule.objects.get(pk=search.pk).rate == "5/m"
    load([SEARCH])
    assert list(Rule.objects.values_list("pk", "rate", "method")) == [
        (other.pk, "1/m", ""),
        (search.pk, "30/m", ""),
    ]
    load([SEARCH], "--prune")
    assert (Rule.objects.get().name, Override.objects.count()) == ("search", 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_loads_as_people_save_and_type_it(load, encoding):
    typed = {"name": " search ", "path": "/search/* ", "rate": "30 per Minute", "mode": "Enforce"}
    text = json.dumps({"version": 1, "rules": [typed]}, indent=1).replace("\n", "\r\n\r\n")
    load(text.encode(encoding))
    assert json.loads(command("export"))["rules"] == [SEARCH]


def test_a_secret_typed_into_the_file_is_stored_as_a_digest(load):
    override = {"limit": "search", "client": "s3cret", "rate": "99/m"}
    load({"version": 1, "rules": [SEARCH | {"key": "header:K"}], "overrides": [override]})
    assert "s3cret" not in command("export")
    assert statuses("/search/", 31, HTTP_K="s3cret")[-1] == 200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([SEARCH, {"name": "b", "rate": "5/hh"}], "rule 'b': rate: '5/hh' is not a rate"),
        ([SEARCH, SEARCH], "in the file twice"),
        ([SEARCH | {"pth": "/"}], "Did you mean: path?"),
        ([SEARCH | {"key": "cookie:sessionid", "reveal": True}], "'reveal' is unknown"),
        ([SEARCH | {"key": "os.system"}], "only code may do"),
        ([SEARCH | {"group": "gone"}], "no group called 'gone'"),
        ([SEARCH | {"networks": []}], "names no network"),
        ([SEARCH | {"expires": "Friday"}], "expires: 'Friday' is not a time"),
        ([SEARCH | {"cost": 1.5}], "wrong kind"),
        ([SEARCH | {"description": "\0"}], "cannot be stored"),
        ([SEARCH, 5], "rule 2: It must be an object"),
        (
            {
                "version": 1,
                "rules": [SEARCH],
                "overrides": [{"limit": "search", "client": "user:x", "mode": "off"}],
            },
            "no user called 'x'",
        ),
        ({"version": 4, "rules": []}, "version is 4"),
        ({"rules": []}, "must look like"),
        (b'{"version": 1, "rules": [], "rules": []}', "given twice"),
        (b'{"version": 1,\n"rules": [,]}', "line 2"),
        pytest.param(b"[" * 200_000, "not valid JSON", id="deep"),
        pytest.param(b" " * 10_000_001, "larger than 10 MB", id="large"),
    ],
)
def test_a_bad_file_changes_nothing(load, content, message):
    with pytest.raises(CommandError, match=message):
        load(content)
    assert not Rule.objects.exists()


@pytest.mark.parametrize("networks", ["", " ", None, [""]])
def test_an_empty_block_list_blocks_no_one(load, configure, networks):
    rule = {"name": "bad", "action": "block", "networks": networks}
    with pytest.raises(CommandError, match="names no network"):
        load([rule])
    configure(LIMITS=[rule])
    with pytest.raises(ImproperlyConfigured, match="names no network"):
        settings_rules()


def test_a_drastic_rule_gets_a_warning(tmp_path):
    file, errors = tmp_path / "rules.json", StringIO()
    file.write_text(json.dumps({"version": 1, "rules": [{"name": "all", "action": "block"}]}))
    command("import", file, "--dry-run", stderr=errors)
    assert "all: It refuses every request" in errors.getvalue()


def test_a_large_import_takes_few_queries_and_records_each_change(
    tmp_path, django_assert_max_num_queries
):
    def load(numbers, **terms):
        overrides = [
            {"limit": "r", "client": f"10.0.{n // 256}.{n % 256}", **terms} for n in numbers
        ]
        rules = [{"name": "r", "rate": "9/m"}]
        file = tmp_path / "large.json"
        file.write_text(json.dumps({"version": 1, "rules": rules, "overrides": overrides}))
        with django_assert_max_num_queries(60):
            command("import", file, "--prune")

    load(range(700), rate="5/m", reason="trial")
    load(range(100, 800), rate="6/m")
    assert list(Override.objects.values_list("rate", "reason")) == [("6/m", "")] * 700
    entries = CommandEntry.objects.filter(model="override")
    assert entries.count() == 700 + 800
    kept = Override.objects.get(client="10.0.0.100")
    assert [each.change_message for each in entries.filter(object_id=kept.pk)][1:] == [
        'rate: "5/m" → "6/m"; reason: "trial" → empty'
    ]
