"""The shared file: its size, what it gives up when full, and what it survives."""

import asyncio
import gzip
import multiprocessing
import os
import random
import resource
import shutil
import signal
import stat
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest

from ratelimit_window.stores import StoreError, StoreOptions, Window, clock
from ratelimit_window.stores.failover import Failover
from ratelimit_window.stores.local import LocalStore, files
from ratelimit_window.stores.local import store as local
from tests.support.servers import AS_ROOT, wait_until

HOUR = 3_600_000
THREE = Window("three", 3, HOUR)
NOBODY = 65534

needs_root = pytest.mark.skipif(not AS_ROOT, reason="acts as other users")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def options():
    folder = tempfile.mkdtemp()
    os.chmod(folder, 0o1777)  # like /tmp
    yield StoreOptions(project="p", directory=folder, counters=1000, timeout=1)
    shutil.rmtree(folder)


def passes(store, client="a", window=THREE):
    return not store.hit([(window, client, 1)])[0][1]


def used(store, client="a", window=THREE):
    return store.hit([(window, client, 1)], peek=True)[0][0]


def start(work, user=None):
    def run():
        if user is not None:
            os.setuid(user)
        work()

    process = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    process.start()
    return process


def as_user(user, work):
    process = start(work, user)
    process.join()
    assert process.exitcode == 0


def test_fifty_thousand_counters_fit_in_32_mib_even_as_they_come_and_go(options, ratelimits):
    store, window = LocalStore(replace(options, counters=50_000)), Window("n" * 100, 9, 50_000)
    for number in range(150_000):
        passes(store, str(number), window)
        if number % 100 == 99:
            ratelimits.advance(0.1)
    status = store.status()
    assert (status.counters, status.dropped) == (49_900, 0)
    assert Path(status.location).stat().st_size <= 32 << 20
    assert {each.name for batch in store.scan() for each in batch} == {window.name}


@pytest.mark.parametrize("window", [THREE, Window("one", 1, HOUR)])
def test_a_flood_of_new_clients_evicts_no_blocked_one(options, window):
    store, busy = LocalStore(options), Window("busy", 99, HOUR)
    for _ in range(4):
        passes(store, "blocked", window)
        passes(store, "regular", busy)
    for number in range(200_000 if window is THREE else 20_000):
        passes(store, str(number), window)
    assert not passes(store, "blocked", window)
    assert window is not THREE or used(store, "regular", busy) == 4
    assert [passes(store, "late", window) for _ in range(4)][-1] is False
    assert store.status().dropped > 18_000


@pytest.mark.parametrize("hits", [3, 4])
def test_a_table_full_of_exhausted_clients_still_limits_a_newcomer(options, ratelimits, hits):
    store = LocalStore(options)
    for number in range(3000 * hits):
        passes(store, str(number // hits))
    assert [passes(store, "late") for _ in range(5)] == [True, True, True, False, False]
    assert not passes(store, "0")
    ratelimits.advance("1h")
    assert (passes(store, "late"), used(LocalStore(options), "late")) == (True, 1)


def test_processes_that_race_admit_exactly_the_quota(options):
    admitted, window = multiprocessing.get_context("fork").SimpleQueue(), Window("a", 3000, HOUR)

    def race():
        store = LocalStore(replace(options, timeout=10))
        admitted.put(sum(passes(store, window=window) for _ in range(2000)))

    racers = [start(race) for _ in range(4)]
    assert sum(admitted.get() for _ in racers) == 3000


def test_two_projects_stay_apart(options):
    passes(LocalStore(options))
    assert [used(LocalStore(replace(options, project=name))) for name in "pq"] == [1, 0]


def test_a_file_of_version_1_opens_whole(options, monkeypatch):
    folder = Path(options.directory, f"ratelimit-window-p-{os.geteuid()}")
    folder.mkdir(0o700)
    sample = Path(__file__).parents[1] / "formats/counters-v1.gz"
    (folder / "counters-v1").write_bytes(gzip.decompress(sample.read_bytes()))
    monkeypatch.setattr(clock, "now", lambda: 1_900_000_600_000)
    store = LocalStore(options)
    assert [c for batch in store.scan() for c in batch] == [("three", HOUR, "a", 3, 3, 3_000_000)]
    assert store.slots(THREE, "a") == [(3_000_000, 1), (3_600_000, 2)]


def test_the_table_survives_kill_9_at_any_moment(options):
    store, window, chance = LocalStore(options), Window("a", 10**9, HOUR), random.Random(1)

    def hammer():
        own = LocalStore(options)
        while True:
            passes(own, window=window)

    count = used(store, window=window)
    for _ in range(30):
        process = start(hammer)
        wait_until(lambda before=count: used(store, window=window) > before, every=0.001)
        time.sleep(chance.random() / 500)
        process.kill()
        process.join()
        count = used(store, window=window)
    assert sum(number for _, number in store.slots(window, "a")) == count


def test_a_frozen_holder_of_the_lock_stalls_no_one_for_good(options):
    heard = []
    store = Failover(LocalStore(replace(options, timeout=0.05)), "local", heard.append)
    passes(store)
    holder = start(
        lambda: LocalStore(options)._run(lambda *_: os.kill(os.getpid(), signal.SIGSTOP))
    )
    os.waitpid(holder.pid, os.WUNTRACED)
    with pytest.raises(StoreError, match="frozen"):
        asyncio.run(store.primary.ahit([(THREE, "a", 1)]))
    assert [passes(store) for _ in range(4)] == [True, True, True, False]
    holder.kill()
    wait_until(lambda: len(heard) == 2)
    assert (used(store), "frozen" in heard[0], heard[1]) == (1, True, "")


def test_a_child_forked_while_the_file_is_opened_keeps_no_lock(options, monkeypatch):
    children = []
    with monkeypatch.context() as patch:
        patch.setattr(files, "_remove_abandoned", lambda _: children.append(start(signal.pause)))
        passes(LocalStore(options))
    assert used(LocalStore(options)) == 1
    children[0].kill()


def overwrite(path):
    with path.open("r+b") as file:
        file.write(random.Random(1).randbytes(path.stat().st_size))


@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda p: shutil.rmtree(p.parent), lambda p: os.truncate(p, 10), overwrite],
)
def test_workers_meet_again_in_a_new_file(options, monkeypatch, damage):
    one, other = LocalStore(options), LocalStore(options)
    passes(one), passes(other)
    damage(Path(one.status().location))
    passes(one, "meanwhile")
    monkeypatch.setattr(local, "monotonic", lambda: time.monotonic() + 1)
    assert [passes(store, "b") for store in (one, other, one, other)] == [True, True, True, False]


def test_corrupt_records_lock_no_one_out_for_good(options, ratelimits):
    store, clients = LocalStore(options), [str(number) for number in range(500)]
    for client in clients:
        passes(store, client)
    mapped = store._mapping.table
    start_at = mapped._record_at(0)
    mapped.memory[start_at:] = random.Random(2).randbytes(len(mapped.memory) - start_at)
    assert all(each.used >= 0 for batch in store.scan() for each in batch)
    for client in clients:
        passes(store, client)
    ratelimits.advance("2h")
    assert all(passes(store, client) for client in clients)


def test_a_new_size_during_a_rolling_restart_keeps_the_counts(options):
    old = LocalStore(options)
    passes(old)
    new = LocalStore(replace(options, counters=5000))
    assert [passes(store) for store in (new, old, new, old)] == [True, True, False, False]
    assert old.status().capacity == new.status().capacity > 5000
    assert [each.name for batch in old.scan() for each in batch] == ["three"]


def test_a_full_disk_means_private_memory_until_there_is_room(options, caplog):
    def with_no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, -1))
        store = LocalStore(options)
        assert [passes(store) for _ in range(4)] == [True, True, True, False]
        assert "counts on its own" in store.status().problem
        assert len(caplog.messages) == 1
        assert not list(Path(options.directory).glob("*/*"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        wait_until(lambda: not store.status().problem)

    as_user(None, with_no_room)


def test_a_platform_with_no_file_lock_says_so_and_is_healthy(options, monkeypatch):
    monkeypatch.setattr(local, "CAN_SHARE", False)
    store = LocalStore(options)
    assert [passes(store) for _ in range(4)] == [True, True, True, False]
    assert (store.status().problem, store.status().location) == ("", "private memory")


def test_an_observer_makes_nothing_and_says_where_it_looked(options):
    problem = LocalStore(replace(options, observe=True)).status().problem
    assert f"{options.directory}/ratelimit-window-p-*" in problem
    assert os.listdir(options.directory) == []


def test_tables_of_earlier_deployments_go_once_they_are_empty(options, ratelimits):
    for project, period in ("empty", 1000), ("live", HOUR):
        store = LocalStore(replace(options, project=project))
        passes(store, window=Window("a", 1, period))
        os.utime(store.status().location, (0, 0))
    ratelimits.advance(5)
    passes(LocalStore(options))
    assert sorted(name.split("-")[2] for name in os.listdir(options.directory)) == ["live", "p"]


@needs_root
def test_root_can_look_another_user_is_told_why_not_and_the_workers_carry_on(options):
    observer = replace(options, observe=True)
    as_user(NOBODY, lambda: passes(LocalStore(options)))
    passes(LocalStore(observer))
    passes(LocalStore(replace(observer, counters=9)))

    def stranger():
        assert "Run this as the server's user or root" in LocalStore(observer).status().problem

    def worker():
        assert used(LocalStore(options)) == 3

    as_user(NOBODY - 1, stranger)
    as_user(NOBODY, worker)
    [file] = Path(options.directory).glob("*/*")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file.parent, file)] == [0o700, 0o600]


@needs_root
def test_root_does_not_guess_between_two_users_tables(options):
    for user in NOBODY, NOBODY - 1:
        as_user(user, lambda: passes(LocalStore(options)))
    assert "each have counters" in LocalStore(replace(options, observe=True)).status().problem
    passes(LocalStore(options))
    assert "-p-0/" in LocalStore(replace(options, observe=True)).status().location


@pytest.mark.parametrize("plant", ["link", "open folder", pytest.param("owner", marks=needs_root)])
def test_a_planted_folder_is_not_used(options, tmp_path, plant):
    folder = Path(options.directory, f"ratelimit-window-p-{os.geteuid()}")
    if plant == "link":
        folder.symlink_to(tmp_path)
    else:
        folder.mkdir(0o700)
        os.chown(folder, NOBODY, -1) if plant == "owner" else folder.chmod(0o777)
    assert LocalStore(options).status().location == "private memory"
    assert list(folder.iterdir()) == []


def test_clients_cannot_know_which_bucket_they_are_in(options):
    tables = [LocalStore(replace(options, project=name))._open().table for name in "pq"]
    assert len({each._find(THREE, "victim")[1] for each in tables}) == 2
