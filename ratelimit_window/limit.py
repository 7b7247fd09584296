"""`Limit`: a limit for code that has no request, such as a task, a consumer or a script."""

import inspect
from datetime import timedelta

from asgiref.sync import sync_to_async

from .core.errors import Invalid, blame, gettext_noop
from .core.windows import Charge, Verdict
from .engine import process, reporting
from .engine.decision import Decision
from .engine.process import Runtime
from .limits.definition import Definition, in_code, usable_cost
from .limits.keys import client_of
from .request import clients


class Limit:
    """A client is any value, a user, or nothing for one count shared by all."""

    def __init__(
        self,
        rate: str | tuple[int, int] | None,
        *,
        name: str,
        ban: str | int | timedelta | None = None,
        reveal: bool = False,
        on_store_error: str | None = None,
    ) -> None:
        # The key is never read: the caller gives its value.
        definition = Definition(
            rate, key=str, ban=ban, reveal=reveal, on_store_error=on_store_error
        )
        with blame("rate"):
            if definition.rate_of:
                raise Invalid(gettext_noop("A Limit has no request to pass to a function."))
        frame = inspect.currentframe()
        module = frame and frame.f_back and frame.f_back.f_globals.get("__name__")
        self._limit = definition.named(name, f"Limit in {module}")
        self.name = name
        in_code.setdefault(name, self._limit)

    def __repr__(self) -> str:
        return f"Limit({self._limit.rate!r}, name={self.name!r})"

    def hit(self, client: object = None, cost: int = 1) -> Decision:
        """Use some of the quota, if there is that much left."""
        site = process.current or process.get()
        charges = self._charges(site, client, cost)
        decision = _decide(charges, site.store.hit(charges) if charges else [])
        _record(site, decision)
        if decision.refused:
            reporting.announce(None, decision)
        return decision

    async def ahit(self, client: object = None, cost: int = 1) -> Decision:
        site = process.current or await process.aget()
        charges = self._charges(site, client, cost)
        decision = _decide(charges, await site.store.ahit(charges) if charges else [])
        _record(site, decision)
        if decision.refused and reporting.has_receivers():
            await sync_to_async(reporting.announce)(None, decision)
        return decision

    def peek(self, client: object = None, cost: int = 1) -> Decision:
        """Would a hit be admitted? Uses nothing."""
        site = process.current or process.get()
        charges = self._charges(site, client, cost)
        return _decide(charges, site.store.hit(charges, peek=True) if charges else [])

    async def apeek(self, client: object = None, cost: int = 1) -> Decision:
        site = process.current or await process.aget()
        charges = self._charges(site, client, cost)
        return _decide(charges, await site.store.ahit(charges, peek=True) if charges else [])

    def reset(self, client: object = None) -> None:
        """Forget the client's hits and ban. Raises StoreError if the store is down."""
        site = process.current or process.get()
        who = self._client(client)
        windows = *self._limit.windows, *site.ruleset.windows(self._limit, who, None)
        site.store.reset([(window, who) for window in windows])

    async def areset(self, client: object = None) -> None:
        await sync_to_async(self.reset)(client)

    def _client(self, value: object) -> str:
        return client_of(value, self._limit.key.reveal) or clients.GLOBAL

    def _charges(self, site: Runtime, value: object, cost: int) -> list[Charge]:
        client = self._client(value)
        cost = 1 if cost == 1 else usable_cost(cost)
        return [(each, client, cost) for each in site.ruleset.windows(self._limit, client, None)]


def _decide(charges: list[Charge], verdicts: list[Verdict]) -> Decision:
    decision = Decision()
    decision.add(charges, verdicts)
    return decision


def _record(site: Runtime, decision: Decision) -> None:
    site.tally.count(decision)
    if decision.exceeded:
        site.reporter.log(decision)
