"""From a request to its charges: which limits, which client, what cost. No store is asked."""

from collections.abc import Collection, Sequence

from django.http import HttpRequest

from ..core.windows import Charge, Result, wait_until
from ..limits.definition import Definition, usable_cost
from ..limits.keys import UrlKwargs
from ..request import clients, fields, redirects, users
from ..rules.rule import CompiledRule
from ..rules.ruleset import EVERYONE, RuleSet, is_lifted


def charges_for(
    request: HttpRequest, limits: Sequence[Definition], url_kwargs: UrlKwargs, ruleset: RuleSet
) -> list[Charge]:
    method = request.method
    charges: list[Charge] = []
    for limit in limits:
        if limit.methods and method not in limit.methods:
            continue
        given, overridden = None, limit.name in ruleset.overrides
        if limit.rate_of:
            if ruleset.is_off(limit):
                continue
            given = limit.rates_for(request)
            # A request that has no rate may well lack what a function for the key or cost needs.
            if not given and (not overridden or limit.cost_of or "callable" in limit.key.kinds):
                continue
        elif not (overridden or limit.windows):
            continue
        client = limit.key.client(request, url_kwargs)
        windows = limit.windows
        if overridden or given:
            windows = ruleset.windows(limit, client, given, request)
        cost = usable_cost(limit.cost_of(request)) if limit.cost_of and windows else limit.cost
        for window in windows:
            # A generator would be slower.
            charges.append((window, client, 1 if window.at_once else cost))  # noqa: PERF401
    if method == "OPTIONS" and _is_preflight(request):
        # A browser sends it unasked, so it has a quota of its own.
        charges = _apart(charges, clients.PREFLIGHT)
    if len(limits) > 1 and len({each.name for each in limits}) < len(limits):
        return once_each(charges)
    return charges


def charges_before_routing(
    request: HttpRequest, limits: Sequence[Definition], ruleset: RuleSet
) -> list[Charge]:
    """A visit that Django redirects is charged when it returns. Redirects have their own quota."""
    charges = charges_for(request, limits, None, ruleset)
    return _apart(charges, clients.REDIRECT) if charges and redirects.target(request) else charges


def plan_rules(
    request: HttpRequest,
    rules: Sequence[CompiledRule],
    limits: Sequence[Definition],
    ruleset: RuleSet,
) -> tuple[Collection[str], list[Result], list[Charge]]:
    """The names that allow rules lift, the block rules' results, and all the charges."""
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
            return _plan_rules(request, rules, limits, ruleset)
    return _plan_rules(request, rules, limits, ruleset)


def not_lifted(limits: Sequence[Definition], lifted: Collection[str]) -> list[Definition]:
    return [limit for limit in limits if not is_lifted(limit.name, lifted)]


def blocked(
    request: HttpRequest, blocks: Sequence[tuple[CompiledRule, str]], ruleset: RuleSet | None = None
) -> list[Result]:
    """The results of block rules, each given with its mode. An override may end one early."""
    results: list[Result] = []
    for rule, mode in blocks:
        client = rule.limit.key.client(request, None)
        end = ruleset.block_ends(rule, client, request) if ruleset else rule.expires
        results.append(((rule.block_window(mode), client, 1), (0, wait_until(end), 0, 0)))
    return results


def may_block(
    request: HttpRequest,
    limits: Sequence[Definition],
    rules: Sequence[CompiledRule],
    ruleset: RuleSet,
) -> bool:
    """Could planning wait for I/O, and so stall an event loop?"""
    by_group = False
    for rule in rules:
        if rule.group:
            by_group = True
        elif rule.asks_user and users.needs_query(request):
            return True
    for limit in [*limits, *(rule.limit for rule in rules)] if rules else limits:
        if (
            limit.calls_out
            or (limit.needs_user and users.needs_query(request))
            or ("post" in limit.key.kinds and fields.is_large(request))
        ):
            return True
        if limit.name in ruleset.by_group:
            by_group = True
    return by_group and _groups_need_query(request)


def counter_of(charge: Charge) -> tuple[str, str]:
    return charge[0].prefix, charge[1]


def once_each(charges: Sequence[Charge]) -> list[Charge]:
    """Limits that share a name share a counter, and a request is charged to it once."""
    unique: dict[tuple[str, str], Charge] = {}
    for charge in charges:
        other = unique.get(counter_of(charge), charge)
        stricter = min(charge[0], other[0], key=lambda each: (each.group, each.quota))
        unique[counter_of(charge)] = stricter, charge[1], max(charge[2], other[2])
    return list(unique.values())


def _plan_rules(
    request: HttpRequest,
    rules: Sequence[CompiledRule],
    limits: Sequence[Definition],
    ruleset: RuleSet,
) -> tuple[Collection[str], list[Result], list[Charge]]:
    lifted, blocks, of_rules = ruleset.rule_on(request, rules)
    results = blocked(request, blocks, ruleset) if blocks else []
    if blocks and any(mode == "enforce" for _, mode in blocks):
        return lifted, results, []
    if lifted:
        limits = not_lifted(limits, lifted)
    return lifted, results, charges_before_routing(request, [*limits, *of_rules], ruleset)


def _groups_need_query(request: HttpRequest) -> bool:
    if users.needs_query(request):
        return True
    with users.unnoticed(request):  # the rule that asks may only be watching
        user = users.signed_in_user(request)
    return user is not None and users.prefetched_groups(user) is None


def _apart(charges: Sequence[Charge], kind: str) -> list[Charge]:
    return [(window, clients.combine([who, kind]), cost) for window, who, cost in charges]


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


def _is_preflight(request: HttpRequest) -> bool:
    meta = request.META
    if "HTTP_ORIGIN" not in meta or "HTTP_ACCESS_CONTROL_REQUEST_METHOD" not in meta:
        return False
    # A browser sends none of these with one. With them, it would be a second try at a token.
    extras = "HTTP_AUTHORIZATION", "HTTP_COOKIE", "HTTP_TRANSFER_ENCODING", "CONTENT_LENGTH"
    return all(meta.get(name) in (None, "", "0") for name in extras)
