"""Blocking a client from the live page."""

import pytest
from django.contrib.admin.models import LogEntry

from ratelimit_window.models import Override, Rule
from ratelimit_window.operations.steering import after
from tests.support.admin import APP, COUNTER, staff
from tests.support.calls import statuses, used

pytestmark = pytest.mark.django_db


def test_a_block_refuses_the_client_until_it_expires(ratelimits, admin_client, blocked):
    statuses("/k/", 1, HTTP_K="x")
    [digest] = [who for limit, who in used() if limit == "k"]
    for target in COUNTER, COUNTER | {"limit": "k", "client": digest}:
        admin_client.post(f"{APP}live/block/", target)
    for expected in [403, 429], [200, 200]:
        ratelimits.advance("10m")
        assert (
            statuses("/ping/", 1, REMOTE_ADDR="192.0.2.1") + statuses("/k/", 1, HTTP_K="x")
            == expected
        )
    assert LogEntry.objects.count() == 2


def test_a_block_takes_effect_or_says_why_not(admin_client, blocked):
    Override.objects.create(limit="block-192-0-2-1", mode="off")
    admin_client.post(APP + "live/block/", COUNTER)
    assert statuses("/ping/", 1, REMOTE_ADDR="192.0.2.1") == [403]
    Rule.objects.create(name="office", action="allow", networks="192.0.2.0/24")
    page = admin_client.post(APP + "live/block/", COUNTER, follow=True).text
    assert "The rule office allows this address" in page


@pytest.mark.parametrize("client_id", ["192.0.2.1", "user:1"])
def test_a_block_is_never_shortened(admin_client, blocked, client_id):
    target = COUNTER | {"client": client_id}
    admin_client.post(APP + "live/block/", target | {"seconds": 86_400})
    assert "longer block" in admin_client.post(APP + "live/block/", target, follow=True).text
    [row] = *Rule.objects.all(), *Override.objects.all()
    assert row.expires > after(80_000)


def test_a_blocked_client_can_still_be_found(admin_client, blocked):
    admin_client.post(f"{APP}live/block/", COUNTER)
    assert "blocks this address until" in admin_client.get(f"{APP}live/?q=192.0.2.1").text


def test_a_block_neither_shuts_out_the_operator_nor_replaces_an_override(admin_client, blocked):
    Override.objects.create(limit="a", client="127.0.0.1", rate="99/m", expires=after(60))
    said = admin_client.post(
        f"{APP}live/block/", COUNTER | {"client": "127.0.0.1"}, follow=True
    ).text
    assert "Edit it instead" in said
    assert (Rule.objects.count(), Override.objects.get().rate) == (0, "99/m")


def test_a_block_cannot_switch_on_an_allow_rule(blocked):
    Rule.objects.create(name="open", action="allow", mode="off")
    blocker = staff("block_clients")
    blocker.post(f"{APP}live/block/", COUNTER | {"limit": "open", "client": "127.0.0.1"})
    assert (
        blocker.post(f"{APP}live/block/", COUNTER | {"client": "192.0.2.1:80"}).status_code == 400
    )
    assert (Override.objects.count(), Rule.objects.count()) == (0, 1)


def test_one_click_cannot_block_everyone(admin_client, blocked):
    response = admin_client.post(f"{APP}live/block/", COUNTER | {"client": "global"}, follow=True)
    assert "To refuse them all" in response.text
    assert not Override.objects.exists()
