"""For tests of the local store."""

import multiprocessing
import os

from ratelimit_window.stores import Window

HOUR = 3_600_000
THREE = Window("three", 3, HOUR)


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


def counters(store):
    return sorted(each for batch in store.scan() for each in batch)
