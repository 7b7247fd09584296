"""This process's store and rules, and the threads that keep them current.

Requests never query the database for rules. They read `current`, which a thread updates.
In a test run there are no threads: only the test's own connection sees what it wrote.
"""

import atexit
import contextlib
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.db import transaction

from .. import conf, signals
from ..core.errors import Invalid
from ..request import proxies
from ..rules import loader
from ..rules.ruleset import RuleSet
from ..stores.base import StoreError, StoreOptions
from ..stores.choice import store_class
from ..stores.failover import Failover
from .metrics import Tally
from .reporting import Reporter

logger = logging.getLogger("ratelimit_window")

TICK = 0.5  # seconds
REREAD_AFTER = 20.0
REREAD_AFTER_FAILURE = 2.0
MAX_WAIT_FOR_RULES = 2.0


class Runtime:
    def __init__(self) -> None:
        self.conf = conf.get()
        self.store = open_store()
        self.tally = Tally()
        self.ruleset = compile_rules(*_shared.rows)
        self.stopped = False
        self.threaded = False
        self.reporter = Reporter()
        self._rows = _shared.rows
        self._version = -1
        self._read_at = 0.0
        self._failing = False
        self._wake = threading.Event()
        self._caught_up = threading.Event()

    def flush(self) -> None:
        with contextlib.suppress(StoreError):
            self.tally.flush(self.store)
            self.store.flush()

    def catch_up(self) -> None:
        """Have the latest rules, or the last good ones if they cannot be read in time."""
        if not conf.testing() and not self.threaded:
            self._start_threads()
        if not loader.available():
            return
        if self.threaded and not loader.in_memory():
            self._wake.set()
            self._caught_up.wait(MAX_WAIT_FOR_RULES)
        elif _shared.stale():
            self._read(loader.read)

    def expect_change(self) -> None:
        self._caught_up.clear()

    def _start_threads(self) -> None:
        with _shared.mutex:
            started, self.threaded = self.threaded, True
        if not started:
            self.store.open_local()
            # Two, so that a database that hangs does not hold up the totals.
            for work in self._flush_totals, self._follow_rules:
                threading.Thread(
                    target=self._repeat, args=[work], name="ratelimit", daemon=True
                ).start()

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self.stopped:
            try:
                work()
            except Exception:  # nothing else would restart this thread
                logger.exception("A background task failed.")
                time.sleep(REREAD_AFTER)

    def _flush_totals(self) -> None:
        time.sleep(TICK)
        if not self.stopped:
            self.flush()

    def _follow_rules(self) -> None:
        self._wake.clear()
        if loader.available() and not loader.in_memory():
            # A request may be waiting for the first rules; it should not wait for the store too.
            version = loader.version(self.store) if self._caught_up.is_set() else self._version
            overdue = time.monotonic() >= self._read_at
            if overdue or version != self._version or _shared.changed:
                self._version = version
                with _shared.reading_aside:
                    self._read(loader.read_aside)
            if not _shared.changed:
                self._caught_up.set()
        self._wake.wait(TICK)

    def _read(self, read: Callable[[], loader.Rows]) -> None:
        _shared.reading()
        try:
            rows = read()
        except Exception as error:  # no table yet, no server, or a test that forbids queries
            self._read_at = time.monotonic() + REREAD_AFTER_FAILURE
            if not self._failing and not conf.testing():
                logger.warning("Rules cannot be read, so the last good ones stay: %r", error)
            self._failing = True
            if conf.testing():
                _shared.rows = rows = [], []
            else:
                return
        else:
            self._read_at, self._failing = time.monotonic() + REREAD_AFTER, False
        if rows != self._rows:
            ruleset = compile_rules(*rows)
            for problem in set(ruleset.problems) - set(self.ruleset.problems):
                logger.error("%s", problem)
            self.ruleset, self._rows = ruleset, rows
        _shared.rows = rows


class _Shared:
    """What outlasts a change of settings."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.reading_aside = threading.Lock()
        self.runtime: Runtime | None = None
        self.observer: Failover | None = None
        self.rows: loader.Rows = [], []
        self.changed = False  # in this process, since the last read
        self.uncommitted: list[Callable[[], bool]] = []  # a test's changes
        self.namespace = secrets.token_hex(4)

    def stale(self) -> bool:
        # A rollback that undoes any of a test's changes undoes the last one too.
        return self.changed or bool(self.uncommitted and not self.uncommitted[-1]())

    def reading(self) -> None:
        self.changed = False
        while self.uncommitted and not self.uncommitted[-1]():
            self.uncommitted.pop()


_shared = _Shared()

# The testing module puts its own here.
compile_rules: Callable[..., RuleSet] = RuleSet

# Ready for use as it is, or None: write `runtime.current or runtime.get()`.
current: Runtime | None = None


def get() -> Runtime:
    global current
    with _shared.mutex:
        runtime = _shared.runtime = _shared.runtime or Runtime()
    runtime.catch_up()
    if runtime is _shared.runtime and not _shared.uncommitted:
        current = runtime
    return runtime


async def aget() -> Runtime:
    if _shared.runtime and _shared.uncommitted and not _shared.stale():
        return _shared.runtime
    return await sync_to_async(get)()


def open_store(observe: bool = False) -> Failover:
    settings = conf.get()
    options = StoreOptions(
        cache=settings.cache,
        timeout=settings.timeout,
        namespace=f"-test-{_shared.namespace}" if conf.testing() else "",
        project=conf.project(),
        directory=settings.local_dir,
        counters=settings.local_counters,
        observe=observe,
    )
    try:
        primary = store_class(settings.store, settings.cache)(options)
    except Invalid as error:
        raise ImproperlyConfigured(f"{conf.SETTING}: {error}") from None
    return Failover(primary, settings.on_store_error, _report)


def store() -> Failover:
    """For looking at counters: this process's own store, or else the running server's."""
    if runtime := get() if conf.testing() else _shared.runtime:
        runtime.flush()
        return runtime.store
    _shared.observer = _shared.observer or open_store(observe=True)
    return _shared.observer


def rules_changed(alias: str) -> None:
    """A rule or an override was written on this database connection."""
    committed = partial(_committed)  # a new object, which `until_rollback` can tell apart
    transaction.on_commit(committed, using=alias, robust=True)
    if conf.testing() and transaction.get_connection(alias).in_atomic_block:
        _shared.uncommitted.append(loader.until_rollback(alias, committed))
        _outdate()


def recompile() -> None:
    if _shared.runtime:
        _shared.runtime.ruleset = compile_rules(*_shared.rows)


def tables_changed() -> None:
    """After `migrate` or `flush`. A test run reads now, so that no test counts the queries."""
    if conf.testing():
        with contextlib.suppress(Exception):  # migrated backwards, or another database
            _shared.rows = loader.read()
        stop()


def stop(new_counters: bool = False) -> None:
    """The next request starts afresh; in a test run, with `new_counters`, from zero."""
    global current
    with _shared.mutex:
        runtime, _shared.runtime, current = _shared.runtime, None, None
        _shared.observer = None
        if new_counters:
            _shared.namespace = secrets.token_hex(4)
    if runtime:
        runtime.stopped = True
        # Outside a test run, requests may still be using its files and sockets.
        (runtime.store.close if conf.testing() else runtime.store.stop)()


def _outdate() -> None:
    global current
    _shared.changed = True
    if _shared.runtime:
        _shared.runtime.expect_change()
    current = None


def _committed() -> None:
    _outdate()
    if not conf.testing():
        loader.announce(store())


def _report(problem: str) -> None:
    if problem:
        logger.error("The counter store is down. %s", problem)
    else:
        logger.warning("The counter store is back.")
    signals.store_changed.send_robust(None, healthy=not problem, problem=problem)


def _setting_changed(setting: str, **kwargs: Any) -> None:
    if setting in (conf.SETTING, "CACHES", "SECRET_KEY"):
        conf.forget()
        proxies.forget()
        stop()


def _forking() -> None:
    # A child forked in the middle of a query could inherit a lock inside the database driver.
    if _shared.reading_aside.acquire(timeout=MAX_WAIT_FOR_RULES):
        _shared.reading_aside.release()


def _forked() -> None:
    # Threads that no longer exist may hold the old ones.
    _shared.mutex, _shared.reading_aside = threading.RLock(), threading.Lock()
    for inherited in _shared.runtime and _shared.runtime.store, _shared.observer:
        if inherited:
            inherited.close()
    stop(new_counters=True)


def _exiting() -> None:
    if _shared.runtime and _shared.runtime.threaded:
        _shared.runtime.flush()


setting_changed.connect(_setting_changed)
atexit.register(_exiting)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_forking, after_in_child=_forked)
