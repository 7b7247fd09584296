"""Keeps limits in force while a store is down.

The first request that the store fails opens the breaker. From then on no request waits for it:
they go to the fallback, and one thread probes until the store is back. Only a request opens
the breaker, since a store that refuses a scan or the totals may still count well.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace

from django.utils.translation import gettext

from ..core import clock
from ..core.windows import Charge, Refund, Verdict, Window
from .base import Counter, Kind, Skimmed, Status, Store, StoreError
from .fallback import ORIGIN, Fallback
from .refusals import Refusals

logger = logging.getLogger("ratelimit_window")

PROBE_INTERVAL = 0.5  # seconds


class Failover(Store):
    """Its `hit`, `refund` and `book` never raise, and the rest raise only StoreError."""

    def __init__(self, primary: Store, policy: str, notify: Callable[[str], None]) -> None:
        """`notify` gets the problem when the store goes down, and "" when it is back."""
        super().__init__(primary.options)
        self.primary = primary
        self.remote = primary.remote
        self.fallback = Fallback(primary, policy)
        self.outage = ""
        self._notify = notify
        self._refusals = Refusals()
        self._mutex = threading.Lock()
        self._closed = False

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        try:
            if not self.outage or self.primary.reachable(charges):
                if not self.remote or peek:
                    return self.primary.hit(charges, peek)
                refusals = self._refusals
                if refusals.answers and (known := refusals.recall(self.primary.tenant(), charges)):
                    return known
                return self._learn(charges, clock.now(), self.primary.hit(charges))
        except Exception as error:
            self._trip(error)
        return self.fallback.hit(charges, peek)

    async def ahit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        try:
            if not self.outage or self.primary.reachable(charges):
                if not self.remote or peek:
                    return await self.primary.ahit(charges, peek)
                refusals = self._refusals
                if refusals.answers and (known := refusals.recall(self.primary.tenant(), charges)):
                    return known
                return self._learn(charges, clock.now(), await self.primary.ahit(charges))
        except Exception as error:
            self._trip(error, on_event_loop=True)
        return self.fallback.hit(charges, peek)

    def refund(self, refunds: Sequence[Refund]) -> None:
        try:
            if share := self._refund_here(refunds):
                self.primary.refund(share)
        except Exception as error:  # a lost refund leaves the client with less, never more
            self._trip(error)

    async def arefund(self, refunds: Sequence[Refund]) -> None:
        try:
            if share := self._refund_here(refunds):
                await self.primary.arefund(share)
        except Exception as error:
            self._trip(error, on_event_loop=True)

    def book(self, entries: Sequence[Refund]) -> list[int]:
        try:
            if not self.outage or self.primary.reachable([charge for charge, _ in entries]):
                return self.primary.book(self._leave_fallback(entries))
        except Exception as error:
            self._trip(error)
        return self.fallback.book(entries)

    async def abook(self, entries: Sequence[Refund]) -> list[int]:
        try:
            if not self.outage or self.primary.reachable([charge for charge, _ in entries]):
                return await self.primary.abook(self._leave_fallback(entries))
        except Exception as error:
            self._trip(error, on_event_loop=True)
        return self.fallback.book(entries)

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        self._refusals.clear()
        self.fallback.reset(counters)
        with store_errors():
            self.primary.reset(counters)

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        with store_errors():
            yield from self._in_use().scan(name)

    def skim(
        self, name: str | None, floors: Mapping[Kind, int], clients: Container[str]
    ) -> Iterator[Skimmed]:
        if self._in_use() is self.primary:
            with store_errors():
                yield from self.primary.skim(name, floors, clients)
        else:
            yield from super().skim(name, floors, clients)

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        with store_errors():
            return self._in_use().slots(window, client)

    def status(self) -> Status:
        return self._with_outage(self.primary.status)

    def health(self) -> Status:
        return self._with_outage(self.primary.health)

    def _with_outage(self, ask: Callable[[], Status]) -> Status:
        try:
            status = ask()
        except Exception as error:
            status = Status(type(self.primary).__name__, "", _describe(error))
        down = self.remote and status.problem
        if down and self.options.observe:  # it serves no requests, and shows what the workers use
            self._trip(StoreError(status.problem))
        if not (down or self.outage) or (self.options.observe and not self.remote):
            return status
        per_host = gettext("Until it is back, limits are counted per host.")
        per_process = gettext("Until it is back, limits are counted per process.")
        note = {
            "local": per_host if self.remote else per_process,
            "allow": gettext("Until it is back, requests pass uncounted."),
            "deny": gettext("Until it is back, limited requests get 503."),
        }[self.fallback.policy]
        return replace(status, problem=status.problem or self.outage, note=note)

    def tenant(self) -> str:
        try:
            return self.primary.tenant()
        except Exception:  # a hit fails in the same way, and reports it
            return ""

    @contextlib.contextmanager
    def bookkeeping(self) -> Iterator[Store]:
        """The primary, for totals and the like. They have no fallback, and open no breaker."""
        if self.outage:
            raise StoreError(self.outage)
        with store_errors():
            yield self.primary

    @contextlib.contextmanager
    def documents(self) -> Iterator[Store]:
        """The primary, for bookkeeping; or this host's store, if the primary keeps no documents."""
        if type(self.primary).save_document is Store.save_document:
            with store_errors():
                yield self.fallback.stores[0]
        else:
            with self.bookkeeping() as primary:
                yield primary

    def flush(self) -> None:
        self.fallback.flush()
        with self.bookkeeping() as primary:
            primary.flush()

    def stop(self) -> None:
        """End the probing. Requests that are under way may go on using the store."""
        self._closed = True

    def close(self) -> None:
        self.stop()
        for store in self.primary, *self.fallback.stores:
            with contextlib.suppress(Exception):  # a forked worker must start regardless
                store.close()

    def _in_use(self) -> Store | Fallback:
        return self.fallback if self.outage and self.remote else self.primary

    def _learn(
        self, charges: Sequence[Charge], asked: int, verdicts: list[Verdict]
    ) -> list[Verdict]:
        """Note who was refused: for the next moment, and in case of an outage."""
        refused = charged = 0
        for _, wait, _, stamp in verdicts:
            refused, charged = refused or wait, charged or stamp
        if charged and self._refusals.answers:
            self._refusals.forget(charges)
        if refused:
            self._refusals.remember(self.primary.tenant(), charges, verdicts, asked)
            self.fallback.note_refusals(charges, verdicts)
        return verdicts

    def _refund_here(self, refunds: Sequence[Refund]) -> Sequence[Refund]:
        """Returns those that are left for the primary."""
        if not self.remote and not self.outage:
            for _, stamp in refunds:
                if stamp >> ORIGIN:
                    break
            else:
                return refunds
        if self._refusals.answers:
            self._refusals.forget(charge for charge, _ in refunds)
        share = [refund for refund in refunds if not refund[1] >> ORIGIN]
        if self.remote or len(share) < len(refunds):
            self.fallback.refund(refunds)
        return [each for each in share if not self.outage or self.primary.reachable([each[0]])]

    def _leave_fallback(self, entries: Sequence[Refund]) -> Sequence[Refund]:
        """The entries for the primary. A charge that was made in an outage is new to it."""
        if self._refusals.answers:  # their waits would now be too short
            self._refusals.forget(charge for charge, _ in entries)
        for _, stamp in entries:
            if stamp >> ORIGIN:
                self.fallback.refund([entry for entry in entries if entry[1] >> ORIGIN])
                return [(charge, 0 if old >> ORIGIN else old) for charge, old in entries]
        return entries

    def _trip(self, error: Exception, on_event_loop: bool = False) -> None:
        with self._mutex:
            if self.outage:
                return
            self.outage = problem = _describe(error)
        if not isinstance(error, StoreError):
            logger.error("%s", problem, exc_info=error)
        if not on_event_loop:
            self._report(problem)

        def watch() -> None:
            if on_event_loop:  # receivers of the signal may use the ORM
                self._report(problem)
            self._probe()

        threading.Thread(target=watch, name="ratelimit-probe", daemon=True).start()

    def _probe(self) -> None:
        while not self._closed:
            time.sleep(PROBE_INTERVAL)
            with contextlib.suppress(Exception):
                self.primary.probe()
                break
        if not self._closed:
            self.outage = ""
            self._report("")

    def _report(self, problem: str) -> None:
        if not self.options.observe:
            self._notify(problem)


@contextlib.contextmanager
def store_errors() -> Iterator[None]:
    """A store should raise only StoreError, but a driver or a KEY_FUNCTION may surprise it."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(_describe(error)) from error


def _describe(error: Exception) -> str:
    if isinstance(error, StoreError):
        return str(error) or "The store failed."
    # Its text is left to the log, since it may hold a password.
    return f"The store raised {type(error).__name__}."
