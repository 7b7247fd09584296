"""From a request to its charges: which limits, which client, what cost. No store is asked."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from django.http import HttpRequest

from ..core.windows import FORBIDDEN, Charge
from ..limits.definition import Definition, usable_cost
from ..limits.keys import UrlKwargs
from ..request import fields, users
from ..rules.rule import CompiledRule
from ..rules.ruleset import EVERYONE, RuleSet
from .decision import Decision

# A decision's `calls`, as this task last left them. A task that runs beside it has others.
_own_calls: ContextVar[object] = ContextVar("ratelimit_calls", default=None)


def begin(
    request: HttpRequest,
    limits: Sequence[Definition],
    url_kwargs: UrlKwargs,
    rules: Sequence[CompiledRule],
    ruleset: RuleSet,
    calls: tuple[object, ...],
) -> tuple[Decision, list[Charge]]:
    """The decision of an outer layer, or a new one; and this layer's charges."""
    # REST framework's wrapper reads the attributes of Django's request, but sets none.
    target: Any = getattr(request, "_request", request)
    decision = getattr(target, "ratelimit", None)
    if decision is None or not decision.depth:
        target.ratelimit = decision = Decision()
        target.limited = False
        decision.calls = calls
        _own_calls.set(calls)
    else:
        if calls and _is_further_call(decision, limits, calls):
            outer, decision = decision, Decision()
            decision.exempt = outer.exempt
        elif calls:
            decision.calls += calls
            _own_calls.set(decision.calls)
        if target is not request:  # a `count` function expects it, whichever layer settles
            target._ratelimit_wrapper = request
    if rules and not decision.exempt:
        return decision, _with_rules(request, rules, limits, ruleset, decision)
    return decision, charges_for(request, limits, url_kwargs, ruleset, decision)


def charges_for(
    request: HttpRequest,
    limits: Sequence[Definition],
    url_kwargs: UrlKwargs,
    ruleset: RuleSet,
    decision: Decision,
) -> list[Charge]:
    method = request.method
    charges: list[Charge] = []
    if decision.exempt or (method == "OPTIONS" and is_preflight(request)):
        return charges
    for limit in limits:
        if limit.methods and method not in limit.methods:
            continue
        if limit.name in ruleset.overrides:
            own = None
            if limit.rate_of and (limit.cost_of or "callable" in limit.key.kinds):
                own = limit.rates_for(request)
            # A request that has no rate may well lack what the key and the cost need.
            if own == ():
                continue
            client = limit.key.client(request, url_kwargs)
            windows = ruleset.windows(limit, client, request, own)
        else:
            windows = ruleset.windows(limit, "", request) if limit.rate_of else limit.windows
            client = limit.key.client(request, url_kwargs) if windows else ""
        cost = usable_cost(limit.cost_of(request)) if limit.cost_of and windows else limit.cost
        for window in windows:
            charges.append((window, client, cost))  # noqa: PERF401 - a generator is slower
    if decision.charges or (len(limits) > 1 and len({each.name for each in limits}) < len(limits)):
        return _once_each(charges, decision)
    return charges


def _is_further_call(
    decision: Decision, limits: Sequence[Definition], calls: tuple[object, ...]
) -> bool:
    """A view may call a limited function many times. Only the first call joins its decision."""
    if decision.refusal_status or calls[0] in decision.calls:
        return True
    # A name that is charged already is a layer around this one, unless that call is over
    # or runs beside this one.
    beside = decision.calls and decision.calls != _own_calls.get()
    names = [charge[0].name for charge in decision.charges] if beside else decision.spent
    return bool(names) and any(limit.name in names for limit in limits)


def _with_rules(
    request: HttpRequest,
    rules: Sequence[CompiledRule],
    limits: Sequence[Definition],
    ruleset: RuleSet,
    decision: Decision,
) -> list[Charge]:
    """The charges of the rules that matched, and of further limits."""
    if request.method == "POST":
        rules = [
            rule
            for rule in rules
            if "post" not in rule.limit.key.kinds
            or _enforced(rule, ruleset)
            or not fields.must_consume(request)  # watching takes no stream from the view
        ]
    if not limits and _only_watch_needs_user(rules, ruleset):
        with users.unnoticed(request):  # watching changes no response
            return charges_for(
                request, apply_rules(request, rules, ruleset, decision), None, ruleset, decision
            )
    every = apply_rules(request, rules, ruleset, decision)
    return charges_for(request, [*limits, *every] if limits else every, None, ruleset, decision)


def _enforced(rule: CompiledRule, ruleset: RuleSet) -> bool:
    return ruleset.terms(rule.limit, EVERYONE)[1] == "enforce"


def _only_watch_needs_user(rules: Sequence[CompiledRule], ruleset: RuleSet) -> bool:
    needed = False
    for rule in rules:
        if rule.needs_user:
            if _enforced(rule, ruleset):
                return False
            needed = True
    return needed


def apply_rules(
    request: HttpRequest, rules: Sequence[CompiledRule], ruleset: RuleSet, decision: Decision
) -> list[Definition]:
    """Put what allow and block rules say into the decision; the limits are what is left."""
    allowed_by, blocks, limits = ruleset.rule_on(request, rules)
    if allowed_by:
        decision.exempt = True
    for rule, mode in blocks:
        [window] = rule.limit.windows_for(rule.limit.rates, mode)
        decision.add([(window, rule.limit.key.client(request, None), 1)], [(0, FORBIDDEN, 0, 0)])
    return limits


def is_preflight(request: HttpRequest) -> bool:
    meta = request.META
    if "HTTP_ORIGIN" not in meta or "HTTP_ACCESS_CONTROL_REQUEST_METHOD" not in meta:
        return False
    # A browser sends none of these with one; with them, it would be a free way to try a token.
    extras = "HTTP_AUTHORIZATION", "HTTP_COOKIE", "HTTP_TRANSFER_ENCODING", "CONTENT_LENGTH"
    return all(meta.get(name) in (None, "", "0") for name in extras)


def may_block(
    request: HttpRequest, limits: Sequence[Definition], rules: Sequence[CompiledRule]
) -> bool:
    """Could planning wait for I/O, and so stall an event loop?"""
    for rule in rules:
        if rule.group or (rule.asks_user and users.needs_query(request)):
            return True
    for limit in [*limits, *(rule.limit for rule in rules)] if rules else limits:
        if (
            limit.calls_out
            or (limit.needs_user and users.needs_query(request))
            or ("post" in limit.key.kinds and fields.is_large(request))
        ):
            return True
    return False


def _once_each(charges: list[Charge], decision: Decision) -> list[Charge]:
    """Limits that share a name share a counter, and a request is charged to it once."""
    unique: dict[tuple[str, str], Charge] = {}
    for charge in charges:
        window, client, cost = charge
        if other := unique.get((window.prefix, client)):
            stricter = min(window, other[0], key=lambda each: (each.group, each.quota))
            charge = stricter, client, max(cost, other[2])  # noqa: PLW2901
        unique[window.prefix, client] = charge
    for (window, client, _), (_, _, _, stamp) in decision.entries():
        if stamp and (again := unique.get((window.prefix, client))):
            unique[window.prefix, client] = again[0], client, 0
    return list(unique.values())
