"""The answer to one request or one `Limit.hit`, over all the limits that it met."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from ..core.tasks import is_cancelling
from ..core.windows import Charge, Result, Verdict, with_ends
from ..stores.base import pinned_tenant
from . import process, settling

if TYPE_CHECKING:
    from .places import Hold


class Decision:
    """True if every limit had room. Limits that only watch play no part in it.

    The figures are those of the deciding limit: the one that frees up last if any was
    exceeded, else the one with least left. They are None if no limit applied.
    """

    __slots__ = ("__weakref__", "_hold", "_ledger", "_results")
    _results: Sequence[Result]
    _ledger: "settling.Ledger | None"  # None if nothing can be settled
    _hold: "Hold | None"  # set only by a `Limit` that has a rate of `N at once`

    @classmethod
    def of(cls, results: Sequence[Result], ledger: "settling.Ledger | None" = None) -> "Decision":
        decision = cls()
        decision._results, decision._ledger = results, ledger
        return decision

    def __bool__(self) -> bool:
        for (window, _, _), (_, wait, _, _) in self._results:
            if wait and not window.watch:
                return False
        return True

    def __repr__(self) -> str:
        outcome = "admitted" if self else "limited"
        return f"<Decision {outcome} {self.name!r}: {self.remaining} of {self.quota} left>"

    @property
    def results(self) -> tuple[Result, ...]:
        ledger = self._ledger
        return tuple(settling.figures(self._results, ledger) if ledger else self._results)

    @property
    def refused(self) -> bool:
        """False too if the only full limits have `block=False`."""
        return any(verdict[1] and charge[0].enforced for charge, verdict in self._results)

    @property
    def name(self) -> str | None:
        result = deciding(self.results)
        return result[0][0].name if result else None

    @property
    def quota(self) -> int | None:
        result = deciding(self.results)
        return result[0][0].quota if result else None

    @property
    def remaining(self) -> int | None:
        result = deciding(self.results)
        return remaining(*result) if result else None

    @property
    def used(self) -> int | None:
        result = deciding(self.results)
        return result[1][0] if result else None

    @property
    def resets_in(self) -> int | None:
        """Seconds until some quota comes back: 0 if none is used."""
        result = deciding(self.results)
        return whole_seconds(result[1][2]) if result else None

    @property
    def retry_after(self) -> int | None:
        """Seconds to wait: 0 if admitted, None if waiting will not help."""
        result = deciding(self.results)
        wait = result[1][1] if result else 0
        return whole_seconds(wait) if wait >= 0 else None

    def settle(self, cost: float, name: str | None = None) -> None:
        """Replace the charge with its real cost, even past the quota.

        `name` says which limit's, and is needed if several apply. Calling again replaces the
        figure. A charge that was never made, or has been given back, stays so.
        """
        own = process.get()
        ledger = self._ledger
        refunds, entries, awaited = settling.plan(
            self._results, ledger, cost, name, own.loader.ruleset
        )
        pin = type(ledger) is settling.TenantLedger and pinned_tenant.set(ledger.tenant)
        try:
            if entries:
                refunds += settling.confirm(entries, awaited, own.store.book(entries))
            if refunds:
                own.store.refund(refunds)
        finally:
            if pin:
                pinned_tenant.reset(pin)

    async def asettle(self, cost: float, name: str | None = None) -> None:
        own = await process.aget()
        ledger = self._ledger
        refunds, entries, awaited = settling.plan(
            self._results, ledger, cost, name, own.loader.ruleset
        )
        pin = type(ledger) is settling.TenantLedger and pinned_tenant.set(ledger.tenant)
        try:
            if entries:
                refunds += settling.confirm(entries, awaited, await own.store.abook(entries))
            if refunds:
                await own.store.arefund(refunds)
        finally:
            if pin:
                pinned_tenant.reset(pin)
        if is_cancelling():
            await asyncio.sleep(0)

    def __enter__(self) -> Self:
        """The block runs even if the hit was refused. Its end frees the places that were taken."""
        return self

    def __exit__(self, *error: object) -> None:
        if hold := getattr(self, "_hold", None):
            hold.free()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if hold := getattr(self, "_hold", None):
            await hold.afree()
            if is_cancelling():
                await asyncio.sleep(0)


def decide(
    charges: Sequence[Charge], verdicts: Sequence[Verdict], ledger: "settling.Ledger | None" = None
) -> Decision:
    results = [*zip(charges, verdicts)]  # noqa: B905 - `strict` is slow
    for window, _, _ in charges:
        if window.timed:
            return Decision.of(with_ends(results), ledger)
    return Decision.of(results, ledger)


def deciding(results: Sequence[Result], for_headers: bool = False) -> Result | None:
    """What stops the request comes first, then the longest wait, then the least left.

    Headers leave out the limits that are not advertised, and go by the share of the quota used.
    """
    if len(results) == 1 and results[0][0][0].advertised:
        return results[0]
    found = None
    most: tuple[float, ...] = ()
    urgency: tuple[float, ...]
    for result in results:
        (window, _, _), (used, wait, reset, _) = result
        if window.advertised or not (for_headers or window.watch):
            if wait:
                urgency = 1 + window.enforced, window.forbids, wait < 0, abs(wait)
            else:
                share = used / (window.quota or 1) if for_headers else 0
                urgency = 0, share, used - window.quota, reset
            if urgency > most:
                found, most = result, urgency
    return found


def merge(earlier: Sequence[Result], later: list[Result], nested: bool = True) -> list[Result]:
    """The latest result of each window that a request has met.

    From a layer that is over and was inside no other, only a full limit with `block=False`
    still matters: the view has yet to act on it.
    """
    if not nested:
        earlier = [each for each in earlier if each[1][1] and not each[0][0].enforced]
    if not earlier:
        return later
    merged = {each[0][0]: each for each in earlier}
    for result in later:
        (window, client, cost), verdict = result
        if not cost and not verdict[1] and (made := merged.get(window)) and made[0][1] == client:
            # It shares the counter of an earlier charge, which is the one to settle.
            merged[window] = made[0], (*verdict[:3], made[1][3])
        else:
            merged[window] = result
    return list(merged.values())


def remaining(charge: Charge, verdict: Verdict) -> int:
    window, _, cost = charge
    used, wait, _, _ = verdict
    left = window.quota - used
    banned = wait and left >= cost
    return 0 if banned or left < 0 else left


def whole_seconds(milliseconds: int) -> int:
    """Rounded up, so that waiting this long is always enough."""
    return (milliseconds + 999) // 1000
