"""The limiter of a test run: counters of its own, no threads, and rules that follow a rollback.

Only the test's own connection sees what it wrote, so the rules are read there, by the first
request after a change.
"""

import contextlib
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from django.db import connections, transaction

from ..core.rates import Rate
from ..engine import process
from ..engine.process import Limiter, Process
from ..limits.definition import Definition
from ..rules import tables
from ..rules.loader import Loader
from ..rules.ruleset import EVERY_LIMIT, RuleSet, Terms
from ..rules.tables import Rows
from ..stores.failover import Failover

Forced = Mapping[str, tuple[Rate, ...]]  # by limit; no rates turn it off


class TransactionLoader(Loader):
    def __init__(self) -> None:
        self.forced: Forced = {}
        self.rows = [], []
        self._changed = False
        self._uncommitted: list[Callable[[], bool]] = []  # each is false once rolled back

    def catch_up(self) -> bool:
        while self._uncommitted and not self._uncommitted[-1]():
            self._uncommitted.pop()
            self._changed = True
        if self._changed and tables.available():
            self._changed = False
            try:
                rows = tables.read()
            except Exception:  # no table, or a test that forbids queries
                rows = [], []
            self.use(rows)
        return not self._uncommitted

    def expect_change(self) -> None:
        self._changed = True
        process.ready.clear()

    def follow_transaction(self, alias: str) -> None:
        """A rollback drops the callbacks of the writes that it undoes."""
        # A partial is a new object, which tells this write's callback from the others.
        connection, callback = connections[alias], partial(self.expect_change)
        transaction.on_commit(callback, using=alias)
        if connection.in_atomic_block:
            self._uncommitted.append(
                lambda: any(each[1] is callback for each in reversed(connection.run_on_commit))
            )
        self.expect_change()

    def compile(self, rows: Rows) -> RuleSet:
        return _ForcedRuleSet(self.forced, rows) if self.forced else RuleSet(*rows)


class IsolatedProcess(Process):
    def __init__(self) -> None:
        super().__init__()
        self.loader = TransactionLoader()
        self._namespace = secrets.token_hex(4)

    def start(self) -> Limiter:
        self.force(self.loader.forced)  # the settings may have changed
        store = process.open_store(namespace=f"-test-{self._namespace}")
        limiter = Limiter(store, self.loader, lambda places: process.ready.clear())
        limiter.sampler.chance.seed(0)  # the same samples in every run
        return limiter

    def keep_current(self, limiter: Limiter) -> bool:
        """With no thread to do it, each request tends the places, however far the clock moved."""
        limiter.places.tend()
        return self.loader.catch_up() and not limiter.places.held

    def stop(self) -> None:
        limiter = self.limiter
        super().stop()
        if limiter:
            limiter.places.held.clear()
            limiter.store.close()

    def store(self, at_once: bool = False) -> Failover:
        self.get()
        return super().store(at_once)

    def rules_written(self, alias: str) -> None:
        self.loader.follow_transaction(alias)

    def migrated(self) -> None:
        """Read now, so that no test counts the queries."""
        with contextlib.suppress(Exception):  # migrated backwards, or another database
            self.loader.rows = tables.read()
        self.stop()

    def forked(self) -> None:
        super().forked()
        self.reset()

    def reset(self) -> None:
        self._namespace = secrets.token_hex(4)
        self.stop()

    def force(self, forced: Forced) -> None:
        self.loader.forced = forced
        self.loader.ruleset = self.loader.compile(self.loader.rows)


class _Everything(dict[str, Any]):
    def __contains__(self, name: object) -> bool:
        return True


class _ForcedRuleSet(RuleSet):
    def __init__(self, forced: Forced, rows: Rows) -> None:
        super().__init__(*rows)
        self.overrides = _Everything(self.overrides)  # so that requests ask `terms`
        self._forced = forced

    def terms(self, limit: Definition, client: str, request: Any = None, at: int = 0) -> Terms:
        rates, mode = super().terms(limit, client, request, at)
        forced = self._forced.get(limit.name, self._forced.get(EVERY_LIMIT))
        if forced is None:
            return rates, mode
        return forced, mode if forced else "off"


isolated = IsolatedProcess()
