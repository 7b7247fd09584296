"""top, show, reset, status, list, explain and set; and the totals behind them."""

import time
from io import StringIO

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError
from prometheus_client import CollectorRegistry

from ratelimit_window import Limit, ratelimit
from ratelimit_window.contrib.prometheus import Collector
from ratelimit_window.engine import process
from ratelimit_window.limits import definition
from ratelimit_window.models import Override, Rule
from ratelimit_window.operations import activity, counters
from ratelimit_window.operations.catalog import Catalog
from tests.support.calls import command, data, ok, statuses, used

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


@pytest.fixture
def traffic(serve, client):
    serve(a=ratelimit("3/m", name="a")(ok), b=ratelimit("10/h", name="b", key="user")(ok))
    statuses("/a/", 5, REMOTE_ADDR="192.0.2.1")
    statuses("/a/", 2, REMOTE_ADDR="2001:db8::1")
    statuses("/b/", 2, REMOTE_ADDR="192.0.2.1")
    client.force_login(User.objects.create(pk=7, username="Ann"))
    statuses("/b/", 1, client)


def brief(rows):
    return [
        (row["limit"], row["client"], row["used"], row["quota"], bool(row["retry_after"]))
        for row in rows
    ]


def test_top_show_and_reset(each_store, traffic):
    everything = [
        ("a", "192.0.2.1", 3, 3, True),
        ("a", "2001:db8::/64", 2, 3, False),
        ("b", "192.0.2.1", 2, 10, False),
        ("b", "user:7", 1, 10, False),
    ]
    assert brief(data("top")) == brief(data("top")) == everything
    assert brief(data("top", "--blocked")) == brief(data("top", "-n", 1)) == everything[:1]
    assert brief(data("top", "--limit", "b")) == everything[2:]
    assert brief(data("show", "192.0.2.1")) == everything[::2]
    assert brief(data("show", "2001:DB8::99")) == [everything[1]]
    assert brief(data("show", "ann")) == brief(data("show", "user:7")) == everything[3:]
    assert "user:7 (Ann)" in command("top")

    assert data("reset", "192.0.2.1", "--limit", "a") == {"reset": 1}
    assert statuses("/a/", 1, REMOTE_ADDR="192.0.2.1") == [200]
    assert data("reset", "--limit", "a") == {"reset": 2}
    assert data("reset", "Ann") == {"reset": 1}
    assert used() == {("b", "192.0.2.1"): 2}
    assert data("status")["healthy"]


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


def test_a_clients_text_stays_text():
    Limit("1/m", name="a", reveal=True).hit("[red]\x1b[2J\u202e:smile:")
    assert "[red]%1B[2J%E2%80%AE:smile:" in command("top")
    assert "\x1b" not in command("top")
    assert "\x1b[2J" not in command("top", "--force-color")


def test_list_and_set(traffic):
    command("set", "b", "--rate", "2 per Hour", "--for", "2h", "--reason", "incident")
    command("set", "b", "--mode", "Off", "--client", "ann")
    assert Override.objects.get(mode="off").client == "user:7"
    [entry] = [each for each in data("list") if each["name"] == "b"]
    assert (entry["rate"], entry["defined_rate"], entry["client_overrides"]) == ("2/h", "10/h", 1)
    assert entry["remark"].startswith("until ")
    assert entry["remark"].endswith("; code says 10/h")
    assert brief(data("top", "--limit", "b", "--blocked")) == [("b", "192.0.2.1", 2, 2, True)]


def test_a_limit_of_another_process_is_known_by_its_counters():
    sms = Limit("1/h", name="sms")
    sms.hit("555")
    del definition.in_code["sms"]
    assert "sms" in [each["name"] for each in data("list")]
    command("set", "sms", "--rate", "2/h", "--client", "555")
    assert sms.hit("555")


def test_explain(traffic):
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


def test_watch(traffic, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(time, "sleep", interrupt)
    frame = command("top", "--watch")
    assert ["a", "█", "5", "2", "0"] in [line.split() for line in frame.splitlines()]
    assert "192.0.2.1" in frame
    assert "\x1b" not in frame


def test_a_scan_that_runs_out_of_time_says_so_and_still_finds_a_client(each_store, traffic):
    top = counters.top(Catalog(), client="192.0.2.1", seconds=1e-9)
    assert (top.partial, len(top.rows)) == (True, 2)


def test_totals_by_minute(ratelimits):
    limit = Limit("2/m, 99/h", name="a")
    for hits, pause in (3, "5m"), (1, "54m"):
        for _ in range(hits):
            limit.hit()
        process.get().flush()
        ratelimits.advance(pause)
    [found], _ = activity.last_hour(["a", "idle"], 5)
    assert found.totals == {"admitted": 3, "refused": 1, "watched": 0}
    assert found.minutes["admitted"] == [2, 0, 0, 0, 0, 1] + [0] * 54


def test_prometheus(each_store, traffic):
    registry = CollectorRegistry()
    registry.register(Collector())
    labels = {"limit": "a", "outcome": "refused"}
    assert registry.get_sample_value("ratelimit_window_requests_total", labels) == 2
    assert registry.get_sample_value("ratelimit_window_store_up") == 1
    assert {n for m in registry.collect() for s in m.samples for n in s.labels} == set(labels)


def remarks(*words):
    errors = StringIO()
    command(*words, stderr=errors)
    return errors.getvalue()


def test_a_client_with_too_little_left_for_the_cost_is_blocked(each_store, serve):
    serve(a=ratelimit("5/h", name="a", cost=2)(ok))
    assert statuses("/a/", 3) == [200, 200, 429]
    for words in ("top", "--blocked"), ("show", "127.0.0.1"):
        assert brief(data(*words)) == [("a", "127.0.0.1", 4, 5, True)]


def test_blocks_by_override_and_by_rule_are_shown(traffic, ratelimits):
    command("set", "b", "--rate", "0/s", "--client", "Ann", "--for", "2h")
    [row] = data("top", "--blocked", "--limit", "b")
    assert (row["user"], row["quota"], row["retry_after"]) == ("Ann", 0, 7200)
    assert "An override refuses this client on b until" in remarks("reset", "Ann")
    assert "An override refuses this client on b until" in remarks("show", "Ann")
    Rule.objects.create(name="shut", action="block", networks="192.0.2.0/24")
    assert remarks("show", "192.0.2.1") == "The rule shut blocks this address with no expiry.\n"
    Rule.objects.update(path="/private/*")
    assert "blocks some requests" in remarks("show", "192.0.2.1")
    Rule.objects.create(name="open", action="allow", networks="192.0.2.1")
    ratelimits.advance("2h")
    assert remarks("show", "Ann") == remarks("show", "192.0.2.1") == ""


def test_set_names_its_catches(serve, tmp_path):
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
