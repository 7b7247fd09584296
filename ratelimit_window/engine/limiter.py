"""A whole request: check its limits, call the view or refuse, and settle.

The decorator, the middleware and the throttles each wrap what comes next in `guard`, so a
request passes through one layer for each. A layer makes its own charges and gives them back
itself, by the rule in `Layer.settle`.
"""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from asgiref.sync import sync_to_async

from ..core.tasks import uninterrupted
from ..core.windows import Charge, Verdict
from ..limits.definition import Definition
from ..rules.rule import CompiledRule
from . import floods, process, reporting, responses
from .charges import may_block
from .decision import Decision, decide
from .layer import Layer

View = Callable[..., Any]


def guard(
    view: View,
    limits: Sequence[Definition],
    rules: Sequence[CompiledRule] = (),
    target: object = None,
    refuse: Callable[[Layer], Any] = responses.refuse,
) -> View:
    """The view behind these limits and rules. `Layer` explains `target`."""

    def serve(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        limiter = process.ready.get(process.mark[0]) or process.get()
        layer = Layer(limiter, request, limits, rules, target or view, kwargs)
        layer.record(limiter.store.hit(layer.charges, False) if layer.charges else ())
        response = None
        try:
            call = _charging_late(layer, view) if layer.postponed else view
            response = refuse(layer) if layer.refused else call(request, *args, **kwargs)
            return response
        except CancelledError:
            layer.cancel()
            raise
        finally:
            try:
                if refunds := layer.settle(response):
                    limiter.store.refund(refunds)
            except BaseException:  # from a `count` function
                response = None
                raise
            finally:
                if layer.hold and not layer.keeps_places(response):
                    layer.hold.free()

    return serve


def aguard(
    view: View,
    limits: Sequence[Definition],
    rules: Sequence[CompiledRule] = (),
    target: object = None,
    refuse: Callable[[Layer], Awaitable[Any]] = responses.arefuse,
) -> View:
    """The same steps as `guard`. A step that may use the ORM runs in a thread."""

    async def serve(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        limiter = process.ready.get(process.mark[0]) or await process.aget()
        ruleset = limiter.loader.ruleset  # read once, since a newer one might need a query
        plan = limiter, request, limits, rules, target or view, kwargs, False, ruleset
        blocks = may_block(request, limits, rules, ruleset)
        layer = await sync_to_async(Layer)(*plan) if blocks else Layer(*plan)
        layer.record(await limiter.store.ahit(layer.charges) if layer.charges else ())
        response = None
        try:
            call = _acharging_late(layer, view) if layer.postponed else view
            response = await (refuse(layer) if layer.refused else call(request, *args, **kwargs))
            return response
        except CancelledError:
            layer.cancel()
            raise
        finally:
            try:
                if layer.conditional and layer.asks_site_code(response):
                    refunds = await uninterrupted(sync_to_async(layer.settle)(response))
                else:
                    refunds = layer.settle(response)
                if refunds:
                    await limiter.store.arefund(refunds)
            except BaseException:
                response = None
                raise
            finally:
                if (hold := layer.hold) and not layer.keeps_places(response):
                    await (hold.afree_after_view() if layer.hung_up else hold.afree())

    return serve


def enter(
    request: Any,
    limits: Sequence[Definition],
    rules: Sequence[CompiledRule] = (),
    target: object = None,
    advisory: bool = False,
) -> Layer:
    """The check alone, for REST framework, which calls the view itself. `leave` must follow."""
    limiter = process.ready.get(process.mark[0]) or process.get()
    layer = Layer(limiter, request, limits, rules, target, None, advisory)
    layer.record(limiter.store.hit(layer.charges, False) if layer.charges else ())
    return layer


def leave(layer: Layer, response: Any, going_on: bool = False) -> None:
    """`going_on` says that the request is still being served, though no response will be seen."""
    try:
        if refunds := layer.settle(response):
            layer.limiter.store.refund(refunds)
    finally:
        if layer.hold and not layer.keeps_places(going_on or response):
            layer.hold.free()


def hit(
    limiter: process.Limiter,
    charges: list[Charge],
    peek: bool,
    request: Any = None,
    verdicts: Sequence[Verdict] = (),
) -> Decision:
    """For code that has no view to call, such as `Limit`. The decision holds any places."""
    if charges and not verdicts:  # a caller that has waited brings the store's answer
        verdicts = limiter.store.hit(charges, peek)
    decision = decide(charges, verdicts, None if peek else limiter.new_ledger())
    for window, _, _ in charges:
        if window.at_once:
            decision._hold = limiter.places.hold(decision.results, decision)
            break
    if not peek and limiter.report(decision.results):
        reporting.announce(request, decision)
    return decision


async def ahit(
    limiter: process.Limiter,
    charges: list[Charge],
    peek: bool,
    request: Any = None,
    verdicts: Sequence[Verdict] = (),
) -> Decision:
    if charges and not verdicts:
        verdicts = await limiter.store.ahit(charges, peek)
    decision = decide(charges, verdicts, None if peek else limiter.new_ledger())
    for window, _, _ in charges:
        if window.at_once:
            decision._hold = limiter.places.hold(decision.results, decision)
            break
    if not peek and limiter.report(decision.results) and reporting.has_receivers():
        await sync_to_async(reporting.announce)(request, decision)
    return decision


def _charging_late(layer: Layer, view: View) -> View:
    """If no layer further in makes the postponed charges, an empty one does so on the way out."""

    def call(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        response = None
        try:
            response = view(request, *args, **kwargs)
        finally:
            if layer.postponed and floods.still_owed(layer):
                response = guard(lambda request: response, ())(request)
        return response

    return call


def _acharging_late(layer: Layer, view: View) -> View:
    async def call(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        response = None
        try:
            response = await view(request, *args, **kwargs)
        except CancelledError:
            layer.cancel()
            raise
        finally:
            if layer.postponed and floods.still_owed(layer):
                response = await sync_to_async(guard(lambda request: response, ()))(request)
        return response

    return call
