"""This process's limiter, and its life: starting, new settings, forking and exiting."""

import atexit
import contextlib
import logging
import mmap
import os
import sys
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
from ..request import mismatches, observations
from ..rules import loader, tables
from ..rules.loader import BackgroundLoader, Loader
from ..stores.base import StoreError, StoreOptions
from ..stores.choice import store_class
from ..stores.failover import Failover
from ..validation import reraise
from . import places, settling
from .metrics import Totals
from .reporting import Reporter
from .sampling import Sampler
from .traffic import Publisher

logger = logging.getLogger("ratelimit_window")


class Limiter:
    """All that a request needs: the settings, the store, the rules, and where to report."""

    def __init__(
        self, store: Failover, loader: Loader, tend_soon: Callable[[places.Places], None]
    ) -> None:
        self.conf = conf.get()
        self.store = store
        self.loader = loader
        self.totals = Totals()
        self.sampler = Sampler(self.conf.traffic)
        self.new_ledger = settling.ledgers_for(store.primary)
        self.places = places.Places(store, tend_soon)
        observations.pending.clear()  # a parent's, or made under other settings
        self.floods: dict[tuple[str | Charge, ...], list[int]] = {}  # see floods.py
        self.stopped = False
        self._reporter = Reporter()
        self._publisher = Publisher(self.sampler, store)
        self._flushing = threading.Lock()

    def report(self, results: Sequence[Result], passed: bool = True) -> bool:
        """Add to the totals and the log. Says whether a limit refused."""
        refused = False
        for (window, client, _), (_, wait, _, _) in results:
            if wait:
                self._reporter.log(window, client)
                refused = refused or window.enforced
        self.totals.count(results, passed and not refused)
        return refused

    def flush(self, at_once: bool = False) -> None:
        """The lock also makes an exiting process wait for totals that are on their way."""
        with self._flushing:
            mismatches.review()
            try:
                with self.store.bookkeeping() as primary:
                    self.totals.flush(primary)
                    self.totals.flush_gaps(primary)
                    self.totals.flush_observations(primary)
            except StoreError:
                self.totals.note_gap()
            with contextlib.suppress(StoreError):
                self.store.flush()
            self._publisher.publish(at_once)


class Process:
    """Makes the limiter when it is first needed, with two threads that keep it current."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.mutex = threading.RLock()
        self.limiter: Limiter | None = None
        self._observer: Failover | None = None
        self._rows: tables.Rows = [], []
        self._threads_serve: Limiter | None = None

    def get(self) -> Limiter:
        with self.mutex:
            limiter = self.limiter = self.limiter or self.start()
        if self.keep_current(limiter) and limiter is self.limiter:
            mark[0], ready[1] = 1, limiter
        return limiter

    def start(self) -> Limiter:
        store = open_store()
        store.fallback.open()
        _flush_at_exit()
        return Limiter(store, BackgroundLoader(self._rows, store), places.Places.tend_in_thread)

    def keep_current(self, limiter: Limiter) -> bool:
        """Returns False if the next request must call this again."""
        if _in_uwsgi_master():
            limiter.flush()
            limiter.loader.refresh()
            return False
        with self.mutex:
            if limiter is self.limiter and limiter is not self._threads_serve:
                self._threads_serve = limiter
                # Two threads, so that a database that hangs does not hold up the totals.
                _repeat(limiter, limiter.flush, pause=loader.TICK)
                _repeat(limiter, limiter.loader.follow)
        return limiter.loader.catch_up()

    def stop(self) -> None:
        """The next request starts afresh. Those under way may go on using the old store."""
        with self.mutex:
            limiter, self.limiter, self._observer = self.limiter, None, None
            ready.clear()
        if limiter:
            limiter.stopped, self._rows = True, limiter.loader.rows
            limiter.store.stop()

    def store(self, at_once: bool = False) -> Failover:
        """`at_once` also writes the traffic that this process has seen."""
        if limiter := self.limiter:
            limiter.flush(at_once)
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

# The limiter, while it can be used as it is. The request path looks here itself, to save a call.
# A server may fork without telling Python. Linux then zeroes the mark, which is quicker to read
# than a pid.
ready: dict[int, Limiter] = {}
mark = mmap.mmap(-1, 1, access=mmap.ACCESS_COPY)
if sys.platform == "linux":
    with contextlib.suppress(OSError):
        mark.madvise(18)  # MADV_WIPEONFORK

_fork_locks: dict[int, threading.Lock] = {}  # by process id, so that none is inherited


def this() -> Process:
    """A test run has a process object of its own, which shares nothing with a server."""
    process: Process = _own
    if conf.testing():
        process = import_module("ratelimit_window.testing.process").isolated
    if process.pid != (pid := os.getpid()):
        with _fork_locks.setdefault(pid, threading.Lock()):
            if process.pid != pid:
                process.forked()
                process.pid = pid
    return process


def get() -> Limiter:
    return ready.get(mark[0]) or this().get()


async def aget() -> Limiter:
    return ready.get(mark[0]) or await sync_to_async(get)()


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
        former_project=conf.former_project(),
        directory=settings.local_dir,
        counters=settings.local_counters,
        observe=observe,
    )
    with reraise(ImproperlyConfigured, f"{conf.SETTING}: "):
        primary = store_class(settings.store, settings.cache)(options)
    return Failover(primary, settings.on_store_error, _report_outage)


def _repeat(limiter: Limiter, work: Callable[[], None], pause: float = 0) -> None:
    def run() -> None:
        while True:
            time.sleep(pause)
            if limiter.stopped:
                return
            try:
                work()
            except Exception:  # nothing else would restart this thread
                logger.exception("A background task failed.")
                time.sleep(loader.REREAD_AFTER)

    threading.Thread(target=run, name="ratelimit", daemon=True).start()


def _in_uwsgi_master() -> bool:
    """uWSGI forks without telling Python, so a worker would inherit any lock that a thread held.

    Its mules and spoolers look the same, and also do without threads.
    """
    worker_id = getattr(sys.modules.get("uwsgi"), "worker_id", None)
    return bool(worker_id and worker_id() == 0)


def _report_outage(problem: str) -> None:
    if problem:
        logger.error("The counter store is down. %s", problem)
    else:
        logger.warning("The counter store is back.")
    signals.store_changed.send_robust(None, healthy=not problem, problem=problem)


def _setting_changed(setting: str, **kwargs: Any) -> None:
    if setting in (conf.SETTING, "CACHES", "SECRET_KEY"):
        conf.forget()
        mismatches.forget()
        this().stop()


def _running() -> Limiter | None:
    """Not a parent's limiter, whose totals are the parent's to write."""
    return _own.limiter if _own.pid == os.getpid() else None


def _before_fork() -> None:
    if limiter := _running():
        limiter.loader.finish_reading()


def _at_exit(**kwargs: Any) -> None:
    if limiter := _running():
        limiter.flush(at_once=True)


def _flush_at_exit() -> None:
    """The children of Celery and of multiprocessing exit without running atexit."""
    if celery := sys.modules.get("celery.signals"):
        celery.worker_process_shutdown.connect(_at_exit)
    if multiprocessing := sys.modules.get("multiprocessing.util"):
        multiprocessing.Finalize(None, _at_exit, exitpriority=0)


setting_changed.connect(_setting_changed)
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    # `this` would notice the fork later, but an idle child should not keep its parent's sockets.
    os.register_at_fork(before=_before_fork, after_in_child=this)
