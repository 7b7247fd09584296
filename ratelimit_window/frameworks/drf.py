"""How a throttle of REST framework joins the request path."""

from collections.abc import Iterator, Sequence
from functools import cache, wraps
from types import MethodType
from typing import Any

from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as Caution
from rest_framework.settings import api_settings
from rest_framework.throttling import BaseThrottle

from .. import conf
from ..engine import reporting, responses
from ..engine.decision import Decision
from ..engine.limiter import admit, look_ahead, release
from ..limits import registry
from ..limits.definition import Definition
from ..request import routes
from . import name_some, take_deferred, throttled

# rest_framework.views is not imported here: as it loads, it imports the default throttles.


class GuardedThrottle(BaseThrottle):
    all_rules = False
    _decision: Decision

    def declared(self, view: Any) -> Sequence[Definition]:
        """The limits for a view class, or an instance of one."""
        return ()

    def applies(self, request: Any, view: Any) -> bool:
        return True

    def allow_request(self, request: Any, view: Any) -> bool:
        all_rules = self.all_rules
        for other in getattr(view, "throttle_classes", ()):  # an allow rule must come first
            all_rules = all_rules or getattr(other, "all_rules", False)
        rules = take_deferred(request._request, all_rules)
        limits = self.declared(view) if self.applies(request, view) else ()
        if not limits and not rules:
            return True
        # Reading through the framework's wrapper is slow, and only these need what it adds.
        subject = request if rules else request._request
        for limit in limits:
            if limit.calls_out or limit.counts or "post" in limit.key.kinds:
                subject = request
        self._decision = decision = admit(subject, limits, getattr(view, "kwargs", None), rules)
        if hasattr(view, "_ratelimit_decision") or not hasattr(view, "finalize_response"):
            release(request, decision, None)
        else:
            # Stay inside the decision until there is a response to judge and to put headers on.
            view._ratelimit_decision = decision
            view.finalize_response = MethodType(_finalize, view)
            view.raise_uncaught_exception = MethodType(_raise, view)
            view.throttled = MethodType(_throttled, view)
        if decision.refused and responses.outcome(decision)[0] != 429:
            raise responses.drf_error(decision)
        return not decision.refused

    def wait(self) -> float | None:
        return self._decision.retry_after


def _finalize(view: Any, request: Any, response: Any, /, *args: Any, **kwargs: Any) -> Any:
    decision = _detach(view)
    try:
        response = view.finalize_response(request, response, *args, **kwargs)
        if decision.refused and not decision.refusal_status:  # else a decorator has seen to it
            decision.refusal_status = response.status_code
            if decision.limited:
                reporting.announce(request, decision)
                # Another throttle may have the longer wait, which the framework has written.
                written = "Retry-After" in response.headers
                responses.mark(response, None if written else responses.outcome(decision)[1])
    finally:
        release(request, decision, response)
    return response


def _throttled(view: Any, request: Any, wait: float | None) -> None:
    decision: Decision = view._ratelimit_decision
    decision.refused = True  # if by another throttle, it still uses no quota
    if match := request.resolver_match:
        look_ahead(request, decision, registry.limits_of(match.func, request.method), view.kwargs)
        wait = wait and max(wait, decision.retry_after or 0)
    type(view).throttled(view, request, wait)


def _raise(view: Any, error: Exception) -> None:
    release(view.request, _detach(view), None)
    view.raise_uncaught_exception(error)


def _detach(view: Any) -> Decision:
    decision: Decision = view._ratelimit_decision
    del view.finalize_response, view.raise_uncaught_exception, view.throttled
    del view._ratelimit_decision
    return decision


def _setting(view: Any, name: str) -> Any:
    """An attribute of the class behind a view function, as `as_view` or an action changed it."""
    owner = routes.class_of(view)
    return getattr(view, "initkwargs", {}).get(name, getattr(owner, name, ()))


def _throttles(view: Any) -> list[GuardedThrottle]:
    entries = _setting(view, "throttle_classes")
    return [
        entry()  # type: ignore[operator]
        for entry in (entries if isinstance(entries, list | tuple) else ())
        if isinstance(entry, registry.Declaration)
        or (isinstance(entry, type) and issubclass(entry, GuardedThrottle))
    ]


def _limits(view: Any, http_method: str | None) -> Iterator[Definition]:
    for throttle in _throttles(view):
        sample = routes.class_of(view)(**getattr(view, "initkwargs", {}))
        # For one request, leave out a limit that may not apply to its user.
        if http_method is None or type(throttle).applies is GuardedThrottle.applies:
            yield from throttle.declared(sample)


def _is_throttled(view: Any, http_method: str) -> bool:
    if not any(type(t).allow_request is GuardedThrottle.allow_request for t in _throttles(view)):
        return False
    _apply_rules_that_no_throttle_took()
    return True


@cache
def _apply_rules_that_no_throttle_took() -> None:
    """A view that picks its throttles for each request may leave ours out."""
    from rest_framework.views import APIView

    initial = APIView.initial

    @wraps(initial)
    def hooked(view: Any, request: Any, /, *args: Any, **kwargs: Any) -> None:
        initial(view, request, *args, **kwargs)
        if getattr(request, "_ratelimit_deferred", None):
            throttle = GuardedThrottle()
            if not throttle.allow_request(request, view):
                view.throttled(request, throttle.wait())

    APIView.initial = hooked  # type: ignore[assignment]


def check(has_rules: bool) -> Iterator[CheckMessage]:
    from rest_framework.authentication import SessionAuthentication

    blind: list[str] = []
    early: list[str] = []
    in_use = False
    for route in routes.walk():
        in_use = in_use or bool(_throttles(route.view))
        methods = _setting(route.view, "authentication_classes")
        if not isinstance(methods, list | tuple) or all(
            isinstance(each, type) and issubclass(each, SessionAuthentication) for each in methods
        ):
            continue
        owner = routes.class_of(route.view)
        if not _is_throttled(route.view, "") and not owner.__module__.startswith("rest_framework"):
            blind.append(owner.__name__)
        early += (each.name for each in registry.before_dispatch(route.view) if each.needs_user)
    if blind and has_rules:
        yield Caution(
            f"Rules would take token users for anonymous visitors on {name_some(blind)}.",
            hint='Add "ratelimit_window.contrib.drf.RuleThrottle" to REST_FRAMEWORK'
            '["DEFAULT_THROTTLE_CLASSES"], and to any view that sets throttle_classes.',
            id="ratelimit_window.W006",
        )
    if early:
        yield Error(
            f"Limit {name_some(early)} is keyed by user, but runs before REST framework has "
            "authenticated anyone.",
            hint="Put @ratelimit below @api_view or on the handler method, or use Throttle.",
            id="ratelimit_window.E007",
        )
    if in_use and api_settings.NUM_PROXIES and conf.get().trusted_proxies is None:
        yield Error(
            "REST_FRAMEWORK sets NUM_PROXIES, which these throttles do not read.",
            hint=f'Set RATELIMIT_WINDOW["TRUSTED_PROXIES"] to {api_settings.NUM_PROXIES}.',
            id="ratelimit_window.E008",
        )


registry.finders.append(_limits)
throttled.append(_is_throttled)
