"""Throttles for Django Ninja, on sync and async operations alike."""

from collections.abc import Sequence
from typing import Any

from ..frameworks.ninja import GuardedThrottle
from ..limits.definition import Definition
from ..limits.registry import Declaration

__all__ = ["RuleThrottle", "Throttle"]


class RuleThrottle(GuardedThrottle):
    """Applies the rules that depend on the user; with no middleware, all of them."""

    all_rules = True


class Throttle(Declaration, GuardedThrottle):
    """Takes the decorator's arguments: `throttle=Throttle("100/m", key="user")`."""

    kind = "throttle"

    def declared(self, operation: Any) -> Sequence[Definition]:
        return (self.for_method(operation.view_func, "throttle"),)
