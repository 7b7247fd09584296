"""The keys `network` and `agent`, and what operators can do with their clients."""

import ipaddress

import pytest
from django.core.management import CommandError
from hypothesis import given
from hypothesis import strategies as st

from ratelimit_window import Limit, ratelimit, usage
from ratelimit_window.core.addresses import network_of
from ratelimit_window.models import Override
from ratelimit_window.operations.steering import after
from ratelimit_window.request import clients
from tests.support.admin import APP, COUNTER, staff
from tests.support.calls import brief, command, data, ok, statuses, used

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]

BOT = "Mozilla/5.0 (compatible; FacetBot/2.1; +https://facetbot.example/bot)"


def admitted(address="192.0.2.7", agent=BOT, count=4):
    return statuses("/a/", count, REMOTE_ADDR=address, HTTP_USER_AGENT=agent).count(200)


@pytest.fixture
def limit_by(serve):
    return lambda key: serve(a=ratelimit("2/m", name="a", key=key)(ok))


@given(st.ip_addresses(), st.integers(8, 32), st.integers(16, 64))
def test_a_network_is_the_one_that_the_standard_library_finds(address, v4, v6):
    expected = ipaddress.ip_network((address, v4 if address.version == 4 else v6), strict=False)
    assert ipaddress.ip_network(network_of(address.packed, v4, v6)) == expected


@pytest.mark.parametrize(
    ("key", "inside", "neighbour", "outside", "shown"),
    [
        ("network", "192.0.2.7", "::ffff:192.0.2.255", "192.0.3.0", "192.0.2.0/24"),
        ("network", "2001:db8:1::1", "2001:db8:1:ffff::1", "2001:db8:2::1", "2001:db8:1::/48"),
        (" Network: /16", "10.1.2.3", "10.1.200.1", "10.2.0.0", "10.1.0.0/16"),
        ("network:16/32", "2001:db8:1::1", "2001:db8:2::1", "2001:db9::1", "2001:db8::/32"),
        ("network:32/64", "2001:db8::1", "2001:db8::2", "2001:db8:0:1::", "2001:db8::/64"),
        ("network", "", "nonsense", "192.0.2.7", "unknown"),
    ],
)
def test_a_network_shares_one_quota(limit_by, key, inside, neighbour, outside, shown):
    limit_by(key)
    assert (admitted(inside), admitted(neighbour), admitted(outside)) == (2, 0, 2)
    assert used()["a", shown] == 2
    assert clients.is_client(shown)


@pytest.mark.parametrize("size", ["", "48", "7", "24/65", "24/8", "x", "24/48/1", "-8"])
def test_a_bad_network_size_says_what_to_write(size):
    with pytest.raises(ValueError, match="network:16/32"):
        ratelimit("1/m", key=f"network:{size}")


def test_an_agent_shares_one_quota_across_addresses_and_versions(each_store, rules):
    rules({"rate": "2/m", "key": "agent"})
    sent = [(f"10.0.{n}.1", BOT.replace("2.1", f"{n}.0")) for n in range(4)]
    sent += [("10.0.0.1", "Sogou web spider/4.0"), ("10.0.0.1", "")]
    found = [statuses("/ping/", 1, REMOTE_ADDR=a, HTTP_USER_AGENT=b)[0] for a, b in sent]
    assert found == [200, 200, 429, 429, 200, 200]
    assert used() == {("r0", "FacetBot"): 2, ("r0", "Sogou web spider"): 1, ("r0", "(none)"): 1}


TYPED = [
    ("network", "192.0.2.0/24"),
    ("network", " 192.0.2.99 "),
    ("agent", "FacetBot"),
    ("agent", "facetbot"),
    ("agent", "agent:FACETBOT"),
    ("agent, network", "facetbot + 192.0.2.0/24"),
    ("agent, network", "192.0.2.7"),
    ("user, agent", "agent:FacetBot"),
]


@pytest.mark.parametrize(("key", "typed"), TYPED)
def test_a_search_finds_and_resets_only_that_client(limit_by, key, typed):
    limit_by(key)
    assert (admitted(), admitted("10.0.0.1", "curl/8")) == (2, 2)
    assert len(data("show", typed)) == 1
    command("reset", typed)
    assert (admitted(), admitted("10.0.0.1", "curl/8")) == (2, 0)


@pytest.mark.parametrize(("key", "typed"), [*TYPED, ("agent", BOT), ("network", "192.0.0.0/16")])
def test_an_override_applies_to_a_client_that_has_not_come_yet(limit_by, key, typed):
    limit_by(key)
    command("set", "a", "--rate", "3/m", "--client", typed)
    assert (admitted(), admitted("10.0.0.1", "curl/8")) == (3, 2)
    assert sorted(row["quota"] for row in data("top")) == [2, 3]
    command("unset", "a", "--client", typed)
    assert not Override.objects.exists()


def test_the_narrowest_override_around_a_network_is_the_one_shown(limit_by):
    limit_by("network")
    admitted()
    for network, rate in ("192.0.0.0/16", "9/m"), ("192.0.2.0/24", "5/m"), ("192.0.2.0/30", "0/m"):
        command("set", "a", "--rate", rate, "--client", network)
    assert brief(data("top")) == [("a", "192.0.2.0/24", 2, 5, False)]
    assert (admitted("192.0.2.1"), admitted()) == (0, 3)


@pytest.mark.parametrize(
    ("key", "typed"), [("network", "FacetBot"), ("agent", "192.0.2.7"), ("agent", "2001:db8::1")]
)
def test_a_client_of_another_kind_is_refused(limit_by, key, typed):
    limit_by(key)
    with pytest.raises(CommandError, match=f"counts by {key}"):
        command("set", "a", "--rate", "3/m", "--client", typed)


@pytest.mark.parametrize("key", ["network", "agent", "agent, network"])
def test_a_client_is_found_blocked_and_unblocked_on_the_live_page(limit_by, key):
    limit_by(key)
    admitted(count=1)
    [row] = data("top")
    operator = staff("view_counters", "block_clients")
    page = operator.post(APP + "live/search/", {"q": row["client"]}, follow=True)
    assert f'value="{row["client_id"]}"' in page.text
    assert "%23" not in page.redirect_chain[0][0]  # it is no secret, so it is not a digest
    operator.post(APP + "live/block/", COUNTER | {"client": row["client_id"]})
    assert (admitted("192.0.2.8"), admitted("10.0.0.1", "curl/8")) == (0, 2)
    operator.post(APP + "live/unblock/", {"by": "a", "blocked": row["client_id"]})
    assert admitted("192.0.2.8") == 1


@pytest.mark.parametrize("key", ["ip", "network"])
def test_whoever_may_block_cannot_block_or_unblock_a_wider_network(limit_by, key):
    limit_by(key)
    operator = staff("view_counters", "block_clients")
    operator.post(APP + "live/block/", COUNTER | {"client": "192.0.0.0/16"})
    assert not Override.objects.exists()
    Override.objects.create(limit="a", client="192.0.0.0/16", rate="0/s", expires=after(60))
    response = operator.post(APP + "live/unblock/", {"by": "a", "blocked": "192.0.0.0/16"})
    assert (response.status_code, admitted()) == (403, 0)


def test_an_agents_override_is_entered_in_the_admin_and_survives_export(
    limit_by, admin_client, tmp_path
):
    limit_by("agent")
    form = {"limit": "a", "client": "Sogou web spider", "rate": "3/m"}
    assert admin_client.post(APP + "override/add/", form).status_code == 302
    file = tmp_path / "rules.json"
    file.write_text(command("export"))
    Override.objects.all().delete()
    command("import", file)
    assert admitted(agent="Sogou web spider/4.0") == 3


@pytest.mark.parametrize(
    ("key", "value"),
    [("network", "192.0.2.99"), ("network", "192.0.2.0/24"), ("agent", "FacetBot"), ("agent", BOT)],
)
def test_code_reaches_a_views_counter_by_value(limit_by, key, value):
    limit_by(key)
    admitted()
    assert [each.used for each in usage(value, "a")] == [2]
    assert not Limit("2/m", name="a", key=key).hit(value)
    Limit("2/m", name="a").reset(value)
    assert admitted() == 2
