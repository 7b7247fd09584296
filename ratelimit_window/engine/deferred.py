"""Rules that wait for an API framework to authenticate.

REST framework and Ninja do that inside the view, after every middleware. So on a view that has
one of our throttles, the middleware leaves the rules that depend on the user until then.
"""

from collections.abc import Sequence
from typing import Any

from ..limits.views import is_throttled
from ..request import redirects, routes
from ..rules.exemptions import unless_exempt
from ..rules.rule import CompiledRule
from ..rules.ruleset import is_lifted, lifted_by
from . import process


def defer(request: Any, rules: Sequence[CompiledRule]) -> Sequence[CompiledRule]:
    """The rules to apply now. The others wait on the request."""
    request._ratelimit_deferred = ()
    if not (later := [rule for rule in rules if rule.needs_user]):
        return rules
    match = routes.resolve(request)
    target = match or redirects.target(request)
    if not target or not is_throttled(target.func, request.method):
        return rules
    if not match:  # no one authenticates a redirect, so no condition on the user can be judged
        return [rule for rule in rules if not rule.asks_user]
    # A rule also waits for an allow rule that may lift it.
    if lifts := lifted_by(later):
        later = [
            rule
            for rule in rules
            if rule.needs_user or (rule.action != "allow" and is_lifted(rule.name, lifts))
        ]
    request._ratelimit_deferred = later
    return [rule for rule in rules if rule not in later]


def take(request: Any, all_rules: bool = False) -> Sequence[CompiledRule]:
    """Each rule is handed out once. With `all_rules`, also stand in for a missing middleware."""
    rules: Sequence[CompiledRule] | None = getattr(request, "_ratelimit_deferred", None)
    if rules is None and not all_rules:
        return ()
    request._ratelimit_deferred = ()
    if rules is None:
        matched = process.get().loader.ruleset.matcher.match(request)
        return matched and unless_exempt(request, matched)
    return rules
