"""This process's limiter, and its life: starting, new settings, forking and exiting."""

import atexit
import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.db import transaction

from .. import conf, signals
from ..core.windows import Charge, Result
from ..request import proxies
from ..rules import loader, tables
from ..rules.loader import BackgroundLoader, Loader
from ..stores.base import StoreError, StoreOptions
from ..stores.choice import store_class
from ..stores.failover import Failover
from ..validation import reraise
from .metrics import Totals
from .reporting import Reporter

logger = logging.getLogger("ratelimit_window")


class Limiter:
    """All that a request needs: the settings, the store, the rules, and where to report."""

    def __init__(self, store: Failover, loader: Loader) -> None:
        self.conf = conf.get()
        self.store = store
        self.loader = loader
        self.totals = Totals()
        self.floods: dict[tuple[Charge, ...], list[int]] = {}  # see floods.py
        self.stopped = False
        self._reporter = Reporter()

    def report(self, results: Sequence[Result], passed: bool = True) -> bool:
        """Add to the totals and the log. Says whether a limit refused."""
        refused = False
        for (window, client, _), (_, wait, _, _) in results:
            if wait:
                self._reporter.log(window, client)
                refused = refused or window.enforced
        self.totals.count(results, passed and not refused)
        return refused

    def flush(self) -> None:
        with contextlib.suppress(StoreError):
            self.totals.flush(self.store)
            self.store.flush()


class Process:
    """Makes the limiter when it is first needed, with two threads that keep it current."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.limiter: Limiter | None = None
        self._observer: Failover | None = None
        self._rows: tables.Rows = [], []

    def get(self) -> Limiter:
        with self.mutex:
            limiter = self.limiter = self.limiter or self.start()
        if limiter.loader.catch_up() and limiter is self.limiter:
            ready[os.getpid()] = limiter
        return limiter

    def start(self) -> Limiter:
        store = open_store()
        rules = BackgroundLoader(self._rows, store)
        limiter = Limiter(store, rules)
        store.open_local()

        def flush() -> None:
            time.sleep(loader.TICK)
            if not limiter.stopped:
                limiter.flush()

        # Two threads, so that a database that hangs does not hold up the totals.
        for work in flush, rules.follow:
            thread = threading.Thread(target=_repeat, args=[limiter, work], name="ratelimit")
            thread.daemon = True
            thread.start()
        return limiter

    def stop(self) -> None:
        """The next request starts afresh. Those under way may go on using the old store."""
        with self.mutex:
            limiter, self.limiter, self._observer = self.limiter, None, None
            ready.clear()
        if limiter:
            limiter.stopped, self._rows = True, limiter.loader.rows
            limiter.store.stop()

    def store(self) -> Failover:
        if limiter := self.limiter:
            limiter.flush()
            return limiter.store
        self._observer = self._observer or open_store(observe=True)
        return self._observer

    def rules_written(self, alias: str) -> None:
        transaction.on_commit(self._rules_committed, using=alias, robust=True)

    def migrated(self) -> None:
        """The thread that follows the rules will find the new tables."""

    def forked(self) -> None:
        self.mutex = threading.RLock()  # a thread that no longer exists may hold the old one
        for inherited in self.limiter and self.limiter.store, self._observer:
            if inherited:
                inherited.close()
        self.stop()

    def _rules_committed(self) -> None:
        if limiter := self.limiter:
            limiter.loader.expect_change()
        ready.clear()
        loader.announce(self.store())


_own = Process()

# The limiter, while it can be used as it is: write `ready.get(getpid()) or get()`. It is filed
# under the process id because a server may fork without telling Python.
ready: dict[int, Limiter] = {}


def this() -> Process:
    """A test run has a process object of its own, which shares nothing with a server."""
    if conf.testing():
        return import_module("ratelimit_window.testing.process").isolated  # type: ignore[no-any-return]
    return _own


def get() -> Limiter:
    return this().get()


async def aget() -> Limiter:
    return await sync_to_async(get)()


def store() -> Failover:
    """For looking at counters: this process's own store, or else the running server's."""
    return this().store()


def open_store(observe: bool = False, namespace: str = "") -> Failover:
    settings = conf.get()
    options = StoreOptions(
        cache=settings.cache,
        timeout=settings.timeout,
        namespace=namespace,
        project=conf.project(),
        directory=settings.local_dir,
        counters=settings.local_counters,
        observe=observe,
    )
    with reraise(ImproperlyConfigured, f"{conf.SETTING}: "):
        primary = store_class(settings.store, settings.cache)(options)
    return Failover(primary, settings.on_store_error, _report_outage)


def _repeat(limiter: Limiter, work: Callable[[], None]) -> None:
    while not limiter.stopped:
        try:
            work()
        except Exception:  # nothing else would restart this thread
            logger.exception("A background task failed.")
            time.sleep(loader.REREAD_AFTER)


def _report_outage(problem: str) -> None:
    if problem:
        logger.error("The counter store is down. %s", problem)
    else:
        logger.warning("The counter store is back.")
    signals.store_changed.send_robust(None, healthy=not problem, problem=problem)


def _setting_changed(setting: str, **kwargs: Any) -> None:
    if setting in (conf.SETTING, "CACHES", "SECRET_KEY"):
        conf.forget()
        proxies.forget()
        this().stop()


def _before_fork() -> None:
    if _own.limiter:
        _own.limiter.loader.finish_reading()


def _at_exit() -> None:
    if _own.limiter:
        _own.limiter.flush()


setting_changed.connect(_setting_changed)
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=lambda: this().forked())
