"""REST framework and Ninja authenticate inside the view, after every middleware.

So on a view that has one of our throttles, the middleware leaves the rules that depend on
the user to that throttle.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ..engine import process
from ..request import routes
from ..rules.exemptions import unless_exempt
from ..rules.rule import CompiledRule

# Each framework in use adds a function of (view, HTTP method): will a throttle of ours run?
throttled: list[Callable[[Any, str], bool]] = []


def defer(request: Any, rules: Sequence[CompiledRule]) -> Sequence[CompiledRule]:
    """The rules to apply now. The others wait on the request."""
    request._ratelimit_deferred = ()
    if not throttled or not (later := [rule for rule in rules if rule.needs_user]):
        return rules
    match = routes.resolve(request)
    target = match or routes.resolve(request, append_slash=True)
    if not target or not any(test(target.func, request.method) for test in throttled):
        return rules
    if not match:  # APPEND_SLASH will send it back, and its user is charged when it returns
        return [rule for rule in rules if rule not in later]
    if any(rule.action == "allow" for rule in later):  # it may lift all the others
        later = [rule for rule in rules if rule.needs_user or rule.action != "allow"]
    request._ratelimit_deferred = later
    return [rule for rule in rules if rule not in later]


def take_deferred(request: Any, all_rules: bool = False) -> Sequence[CompiledRule]:
    """Each rule is handed out once. With `all_rules`, also stand in for a missing middleware."""
    rules: Sequence[CompiledRule] | None = getattr(request, "_ratelimit_deferred", None)
    if rules is None and not all_rules:
        return ()
    request._ratelimit_deferred = ()
    if rules is None and (
        rules := (process.current or process.get()).ruleset.matcher.match(request)
    ):
        return unless_exempt(request, rules)
    return rules


def name_some(names: Sequence[str]) -> str:
    """For a check's message."""
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:3]) + (f" and {len(unique) - 3} more" if len(unique) > 3 else "")
