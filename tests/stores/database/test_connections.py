"""The store's own connections: how many, and what happens when they fail."""

import contextlib
import gc
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from ratelimit_window.stores import StoreError, Window
from ratelimit_window.stores.database import pool
from ratelimit_window.stores.database.table import NAME
from ratelimit_window.stores.failover import Failover
from tests.support.servers import free_port, wait_until

WINDOW = Window("roomy", 1000, 3_600_000)

on_servers = pytest.mark.parametrize("server", ["postgresql", "mariadb"], indirect=True)
on_sqlite = pytest.mark.parametrize("server", ["sqlite"], indirect=True)


def hit(store):
    return store.hit([(WINDOW, "a", 1)])[0][0]


def sessions(site):
    """The ids of all the others."""
    cursor = site.cursor()
    cursor.execute(
        "SELECT id FROM information_schema.processlist WHERE id != CONNECTION_ID() AND db = 'site'"
        if site.vendor == "mysql"
        else "SELECT pid FROM pg_stat_activity "
        "WHERE pid != pg_backend_pid() AND backend_type = 'client backend'"
    )
    return {session for (session,) in cursor.fetchall()}


def connected(store):
    """A first connection may take longer than a short timeout."""
    wait_until(lambda: not store.problem())
    return store


@on_servers
def test_connections_are_bounded_and_closed(store, site):
    wait_until(lambda: not sessions(site))
    assert [hit(store) for _ in range(9)][-1] == 9
    assert len(sessions(site)) == 1
    with ThreadPoolExecutor(32) as threads:
        assert max(threads.map(hit, [store] * 200)) == 209
    assert len(sessions(site)) <= pool.SIZE
    store.close()
    wait_until(lambda: not sessions(site))


@on_servers
def test_a_dropped_idle_connection_is_no_outage(store, site):
    wait_until(lambda: not sessions(site))
    hit(store)
    [session] = sessions(site)
    end = "KILL %s" if site.vendor == "mysql" else "SELECT pg_terminate_backend(%s)"
    site.cursor().execute(end, [session])
    wait_until(lambda: not sessions(site))
    assert hit(store) == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(open_store, site):
    store = open_store()
    hit(store)
    before = site.vendor != "sqlite" and store._open()._connections[0]._cursor
    if not (child := os.fork()):
        try:
            store.close()
            gc.collect()
            os._exit(hit(open_store()))
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert hit(store) == 3
    assert not before or store._open()._connections[0]._cursor is before


@on_servers
def test_a_held_row_ends_in_an_error_and_uses_no_more_connections(open_store, site):
    wait_until(lambda: not sessions(site))
    hit(first := open_store())
    first.close()
    store = connected(open_store(timeout=0.05))
    with transaction.atomic(site.alias):
        site.cursor().execute(f"SELECT id FROM {NAME} FOR UPDATE")
        for _ in range(pool.SIZE + 3):
            with pytest.raises(StoreError, match=r"did not answer within 0\.05 s"):
                hit(store)
    wait_until(lambda: len(sessions(site)) <= pool.SIZE)
    connected(store)


@on_sqlite
def test_a_locked_file_ends_in_an_error(open_store):
    store = open_store(timeout=0.05)
    hit(store)
    with contextlib.closing(sqlite3.connect(store.status().location)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="stayed locked"):
            hit(store)
    assert hit(store) == 2


@pytest.mark.parametrize("server", ["mariadb"], indirect=True)
def test_limits_hold_while_the_server_is_frozen(open_store, server, tmp_path):
    heard, window = [], Window("three", 3, 3_600_000)
    store = connected(open_store(directory=str(tmp_path), timeout=0.25))
    with contextlib.closing(Failover(store, "local", heard.append)) as failover:
        server.freeze()
        try:
            waits = [failover.hit([(window, "a", 1)])[0][1] for _ in range(5)]
        finally:
            server.thaw()
        assert [not wait for wait in waits] == [True] * 3 + [False] * 2
        wait_until(lambda: heard[-1] == "")
    assert "did not answer" in heard[0]


@on_servers
def test_status_names_a_server_that_is_down(store, site):
    site.settings_dict |= {"PORT": free_port(), "PASSWORD": "hunter2"}
    status = store.status()
    assert "refused" in status.problem or "Can't connect" in status.problem
    assert "hunter2" not in repr(status)


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
def test_djangos_pool_and_autocommit_setting_are_not_used(open_store, site):
    site.settings_dict |= {"AUTOCOMMIT": False, "OPTIONS": {"pool": {"max_size": 1}}}
    try:
        assert [hit(open_store()) for _ in range(3)] == [1, 2, 3]
    finally:
        site.settings_dict["OPTIONS"] = {}


@on_sqlite
def test_a_command_creates_no_file(open_store, server):
    observer = open_store(observe=True)
    assert (observer.status().problem, list(server.folder.glob("db.ratelimit*"))) == ("", [])
    hit(open_store())
    assert [each.used for batch in observer.scan() for each in batch] == [1]


@on_sqlite
def test_a_database_named_by_uri_shares_the_file(open_store, site):
    hit(open_store())
    site.settings_dict["NAME"] = f"file:{site.settings_dict['NAME']}?mode=rwc"
    assert hit(open_store()) == 2


@on_sqlite
def test_a_folder_that_is_missing_is_an_error(store, site):
    site.settings_dict["NAME"] += "/missing/db"
    assert "unable to open" in store.status().problem
