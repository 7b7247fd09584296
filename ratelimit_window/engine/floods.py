"""Sparing a remote store when an inner layer refuses a flood.

A worker remembers a refusal, so the inner layer asks the store nothing. But an outer layer
would still charge each request and then give the charge back. So for a moment after it has had
to, it postpones that charge. The next layer that admits a request makes it, together with its
own and before the view runs. Each charge that was in vain lets only one request do this, so what
lies between the layers cannot be flooded in turn.
"""

import contextlib
from typing import TYPE_CHECKING

from ..core import clock
from ..core.windows import Charge
from ..stores.refusals import MAX_REMEMBERED, REMEMBER_FOR
from . import nesting
from .charges import counter_of, once_each

if TYPE_CHECKING:
    from .layer import Layer


def note_refusal(layer: "Layer") -> None:
    """The layer's charges were in vain. Unless it is the one that is full, postpone the next."""
    limiter = layer.limiter
    charges = tuple(layer.postponed or [charge for charge, _ in layer.results])
    full = {c[0].name for c, v in layer.http_request.ratelimit.results if v[1] and c[0].enforced}
    if charges and limiter.store.remote and full.isdisjoint(charge[0].name for charge in charges):
        if len(limiter.floods) >= MAX_REMEMBERED:
            limiter.floods.clear()
        limiter.floods.setdefault((limiter.store.tenant(), *charges), []).append(clock.now())


def postpone_or_collect(layer: "Layer") -> None:
    floods = layer.limiter.floods
    waiting = [each for each in layer.outer if each.postponed]
    if layer.charges or layer.results:
        may_wait = bool(floods) and not layer.results and _flood(layer) in floods
    else:
        may_wait = bool(waiting)
    if may_wait and not nesting.reached_view(layer) and (not layer.charges or _take_turn(layer)):
        layer.postponed, layer.charges = layer.charges, ()
    elif waiting and not layer.advisory:
        layer.collected = waiting
        theirs = [charge for each in waiting for charge in each.postponed]
        layer.charges = once_each([*theirs, *layer.charges])


def hand_back(layer: "Layer") -> None:
    """Give each layer the results of the charges that it postponed, for it to settle."""
    for outer in layer.collected:
        counters = set(map(counter_of, outer.postponed))
        outer.results = [each for each in layer.results if counter_of(each[0]) in counters]
        layer.results = [each for each in layer.results if counter_of(each[0]) not in counters]
        outer.postponed = ()


def still_owed(layer: "Layer") -> bool:
    """For postponed charges that no layer has made: did something else answer the request?"""
    return not (layer.stopped or layer.cancelled or any(each.stopped for each in layer.inner))


def _flood(layer: "Layer") -> tuple[str | Charge, ...]:
    return layer.limiter.store.tenant(), *layer.charges


def _take_turn(layer: "Layer") -> bool:
    floods, flood = layer.limiter.floods, _flood(layer)
    with contextlib.suppress(LookupError):  # other threads have taken them all
        if 0 <= clock.now() - floods[flood].pop() < REMEMBER_FOR:
            return True
        del floods[flood]
    return False
