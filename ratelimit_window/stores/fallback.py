"""Counting on this host while the primary store is down.

Its counts are never overwritten, so a client has one quota here however often the primary
comes and goes. That the primary refused a client is noted apart, as a ban on a second counter.
"""

import contextlib
from collections.abc import Iterator, Sequence
from hashlib import blake2b

from ..core.rates import MAX_SECONDS
from ..core.windows import UNAVAILABLE, Charge, Refund, Verdict, Window
from .base import INTERNAL, PROBE, Counter, Store, is_site_wide
from .local import LocalStore
from .refusals import full_for

# A stamp's high bits say which store booked the charge, so that its refund goes there.
ORIGIN = 48

_TENANT = "~"


class Fallback:
    """Asks the local store, then private memory. Both answer at once, so no call needs a thread."""

    def __init__(self, primary: Store, policy: str) -> None:
        self.policy = policy
        self._primary = primary
        self.stores = [LocalStore(primary.options, private="the shared store is down")]
        if not isinstance(primary, LocalStore):
            self.stores.insert(0, LocalStore(primary.options))

    def open(self) -> None:
        """Map the file now, so that no event loop has to."""
        local = self._primary if isinstance(self._primary, LocalStore) else self.stores[0]
        with contextlib.suppress(Exception):  # the first request reports it
            local.hit([PROBE], peek=True)

    def flush(self) -> None:
        """An idle table must not look abandoned, or its folder would go, with the rules in it."""
        self.stores[0].flush()

    def hit(self, charges: Sequence[Charge], peek: bool) -> list[Verdict]:
        verdicts: list[Verdict] = [(0, 0, 0, 0)] * len(charges)
        counted: dict[int, Charge] = {}
        for position, (window, client, cost) in enumerate(charges):
            policy = window.on_store_error or self.policy
            if policy == "deny" and window.enforced:
                verdicts[position], peek = (0, UNAVAILABLE, 0, 0), True
            elif policy == "local":
                counted[position] = window, self._scoped(client), cost
        for position, wait in zip(list(counted), self._noted(list(counted.values())), strict=True):
            if wait > 0:
                window, _, _ = counted.pop(position)
                verdicts[position], peek = (window.quota, wait, wait, 0), peek or window.enforced
        for origin, store in enumerate(self.stores if counted else (), 1):
            with contextlib.suppress(Exception):  # the outage has been reported
                answers = store.hit(list(counted.values()), peek)
                for position, (used, wait, reset, stamp) in zip(counted, answers, strict=True):
                    verdicts[position] = used, wait, reset, stamp and stamp | origin << ORIGIN
                break
        return verdicts

    def book(self, entries: Sequence[Refund]) -> list[int]:
        """A charge that the primary holds cannot be taken out now, and leaves it in time."""
        return [self._book(*entry) for entry in entries]

    def note_refusals(self, charges: Sequence[Charge], verdicts: list[Verdict]) -> None:
        """Whoever the primary has just refused stays refused here for as long."""
        for charge, verdict in zip(charges, verdicts, strict=True):
            window, client, _ = charge
            if (wait := full_for(charge, verdict)) and not client.startswith(INTERNAL):
                note = _note(window, self._scoped(client), wait)
                with contextlib.suppress(Exception):
                    # The first hit fills the counter, and the second starts its ban.
                    if not self.stores[0].hit([(*note, window.quota)])[0][1]:
                        self.stores[0].hit([(*note, 1)])

    def refund(self, refunds: Sequence[Refund]) -> None:
        """Takes all refunds, since one that goes to the primary ends a note too."""
        with contextlib.suppress(Exception):
            charges = [(w, self._scoped(client), cost) for (w, client, cost), _ in refunds]
            for charge, (_, stamp) in zip(charges, refunds, strict=True):
                origin, booked = divmod(stamp, 1 << ORIGIN)
                if origin:
                    self.stores[origin - 1].refund([(charge, booked)])
            in_primary = [c for c, r in zip(charges, refunds, strict=True) if not r[1] >> ORIGIN]
            if any(self._noted(in_primary)):
                self.stores[0].reset([_note(window, client) for window, client, _ in in_primary])

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        scoped = [(window, self._scoped(client)) for window, client in counters]
        with contextlib.suppress(Exception):
            self.stores[0].reset([*scoped, *(_note(*counter) for counter in scoped)])

    def scan(self, name: str | None) -> Iterator[list[Counter]]:
        scope = self._scoped("")
        for batch in self.stores[0].scan(name):
            own = (each for each in batch if each.client.startswith(scope))
            yield [each._replace(client=each.client.removeprefix(scope)) for each in own]

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        return self.stores[0].slots(window, self._scoped(client))

    def _book(self, charge: Charge, stamp: int) -> int:
        window, client, cost = charge
        if (window.on_store_error or self.policy) == "local":
            was_in, booked = divmod(stamp, 1 << ORIGIN)
            for origin, store in enumerate(self.stores, 1):
                with contextlib.suppress(Exception):  # the outage has been reported
                    scoped = window, self._scoped(client), cost
                    [new] = store.book([(scoped, booked if was_in == origin else 0)])
                    return new and new | origin << ORIGIN
        return 0

    def _noted(self, charges: Sequence[Charge]) -> list[int]:
        """For each charge, how much longer the primary would refuse it."""
        if charges and self._primary.remote:
            with contextlib.suppress(Exception):
                notes = [(*_note(window, client), 0) for window, client, _ in charges]
                return [wait for _, wait, _, _ in self.stores[0].hit(notes, peek=True)]
        return [0] * len(charges)

    def _scoped(self, client: str) -> str:
        """The client's name here, where all tenants share one table."""
        try:
            tenant = self._primary.tenant()
        except Exception:  # a KEY_FUNCTION that fails has caused this outage
            return client
        if not tenant or is_site_wide(client):
            return client
        digest = blake2b(tenant.encode(errors="backslashreplace"), digest_size=6).hexdigest()
        return f"{_TENANT}{digest}{_TENANT}{client}"


def _note(window: Window, client: str, ban: int = MAX_SECONDS * 1000) -> tuple[Window, str]:
    """It has the window's quota, so that an override with a higher one lifts the ban."""
    return Window(window.name, window.quota, 1000, ban), f"{INTERNAL}{window.period},{client}"
