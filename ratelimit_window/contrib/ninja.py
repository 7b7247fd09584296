"""Throttles for Django Ninja, on sync and async operations alike.

Ninja shows a throttle no response, and calls it synchronously even on an event loop. So
importing this module wraps the `run` method of its operations. A throttle only signs up there.
Once Ninja's own checks have passed, the rest of the operation runs behind the throttles' limits.
"""

from collections.abc import Sequence
from copy import copy
from functools import partial, wraps
from typing import Any

from ninja.operation import AsyncOperation, Operation
from ninja.throttling import BaseThrottle

from ..engine import deferred, process
from ..engine.limiter import aguard, guard
from ..limits import views
from ..limits.declaration import Declaration
from ..limits.definition import Definition

__all__ = ["RuleThrottle", "Throttle"]


class _Throttle(views.Throttle, BaseThrottle):
    def allow_request(self, request: Any) -> bool:
        if not hasattr(request, "_ratelimit_throttles"):
            raise RuntimeError("This throttle works only on the operations of django-ninja itself.")
        request._ratelimit_throttles.append(self)
        return True


class RuleThrottle(_Throttle):
    """Applies the rules that depend on the user; with no middleware, all of them."""

    all_rules = True


class Throttle(Declaration, _Throttle):
    """Takes the decorator's arguments: `throttle=Throttle("100/m", key="user")`."""

    kind = "throttle"

    def limits_on(self, view: Any) -> Sequence[Definition]:
        return (self.on_method(view.view_func, "throttle"),)


def _hook(run: Any, arun: Any) -> tuple[Any, Any]:
    @wraps(run)
    def hooked(operation: Any, request: Any, /, **kwargs: Any) -> Any:
        request._ratelimit_api, request._ratelimit_throttles = operation.api, []
        if error := operation._run_checks(request):
            return error
        return _guarded(guard, run, operation, request)(request, **kwargs)

    @wraps(arun)
    async def ahooked(operation: Any, request: Any, /, **kwargs: Any) -> Any:
        request._ratelimit_api, request._ratelimit_throttles = operation.api, []
        if error := await operation._run_checks(request):
            return error
        await process.aget()  # so that `_guarded` does not load the rules on the event loop
        return await _guarded(aguard, arun, operation, request)(request, **kwargs)

    return hooked, ahooked


def _guarded(make: Any, run: Any, operation: Any, request: Any) -> Any:
    checked = copy(operation)  # so that `run` does not authenticate a second time
    checked.auth_callbacks = checked.throttle_objects = ()
    throttles = request._ratelimit_throttles
    limits = [limit for throttle in throttles for limit in throttle.limits_on(operation)]
    if any(map(views.is_ours, operation.throttle_objects)):
        limits.append(views.THROTTLES)
    rules = deferred.take(request, any(each.all_rules for each in throttles))
    return make(partial(run, checked), limits, rules, operation.view_func)


Operation.run, AsyncOperation.run = _hook(Operation.run, AsyncOperation.run)  # type: ignore[method-assign]
