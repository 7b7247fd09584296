"""The shared file: who may use it, and what it survives."""

import os
import random
import resource
import shutil
import signal
import stat
import time
from dataclasses import replace
from pathlib import Path

import pytest

from ratelimit_window.stores import Window
from ratelimit_window.stores.local import LocalStore, layout
from ratelimit_window.stores.local import store as local
from tests.support.local import HOUR, as_user, counters, passes, used
from tests.support.servers import AS_ROOT, wait_until

NOBODY = 65534

needs_root = pytest.mark.skipif(not AS_ROOT, reason="acts as other users")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_two_projects_stay_apart(options):
    passes(LocalStore(options))
    assert [used(LocalStore(replace(options, project=name))) for name in "pq"] == [1, 0]


def overwrite(path):
    with path.open("r+b") as file:
        file.write(random.Random(1).randbytes(path.stat().st_size))


@pytest.mark.parametrize(
    "damage",
    [lambda p: os.truncate(p, 10), overwrite],
)
def test_workers_meet_again_after_damage_to_the_file(options, monkeypatch, damage):
    one, other = LocalStore(options), LocalStore(options)
    passes(one), passes(other)
    damage(Path(one.status().location))
    passes(one, "meanwhile")
    monkeypatch.setattr(local, "monotonic", lambda: time.monotonic() + 1)
    assert [passes(store, "b") for store in (one, other, one, other)] == [True, True, True, False]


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


@pytest.mark.usefixtures("each_lock")
@pytest.mark.parametrize("delete", [Path.unlink, lambda path: shutil.rmtree(path.parent)])
@pytest.mark.parametrize("newcomer", [False, True])
def test_counts_and_bans_outlive_the_deletion_of_the_file(options, delete, newcomer):
    one, other, ban = LocalStore(options), LocalStore(options), Window("ban", 1, HOUR, ban=9 * HOUR)
    passes(one), passes(one, "b", ban), passes(other, "b", ban)
    delete(Path(one.status().location))
    passes(LocalStore(options) if newcomer else other)
    for store in one, other:
        store._inspect_at = 0  # a second later
        store.flush()
    for store in one, other, LocalStore(options):
        assert used(store) == 2
        assert store.hit([(ban, "b", 1)])[0][1] > 8 * HOUR


def test_corrupt_records_lock_no_one_out(options, caplog):
    store, clients = LocalStore(options), [str(number) for number in range(500)]
    for client in clients:
        passes(store, client)
    memory = store._mapping.table.memory
    memory[layout.RECORDS_AT :] = random.Random(2).randbytes(len(memory) - layout.RECORDS_AT)
    assert all(each.used >= 0 for each in counters(store))
    assert all(passes(store, client) for client in clients)
    assert "damaged" in caplog.text
