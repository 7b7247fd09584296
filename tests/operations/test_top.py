"""`top` looks closely at few counters, and finds the same as a look at them all."""

import random

import pytest

from ratelimit_window import Limit, ratelimit
from ratelimit_window.engine import process
from ratelimit_window.models import Override
from ratelimit_window.operations import counters
from ratelimit_window.operations.catalog import Catalog
from ratelimit_window.stores import Window
from ratelimit_window.stores.local import records
from tests.support.calls import command, ok, remarks

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]

HOUR = 3_600_000


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(records, "_CHUNK", 2000)


@pytest.fixture
def crowd(serve):
    """Client n has used n of 1000 on `big`, and n % 20 of 50 on `small`."""
    serve(
        big=ratelimit("1000/h", name="big")(ok),
        small=ratelimit("50/h", name="small")(ok),
    )
    for n in random.Random(1).sample(range(1, 200), 199):
        fill("big", 1000, f"192.0.2.{n}", n)
        fill("small", 50, f"192.0.2.{n}", n % 20)


def fill(name, quota, client, cost):
    return process.store().hit([(Window(name, quota, HOUR), client, cost)])


def top(count, **options):
    found = counters.top(Catalog(), count, **options)
    return [(x.limit, x.used, x.quota, x.blocked) for x in found.rows], found.total


@pytest.mark.parametrize("limit", [None, "big"])
@pytest.mark.parametrize(
    "override",
    [
        {"limit": "big", "mode": "watch"},
        {"limit": "big", "rate": "210/h"},
        {"limit": "big", "rate": "197/h"},
        {"limit": "small", "rate": "5000/h"},
        {"limit": "big", "client": "192.0.2.3", "rate": "3/h"},
        {"limit": "big", "client": "192.0.2.3", "rate": "0/s"},
        {"limit": "big", "client": "192.0.2.199", "rate": "9000/h"},
        {"limit": "big", "client": "192.0.2.199", "rate": "5/m"},
        {"limit": "big", "client": "192.0.2.128/25", "rate": "9000/h"},
    ],
    ids=lambda override: " ".join(override.values()),
)
def test_the_first_rows_are_those_of_the_whole_list(each_store, crowd, override, limit):
    Override.objects.create(**override)
    rows, total = top(None, limit=limit)
    assert top(5, limit=limit) == (rows[:5], total)
    blocked = [row for row in rows if row[3]]
    assert top(2, limit=limit, blocked=True) == (blocked[:2], len(blocked))


def test_clients_that_a_network_override_has_blocked_are_listed_as_blocked(crowd):
    Override.objects.create(limit="big", client="192.0.2.0/29", rate="6/h")
    rows, total = top(5, blocked=True)
    assert (rows, total) == ([("big", 7, 6, True), ("big", 6, 6, True)], 2)


def test_expired_refunded_and_past_counters_are_not_in_the_total(ratelimits, crowd):
    daily = Limit("1000/calendar day", name="daily")
    for n in range(100):
        daily.hit(f"yesterday{n}")
    ratelimits.advance(86_400)
    for n in range(100):
        fill("big", 1000, f"198.51.100.{n}", 100 - n)
    [(_, _, _, stamp)] = fill("big", 1000, "192.0.2.1", 1)
    process.store().refund([((Window("big", 1000, HOUR), "192.0.2.1", 1), stamp)])
    assert top(1) == ([("big", 100, 1000, False)], 100)


def test_a_banned_client_comes_first_whatever_its_count(crowd):
    window = Window("big", 1000, HOUR, HOUR)
    for cost in 1, 1000:
        process.store().hit([(window, "198.51.100.1", cost)])
    assert top(1)[0] == [("big", 1, 1000, True)]


def test_the_local_store_only_counts_what_is_below_the_floor(crowd):
    kind = "big", HOUR, 1000
    batches = list(process.store().skim("big", {kind: 198}, {"192.0.2.7"}))
    assert sorted(each.used for batch, _ in batches for each in batch) == [7, 198, 199]
    assert sum(count for _, left_out in batches for count in left_out.values()) == 196


def test_setting_an_override_for_a_value_scans_once(serve, monkeypatch):
    serve(a=ratelimit("3/m", name="a", key=lambda request: "acme")(ok))
    store, scans = process.store(), []
    scan = store.scan
    monkeypatch.setattr(store, "scan", lambda name=None: scans.append(name) or scan(name))
    assert "Is the spelling right?" in remarks("set", "a", "--client", "acne", "--rate", "9/m")
    assert scans == ["a"]
    command("list")
    assert scans == ["a", None]
