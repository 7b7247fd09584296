"""The local store: one table for every process of a project on this host."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from threading import get_ident, main_thread
from time import monotonic
from typing import Any, TypeVar

from django.utils.translation import gettext, gettext_noop

from ...core import clock
from ...core.windows import Charge, Refund, Verdict, Window
from ..base import Counter, Status, Store, StoreError, StoreOptions
from . import files, layout
from .mapping import CAN_SHARE, TRY_LOCK, UNLOCK, Busy, Mapping, Retired, flock, pauses, quick_flock
from .table import Table

T = TypeVar("T")

logger = logging.getLogger("ratelimit_window")

_SCAN_BATCH = 1024  # ways copied per hold of the lock


class LocalStore(Store):
    remote = False

    def __init__(self, options: StoreOptions, private: str = "") -> None:
        """`private` is the reason, if any, to keep the table to this process."""
        super().__init__(options)
        if options.namespace:
            private = gettext_noop("this is a test run")
        self._wants_file = not private
        self._private = private
        self._mapping: Mapping | None = None
        self._first: dict[None, Mapping] = {}
        self._inspect_at = 0.0
        self._stuck = False
        self._main_thread = main_thread().ident

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        mapping = self._mapping
        if mapping and len(charges) == 1 and monotonic() < self._inspect_at:
            # The usual case: `Mapping.run` written out, to spare two calls.
            descriptor = mapping.descriptor
            lock = quick_flock if get_ident() == self._main_thread else flock
            try:
                if descriptor < 0:
                    with mapping.mutex:
                        return [mapping.table.hit_one(charges[0], clock.now(), peek)]
                if os.lseek(descriptor, 0, 2) == mapping.size:
                    with mapping.mutex:
                        try:
                            if not lock(descriptor, TRY_LOCK) and mapping.table.memory[0]:
                                return [mapping.table.hit_one(charges[0], clock.now(), peek)]
                        finally:
                            lock(descriptor, UNLOCK)
            except OSError:
                pass
        return self._run(Table.hit, charges, peek)

    async def ahit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        return await self._arun(Table.hit, charges, peek)

    def refund(self, refunds: Sequence[Refund]) -> None:
        self._run(Table.refund, refunds)

    async def arefund(self, refunds: Sequence[Refund]) -> None:
        await self._arun(Table.refund, refunds)

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        self._run(Table.reset, counters)

    def fill(self, window: Window, client: str, wait: int) -> None:
        """Refuse this client for a while, as another store would. Never waits for the lock."""
        try:
            self._open().run(Table.fill, (window, client), wait)
        except (Busy, Retired, StoreError):
            return

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        return self._run(Table.slots, window, client)

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        current = self._run(lambda current, *_: current)
        names = current.names()
        for start in range(0, current.ways, _SCAN_BATCH):
            yield layout.counters(*self._run(Table.copy, start, start + _SCAN_BATCH), names, name)

    def status(self) -> Status:
        try:
            current = self._run(lambda current, *_: current)
        except StoreError as error:
            places = ", ".join(map(str, files.roots(self.options)))
            return Status("local", places, problem=str(error))
        path = self._mapping and self._mapping.path
        unshared = (
            "" if path else gettext("Each process counts on its own: %s") % gettext(self._private)
        )
        return Status(
            "local",
            str(path or gettext("private memory")),
            problem=unshared if self._wants_file and CAN_SHARE else "",
            note=unshared,
            counters=current.live(),
            capacity=current.ways,
            dropped=current.dropped(),
        )

    def close(self) -> None:
        if self._mapping:
            self._mapping.close()
        self._mapping = None
        self._first = {}

    def _run(self, operation: Callable[..., T], first: Any = None, second: Any = None) -> T:
        for pause in self._pauses():
            if done := self._attempt(operation, first, second):
                return done[0]
            if pause:
                time.sleep(pause)
            elif CAN_SHARE:
                os.sched_yield()
        raise AssertionError("_pauses() ends by raising")

    async def _arun(self, operation: Callable[..., T], first: Any = None, second: Any = None) -> T:
        if done := self._attempt(operation, first, second):
            return done[0]
        for pause in self._pauses():
            await asyncio.sleep(pause)
            if done := self._attempt(operation, first, second):
                return done[0]
        raise AssertionError("_pauses() ends by raising")

    def _attempt(self, operation: Callable[..., T], first: Any, second: Any) -> tuple[T] | None:
        mapping = self._open()
        try:
            if monotonic() >= self._inspect_at:
                mapping = self._inspect(mapping)
            result = mapping.run(operation, first, second)
        except Busy:
            return None
        except Retired:
            self._mapping = self._map(resize=False)
            return None
        self._stuck = False
        return (result,)

    def _pauses(self) -> Iterator[float]:
        try:
            # Having waited in vain once, do not make every request wait as long.
            yield from pauses(0.001 if self._stuck else self.options.timeout)
        except StoreError:
            self._stuck = True
            raise

    def _open(self) -> Mapping:
        if self._mapping is None:
            # setdefault is atomic: threads that race here all get the same private table.
            self._mapping = self._first.setdefault(None, self._map(resize=True))
        return self._mapping

    def _inspect(self, mapping: Mapping) -> Mapping:
        """Once a second: is this still the file that the other workers use?"""
        if mapping.path:
            mapping.run(mapping.inspect)
            if not self.options.observe:
                mapping.touch()
        elif self._wants_file and CAN_SHARE:
            mapping = self._mapping = self._map(resize=False)
        self._inspect_at = monotonic() + 1
        return mapping

    def _map(self, resize: bool) -> Mapping:
        if self._wants_file:
            try:
                if not CAN_SHARE:
                    raise OSError(gettext_noop("this platform has no shared file lock"))
                if self.options.observe:
                    return files.find(self.options)
                return files.share(self.options, resize)
            except OSError as error:
                if self.options.observe:
                    raise StoreError(str(error)) from error
                if not self._private:
                    logger.error(
                        "The local store has no file to share (%s). Whenever it is in use, each "
                        "process counts on its own. "
                        'Set RATELIMIT_WINDOW["LOCAL_DIR"] to a writable directory.',
                        error,
                    )
                self._private = str(error)
        if self._mapping and not self._mapping.path:
            return self._mapping
        return Mapping.private(layout.buckets_for(self.options.counters))
