"""How far a request has got, from the limits that a view declares and those that it has passed.

That is also what tells a limit on the view from a decorated function that the view calls.
"""

from typing import TYPE_CHECKING, Any

from ..limits import views
from ..limits.definition import Definition
from ..request import routes
from .charges import counter_of

if TYPE_CHECKING:
    from .layer import Layer

# The target of the middleware: whichever view the request's URL leads to.
ROUTED = object()


def reached_view(layer: "Layer") -> bool:
    """Has the request passed every limit between this layer and the view?"""
    view, around = _view(layer)
    expected = views.count_unavoidable(view, layer.http_request.method, around)
    return sum(limit.unavoidable for limit in _passed(layer)) >= expected


def refused_inside(layer: "Layer", response: Any) -> bool:
    """Is this response an inner layer's refusal, or did one keep the request from the view?"""
    stops = [each for each in layer.inner if each.stopped]
    if response is not None and any(each.refusal is response for each in stops):
        return True
    return bool(stops) and not reached_view(layer)


def share_counters(layer: "Layer") -> None:
    """Limits on one view that share a name charge their counter once."""
    for outer in layer.outer:
        charged = {counter_of(charge) for charge, verdict in outer.results if verdict[3]}
        if not charged.isdisjoint(map(counter_of, layer.charges)):
            layer.charges = [
                (*each[:2], 0)
                if counter_of(each) in charged and _awaits(outer, each[0].name)
                else each
                for each in layer.charges
            ]


def _awaits(layer: "Layer", name: str) -> bool:
    """Is a limit of this name still to come on the view?"""
    view, around = _view(layer)
    declared = [each.name for each in views.limits_of(view, layer.http_request.method, around)]
    return declared.count(name) > [each.name for each in _passed(layer)].count(name)


def _view(layer: "Layer") -> tuple[Any, bool]:
    """The view to look at, and whether the decorators around it are still to come."""
    target = layer.target
    if target is not ROUTED and not isinstance(target, type):
        return target, True
    match = routes.resolve(layer.http_request)
    if target is ROUTED:
        return match and match.func, True
    # Only the view function knows the arguments of as_view().
    return match.func if match and routes.class_of(match.func) is target else target, False


def _passed(layer: "Layer") -> list[Definition]:
    """Those of the target's limits that have let the request by."""
    layers = list(layer.inner)
    if isinstance(layer.target, type):
        layers += (each for each in (*layer.outer, layer) if each.target is layer.target)
    return [limit for each in layers if each.passed for limit in each.limits]
