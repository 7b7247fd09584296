"""The response to a refused attempt, in the format of whichever package took it."""

import sys
from typing import Any

from django.http import JsonResponse

from ..engine import reporting, responses
from ..engine.decision import Decision
from ..engine.layer import open_layers
from ..request import routes


def respond(request: Any, decision: Decision, answer: Any, raised: bool) -> Any:
    """In place of the view's answer, which would say that the password was wrong."""
    earlier = request.ratelimit
    request.ratelimit = Decision.of([*earlier._results, *decision.results], earlier._ledger)
    request.limited = True
    for layer in open_layers(request):
        layer.stop()  # a refused request uses no quota

    status, retry_after = responses.outcome(decision)
    if raised and getattr(answer, "exception", False):  # REST framework has answered it
        response = answer
    elif body := _api_error(request, status, retry_after):
        response = JsonResponse(body, status=status)
    else:
        return _instead_of(answer, responses.refusal(request, decision))
    reporting.announce(request, decision)
    responses.mark(response, retry_after)
    return _instead_of(answer, response)


def _api_error(request: Any, status: int, retry_after: int | None) -> dict[str, object] | None:
    if hasattr(getattr(request, "allauth", None), "headless"):
        return {"status": status}
    oauth, match = sys.modules.get("oauth2_provider.views.base"), request.resolver_match
    view = match and routes.class_of(match.func)
    if oauth and view and issubclass(view, oauth.TokenView):
        detail = responses.wording(status, retry_after)[1]
        return {"error": "temporarily_unavailable", "error_description": detail}
    return None


def _instead_of(answer: Any, response: Any) -> Any:
    if response is not answer:  # which is never sent, and so never closed
        response._resource_closers.extend(answer._resource_closers)
    return response
