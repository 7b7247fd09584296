"""The newer conditions in the rule form, in Explain and in the rule file."""

import json

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError

from ratelimit_window.models import Rule
from tests.support.admin import APP, RULE
from tests.support.calls import command, data, remarks, statuses

pytestmark = pytest.mark.django_db

ADD = f"{APP}rule/add/"
ALLOW = RULE | {"action": "allow", "rate": ""}


def test_a_link_fills_in_the_form(admin_client):
    page = admin_client.get(ADD, {"user_agent": "<b>Bot", "mode": "watch", "key": "global"})
    assert "&lt;b&gt;Bot</textarea>" in page.text
    assert page.context["adminform"].form["mode"].value() == "watch"


def test_typed_lines_are_stored_clean_and_said_back(admin_client):
    typed = {"path": "/api/*\r\n\r\n! /api/items/*", "user_agent": " A \r\nB\r\nA", "query": "!x"}
    page = admin_client.post(ADD, RULE | typed, follow=True)
    assert (Rule.objects.get().path, Rule.objects.get().user_agent) == (
        "/api/*\n!/api/items/*",
        "A\nB",
    )
    assert (
        "to /api/* (but not to /api/items/*) without x in the query whose agent contains A or B"
        in page.text
    )


def test_the_preview_leaves_out_excepted_urls(admin_client):
    page = admin_client.post(ADD, RULE | {"path": "/ping\n/admin/*\n!/admin/*", "_preview": "1"})
    assert page.context["adminform"].form.summary["urls"] == ["/ping/"]


def test_an_allow_rule_that_anyone_could_meet_is_saved_only_once_confirmed(admin_client):
    typed = ALLOW | {"user_agent": "Googlebot"}
    page = admin_client.post(ADD, typed)
    assert "Any client can send this" in page.text
    assert not Rule.objects.exists()
    admin_client.post(ADD, typed | {"_confirm": page.context["adminform"].form.confirmation})
    admin_client.post(ADD, typed | {"name": "s", "networks": "192.0.2.0/24"})
    assert Rule.objects.count() == 2


def test_blocking_ones_own_browser_needs_confirming(admin_client):
    typed = ALLOW | {"action": "block", "user_agent": "firefox"}
    assert "would block you" in admin_client.post(ADD, typed, HTTP_USER_AGENT="Firefox/140").text


def test_lifted_limits_must_exist_and_follow_a_new_name(admin_client):
    pages = Rule.objects.create(name="pages", rate="5/m", path="/ping")
    typed = ALLOW | {"networks": "192.0.2.0/24"}
    assert "Did you mean: pages?" in admin_client.post(ADD, typed | {"limits": "page"}).text
    page = admin_client.post(ADD, typed | {"limits": "pages"}, follow=True)
    assert "from pages, and from no other limit" in page.text
    admin_client.post(f"{APP}rule/{pages.pk}/change/", RULE | {"name": "site", "path": "/ping"})
    assert Rule.objects.get(name="r").limits == "site"
    pages.delete()
    assert "no limit called site to lift" in admin_client.get(f"{APP}rule/").text


def test_the_history_names_the_values_that_were_added(admin_client):
    rule = Rule.objects.create(name="r", rate="5/m", user_agent="A")
    admin_client.post(f"{APP}rule/{rule.pk}/change/", RULE | {"user_agent": "A\nB"})
    assert "user_agent: added B" in admin_client.get(f"{APP}rule/{rule.pk}/history/").text


def test_explain_takes_an_agent_a_query_and_headers(admin_client):
    Rule.objects.create(name="r", action="block", user_agent="bot", query="c", header="X-A: 1")

    def why(url, *more):
        return data("explain", url, *more)["findings"][0]["why"]

    assert why("/ping/?c", "--header", "X-A: 1") == "It is for other agents."
    assert why("/ping/?c", "--agent", "Bot") == "It is for other headers."
    assert (
        why("/ping/", "--agent", "Bot", "--header", "x-a:1") == "It is for other query parameters."
    )
    asked = {"path": "/ping/?c", "method": "GET", "address": "192.0.2.1", "agent": "Bot"}
    page = admin_client.get(f"{APP}explain/", asked | {"headers": "X-B: 2\r\nX-A: 1"})
    assert "Refused with 403 by r" in page.text
    assert "not a header like" in admin_client.get(f"{APP}explain/", asked | {"headers": "X"}).text


def test_explain_says_which_limits_an_allow_rule_lifts():
    Rule.objects.create(name="pages", rate="0/m"), Rule.objects.create(name="login", rate="5/m")
    Rule.objects.create(name="friend", action="allow", limits="pages")
    found = data("explain", "/ping/")
    assert found["status"] == 200
    assert {each["limit"]: each["applies"] for each in found["findings"]} == {
        "pages": False,
        "login": True,
        "friend": True,
    }
    assert found["findings"][-1]["why"] == "The allow rule friend lifts it."


def imported(tmp_path, version, **fields):
    rule = {"name": "r", "mode": "enforce", "action": "block", **fields}
    (tmp_path / "file").write_text(json.dumps({"version": version, "rules": [rule]}))
    return remarks("import", tmp_path / "file")


@pytest.mark.parametrize(
    ("fields", "version"),
    [
        ({"path": "/a", "url_name": "item", "host": "a.example"}, 1),
        ({"path": ["/a", "/b"]}, 3),
        ({"path": "!/a"}, 3),
        ({"url_name": "admin:*, !admin:login"}, 3),
        ({"user_agent": ["a", "!b"], "query": "c", "header": "X-D: e*"}, 3),
        ({"action": "allow", "limits": ["pages"]}, 3),
    ],
)
def test_a_file_comes_back_as_it_was_with_the_lowest_version(tmp_path, fields, version):
    imported(tmp_path, 3, **fields)
    document = json.loads(command("export"))
    assert document["version"] == version
    assert document["rules"][0].items() >= fields.items()


def test_in_an_earlier_file_a_group_that_begins_with_a_bang_is_still_that_group(tmp_path):
    Group.objects.create(name="!a, b")
    assert "set the version to 3" in imported(tmp_path, 2, group="!a, b")
    assert Rule.objects.get().compile().group.wanted == ("!a, b",)
    assert statuses("/ping/", 1) == [200]


def test_import_warns_of_a_forgeable_allow_rule_and_of_an_unknown_limit(tmp_path):
    said = " ".join(imported(tmp_path, 3, action="allow", query="a", limits=["gone"]).split())
    assert "Any client can send" in said
    assert "no limit called gone" in said


@pytest.mark.parametrize("value", [[], "", None, [""]])
def test_import_refuses_an_empty_list_of_agents(tmp_path, value):
    with pytest.raises(CommandError, match="user_agent: This has no value"):
        imported(tmp_path, 3, user_agent=value)
