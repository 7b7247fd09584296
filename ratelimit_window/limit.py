"""`Limit`: a limit that code asks for itself, in a view, a task, a consumer or a script."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

from asgiref.sync import sync_to_async

from .core.rates import MAX_SECONDS
from .core.tasks import is_cancelling
from .core.windows import Charge, Verdict
from .engine import limiter, process, settling, values, waiting
from .engine.charges import charges_for
from .engine.decision import Decision
from .engine.layer import open_layers
from .engine.process import Limiter
from .limits import registry
from .limits.callables import as_callable
from .limits.declaration import RateArgument
from .limits.definition import Definition
from .limits.keys import Key, KeyPart, any_value
from .request import clients
from .rules.ruleset import RuleSet, is_lifted
from .validation import for_field, reraise


class Limit:
    """A client is a request, a user, a model instance, any other value, or nothing for everyone.

    `rate` may be a function, which is called with the client and gives a rate or None.
    `key` and `method` are as on the decorator, and say how to read a request.
    """

    def __init__(
        self,
        rate: RateArgument | Callable[[Any], RateArgument],
        *,
        name: str,
        key: KeyPart | tuple[KeyPart, ...] | None = None,
        method: str | Iterable[str] | None = None,
        ban: str | int | timedelta | None = None,
        reveal: bool = False,
        on_store_error: str | None = None,
    ) -> None:
        with reraise(ValueError):
            with for_field("rate"):
                rate_of = as_callable(rate, "client")
            definition = Definition(
                rate_of or rate,
                key=key or any_value,
                method=method,
                ban=ban,
                reveal=reveal,
                on_store_error=on_store_error,
            )
            definition.standalone = True
            self._limit = definition.named(name, f"Limit in {registry.caller()}")
        self.name = name
        registry.add(self._limit)

    def __repr__(self) -> str:
        return f"Limit({self._limit.rate!r}, name={self.name!r})"

    def hit(self, client: object = None, cost: float = 1, wait: float | timedelta = 0) -> Decision:
        """Use some of the quota, if there is that much left or will be within `wait` seconds."""
        own = process.get()
        request = values.as_request(client)
        if wait in _NO_WAIT:
            return limiter.hit(own, self._charges(own.loader.ruleset, client, cost), False, request)
        charges, verdicts = waiting.hit(
            own.store, lambda: self._charges(own.loader.ruleset, client, cost), _milliseconds(wait)
        )
        return limiter.hit(own, charges, False, request, verdicts)

    async def ahit(
        self, client: object = None, cost: float = 1, wait: float | timedelta = 0
    ) -> Decision:
        own = await process.aget()
        request = values.as_request(client)
        if wait in _NO_WAIT:
            charges = await self._acharges(own, client, cost)
            verdicts = await own.store.ahit(charges) if charges else []
        else:
            charges, verdicts = await waiting.ahit(
                own.store, lambda: self._acharges(own, client, cost), _milliseconds(wait)
            )
        if is_cancelling():
            await _give_back_if_cancelled(own, charges, verdicts)
        return await limiter.ahit(own, charges, False, request, verdicts)

    def peek(self, client: object = None, cost: float = 1) -> Decision:
        """Would a hit be admitted? Uses nothing."""
        own = process.get()
        return limiter.hit(
            own, self._charges(own.loader.ruleset, client, cost, any_spelling=True), True
        )

    async def apeek(self, client: object = None, cost: float = 1) -> Decision:
        own = await process.aget()
        decision = await limiter.ahit(own, await self._acharges(own, client, cost, True), True)
        if is_cancelling():
            await asyncio.sleep(0)
        return decision

    def reset(self, client: object = None) -> None:
        """Forget the client's hits and ban. Raises StoreError if the store is down."""
        own, limit = process.get(), self._limit
        ruleset, request = own.loader.ruleset, values.as_request(client)
        every = (
            [limit.key.client(request, None)]
            if request is not None
            else self._spellings(ruleset, client)
        )
        given = values.chosen_rates(limit, client, ruleset)
        every += [clients.combine([who, side]) for who in every for side in clients.APART]
        own.store.reset(
            [
                (window, who)
                for who in every
                for window in (*limit.windows, *values.windows(limit, who, given, client, ruleset))
            ]
        )

    async def areset(self, client: object = None) -> None:
        await sync_to_async(self.reset)(client)

    def _charges(
        self, ruleset: RuleSet, client: object, cost: float, any_spelling: bool = False
    ) -> list[Charge]:
        limit, units = self._limit, 1 if cost == 1 else settling.units(cost)
        if (request := values.as_request(client)) is not None:
            if any(is_lifted(self.name, layer.lifted) for layer in open_layers(request)):
                return []
            charges = charges_for(request, (limit,), None, ruleset)
            return [(w, who, 1 if w.at_once else units) for w, who, _ in charges]
        every = (
            self._spellings(ruleset, client)
            if any_spelling
            else [values.client_of(limit.key, client)]
        )
        given = values.chosen_rates(limit, client, ruleset) if limit.rate_of else None
        return [
            (w, who, 1 if w.at_once else units)
            for who in every
            for w in values.windows(limit, who, given, client, ruleset)
        ]

    async def _acharges(
        self, own: Limiter, client: Any, cost: float, any_spelling: bool = False
    ) -> list[Charge]:
        ruleset = own.loader.ruleset
        if values.may_block(self._limit, client, ruleset):
            return await sync_to_async(self._charges)(ruleset, client, cost, any_spelling)
        return self._charges(ruleset, client, cost, any_spelling)

    def _spellings(self, ruleset: RuleSet, value: object) -> list[str]:
        """A view or a rule of this name may know the value in the form that its key gives."""
        keys = [self._limit.key]
        if self._limit.key.takes_values and value is not None:
            rule = ruleset.rules.get(self.name)
            keys += [*registry.keys_on_views(self.name), *([rule.limit.key] if rule else [])]
            keys.append(_BY_ADDRESS)  # as this limit counts a request
        return list(
            dict.fromkeys(
                values.client_of(key, value)
                for key in keys
                if key is keys[0] or key.may_read(value)
            )
        )


_BY_ADDRESS = Key("ip")
_NO_WAIT = 0, timedelta(0)


async def _give_back_if_cancelled(
    own: Limiter, charges: Sequence[Charge], verdicts: Sequence[Verdict]
) -> None:
    """A caller that was cancelled during the store call never gets the decision."""
    try:
        await asyncio.sleep(0)
    except asyncio.CancelledError:
        if made := [(c, v[3]) for c, v in zip(charges, verdicts, strict=True) if v[3]]:
            await own.store.arefund(made)
        raise


def _milliseconds(wait: Any) -> int:
    seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
    with contextlib.suppress(TypeError, ArithmeticError):
        if seconds >= 0 and seconds is not True:
            return math.ceil(min(seconds, MAX_SECONDS) * 1000)
    raise ValueError(f"wait: {wait!r} is not a number of seconds, 0 or more.")
