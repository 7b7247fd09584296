"""Blocking a client from the live page."""

import pytest
from django.contrib.admin.models import LogEntry

from ratelimit_window import ratelimit
from ratelimit_window.models import Override, Rule
from ratelimit_window.operations.steering import after
from tests.support.admin import APP, COUNTER, staff
from tests.support.calls import ok, statuses, used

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


@pytest.mark.parametrize("networks", ["192.0.2.0/24\n198.51.100.0/24", "192.0.2.1"])
def test_unblock_leaves_a_rule_that_only_has_a_similar_name(networks):
    Rule.objects.create(name="block-scrapers", action="block", networks=networks, expires=after(60))
    response = staff("block_clients").post(f"{APP}live/unblock/", {"by": "block-scrapers"})
    assert (response.status_code, Rule.objects.count()) == (403, 1)


@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8::/64"])
def test_whoever_blocked_an_address_can_unblock_it(blocked, address):
    blocker = staff("block_clients")
    blocker.post(f"{APP}live/block/", COUNTER | {"client": address})
    blocker.post(f"{APP}live/unblock/", {"by": Rule.objects.get().name})
    assert not Rule.objects.exists()


def test_a_block_does_not_take_over_a_rule_for_part_of_the_site(admin_client, blocked):
    Rule.objects.create(
        name="block-192-0-2-1", action="block", networks="192.0.2.1", path="/k/", mode="watch"
    )
    page = admin_client.post(f"{APP}live/block/", COUNTER, follow=True).text
    assert "Another rule is called" in page
    assert Rule.objects.get().mode == "watch"


def test_a_block_is_refused_where_it_would_refuse_nothing(admin_client, serve):
    serve(a=ratelimit("1/m", name="a", key="user", block=False)(ok))
    page = admin_client.post(f"{APP}live/block/", COUNTER | {"client": "user:1"}, follow=True).text
    assert "block=False" in page
    assert not Override.objects.exists()


def test_reset_clears_every_rate_that_a_function_gave(admin_client, serve):
    serve(a=ratelimit(lambda request: "1/m, 1/month", name="a")(ok))
    for address in "192.0.2.1", "192.0.2.2":
        assert statuses("/a/", 2, REMOTE_ADDR=address) == [200, 429]
    admin_client.post(f"{APP}live/reset/", COUNTER)
    assert statuses("/a/", 1, REMOTE_ADDR="192.0.2.1") == [200]
    assert statuses("/a/", 1, REMOTE_ADDR="192.0.2.2") == [429]
