"""What the database store writes, and what it leaves alone."""

import contextvars
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from ratelimit_window.stores import Window, clock
from ratelimit_window.stores.database import DatabaseCacheStore, servers, sqlite
from ratelimit_window.stores.database import store as module
from ratelimit_window.stores.database.table import NAME
from ratelimit_window.stores.failover import Failover

MINUTE, HOUR = 60_000, 3_600_000
ONE = Window("one", 1, MINUTE)

tenant = contextvars.ContextVar("tenant", default="public")


def by_tenant(key, prefix, version):
    return f"{tenant.get()}:{prefix}:{version}:{key}"


@pytest.fixture(autouse=True)
def now(monkeypatch):
    now = [1_900_000_000_000]
    monkeypatch.setattr(clock, "now", lambda: now[0])
    return now


@pytest.fixture
def statements(monkeypatch):
    """The first word of each."""
    seen = []
    for kind in servers.Connection, sqlite.SQLite:

        def execute(self, sql, values=(), real=kind.execute):
            seen.append(sql.split()[0])
            return real(self, sql, values)

        monkeypatch.setattr(kind, "execute", execute)
    return seen


def passes(store, window=ONE, client="a"):
    return not store.hit([(window, client, 1)])[0][1]


def listed(store, name=None):
    return sorted((each.name, each.client) for batch in store.scan(name) for each in batch)


def rows(store):
    return len(store._open().run(lambda table: table.page(-1, 10_000)))


def test_a_rollback_undoes_no_charge_and_a_write_lock_holds_none_up(store, site):
    with transaction.atomic(site.alias):
        site.cursor().execute(f"SELECT * FROM {NAME}")
        assert passes(store)
        site.cursor().execute(f"INSERT INTO {NAME} VALUES (1, '', '', 0)")
        assert passes(store, client="b")
        transaction.set_rollback(True, site.alias)
    assert [passes(store, client=client) for client in "ab"] == [False, False]


@pytest.mark.parametrize("tries", [1, 1000])
def test_workers_that_charge_in_any_order_are_exact_and_never_deadlock(
    open_store, monkeypatch, tries
):
    monkeypatch.setattr(module, "_UNLOCKED_TRIES", tries)
    for kind in servers.BY_VENDOR.values():
        monkeypatch.setattr(kind, "rolled_back", ())  # a second try would hide a deadlock
    stores = [open_store() for _ in range(3)]
    windows = [Window(f"w{n}", 10_000, HOUR) for n in range(4)]

    def work(seed):
        chance, store = random.Random(seed), stores[seed % 3]
        charges = [(window, "a", 1) for window in chance.sample(windows, chance.randint(1, 4))]
        stamps = [verdict[3] for verdict in store.hit(charges)]
        if seed % 5:
            return [charge[0] for charge in charges]
        store.refund(list(zip(charges, stamps, strict=True)))
        return []

    with ThreadPoolExecutor(12) as pool:
        kept = [window for charged in pool.map(work, range(300)) for window in charged]
    used = [verdict[0] for verdict in stores[0].hit([(w, "a", 0) for w in windows])]
    assert used == [kept.count(window) for window in windows]


def test_resets_among_hits_cause_no_error(open_store):
    stores = [open_store() for _ in range(3)]
    counters = [(Window(f"w{n}", 10_000, HOUR), "a") for n in range(3)]

    def work(seed):
        chosen = random.Random(seed).sample(counters, 1 + seed % 2)
        store = stores[seed % 3]
        return store.hit([(*each, 1) for each in chosen]) if seed % 5 else store.reset(chosen)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(300)))


def test_a_server_that_serializes_by_default_is_still_exact(open_store, site):
    if site.vendor == "postgresql":
        site.settings_dict["OPTIONS"]["options"] = "-c default_transaction_isolation=serializable"
    elif site.vendor == "mysql":
        site.settings_dict["OPTIONS"]["isolation_level"] = "serializable"
    store, window = open_store(), Window("race", 150, HOUR)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: passes(store, window), range(200))) == 150


def test_a_hit_is_one_read_and_one_write_and_holds_no_lock_between(store, statements):
    minute, hour = Window("two", 9, MINUTE), Window("two", 9, HOUR)
    for charges in [(minute, "a", 1)], [(minute, "b", 1), (hour, "b", 1)]:
        store.hit(charges)
        statements.clear()
        assert store.hit(charges)[0][0] == 2
        assert statements == ["SELECT", "UPDATE"]


def test_a_flood_of_refusals_makes_one_read_a_second_and_no_write(store, statements, now):
    failover, other = Failover(store, "local", print), Window("other", 9, HOUR)
    passes(store)
    statements.clear()
    for _ in range(1800):
        assert failover.hit([(other, "a", 1), (ONE, "a", 1)])[1][1]
        now[0] += 1
    failover.close()
    assert statements == ["SELECT"] * 2


def test_looking_makes_no_row(store):
    store.hit([(ONE, "peek", 1)], peek=True)
    store.hit([(ONE, "free", 0)])
    store.hit([(ONE, "too dear", 2)])
    store.refund([((ONE, "absent", 1), clock.now())])
    assert rows(store) == 0


def test_expired_rows_go_and_bans_stay(store, now, monkeypatch):
    monkeypatch.setattr(module, "BATCH", 3)
    banning = Window("ban", 1, MINUTE, ban=HOUR)
    store.hit([(ONE, f"c{n}", 1) for n in range(40)])
    assert [passes(store, banning) for _ in range(2)] == [True, False]
    store.flush()
    assert rows(store) == len(listed(store)) == 41
    now[0] += 2 * MINUTE
    store.flush()
    store.flush()
    assert (rows(store), listed(store)) == (1, [("ban", "a")])


def test_a_row_that_is_charged_during_a_sweep_stays(store, now):
    passes(store)
    now[0] += 2 * MINUTE
    ids = store._open().run(lambda table: table.expired(now[0], 9))
    passes(store)
    store._open().run(lambda table: table.delete(ids, now[0]))
    assert not passes(store)


def test_a_row_that_was_only_locked_is_listed_once_charged(store, monkeypatch):
    monkeypatch.setattr(module, "_UNLOCKED_TRIES", 0)
    store.hit([(ONE, "a", 1), (ONE, "b", 0)])
    assert listed(store) == [("one", "a")]
    assert passes(store, client="b")
    assert listed(store) == [("one", "a"), ("one", "b")]


def test_names_and_clients_differ_by_case_accent_and_space(store):
    clients = ["kim", "Kim", "kím", "kim ", "k\0m", "😀", "😁", "%s", "'", "\ud800"]
    windows = Window("login", 1, MINUTE), Window("Login", 1, MINUTE)
    assert all(passes(store, window, client) for window in windows for client in clients)
    assert listed(store, "Login") == sorted(("Login", client) for client in clients)


def test_the_database_cache_keeps_tenants_and_prefixes_apart(open_store, settings):
    cache = {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "unused"}
    settings.CACHES = {
        "default": cache | {"KEY_FUNCTION": by_tenant},
        "plain": cache,
        "prefixed": cache | {"KEY_PREFIX": "other"},
    }
    stores = [open_store(DatabaseCacheStore, cache=alias) for alias in settings.CACHES]
    assert [passes(store) for store in stores * 2] == [True] * 3 + [False] * 3
    assert [bool(store.tenant()) for store in stores] == [True, False, False]
    store = stores[0]
    assert passes(store, client="!totals")

    def as_another():
        tenant.set("acme")
        return listed(store), passes(store), passes(store, client="!totals")

    assert contextvars.copy_context().run(as_another) == ([], True, False)


def test_the_stored_form_is_stable(store):
    """Another label or id would give every client a new quota at an upgrade."""
    passes(store)
    [(row_id, label, _)] = store._open().run(lambda table: table.page(-1, 9))
    assert (row_id, label) == (5528846909250035578, b"\x00one\x0060000\x00a")
