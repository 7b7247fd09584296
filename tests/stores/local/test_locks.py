"""The lock, under races, forks, kills and a busy CPU."""

import asyncio
import ctypes
import multiprocessing
import os
import random
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from ratelimit_window.stores import StoreError, Window
from ratelimit_window.stores.local import LocalStore, files, locks
from ratelimit_window.stores.local import store as local
from tests.support.local import HOUR, THREE, as_user, counters, passes, start, used
from tests.support.servers import wait_until

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
    pytest.mark.usefixtures("each_lock"),
]


def holding_the_lock(store, work):
    return store._run(None, None, lambda *_: work())


def frozen_holder(options):
    holder = start(
        lambda: holding_the_lock(LocalStore(options), lambda: os.kill(os.getpid(), signal.SIGSTOP))
    )
    os.waitpid(holder.pid, os.WUNTRACED)
    return holder


def test_processes_that_race_admit_exactly_the_quota(options):
    admitted, window = multiprocessing.get_context("fork").SimpleQueue(), Window("a", 3000, HOUR)

    def race():
        store = LocalStore(replace(options, timeout=10))
        admitted.put(sum(passes(store, window=window) for _ in range(2000)))

    racers = [start(race) for _ in range(4)]
    assert sum(admitted.get() for _ in racers) == 3000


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


def test_a_child_forked_while_the_file_is_opened_keeps_no_lock(options, monkeypatch):
    children = []
    with monkeypatch.context() as patch:
        patch.setattr(files, "_remove_unused", lambda *_: children.append(start(signal.pause)))
        passes(LocalStore(options))
    assert used(LocalStore(options)) == 1
    children[0].kill()


def test_processes_and_threads_that_race_while_the_file_grows_lose_no_hit(options):
    options = replace(options, counters=100_000, timeout=10)

    def race():
        store = LocalStore(options)
        threads = [
            threading.Thread(target=lambda: [passes(store, str(n), window) for n in range(20_000)])
            for _ in range(2)
        ]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    window = Window("a", 60, HOUR)
    for racer in [start(race) for _ in range(3)]:
        racer.join()
    assert [each.used for each in counters(LocalStore(options))] == [6] * 20_000


def test_a_child_that_python_was_not_told_about_is_locked_out_too(options):
    store = LocalStore(replace(options, timeout=0.02))

    def fork_as_uwsgi_does():
        if not (child := ctypes.PyDLL(None).fork()):
            try:
                passes(store)
            except StoreError:
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1]

    assert holding_the_lock(store, fork_as_uwsgi_does) == 0
    assert used(store) == 0


def test_a_child_forked_while_a_private_table_is_locked_does_not_hang(options):
    store = LocalStore(options, private="a test")
    holding_the_lock(store, lambda: as_user(None, lambda: passes(store)))
    assert used(store) == 0


def test_a_frozen_holder_of_the_lock_stalls_no_one_for_good(options):
    store = LocalStore(replace(options, timeout=0.05))
    passes(store)
    holder = frozen_holder(options)
    with pytest.raises(StoreError, match="frozen"):
        asyncio.run(store.ahit([(THREE, "a", 1)]))
    with pytest.raises(StoreError, match="frozen"):
        passes(store)
    holder.kill()
    holder.join()
    assert used(store) == 1


def test_a_waiter_that_lost_the_cpu_tries_again(options, monkeypatch):
    store, lost = LocalStore(replace(options, timeout=0.25)), []
    passes(store)
    holder = frozen_holder(options)

    def lose_the_cpu(*_):
        """Other greenlets or threads run for 300 ms, and thrice the lock happens to be taken."""
        lost.append(0.3)
        if len(lost) == 4:
            os.kill(holder.pid, signal.SIGCONT)
            holder.join()

    fake = SimpleNamespace(monotonic=lambda: sum(lost), sleep=lose_the_cpu)
    monkeypatch.setattr(locks, "time", fake)
    monkeypatch.setattr(local, "time", fake)
    monkeypatch.setattr(os, "sched_yield", lose_the_cpu)
    assert (passes(store), len(lost)) == (True, 4)


def test_a_file_that_was_locked_at_a_power_cut_opens_with_its_counts(options):
    store = LocalStore(options)
    passes(store)
    path = Path(store.status().location)
    on_disk = holding_the_lock(store, path.read_bytes)
    path.unlink()
    path.write_bytes(on_disk)
    assert used(LocalStore(options)) == 1
