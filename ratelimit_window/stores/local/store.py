"""Opening the table, locking it for each operation, and recovering when its file is lost."""

import asyncio
import contextlib
import errno
import logging
import os
import struct
import time
from collections import abc
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from os import lseek
from pathlib import Path
from time import monotonic
from typing import Any

from django.utils.translation import gettext, gettext_noop

from ...core import clock
from ...core.windows import Charge, Refund, Verdict, Window
from ..base import Counter, Kind, Skimmed, Status, Store, StoreError, StoreOptions
from . import documents, files, layout
from .layout import DROPPED, DROPPED_UNTIL, SIZE, SQUEEZED
from .locks import CAN_SHARE, pauses
from .mapping import Mapping
from .table import Table

logger = logging.getLogger("ratelimit_window")

Operation = Callable[[Table, Any, Any], Any]

_NOT_NOW: Any = object()
_LOG_EVERY = 60  # seconds


class LocalStore(Store):
    remote = False

    def __init__(self, options: StoreOptions, private: str = "") -> None:
        """`private` is the reason, if any, to keep the table to this process."""
        super().__init__(options)
        if options.namespace:
            private = gettext_noop("this is a test run")
        elif not private and not CAN_SHARE:
            private = gettext_noop("this platform has no shared file lock")
        self._wants_file = not private
        self._private = private
        self._mapping: Mapping | None = None
        self._unshared: dict[int, Mapping] = {}  # by process id
        self._inspect_at = self._log_at = 0.0
        self._dropped = 0
        self._stuck = False
        self._documents: dict[str, tuple[int, str]] = {}  # with no file: expiry and text
        self._swept = 0

    def _run(
        self, charges: Any, peek: Any = False, operation: Operation = Table.hit, wait: bool = True
    ) -> Any:
        """Call operation(table, charges, peek) under the lock. Without `wait`, try only once.

        Other operations than a hit pass their own two arguments in those places.
        """
        mapping = self._mapping
        if mapping and monotonic() < self._inspect_at:
            table, lock, error = mapping.table, mapping.lock, errno.EBUSY
            words, size = table.words, table.size
            try:
                # Touching a shortened file is SIGBUS, and an overwritten mutex is no safer.
                whole = not mapping.path or lseek(mapping.descriptor, 0, 2) >= size
                if whole and words[SIZE] == size:
                    error = 0  # so that a signal's exception in the next line still unlocks
                    if error := lock.acquire():
                        error = lock.recover(error)
                    if not error and words[SIZE] == size:
                        return operation(table, charges, peek)
                    if error not in (0, errno.EBUSY):
                        self._give_up(mapping, OSError(error, os.strerror(error)))
            except IndexError as damage:  # a position that no one wrote
                self._give_up(mapping, damage)
            except struct.error as damage:  # a number that does not fit; it may be the caller's
                raise StoreError(f"The local store cannot keep this counter: {damage}") from damage
            except OSError:  # other code has closed the descriptor
                self._mapping = None
            finally:
                if not error:
                    lock.release()
        return self._wait_and_run(charges, peek, operation) if wait else _NOT_NOW

    hit = _run  # a hit is the default operation, which saves every request a call

    async def ahit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        verdicts: list[Verdict] = await self._arun(charges, peek, Table.hit)
        return verdicts

    def refund(self, refunds: Sequence[Refund]) -> None:
        self._run(refunds, None, Table.refund)

    async def arefund(self, refunds: Sequence[Refund]) -> None:
        await self._arun(refunds, None, Table.refund)

    def book(self, entries: Sequence[Refund]) -> list[int]:
        stamps: list[int] = self._run(entries, None, Table.book)
        return stamps

    async def abook(self, entries: Sequence[Refund]) -> list[int]:
        stamps: list[int] = await self._arun(entries, None, Table.book)
        return stamps

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        self._run(counters, None, Table.reset)

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        return list(self._run(window, client, Table.slots))

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        return (counters for counters, _ in self.skim(name, {}, ()))

    def skim(
        self, name: str | None, floors: abc.Mapping[Kind, int], clients: Container[str]
    ) -> Iterator[Skimmed]:
        for records in self._copies():
            yield layout.skim(records, clock.now(), name, floors, clients)

    def status(self) -> Status:
        status = self.health()
        with contextlib.suppress(StoreError):  # `health` has reported it
            live = sum(1 for records in self._copies() for _ in layout.live(records, clock.now()))
            return replace(status, counters=live)
        return status

    def health(self) -> Status:
        try:
            header = self._run(None, None, lambda table, *_: table.words[: layout.LOCK].tolist())
        except StoreError as error:
            places = ", ".join(map(str, files.roots(self.options)))
            return Status("local", places, problem=str(error))
        path = self._mapping and self._mapping.path
        unshared = (
            "" if path else gettext("Each process counts on its own: %s") % gettext(self._private)
        )
        full = gettext(_why_full(header[SQUEEZED])) if header[DROPPED_UNTIL] > clock.now() else ""
        return Status(
            "local",
            str(path or gettext("private memory")),
            problem=full or (unshared if self._wants_file else ""),
            note=unshared,
            capacity=header[SQUEEZED] or self.options.counters,
            dropped=header[DROPPED],
        )

    def save_document(self, name: str, text: str, life: int) -> None:
        with self._folder() as folder:
            if folder:
                documents.save(folder, name, text, life)
            else:
                now = clock.now()
                live = {n: each for n, each in self._documents.items() if each[0] > now}
                self._documents = live | {name: (now + life, text)}

    def load_documents(self, names: Sequence[str]) -> list[str | None]:
        with self._folder() as folder:
            if folder:
                return [documents.load(folder, name) for name in names]
            return [self._documents.get(name, (0, None))[1] for name in names]

    def flush(self) -> None:
        """An idle worker, too, must put back a file that was deleted."""
        if self._mapping:
            with contextlib.suppress(StoreError):  # the next request reports it
                self._try_again(None, None, lambda *_: None)
                self._sweep_documents()

    def close(self) -> None:
        # The file is closed once no thread is using it.
        self._mapping, self._unshared = None, {}

    @contextlib.contextmanager
    def _folder(self) -> Iterator[Path | None]:
        """Where the table is, unless it is private."""
        self._run(None, None, lambda *_: None)
        path = self._mapping and self._mapping.path
        try:
            yield path.parent if path else None
        except OSError as error:
            raise StoreError(str(error)) from error

    def _sweep_documents(self) -> None:
        if abs(clock.now() - self._swept) >= documents.SWEEP_EVERY:
            self._swept = clock.now()
            with self._folder() as folder:
                if folder:
                    documents.sweep(folder)

    def _copies(self) -> Iterator[bytearray]:
        records, start = self._run(layout.RECORDS_AT, None, Table.copy)
        while records:
            yield records
            records, start = self._run(start, None, Table.copy)

    def _wait_and_run(self, first: Any, second: Any, operation: Operation) -> Any:
        waiting = self._pauses()
        while (result := self._try_again(first, second, operation)) is _NOT_NOW:
            if pause := next(waiting):
                time.sleep(pause)
            elif CAN_SHARE:
                os.sched_yield()
        return result

    async def _arun(self, first: Any, second: Any, operation: Operation) -> Any:
        if (result := self._run(first, second, operation, False)) is _NOT_NOW:
            waiting = self._pauses()
            while (result := self._try_again(first, second, operation)) is _NOT_NOW:
                await asyncio.sleep(next(waiting))
        return result

    def _pauses(self) -> Iterator[float]:
        try:
            # Having waited in vain once, do not make every request wait as long.
            yield from pauses(0.001 if self._stuck else self.options.timeout)
        except StoreError:
            self._stuck, self._inspect_at = True, 0
            raise

    def _try_again(self, first: Any, second: Any, operation: Operation) -> Any:
        """Deal with whatever else than the lock can have stopped `_run`, and try once more."""
        mapping = self._mapping
        if not mapping or not mapping.refresh():
            mapping = self._mapping = self._open()
        if monotonic() >= self._inspect_at:
            self._inspect_at = monotonic() + 1
            self._inspect(mapping)
        result = self._run(first, second, operation, False)
        self._stuck = self._stuck and result is _NOT_NOW
        return result

    def _open(self) -> Mapping:
        if self._wants_file:
            try:
                if self.options.observe:
                    return files.find(self.options)
                return files.share(self.options)[0]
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
        # setdefault is atomic: threads that race here all get the same private table.
        return self._unshared.setdefault(os.getpid(), Mapping(self.options))

    def _inspect(self, mapping: Mapping) -> None:
        """Once a second: report dropped counters, and stay with the other workers' file."""
        words = mapping.table.words
        if words[DROPPED] != self._dropped and monotonic() >= self._log_at:
            self._dropped, self._log_at = words[DROPPED], monotonic() + _LOG_EVERY
            if words[DROPPED_UNTIL] > clock.now():
                logger.error("%s Dropped so far: %d.", _why_full(words[SQUEEZED]), self._dropped)
        if not self._wants_file:
            return
        if self.options.observe:
            self._mapping = mapping if mapping.is_at_its_path() else None
        elif mapping.is_at_its_path():
            with contextlib.suppress(OSError):
                os.utime(mapping.descriptor)
        elif self._run(mapping, None, self._move, False) is True:
            for counter in mapping.saved():
                self._run(counter, None, Table.merge)

    def _move(self, table: Table, lost: Mapping, _: None) -> bool:
        """Leave a deleted or private table for a file. True if its counters are yet to follow."""
        if table is not lost.table:  # another thread has done it
            return False
        try:
            self._mapping, copied = files.share(self.options, lost)
        except OSError:
            return False  # carry on as we are, and try again in a second
        lost.retire()
        self._unshared = {}
        return not copied

    def _give_up(self, mapping: Mapping, damage: Exception) -> None:
        mapping.retire()
        self._unshared = {}
        logger.error("The local store's table is damaged (%r). Counting starts again.", damage)


def _why_full(squeezed: int) -> str:
    if squeezed:
        return gettext_noop(
            "The local store has no room to grow, and has dropped live counters. "
            'Set RATELIMIT_WINDOW["LOCAL_DIR"] to a directory with more room.'
        )
    return gettext_noop(
        "The local store is full, and has dropped live counters. "
        'Raise RATELIMIT_WINDOW["LOCAL_COUNTERS"].'
    )
