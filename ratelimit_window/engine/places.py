"""The places of `N at once` that this process holds.

A place is a hit in a short window. It is booked again while it is held and refunded when it is
freed, so the places of a killed worker leave the window by themselves.
"""

import asyncio
import contextlib
import gc
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

from asgiref.sync import SyncToAsync, sync_to_async
from django.http.response import HttpResponseBase

from ..core import clock, periods
from ..core.tasks import uninterrupted
from ..core.windows import Refund, Result
from ..stores.base import pinned_tenant
from ..stores.failover import Failover

logger = logging.getLogger("ratelimit_window")

RENEW_AFTER = periods.AT_ONCE // 4  # so that a renewal or two may be late
TICK = 0.1  # seconds between two calls of `Places.tend`

_collector = 0  # the thread in which the garbage collector is running


class Places:
    def __init__(self, store: Failover, tend_soon: Callable[["Places"], None]) -> None:
        """`tend_soon` must see to it that `tend` is called for as long as anything is held."""
        self.store = store
        self.held: set[Hold] = set()
        self.mutex = threading.Lock()  # never held while the store is asked
        self.pid = os.getpid()
        self._has_thread = False
        self._tend_soon = tend_soon
        self._warned: set[str] = set()

    def hold(self, results: Sequence[Result], owner: object) -> "Hold | None":
        """Keep the places among these results, at most until the owner is dropped."""
        entries = [(c, v[3]) for c, v in results if c[0].at_once and v[3]]
        if not entries:
            return None
        if _note_collector not in gc.callbacks:
            gc.callbacks.append(_note_collector)
        hold = Hold(self, entries, owner)
        with self.mutex:
            self.held.add(hold)
        if not self._has_thread:
            self._tend_soon(self)
        return hold

    def tend(self) -> None:
        with self.mutex:
            holds = list(self.held)
        for hold in holds:
            if hold.over and hold.over():
                hold.free()
            elif hold.owner() is None:
                # The work may still be going on, so to free the place now would be no limit.
                self._abandon(hold)
            elif not 0 <= clock.now() - hold.renewed < RENEW_AFTER:
                hold.renew()

    def tend_in_thread(self) -> None:
        """A thread of its own, so that slow totals or rules cannot cost anyone a place."""

        def run() -> None:
            while True:
                time.sleep(TICK)
                try:
                    self.tend()
                except Exception:  # nothing else would restart this thread
                    logger.exception("A background task failed.")
                with self.mutex:
                    if not self.held:
                        self._has_thread = False
                        return

        with self.mutex:
            if not self._has_thread:
                threading.Thread(target=run, name="ratelimit-places", daemon=True).start()
                self._has_thread = True

    def _abandon(self, hold: "Hold") -> None:
        for (window, _, _), _ in hold.let_go():
            if window.name not in self._warned:
                self._warned.add(window.name)
                logger.warning(
                    "A place of the limit %r was never freed, so it stays taken for up to %d "
                    "seconds. Use the decision in a `with` block, or close the response.",
                    window.name,
                    periods.AT_ONCE // 1000,
                )


class Hold:
    """The places that one store call took. Freeing them a second time does nothing."""

    __slots__ = (
        "_context",
        "_entries",
        "_places",
        "_renewing",
        "_tenant",
        "over",
        "owner",
        "renewed",
    )

    def __init__(self, places: Places, entries: list[Refund], owner: object) -> None:
        self._places = places
        self._entries = entries
        self._renewing = False
        self._tenant = places.store.tenant()
        self._context = copy_context() if self._tenant else None
        self.owner = weakref.ref(owner)
        self.renewed = clock.now()
        self.over: Callable[[], bool] | None = None  # tells `tend` to free it

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a pickled or deep-copied decision holds nothing

    def free(self) -> None:
        if _collector == threading.get_ident():
            # A dropped generator is being closed, in a thread that may be inside the store.
            self.over = lambda: True
        elif entries := self.let_go():
            self._as_tenant(self._places.store.refund, entries)

    async def afree(self) -> None:
        if self._tenant:
            await uninterrupted(asyncio.to_thread(self.free))
        elif entries := self.let_go():
            await self._places.store.arefund(entries)

    async def afree_after_view(self) -> None:
        """A sync view outlives a hang-up. This waits its turn in the thread that runs the view."""
        await uninterrupted(sync_to_async(self.free)())

    def free_with(self, request: Any, response: Any, served: bool) -> bool:
        """Free the places when the response is closed, or whichever one is sent in its stead.

        `served` says that one of Django's handlers has the request. Without one, as with
        RequestFactory, only a stream is waited for. Returns False if there is nothing to wait for.
        """
        if served:
            # The handler gives `request.close` to the response that comes out of the middleware.
            request.close = _Closer(self, request.close)
            self.over = _end_of_asgi_request()
        elif getattr(response, "streaming", False):
            self.owner = weakref.ref(response)
        else:
            return False
        if isinstance(response, HttpResponseBase):
            response._resource_closers.append(_Closer(self))  # type: ignore[attr-defined]
        return True

    def let_go(self) -> list[Refund]:
        """Stop renewing. Returns what is to be refunded, to one caller only."""
        places = self._places
        if places.pid != os.getpid():  # a forked child must leave its parent's places alone
            return []
        with places.mutex:
            if self not in places.held:
                return []
            places.held.remove(self)
            return [] if self._renewing else self._entries

    def renew(self) -> None:
        places = self._places
        with places.mutex:
            if self._renewing or self not in places.held:
                return
            self._renewing, self.renewed = True, clock.now()
        stamps = self._as_tenant(places.store.book, self._entries)
        with places.mutex:
            if stamps:
                # A store that is down may book nothing, and still has the old charge.
                pairs = zip(self._entries, stamps, strict=True)
                self._entries = [(charge, new or old) for (charge, old), new in pairs]
            self._renewing, freed = False, self not in places.held
        if freed:  # meanwhile, by a caller who could not know the new stamps
            self._as_tenant(places.store.refund, self._entries)

    def _as_tenant(self, operation: Callable[[list[Refund]], Any], entries: list[Refund]) -> Any:
        """Another thread, or this one after the middleware, may be under another tenant."""

        def run() -> Any:
            pinned_tenant.set(self._tenant)
            if self._places.store.tenant() == self._tenant:
                return operation(entries)
            logger.error(
                "A place of the limit %r cannot be renewed or freed, because the cache's "
                "KEY_FUNCTION names another tenant now. Keep the tenant in a ContextVar.",
                entries[0][0][0].name,
            )
            return None

        if self._context is None:
            return operation(entries)
        return self._context.copy().run(run)


class _Closer:
    __slots__ = ("_hold", "_then")

    def __init__(self, hold: Hold, then: Callable[[], object] = tuple) -> None:
        self._hold, self._then = hold, then

    def __call__(self) -> None:
        self._hold.free()
        self._then()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._then,)  # a cached response holds nothing


def _note_collector(phase: str, info: object) -> None:
    global _collector
    _collector = threading.get_ident() if phase == "start" else 0


def _end_of_asgi_request() -> Callable[[], bool] | None:
    """Under ASGI, Django closes no response if a stream raises or the client hung up before it.

    But each request has a thread of its own for sync code, which is given up when it ends.
    """
    scope = SyncToAsync.thread_sensitive_context.get(None)
    threads = SyncToAsync.context_to_thread_executor
    if scope is None or scope not in threads:
        return None
    running: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
    with contextlib.suppress(RuntimeError):  # this is that thread
        running.update(filter(None, [asyncio.current_task()]))
    # A pipelined request may have inherited the scope of the one before it.
    return lambda: scope not in threads and all(task.done() for task in running)
