"""`Limit`: a limit that code asks for itself, in a view, a task, a consumer or a script."""

import math
from collections.abc import Iterable
from datetime import timedelta
from numbers import Number
from typing import Any

from asgiref.sync import sync_to_async

from .core.rates import MAX_QUOTA
from .core.windows import Charge
from .engine import limiter, process
from .engine.charges import charges_for, may_block
from .engine.decision import Decision
from .engine.process import Limiter
from .limits import registry
from .limits.definition import Definition
from .limits.keys import Key, KeyPart, any_value
from .request import clients, users
from .rules.ruleset import RuleSet
from .validation import reraise


class Limit:
    """A client is a request, a user, a model instance, any other value, or nothing for everyone.

    `key` and `method` are as on the decorator, and say how to read a request.
    """

    def __init__(
        self,
        rate: str | tuple[int, int] | None,
        *,
        name: str,
        key: KeyPart | tuple[KeyPart, ...] | None = None,
        method: str | Iterable[str] | None = None,
        ban: str | int | timedelta | None = None,
        reveal: bool = False,
        on_store_error: str | None = None,
    ) -> None:
        with reraise(ValueError):
            definition = Definition(
                rate,
                key=key or any_value,
                method=method,
                ban=ban,
                reveal=reveal,
                on_store_error=on_store_error,
            )
            if definition.rate_of:
                raise ValueError("rate: A Limit takes no function. Make one for each rate.")
            self._limit = definition.named(name, f"Limit in {registry.caller()}")
        self.name = name
        registry.add(self._limit)

    def __repr__(self) -> str:
        return f"Limit({self._limit.rate!r}, name={self.name!r})"

    def hit(self, client: object = None, cost: float = 1) -> Decision:
        """Use some of the quota, if there is that much left."""
        own = process.ready.get(process.mark[0]) or process.get()
        return limiter.hit(
            own, self._charges(own.loader.ruleset, client, cost), False, _as_request(client)
        )

    async def ahit(self, client: object = None, cost: float = 1) -> Decision:
        own = process.ready.get(process.mark[0]) or await process.aget()
        charges = await self._acharges(own, client, cost)
        return await limiter.ahit(own, charges, False, _as_request(client))

    def peek(self, client: object = None, cost: float = 1) -> Decision:
        """Would a hit be admitted? Uses nothing."""
        own = process.ready.get(process.mark[0]) or process.get()
        return limiter.hit(
            own, self._charges(own.loader.ruleset, client, cost, any_spelling=True), True
        )

    async def apeek(self, client: object = None, cost: float = 1) -> Decision:
        own = process.ready.get(process.mark[0]) or await process.aget()
        return await limiter.ahit(own, await self._acharges(own, client, cost, True), True)

    def reset(self, client: object = None) -> None:
        """Forget the client's hits and ban. Raises StoreError if the store is down."""
        own, limit = process.ready.get(process.mark[0]) or process.get(), self._limit
        ruleset, request = own.loader.ruleset, _as_request(client)
        every = [limit.key.client(request, None)] if request else self._spellings(ruleset, client)
        visitor = request or self._visitor(ruleset, client)
        own.store.reset(
            [
                (window, who)
                for who in every
                for window in (*limit.windows, *ruleset.windows(limit, who, None, visitor))
            ]
        )

    async def areset(self, client: object = None) -> None:
        await sync_to_async(self.reset)(client)

    def _charges(
        self, ruleset: RuleSet, client: object, cost: float, any_spelling: bool = False
    ) -> list[Charge]:
        limit, units = self._limit, 1 if cost == 1 else _units(cost)
        if request := _as_request(client):
            charges = [] if _is_exempt(request) else charges_for(request, (limit,), None, ruleset)
            return [(window, who, units) for window, who, _ in charges]
        every = self._spellings(ruleset, client) if any_spelling else [_client(limit.key, client)]
        visitor = self._visitor(ruleset, client) if ruleset.by_group else None
        return [
            (w, who, units) for who in every for w in ruleset.windows(limit, who, None, visitor)
        ]

    async def _acharges(
        self, own: Limiter, client: Any, cost: float, any_spelling: bool = False
    ) -> list[Charge]:
        ruleset = own.loader.ruleset
        if self.name in ruleset.by_group or (
            _as_request(client) and may_block(client, (self._limit,), (), ruleset)
        ):
            return await sync_to_async(self._charges)(ruleset, client, cost, any_spelling)
        return self._charges(ruleset, client, cost, any_spelling)

    def _visitor(self, ruleset: RuleSet, value: object) -> users.Visitor | None:
        asked = self.name in ruleset.by_group and hasattr(value, "is_authenticated")
        return users.Visitor(value) if asked else None

    def _spellings(self, ruleset: RuleSet, value: object) -> list[str]:
        """A view or a rule of this name may know the value in the form that its key gives."""
        keys = [self._limit.key]
        if self._limit.key.takes_values and value is not None:
            rule = ruleset.rules.get(self.name)
            keys += [*registry.keys_on_views(self.name), *([rule.limit.key] if rule else [])]
            keys.append(_BY_ADDRESS)  # as this limit counts a request
        return list(
            dict.fromkeys(
                _client(key, value) for key in keys if key is keys[0] or key.may_read(value)
            )
        )


_BY_ADDRESS = Key("ip")


def _as_request(client: object) -> Any:
    return client if hasattr(client, "META") else None


def _is_exempt(request: Any) -> bool:
    """Has an allow rule matched it?"""
    return any(layer.exempt for layer in getattr(request, "_ratelimit_layers", ()))


def _client(key: Key, value: object) -> str:
    client = key.client_of(value)
    if not client and hasattr(value, "pk"):  # they would all count as one
        raise ValueError(
            f"{value!r} has no primary key to be told apart by. For a visitor who may be "
            'anonymous, give the Limit key="user" and pass the request.'
        )
    return client or clients.GLOBAL


def _units(cost: Any) -> int:
    if not isinstance(cost, Number) or not cost >= 0:  # type: ignore[operator]
        raise ValueError(f"cost: {cost!r} is not a number of 0 or more.")
    return math.ceil(min(cost, MAX_QUOTA + 1))  # type: ignore[call-overload, no-any-return]
