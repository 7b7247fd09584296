"""The one way through, for every adapter:

    decision = admit(request, limits)
    try:
        response = refuse(request, decision) if decision.refused else view(request)
    finally:
        release(request, decision, response)

Layers nest: a decorator inside the middleware adds to the middleware's decision, and the
outermost release settles for all of them. The async forms differ only in how they wait.
"""

import sys
from collections.abc import Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.contrib.auth.signals import user_logged_in
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from ..core.windows import Refund
from ..limits.definition import COUNTS, Definition
from ..limits.keys import UrlKwargs
from ..limits.registry import limits_of
from ..rules.rule import CompiledRule
from . import charges as plan
from . import headers, process, reporting, responses
from .decision import Decision
from .process import Runtime


def admit(
    request: HttpRequest,
    limits: Sequence[Definition],
    url_kwargs: UrlKwargs = None,
    rules: Sequence[CompiledRule] = (),
    calls: tuple[object, ...] = (),
) -> Decision:
    """A decorator gives `calls`: one value that stands for it and its function."""
    site = process.current or process.get()
    decision, charges = plan.begin(request, limits, url_kwargs, rules, site.ruleset, calls)
    if charges:  # once another layer has refused, the rest only add their waits
        decision.add(charges, site.store.hit(charges, decision.refused))
    if decision.limited:
        _mark_limited(request)
    decision.depth += 1
    return decision


async def aadmit(
    request: HttpRequest,
    limits: Sequence[Definition],
    url_kwargs: UrlKwargs = None,
    rules: Sequence[CompiledRule] = (),
    calls: tuple[object, ...] = (),
) -> Decision:
    site = process.current or await process.aget()
    if plan.may_block(request, limits, rules):
        begin = sync_to_async(plan.begin)
        decision, charges = await begin(request, limits, url_kwargs, rules, site.ruleset, calls)
    else:
        decision, charges = plan.begin(request, limits, url_kwargs, rules, site.ruleset, calls)
    if charges:
        decision.add(charges, await site.store.ahit(charges, decision.refused))
    if decision.limited:
        _mark_limited(request)
    decision.depth += 1
    return decision


def look_ahead(
    request: HttpRequest, decision: Decision, ahead: Sequence[Definition], url_kwargs: UrlKwargs
) -> None:
    """`ahead` are a refused view's limits. One not reached yet may have the longer wait."""
    if unmet := _unmet(decision, ahead):
        site = process.current or process.get()
        if charges := plan.charges_for(request, unmet, url_kwargs, site.ruleset, decision):
            decision.add(charges, site.store.hit(charges, peek=True))


def refuse(
    request: HttpRequest,
    decision: Decision,
    ahead: Sequence[Definition] = (),
    url_kwargs: UrlKwargs = None,
) -> HttpResponseBase:
    if ahead:
        look_ahead(request, decision, ahead, url_kwargs)
    reporting.announce(request, decision)
    response = responses.refusal(request, decision)
    decision.refusal_status = response.status_code
    return response


async def arefuse(
    request: HttpRequest,
    decision: Decision,
    ahead: Sequence[Definition] = (),
    url_kwargs: UrlKwargs = None,
) -> HttpResponseBase:
    unmet = _unmet(decision, ahead) if ahead else ()
    if (
        responses.runs_site_code(request)
        or reporting.has_receivers()
        or plan.may_block(request, unmet, ())
    ):
        return await sync_to_async(refuse)(request, decision, ahead, url_kwargs)
    site = process.current or await process.aget()
    if unmet and (charges := plan.charges_for(request, unmet, url_kwargs, site.ruleset, decision)):
        decision.add(charges, await site.store.ahit(charges, peek=True))
    return refuse(request, decision)


def release(
    request: HttpRequest, decision: Decision, response: Any, around: Sequence[Definition] = ()
) -> None:
    """The response is None if the view raised. A decorator gives the limits `around` it."""
    decision.depth -= 1
    if decision.depth:
        _spend(decision, around, response)
    elif decision.charges:
        site = process.current or process.get()
        if refunds := _settle(site, request, decision, response):
            site.store.refund(refunds)


async def arelease(
    request: HttpRequest, decision: Decision, response: Any, around: Sequence[Definition] = ()
) -> None:
    decision.depth -= 1
    if decision.depth:
        _spend(decision, around, response)
    elif decision.charges:
        site = process.current or await process.aget()
        for window, _, _ in decision.charges:
            if window.counts and window.counts not in COUNTS.values():  # may use the ORM
                refunds = await sync_to_async(_settle)(site, request, decision, response)
                break
        else:
            refunds = _settle(site, request, decision, response)
        if refunds:
            await site.store.arefund(refunds)


def _mark_limited(request: Any) -> None:
    getattr(request, "_request", request).limited = True


def _spend(decision: Decision, limits: Sequence[Definition], response: Any) -> None:
    """Their function has run, so no later refusal gives these charges back."""
    if not decision.refused:
        decision.spent = *decision.spent, *[each.name for each in limits]
        if response is None and sys.exception():  # an outer layer will see only an error page
            decision.raised = *decision.raised, *[each.name for each in limits]


def _only_a_call_was_refused(site: Runtime, request: HttpRequest, decision: Decision) -> bool:
    """Did the refusal come from a limited function that the view called?"""
    match = getattr(request, "resolver_match", None)
    own = {each.name for each in limits_of(match.func)} if match else ()
    return any(
        wait
        and not window.group
        and window.name not in site.ruleset.rules
        and window.name not in own
        for (window, _, _), (_, wait, _, _) in decision.entries()
    )


def _unmet(decision: Decision, limits: Sequence[Definition]) -> list[Definition]:
    # A developer's function is not called early: it may count on the decorators before it.
    met = {charge[0].name for charge in decision.charges}
    return [each for each in limits if each.name not in met and each.block and not each.calls_out]


def _settle(
    site: Runtime, request: HttpRequest, decision: Decision, response: Any
) -> Sequence[Refund]:
    """Count the request, write its headers, and say which charges to give back."""
    refunds: Sequence[Refund] = ()
    if decision.refused and getattr(response, "status_code", None) != decision.refusal_status:
        decision.refused = not _only_a_call_was_refused(site, request, decision)
    site.tally.count(decision)
    if decision.exceeded:
        site.reporter.log(decision)
    if decision.refused:
        if len(decision.charges) > 1 or not decision.exceeded:  # else nothing was charged
            refunds = _refunds(request, decision, response)
    else:
        for window, _, _ in decision.charges:
            if window.counts:
                refunds = _refunds(request, decision, response)
                break
    if style := site.conf.headers:
        headers.add(response, decision, style)
    return refunds


def _refunds(request: HttpRequest, decision: Decision, response: Any) -> list[Refund]:
    request = getattr(request, "_ratelimit_wrapper", request)
    refunds = []
    counted: dict[object, object] = {None: True}
    verdicts = list(decision.verdicts)
    for position, (charge, (used, wait, reset, stamp)) in enumerate(decision.entries()):
        if not stamp or charge[0].name in decision.raised:
            continue
        counts = charge[0].counts
        unused = decision.refused and charge[0].name not in decision.spent
        if counts and counts not in counted and not unused:
            counted[counts] = response is None or counts(request, response)
        if unused or not counted[counts]:
            refunds.append((charge, stamp))
            verdicts[position] = used - charge[2], wait, reset, 0
    decision.verdicts = verdicts
    return refunds


def _signed_in(request: HttpRequest | None = None, **kwargs: Any) -> None:
    if (decision := getattr(request, "ratelimit", None)) is not None and decision.depth:
        decision.signed_in = True


user_logged_in.connect(_signed_in)
