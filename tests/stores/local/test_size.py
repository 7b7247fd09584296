"""How the table grows, and what it gives up at its bound."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from ratelimit_window import conf
from ratelimit_window.stores import StoreOptions, Window
from ratelimit_window.stores.local import LocalStore, files, layout
from tests.support.local import HOUR, THREE, counters, passes, used


def crowd(store, size, window=Window("site.views.home", 1000, 24 * HOUR)):  # noqa: B008
    for number in range(size):
        store.hit([(window, f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}", 1)])


def file_size(store):
    return Path(store.status().location).stat().st_size


def test_a_million_counters_fit_by_default_at_under_200_bytes_each(options):
    store = LocalStore(replace(options, counters=conf.get().local_counters))
    other = LocalStore(store.options)
    passes(other)
    assert file_size(store) <= 8 << 20
    crowd(store, 999_999)
    status = other.status()
    assert (status.counters, status.dropped, status.problem) == (1_000_000, 0, "")
    assert (used(other), file_size(store) < 200_000_000) == (1, True)


@pytest.mark.parametrize("bound", [StoreOptions.counters, 5000])
def test_five_of_thirty_guesses_pass_among_100_000_visitors(options, bound):
    store, login, passed = LocalStore(replace(options, counters=bound)), Window("login", 5, HOUR), 0
    for guess in range(30):
        passed += passes(store, "guesser", login)
        crowd(store, 3334, Window(f"site{guess}", 1000, 24 * HOUR))
    assert passed == 5


def test_counters_that_come_and_go_reuse_their_room_and_none_is_dropped(options, ratelimits):
    store, window = LocalStore(replace(options, counters=20_000)), Window("n" * 100, 9, 20_000)
    for number in range(100_000):
        passes(store, str(number), window)
        if number % 100 == 99:
            ratelimits.advance(0.1)
    assert (store.status().counters, store.status().dropped) == (19_900, 0)
    assert file_size(store) <= 12 << 20 | 4096
    assert {each.name for each in counters(store)} == {window.name}


def test_expired_counters_make_room_long_before_the_bound(options, ratelimits):
    store = LocalStore(replace(options, counters=1_000_000))
    for day in range(8):
        crowd(store, 10_000, Window(f"day{day}", 9, HOUR))
        ratelimits.advance("1d")
    assert file_size(store) == layout.FIRST_SIZE


def test_at_the_bound_the_log_and_status_say_so_until_the_loss_is_over(options, caplog, ratelimits):
    store = LocalStore(options)
    crowd(store, 3000)
    store._inspect_at = 0
    status = store.status()
    assert "LOCAL_COUNTERS" in status.problem
    assert (status.counters + status.dropped, status.counters <= 1125) == (3000, True)
    assert ["LOCAL_COUNTERS" in message for message in caplog.messages] == [True]
    ratelimits.advance("1d")
    assert store.status().problem == ""


@pytest.mark.parametrize("window", [THREE, Window("one", 1, HOUR)])
def test_a_flood_of_new_clients_evicts_no_blocked_one(options, window):
    store, busy = LocalStore(options), Window("busy", 5, HOUR)
    for _ in range(4):
        passes(store, "blocked", window)
        passes(store, "regular", busy)
    for number in range(10_000):
        passes(store, str(number), window)
    assert not passes(store, "blocked", window)
    assert window is not THREE or used(store, "regular", busy) == 4
    assert [passes(store, "late", window) for _ in range(4)][-1] is False
    assert store.status().dropped > 8000


def test_a_flood_evicts_no_ban_and_no_total(options, ratelimits):
    store, ban = LocalStore(options), Window("ban", 1, 1000, ban=HOUR)
    total = Window("total", 10**9, HOUR)
    passes(store, "a", ban), passes(store, "a", ban), passes(store, "!all", total)
    ratelimits.advance(5)
    crowd(store, 5000)
    assert (passes(store, "a", ban), used(store, "!all", total)) == (False, 1)


def test_a_table_full_of_exhausted_clients_still_limits_a_newcomer(options):
    store = LocalStore(options)
    admitted = [sum(passes(store, str(number)) for _ in range(4)) for number in range(3000)]
    assert set(admitted) == {3}


def test_a_ring_keeps_every_hit_as_it_grows(options, ratelimits):
    store, window = LocalStore(options), Window("a", 60, HOUR)
    for _ in range(60):
        assert passes(store, window=window)
        ratelimits.advance(1)
    assert store.slots(window, "a") == [(HOUR - 1000 * age, 1) for age in range(60, 0, -1)]
    assert store.status().counters == 1


def test_a_refused_request_leaves_no_trace_in_its_other_counters(options, ratelimits):
    store, window, closed = LocalStore(options), Window("a", 60, HOUR), Window("closed", 0, HOUR)
    for count in range(20):  # through each move of the ring
        before = store.slots(window, "a")
        verdicts = store.hit([(window, "a", 1), (THREE, "new", 1), (closed, "a", 1)])
        assert [(each[0], each[3]) for each in verdicts] == [(count, 0), (0, 0), (0, 0)]
        assert store.slots(window, "a") == before
        passes(store, window=window)
        ratelimits.advance(1)
    assert store.status().counters == 1


@pytest.mark.parametrize(("bound", "root"), [(1_000_000, 1), (100_000, 0)])
def test_a_dev_shm_of_64_mb_is_used_only_if_the_bound_fits(options, monkeypatch, bound, root):
    roots = [Path(options.directory, name) for name in ("shm", "tmp")]
    for each in roots:
        each.mkdir()
    sizes = dict(zip(roots, (64 << 20, 1 << 40), strict=True))
    monkeypatch.setattr(files, "roots", lambda _: roots)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=sizes[path]))
    status = LocalStore(replace(options, counters=bound)).status()
    assert Path(status.location).parents[1] == roots[root]


def test_a_file_that_cannot_grow_goes_on_limiting_and_grows_later(options, monkeypatch, ratelimits):
    store, login = LocalStore(replace(options, counters=1_000_000)), Window("login", 20, HOUR)
    passes(store)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fstatvfs", lambda _: SimpleNamespace(f_bavail=0, f_frsize=4096))
        passed = 0
        for guess in range(30):
            passed += passes(store, "guesser", login)
            crowd(store, 1500, Window(f"site{guess}", 1000, HOUR))
            ratelimits.advance(1)
        assert (passed, "LOCAL_DIR" in store.status().problem) == (20, True)
    crowd(store, 1500)
    assert store.status().capacity == 1_000_000


def test_a_new_bound_during_a_rolling_restart_keeps_the_counts(options):
    old, new = LocalStore(options), LocalStore(replace(options, counters=5000))
    assert [passes(store) for store in (old, new, old, new)] == [True, True, True, False]


def test_clients_cannot_know_which_bucket_they_are_in(options):
    tables = [LocalStore(replace(options, project=name))._open().table for name in "pq"]
    assert len({each._find("victim")[1] for each in tables}) == 2
