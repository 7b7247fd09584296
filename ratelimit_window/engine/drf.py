"""How REST framework's views join the request path.

A throttle can only advise its view, and never sees the response. So `install` wraps the two
steps that know what became of the advice: `initial`, which runs the throttles, and
`finalize_response`.
"""

import sys
from collections.abc import Sequence
from functools import wraps
from typing import Any

from django.core.signals import got_request_exception

from ..limits import views
from ..limits.definition import Definition
from . import deferred, floods, responses
from .layer import Layer, open_layers
from .limiter import enter, leave


def install() -> None:
    """Once, at start-up. Does nothing until REST framework's views have been imported."""
    view = getattr(sys.modules.get("rest_framework.views"), "APIView", None)
    if view and not hasattr(view, "_ratelimit_open"):
        view._ratelimit_open, view._ratelimit_checking = (), False
        view.initial = _hook_initial(view.initial)
        view.finalize_response = _hook_finalize(view.finalize_response)
        got_request_exception.connect(_leave_after_error)


def ask(request: Any, view: Any, limits: Sequence[Definition], all_rules: bool = False) -> Layer:
    """Charge a throttle's limits. The rules come first, since one of them may allow the request."""
    for throttle in getattr(view, "throttle_classes", ()):
        all_rules = all_rules or getattr(throttle, "all_rules", False)
    rules = deferred.take(getattr(request, "_request", request), all_rules)
    if not hasattr(view, "_ratelimit_open") or getattr(view, "request", None) is not request:
        layer = enter(request, limits, rules, advisory=True)  # no response will follow
        leave(layer, None, going_on=True)
    elif rules and limits:
        _enter(view, request, (), rules)
        layer = _enter(view, request, limits, ())
    else:
        layer = _enter(view, request, limits, rules)
    if layer.refused and responses.outcome(decision := layer.decision())[0] != 429:
        raise responses.drf_error(decision)
    return layer


def _enter(view: Any, request: Any, limits: Sequence[Definition], rules: Any) -> Layer:
    # Only a throttle that `initial` runs stands in front of the view.
    target = type(view) if view._ratelimit_checking else None
    # Reading through the framework's wrapper is slow, and few limits need what it adds.
    if not rules and len(limits) == 1 and not limits[0].needs_wrapper:
        request = request._request
    layer = enter(request, limits, rules, target, advisory=views.THROTTLES not in limits)
    view._ratelimit_open = [*view._ratelimit_open, layer]
    return layer


def _hook_initial(initial: Any) -> Any:
    from rest_framework.exceptions import Throttled

    @wraps(initial)
    def hooked(view: Any, request: Any, *args: Any, **kwargs: Any) -> None:
        view._ratelimit_checking = True
        try:
            initial(view, request, *args, **kwargs)
            _pass_throttles(view, request)
        except Exception as error:
            # A refusal by another package's throttle uses no quota either.
            if isinstance(error, Throttled) or any(each.refused for each in view._ratelimit_open):
                for layer in view._ratelimit_open:
                    layer.stop()
            raise
        finally:
            view._ratelimit_checking = False

    return hooked


def _pass_throttles(view: Any, request: Any) -> None:
    """Enforce the rules, whatever the view made of its throttles, and even if it ran none."""
    rules, own = deferred.take(request._request), view._ratelimit_open
    if len(getattr(request._request, "_ratelimit_layers", ())) > len(own):
        awaited = any(map(views.is_ours, view.throttle_classes))  # by the layers further out
    else:
        awaited = bool(own and own[0].limiter.floods and any(each.postponed for each in own))
    if rules or awaited:
        _enter(view, request, (views.THROTTLES,), rules)
    for layer in view._ratelimit_open:
        if layer.refused and (layer.stopped or not layer.limits):
            raise responses.drf_error(view._ratelimit_open[-1].decision())


def _hook_finalize(finalize: Any) -> Any:
    @wraps(finalize)
    def hooked(view: Any, request: Any, response: Any, /, *args: Any, **kwargs: Any) -> Any:
        response = finalize(view, request, response, *args, **kwargs)
        if layers := view._ratelimit_open:
            view._ratelimit_open = ()
            if layers[-1].stopped:
                responses.finish(layers[-1], response)
            _leave(layers, response)
        return response

    return hooked


def _leave_after_error(request: Any = None, **kwargs: Any) -> None:
    """A view whose exception is not handled makes no response to finalize."""
    layers = open_layers(request)
    _leave([each for each in layers if each.advisory or views.THROTTLES in each.limits], None)


def _leave(layers: Sequence[Layer], response: Any) -> None:
    for layer in reversed(layers):
        if layer.postponed and floods.still_owed(layer):
            leave(enter(layer.request, ()), response)
        leave(layer, response)
