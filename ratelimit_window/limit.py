"""`Limit`: a limit for code that has no request, such as a task, a consumer or a script."""

from datetime import timedelta

from asgiref.sync import sync_to_async

from .core.windows import Charge
from .engine import limiter, process
from .engine.decision import Decision
from .engine.process import Limiter
from .limits import registry
from .limits.definition import Definition, usable_cost
from .limits.keys import client_of
from .request import clients
from .validation import reraise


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
        with reraise(ValueError):
            # The key is never read, because the caller passes the client.
            definition = Definition(
                rate, key=str, ban=ban, reveal=reveal, on_store_error=on_store_error
            )
            if definition.rate_of:
                raise ValueError("rate: A Limit has no request to pass to a function.")
            self._limit = definition.named(name, f"Limit in {registry.caller()}")
        self.name = name
        registry.add(self._limit)

    def __repr__(self) -> str:
        return f"Limit({self._limit.rate!r}, name={self.name!r})"

    def hit(self, client: object = None, cost: int = 1) -> Decision:
        """Use some of the quota, if there is that much left."""
        own = process.ready.get(process.mark[0]) or process.get()
        return limiter.hit(own, self._charges(own, client, cost), peek=False)

    async def ahit(self, client: object = None, cost: int = 1) -> Decision:
        own = process.ready.get(process.mark[0]) or await process.aget()
        return await limiter.ahit(own, self._charges(own, client, cost), peek=False)

    def peek(self, client: object = None, cost: int = 1) -> Decision:
        """Would a hit be admitted? Uses nothing."""
        own = process.ready.get(process.mark[0]) or process.get()
        return limiter.hit(own, self._charges(own, client, cost), peek=True)

    async def apeek(self, client: object = None, cost: int = 1) -> Decision:
        own = process.ready.get(process.mark[0]) or await process.aget()
        return await limiter.ahit(own, self._charges(own, client, cost), peek=True)

    def reset(self, client: object = None) -> None:
        """Forget the client's hits and ban. Raises StoreError if the store is down."""
        own, who = process.ready.get(process.mark[0]) or process.get(), self._client(client)
        windows = *self._limit.windows, *own.loader.ruleset.windows(self._limit, who, None)
        own.store.reset([(window, who) for window in windows])

    async def areset(self, client: object = None) -> None:
        await sync_to_async(self.reset)(client)

    def _client(self, value: object) -> str:
        return client_of(value, self._limit.key.reveal) or clients.GLOBAL

    def _charges(self, own: Limiter, value: object, cost: int) -> list[Charge]:
        client = self._client(value)
        cost = 1 if cost == 1 else usable_cost(cost)
        windows = own.loader.ruleset.windows(self._limit, client, None)
        return [(window, client, cost) for window in windows]
