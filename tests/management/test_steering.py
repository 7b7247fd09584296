"""list, set and explain, and mistakes in any command's arguments."""

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError

from ratelimit_window import Limit, ratelimit
from ratelimit_window.limits import registry
from ratelimit_window.models import Override, Rule
from tests.support.calls import brief, command, data, ok, remarks, used

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


def test_list_shows_what_set_changed(traffic):
    command("set", "b", "--rate", "2 per Hour", "--for", "2h", "--reason", "incident")
    command("set", "b", "--mode", "Off", "--client", "ann")
    assert Override.objects.get(mode="off").client == "user:7"
    [entry] = [each for each in data("list") if each["name"] == "b"]
    assert (entry["rate"], entry["defined_rate"], entry["client_overrides"]) == ("2/h", "10/h", 1)
    assert entry["remark"].startswith("until ")
    assert entry["remark"].endswith("; code says 10/h")
    assert brief(data("top", "--limit", "b", "--blocked")) == [("b", "192.0.2.1", 2, 2, True)]


def test_set_and_import_warn_of_changes_that_will_not_work_as_expected(serve, tmp_path):
    serve(a=ratelimit("3/m", name="a")(ok), b=ratelimit("3/m", name="b", block=False)(ok))
    assert remarks("set", "a", "--rate", "1/m") == ""
    assert "no count and no ban" in remarks("set", "a", "--rate", "1/h")
    assert "block=False" in remarks("set", "b", "--mode", "enforce")
    assert "block=False" in command("list")
    with pytest.raises(CommandError, match="needs a unit"):
        command("set", "a", "--rate", "1/m", "--for", "2")
    file = tmp_path / "rules.json"
    file.write_text('{"version": 1, "rules": [], "overrides": [{"limit": "typo", "rate": "1/m"}]}')
    assert "No limit called typo" in remarks("import", file, "--dry-run")


def test_a_limit_of_another_process_is_known_by_its_counters():
    sms = Limit("1/h", name="sms")
    sms.hit("555")
    del registry._named["sms"]
    assert "sms" in [each["name"] for each in data("list")]
    command("set", "sms", "--rate", "2/h", "--client", "555")
    assert sms.hit("555")


def test_explain_gives_the_outcome_and_uses_no_quota(traffic):
    Rule.objects.create(name="posts", rate="1/m", method="POST")
    Rule.objects.create(name="trial", rate="0/m", mode="watch", path="/a")
    Rule.objects.create(name="members", action="allow", users="signed_in")
    Rule.objects.create(name="elsewhere", rate="1/m", path="/b")
    before = used()
    found = data("explain", "/a/", "--address", "192.0.2.1")
    assert (found["status"], found["retry_after"]) == (429, 60)
    assert {each["limit"]: (each["applies"], each["full"]) for each in found["findings"]} == {
        "a": (True, True),
        "trial": (True, True),
        "posts": (False, False),
        "members": (False, False),
    }
    said = command("explain", "/a/", "--address", "192.0.2.1", "--user", "ann")
    assert "Admitted: members exempts it" in said
    assert used() == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["reset"], "Give a client"),
        (["reset", "", "--limit", "a"], "client is empty"),
        (["reset", "a"], "reset --limit a"),
        (["top", "--limit", "aa"], "Did you mean: a?"),
        (["set", "a"], "a rate, a mode or both"),
        (["set", "a", "--rate", "5/hh"], "rate: '5/hh' is not a rate"),
        (["set", "a", "--mode", "on"], "enforce, watch, off"),
        (["set", "a", "--mode", "off", "--for", "ever"], "--for: 'ever'"),
        (["set", "a", "--mode", "off", "--until", "2001-01-01"], "in the future"),
        (["set", "a", "--mode", "off", "--client", "Ann"], "counts by address"),
        (["set", "b", "--mode", "off", "--client", "Nobody"], "no user called"),
        (["unset", "a"], "no such override"),
        (["explain", "ping"], "path: 'ping'"),
        (["explain", "/", "--address", "here"], "not an IP address"),
    ],
)
def test_mistakes_change_nothing(traffic, words, message):
    with pytest.raises(CommandError, match=message):
        command(*words)
    assert (len(used()), Override.objects.count()) == (4, 0)


def test_set_names_the_rates_that_stop_applying(serve):
    serve(a=ratelimit("1000/m, 5000/month, 2 at once", name="a")(ok))
    one = "set", "a", "--client", "192.0.2.0/24"
    said = remarks(*one, "--rate", "9000/month")
    assert "stop applying: 2 at once, 1000/m." in said
    assert remarks(*one, "--rate", said.split("“")[1].split("”")[0]) == ""
    assert Override.objects.get().rate == "2 at once, 1000/m, 9000/month"
    assert remarks(*one, "--rate", "0/s") == remarks(*one, "--mode", "off") == ""
    command("set", "a", "--rate", "5/m, 50/month")
    assert "stop applying: 5/m." in remarks(*one, "--rate", "9000/month")


def test_set_says_that_it_replaces_all_that_a_rate_function_gives(serve):
    serve(a=ratelimit(lambda request: "10/m, 50/month", name="a")(ok))
    assert "so only 90/month applies" in remarks("set", "a", "--rate", "90/month")


@pytest.mark.parametrize("key", ["ip", "network", "agent"])
def test_set_warns_that_a_group_shares_counters_that_are_not_by_user(serve, key):
    Group.objects.create(name="pro")
    serve(a=ratelimit("3/m", name="a", key=key)(ok))
    assert "share counters" in remarks("set", "a", "--rate", "9/m", "--group", "pro")
