"""How a worker gets its rules. Each test plays the background thread itself."""

import threading
from datetime import UTC, datetime

import pytest
from django.core.cache import cache
from django.db import OperationalError

from ratelimit_window.engine import process
from ratelimit_window.models import Override, Rule
from ratelimit_window.rules import loader, tables
from ratelimit_window.rules.loader import BackgroundLoader
from ratelimit_window.stores import StoreError

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _one_host(configure, tmp_path, monkeypatch):
    configure(LOCAL_DIR=tmp_path)
    monkeypatch.setattr(tables, "in_memory", lambda: False)
    monkeypatch.setattr(tables, "read_in_background", tables.read)
    monkeypatch.setattr(loader, "MAX_WAIT_FOR_RULES", 0.01)


def worker(refreshes=3):
    started = BackgroundLoader(([], []), process.get().store)
    for _ in range(refreshes):
        started.refresh()
    return started


def block(name):
    Rule.objects.create(name=name, action="block", expires=datetime(2999, 1, 1, tzinfo=UTC))
    loader.announce(process.store())


def failing(error):
    def fail(*args, **kwargs):
        raise error

    return fail


@pytest.mark.parametrize("flush", ["before", "after"])
def test_an_edit_next_to_a_flush_reaches_another_host(settings, redis_server, monkeypatch, flush):
    settings.CACHES = {"default": redis_server.cache()}
    monkeypatch.setattr(loader.Snapshot, "touched_at", lambda self: 0)
    running = worker()
    for name in "a", "b", "c":
        if flush == "before":
            cache.clear()
        block(name)
        if flush == "after":
            cache.clear()
        running.refresh()
        assert name in running.ruleset.rules


def test_an_edit_reaches_this_host_when_the_store_has_no_room(monkeypatch):
    monkeypatch.setattr(process.get().store.primary, "hit", failing(StoreError("full")))
    running = worker()
    block("a")
    running.refresh()
    assert "a" in running.ruleset.rules


def test_the_tables_are_not_read_while_nothing_changes(django_assert_num_queries):
    block("a")
    workers = worker(), worker()
    with django_assert_num_queries(0):
        for each in workers * 3:
            each.refresh()


def test_a_new_worker_with_no_connection_gets_the_last_good_rules(monkeypatch):
    block("a")
    Override.objects.create(limit="a", mode="watch")
    before = worker().rows
    monkeypatch.setattr(tables, "read_in_background", failing(OperationalError("too many")))
    new = worker(1)
    assert (new.rows, list(new.ruleset.rules)) == (before, ["a"])


def test_a_new_worker_whose_database_hangs_gets_the_last_good_rules():
    block("a")
    worker()
    new = worker(0)
    new.catch_up()
    assert "a" in new.ruleset.rules


@pytest.mark.parametrize("content", [b"", b"\xff", b"[1]", b"[[1], 2]", b'[[{"name": 1}], []]'])
def test_a_damaged_copy_is_ignored_and_replaced(tmp_path, content):
    block("a")
    worker()
    [copy] = tmp_path.glob("*/rules-*")
    copy.write_bytes(content)
    snapshot = loader.Snapshot(process.store().options)
    assert snapshot.load() is None
    assert worker().rows == snapshot.load()


def test_the_copy_of_another_database_is_not_used(monkeypatch):
    block("a")
    worker()
    monkeypatch.setattr(tables, "location", lambda: ["elsewhere"])
    assert loader.Snapshot(process.store().options).load() is None


@pytest.mark.parametrize("slow", ["reading", "compiling"])
def test_the_first_request_waits_for_rules_that_are_slow(monkeypatch, slow):
    block("a")
    rows, new, began, late = tables.read(), worker(0), threading.Event(), threading.Event()
    fall_back, compile_now = new._fall_back, new.compile

    def slowly(result):
        began.set()
        late.wait(10)
        return result

    monkeypatch.setattr(new, "_fall_back", lambda: late.set() or fall_back())
    if slow == "reading":
        monkeypatch.setattr(tables, "read_in_background", lambda: slowly(rows))
    else:
        monkeypatch.setattr(tables, "read_in_background", lambda: rows)
        monkeypatch.setattr(new, "compile", lambda rows: compile_now(slowly(rows)))
    thread = threading.Thread(target=new.refresh)
    thread.start()
    began.wait(10)
    new.catch_up()
    assert "a" in new.ruleset.rules
    thread.join()
