"""How Django Ninja joins the request path.

Ninja shows a throttle no response, and calls it synchronously even on an event loop. So
importing this module wraps two methods of its operations. A throttle then only names its
limits; they are charged together once Ninja's own checks have passed, and settled on the
finished response.
"""

from collections.abc import Iterator, Sequence
from functools import wraps
from typing import Any

from django.core.checks import CheckMessage
from django.core.checks import Warning as Caution
from ninja.operation import AsyncOperation, Operation, PathView
from ninja.security import SessionAuth
from ninja.throttling import BaseThrottle

from ..engine.limiter import aadmit, admit, arefuse, arelease, refuse, release
from ..limits import registry
from ..limits.definition import Definition
from ..request import routes
from . import name_some, take_deferred, throttled


class GuardedThrottle(BaseThrottle):
    all_rules = False

    def declared(self, operation: Any) -> Sequence[Definition]:
        return ()

    def allow_request(self, request: Any) -> bool:
        if not hasattr(request, "_ratelimit_throttles"):
            raise RuntimeError("This throttle works only on the operations of django-ninja itself.")
        request._ratelimit_throttles.append(self)
        return True


def _hook_run(run: Any, arun: Any) -> tuple[Any, Any]:
    @wraps(run)
    def hooked(self: Any, request: Any, /, **kwargs: Any) -> Any:
        request._ratelimit_api = self.api
        decision, response = admit(request, ()), None
        try:
            response = run(self, request, **kwargs)
        finally:
            release(request, decision, response)
        return response

    @wraps(arun)
    async def ahooked(self: Any, request: Any, /, **kwargs: Any) -> Any:
        request._ratelimit_api = self.api
        decision, response = await aadmit(request, ()), None
        try:
            response = await arun(self, request, **kwargs)
        finally:
            await arelease(request, decision, response)
        return response

    return hooked, ahooked


def _hook_checks(check: Any, acheck: Any) -> tuple[Any, Any]:
    @wraps(check)
    def hooked(self: Any, request: Any, /, *args: Any) -> Any:
        request._ratelimit_throttles = []
        if (error := check(self, request, *args)) or not request._ratelimit_throttles:
            return error
        decision = admit(request, *_wanted(self, request))
        if decision.refused:
            error = refuse(request, decision, registry.limits_of(self.view_func))
        release(request, decision, error)
        return error

    @wraps(acheck)
    async def ahooked(self: Any, request: Any, /, *args: Any) -> Any:
        request._ratelimit_throttles = []
        if (error := await acheck(self, request, *args)) or not request._ratelimit_throttles:
            return error
        decision = await aadmit(request, *_wanted(self, request))
        if decision.refused:
            error = await arefuse(request, decision, registry.limits_of(self.view_func))
        await arelease(request, decision, error)
        return error

    return hooked, ahooked


def _wanted(operation: Any, request: Any) -> tuple[Any, None, Any]:
    """Limits, URL arguments and rules, for `admit`."""
    throttles = request._ratelimit_throttles
    limits = [limit for throttle in throttles for limit in throttle.declared(operation)]
    return limits, None, take_deferred(request, any(each.all_rules for each in throttles))


def _operations(view: Any, http_method: str | None = None) -> list[Any]:
    if getattr(view, "__module__", None) != PathView.__module__:
        return []
    held = [cell.cell_contents for cell in getattr(view, "__closure__", None) or ()]
    return [
        operation
        for owner in (getattr(view, "__self__", None), *held)
        if isinstance(owner, PathView)
        for operation in owner.operations
        if not http_method or http_method in operation.methods
    ]


def _throttles(operation: Any) -> list[GuardedThrottle]:
    return [each for each in operation.throttle_objects if isinstance(each, GuardedThrottle)]


def _functions(view: Any, http_method: str | None) -> list[Any]:
    return [operation.view_func for operation in _operations(view, http_method)]


def _limits(view: Any, http_method: str | None) -> Iterator[Definition]:
    for operation in _operations(view, http_method):
        for throttle in _throttles(operation):
            yield from throttle.declared(operation)


def _is_throttled(view: Any, http_method: str) -> bool:
    return any(
        type(throttle).allow_request is GuardedThrottle.allow_request
        for operation in _operations(view, http_method)
        for throttle in _throttles(operation)
    )


def check(has_rules: bool) -> Iterator[CheckMessage]:
    blind = [
        operation.view_func.__name__
        for route in routes.walk()
        for operation in _operations(route.view)
        if not all(isinstance(each, SessionAuth) for each in operation.auth_callbacks)
        and not _throttles(operation)
    ]
    if blind and has_rules:
        yield Caution(
            f"Rules would take token users for anonymous visitors on {name_some(blind)}.",
            hint="Pass throttle=ratelimit_window.contrib.ninja.RuleThrottle() to NinjaAPI, and "
            "to any router or operation that has throttles of its own.",
            id="ratelimit_window.W007",
        )


_sync: Any = Operation
_async: Any = AsyncOperation
_sync.run, _async.run = _hook_run(_sync.run, _async.run)
_sync._run_checks, _async._run_checks = _hook_checks(_sync._run_checks, _async._run_checks)
routes.unwrappers.append(_functions)
registry.finders.append(_limits)
throttled.append(_is_throttled)
