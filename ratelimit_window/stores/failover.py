"""Keeps limits in force while a store is down.

The first error opens the breaker. From then on no request waits for the store: they go to
the next one in line, the local store and then private memory, and one thread probes until
the store is back.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from django.utils.translation import gettext

from ..core import clock
from ..core.tasks import uninterrupted
from ..core.windows import UNAVAILABLE, Charge, Refund, Verdict, Window
from .base import INTERNAL, PROBE, Counter, Status, Store, StoreError
from .local import LocalStore
from .refusals import Refusals

PROBE_INTERVAL = 0.5  # seconds

# A stamp's high bits say which store booked the charge, so that its refund goes there.
_ORIGIN = 48


class Failover(Store):
    """Its `hit` and `refund` never raise StoreError."""

    def __init__(self, primary: Store, policy: str, notify: Callable[[str], None]) -> None:
        """`notify` gets the problem when the store goes down, and "" when it is back."""
        super().__init__(primary.options)
        self.primary = primary
        self.outage = ""
        self._policy = policy
        self._notify = notify
        self.remote = primary.remote
        self._spares = [LocalStore(self.options, private="the shared store is down")]
        if not isinstance(primary, LocalStore):
            self._spares.insert(0, LocalStore(self.options))
        self._refusals = Refusals()
        self._mutex = threading.Lock()
        self._closed = False

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        if not self.outage or self.primary.reachable(charges):
            try:
                if not self.remote or peek:
                    return self.primary.hit(charges, peek)
                if self._refusals and (known := self._refusals.recall(charges)):
                    return known
                asked = clock.now()
                return self._learn(charges, asked, self.primary.hit(charges))
            except StoreError as error:
                self._trip(error)
        return self._hit_spare(charges, peek)

    async def ahit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        if not self.outage or self.primary.reachable(charges):
            try:
                if not self.remote or peek:
                    return await self.primary.ahit(charges, peek)
                if self._refusals and (known := self._refusals.recall(charges)):
                    return known
                asked = clock.now()
                return self._learn(charges, asked, await self.primary.ahit(charges))
            except StoreError as error:
                if not self.outage:  # receivers of the signal may use the ORM
                    await asyncio.to_thread(self._trip, error)
        return await uninterrupted(asyncio.to_thread(self._hit_spare, charges, peek))

    def refund(self, refunds: Sequence[Refund]) -> None:
        for store, share in self._by_origin(refunds):
            # A refund that is lost leaves the client with less, never more.
            with contextlib.suppress(StoreError), self._watching(store):
                store.refund(share)

    async def arefund(self, refunds: Sequence[Refund]) -> None:
        for store, share in self._by_origin(refunds):
            try:
                await store.arefund(share)
            except StoreError as error:
                if store is self.primary:
                    await asyncio.to_thread(self._trip, error)

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        self._refusals.clear()
        with contextlib.suppress(StoreError):
            self._spares[0].reset(counters)
        with self._watching(self.primary):
            self.primary.reset(counters)

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        with self._watching(store := self._in_use()):
            yield from store.scan(name)

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        with self._watching(store := self._in_use()):
            return store.slots(window, client)

    def status(self) -> Status:
        status = self.primary.status()
        if status.problem and self.remote:
            self._trip(StoreError(status.problem))
        if not self.outage or (self.options.observe and not self.remote):
            return status
        per_host = gettext("Until it is back, limits are counted per host.")
        per_process = gettext("Until it is back, limits are counted per process.")
        note = {
            "local": per_host if self.remote else per_process,
            "allow": gettext("Until it is back, requests pass uncounted."),
            "deny": gettext("Until it is back, limited requests get 503."),
        }[self._policy]
        return replace(status, problem=status.problem or self.outage, note=note)

    def open_local(self) -> None:
        """Map the file now, so that no event loop has to."""
        local = self.primary if isinstance(self.primary, LocalStore) else self._spares[0]
        with contextlib.suppress(StoreError):
            local.hit([PROBE], peek=True)

    def flush(self) -> None:
        if not self.outage:
            with self._watching(self.primary):
                self.primary.flush()

    def stop(self) -> None:
        """End the probing. Requests that are under way may go on using the store."""
        self._closed = True

    def close(self) -> None:
        self.stop()
        for store in self.primary, *self._spares:
            store.close()

    def _in_use(self) -> Store:
        return self._spares[0] if self.outage and self.remote else self.primary

    def _learn(
        self, charges: Sequence[Charge], asked: int, verdicts: list[Verdict]
    ) -> list[Verdict]:
        """Note who was refused: for the next moment, and for the spare, in case of an outage."""
        for verdict in verdicts:
            if verdict[1]:
                break
        else:
            return verdicts
        self._refusals.remember(charges, verdicts, asked)
        for (window, client, cost), (used, wait, _, _) in zip(charges, verdicts, strict=True):
            banned = used + cost <= window.quota
            if wait > 0 and (used >= window.quota or banned) and not client.startswith(INTERNAL):
                self._spares[0].fill(window, client, wait)
        return verdicts

    def _hit_spare(self, charges: Sequence[Charge], peek: bool) -> list[Verdict]:
        policies = [window.on_store_error or self._policy for window, _, _ in charges]
        verdicts: list[Verdict] = [(0, 0, 0, 0)] * len(charges)
        for position, policy in enumerate(policies):
            if policy == "deny" and charges[position][0].enforced:
                verdicts[position], peek = (0, UNAVAILABLE, 0, 0), True
        counted = [position for position, policy in enumerate(policies) if policy == "local"]
        for origin, spare in enumerate(self._spares if counted else (), 1):
            with contextlib.suppress(StoreError):
                answers = spare.hit([charges[position] for position in counted], peek)
                for position, (used, wait, reset, stamp) in zip(counted, answers, strict=True):
                    verdicts[position] = used, wait, reset, stamp and stamp | origin << _ORIGIN
                break
        return verdicts

    def _by_origin(self, refunds: Sequence[Refund]) -> list[tuple[Store, list[Refund]]]:
        self._refusals.forget(charge for charge, _ in refunds)  # they may have room now
        stores = self.primary, *self._spares
        shares: dict[Store, list[Refund]] = {}
        for charge, stamp in refunds:
            origin, booked = divmod(stamp, 1 << _ORIGIN)
            if origin or not self.outage or self.primary.reachable([charge]):
                shares.setdefault(stores[origin], []).append((charge, booked))
        return list(shares.items())

    @contextlib.contextmanager
    def _watching(self, store: Store) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if store is self.primary:
                self._trip(error)
            raise

    def _trip(self, error: StoreError) -> None:
        with self._mutex:
            if self.outage:
                return
            self.outage = str(error) or "The store failed."
        if not self.options.observe:
            self._notify(self.outage)
        threading.Thread(target=self._probe, name="ratelimit-probe", daemon=True).start()

    def _probe(self) -> None:
        while not self._closed:
            time.sleep(PROBE_INTERVAL)
            with contextlib.suppress(StoreError):
                self.primary.probe()
                self.outage = ""
                if not self.options.observe and not self._closed:
                    self._notify("")
                return
