"""How REST framework's views join the request path.

A throttle can only advise its view, and never sees the response. So `install` wraps the two
steps that know what became of the advice: `initial`, which runs the throttles, and `dispatch`.
"""

import sys
from collections.abc import Sequence
from functools import wraps
from typing import Any

from ..limits import views
from ..limits.definition import Definition
from . import deferred, floods, responses
from .layer import Layer
from .limiter import enter, leave


def install() -> None:
    """Once, at start-up. Does nothing until REST framework's views have been imported."""
    view = getattr(sys.modules.get("rest_framework.views"), "APIView", None)
    if view and not hasattr(view, "_ratelimit_open"):
        view._ratelimit_open, view._ratelimit_checking = None, False
        view.dispatch, view.initial = _hook_dispatch(view.dispatch), _hook_initial(view.initial)


def ask(request: Any, view: Any, limits: Sequence[Definition], all_rules: bool = False) -> Layer:
    """Charge a throttle's limits. The rules come first, since one of them may allow the request."""
    all_rules = all_rules or any(
        [getattr(each, "all_rules", False) for each in getattr(view, "throttle_classes", ())]  # noqa: C419
    )
    http_request = getattr(request, "_request", request)
    if not getattr(view, "_ratelimit_checking", False) or view._ratelimit_open is None:
        # The site is asking the throttle itself, and will act on the answer as it likes.
        layer = enter(request, limits, deferred.take(http_request, all_rules), advisory=True)
        leave(layer, None)
    elif (rules := deferred.take(http_request, all_rules)) and limits:
        _enter(view, request, (), rules)
        layer = _enter(view, request, limits)
    else:
        layer = _enter(view, request, limits, rules)
    if layer.refused and responses.outcome(decision := layer.decision())[0] != 429:
        raise responses.drf_error(decision)
    return layer


def _enter(view: Any, request: Any, limits: Sequence[Definition], rules: Any = ()) -> Layer:
    layer = enter(request, limits, rules, type(view), advisory=True)
    view._ratelimit_open.append(layer)
    return layer


def _hook_dispatch(dispatch: Any) -> Any:
    @wraps(dispatch)
    def hooked(view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        layers: list[Layer] = []
        view._ratelimit_open = layers
        response = None
        try:
            response = dispatch(view, request, *args, **kwargs)
            if layers and layers[-1].stopped:
                responses.finish(layers[-1], response)
            return response
        finally:
            view._ratelimit_open = None
            for layer in reversed(layers):
                if layer.postponed and floods.still_owed(layer):
                    leave(enter(request, ()), response)
                leave(layer, response)

    return hooked


def _hook_initial(initial: Any) -> Any:
    from rest_framework.exceptions import Throttled

    @wraps(initial)
    def hooked(view: Any, request: Any, *args: Any, **kwargs: Any) -> None:
        view._ratelimit_checking = True
        try:
            initial(view, request, *args, **kwargs)
            _pass_throttles(view, request)
        except Exception as error:
            layers = view._ratelimit_open or ()
            # A refusal by another package's throttle uses no quota either.
            if isinstance(error, Throttled) or any(each.refused for each in layers):
                for layer in layers:
                    layer.stop()
            raise
        finally:
            view._ratelimit_checking = False

    return hooked


def _pass_throttles(view: Any, request: Any) -> None:
    """Enforce the rules, whatever the view made of its throttles, and even if it ran none."""
    http_request, layers = request._request, view._ratelimit_open
    rules = deferred.take(http_request)
    open_layers = getattr(http_request, "_ratelimit_layers", ())
    if layers is None:  # a `dispatch` of another package's, as in adrf
        layers = [enter(request, (), rules)] if rules else []
        for layer in layers:
            leave(layer, None)
    elif rules or (open_layers and _is_awaited(view, layers, open_layers)):
        layers.append(enter(request, (views.THROTTLES,), rules, type(view)))
    for layer in layers:
        if layer.refused and (layer.stopped or not layer.limits):
            raise responses.drf_error(layers[-1].decision())


def _is_awaited(view: Any, own: Sequence[Layer], open_layers: Sequence[Layer]) -> bool:
    """Does some layer need to know that the throttles have let the request by?"""
    if len(open_layers) > len(own):
        return any(map(views.is_ours, view.throttle_classes))
    return any(each.postponed for each in own)
