"""The live page's charts, blocks, search and refusal counts."""

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from ratelimit_window import Limit
from ratelimit_window.engine import process, tallies
from ratelimit_window.models import Rule
from ratelimit_window.operations import activity
from tests.support.admin import APP, COUNTER, staff
from tests.support.calls import statuses, used

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]
LIVE = f"{APP}live/"


def test_steady_traffic_gives_level_bars(ratelimits):
    limit = Limit("99/m", name="a")
    for _ in range(703):
        ratelimits.advance("6s")
        limit.hit()
        process.get().flush()
    [found], _ = activity.last_hour(["a"], 1)
    assert found.minutes["admitted"][:-1] == [10] * 59
    assert activity.gaps() == set()


def test_a_blocked_address_shows_until_when_by_whom_and_its_refusals(admin_client, blocked):
    admin_client.post(f"{LIVE}block/", COUNTER)
    statuses("/ping/", 3, REMOTE_ADDR="192.0.2.1")
    page = admin_client.get(LIVE)
    [block], [row] = page.context["blocks"], page.context["clients"]
    assert (block["who"], block["author"], block["refused"]) == ("192.0.2.1", "admin", 3)
    assert (row["usage"].retry_after, row["refused"]) == (900, 1)
    assert f"until {block['until']}" in page.text
    assert "Unblock" not in staff("view_counters").get(LIVE).text


def test_blocks_do_not_push_the_limits_off_the_page(admin_client, blocked):
    for number in range(9):
        admin_client.post(f"{LIVE}block/", COUNTER | {"client": f"198.51.100.{number}"})
        statuses("/ping/", 2, REMOTE_ADDR=f"198.51.100.{number}")
    page = admin_client.get(LIVE).context
    assert ([each[0].limit for each in page["limits"]], len(page["blocks"])) == (["a"], 9)


def test_whoever_may_block_can_lift_such_blocks_and_no_other_rule(blocked):
    Rule.objects.create(name="abuse", action="block", networks="203.0.113.0/24")
    blocker = staff("block_clients", "view_counters")
    blocker.post(f"{LIVE}block/", COUNTER | {"client": "user:1"})
    blocker.post(f"{LIVE}unblock/", {"by": "a", "blocked": "user:1"})
    assert blocker.post(f"{LIVE}unblock/", {"by": "abuse"}).status_code == 403
    assert [each["name"] for each in blocker.get(LIVE).context["blocks"]] == ["abuse"]


def test_blocking_yourself_out_of_the_login_page_is_announced(admin_client):
    Rule.objects.create(name="a", rate="99/m")
    page = admin_client.post(f"{LIVE}ask/", COUNTER | {"client": "127.0.0.1"})
    assert "would block you" in page.text


def test_a_search_shows_what_was_typed_and_logs_only_its_digest(admin_client, blocked):
    statuses("/k/", 1, HTTP_K="alice")
    for text in "198.51.100", "alice":
        url = admin_client.post(f"{LIVE}search/", {"q": text}).url
        page = admin_client.get(url)
        assert text not in url
        assert f'value="{text}"' in page.text
        assert f"<bdi>{text}</bdi>" in page.text
    target = COUNTER | {"limit": "k", "client": page.context["clients"][0]["usage"].client_id}
    page = admin_client.post(url.replace("?", "reset/?"), target, follow=True)
    assert "Reset alice on k." in page.text
    assert "alice" not in LogEntry.objects.get().change_message
    assert "alice" not in str(dict(admin_client.session))


def test_an_action_without_a_csrf_token_does_nothing(admin_user, blocked):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    assert "Nothing was done" in client.post(f"{LIVE}reset/", COUNTER, follow=True).text
    assert used()


def test_refusal_counts_stay_bounded_in_a_flood_and_keep_the_worst_client():
    counts, written = tallies.Tallies(), []
    for flush in range(10):
        for number in range(3000):
            counts.add(("a", "worst" if number % 2 else f"{flush}.{number}"))
        assert len(counts.pending) <= tallies.MAX_HELD
        written += counts.take().items()
    assert len(dict(written)) == tallies.MAX_PER_MINUTE
    assert sum(number for key, number in written if key[1] == "worst") == 15_000
