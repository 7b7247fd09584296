"""top, show and reset."""

import pytest

from ratelimit_window import Limit, ratelimit
from ratelimit_window.engine import process
from ratelimit_window.models import Rule
from ratelimit_window.operations import counters
from ratelimit_window.operations.catalog import Catalog
from tests.support.calls import brief, command, data, ok, remarks, statuses, used

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


def test_top_and_show_list_counters_and_reset_clears_them(each_store, traffic):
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


def test_a_clients_text_stays_text():
    Limit("1/m", name="a", reveal=True).hit("[red]\x1b[2J\u202e:smile:")
    assert "[red]%1B[2J%E2%80%AE:smile:" in command("top")
    assert "\x1b" not in command("top")
    assert "\x1b[2J" not in command("top", "--force-color")


def test_a_scan_that_runs_out_of_time_says_so_and_still_finds_a_client(each_store, traffic):
    top = counters.top(Catalog(), client="192.0.2.1", seconds=1e-9)
    assert (top.partial, len(top.rows)) == (True, 2)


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


def test_status_says_when_traffic_contradicts_the_proxy_setting(configure, serve):
    configure(TRUSTED_PROXIES=1)
    serve(a=ratelimit("999/h")(ok))
    assert data("status")["notices"] == []
    for number in range(60):
        statuses("/a/", 1, REMOTE_ADDR=f"8.8.4.{number}", HTTP_USER_AGENT=f"Mozilla/{number}")
        process.store()
    assert "TRUSTED_PROXIES" in command("status")
