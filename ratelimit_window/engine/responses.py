"""The response to a refused request."""

import json
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.template import Context, Engine, TemplateDoesNotExist, loader
from django.utils.translation import get_language, gettext, ngettext

from .. import conf
from ..core.windows import UNAVAILABLE
from . import reporting
from .decision import Decision, deciding, whole_seconds
from .layer import Layer

TEMPLATE = "ratelimit_window/refused.html"
QUOTA_EXCEEDED = "https://iana.org/assignments/http-problem-types#quota-exceeded"

_WAIT_FOR_STORE = 5  # seconds


def refuse(layer: Layer) -> HttpResponseBase:
    decision = layer.decision() if layer.outer else layer.http_request.ratelimit
    layer.refusal = response = refusal(layer.request, decision)
    return response


def refusal(request: Any, decision: Decision) -> HttpResponseBase:
    reporting.announce(request, decision)
    status, retry_after = outcome(decision)
    own_view = conf.get().refusal_view
    response: HttpResponseBase
    if hasattr(request, "parser_context"):  # inside a view of REST framework
        response = request.parser_context["view"].handle_exception(drf_error(decision))
    elif hasattr(request, "_ratelimit_api"):  # inside an operation of Ninja
        response = request._ratelimit_api.on_exception(request, _ninja_error(status, retry_after))
    elif own_view and status == HTTPStatus.TOO_MANY_REQUESTS:
        response = _call(conf.imported(own_view), request, decision)
    elif wants_page(request):
        response = HttpResponse(_page(request, decision, status, retry_after), status=status)
    else:
        language = getattr(request, "LANGUAGE_CODE", None)
        body = _problem(status, retry_after, violated(decision), language)
        response = HttpResponse(body, "application/problem+json", status)
    mark(response, retry_after)
    return response


async def arefuse(layer: Layer) -> HttpResponseBase:
    # Views, templates, context processors and receivers may use the ORM.
    if conf.get().refusal_view or wants_page(layer.request) or reporting.has_receivers():
        return await sync_to_async(refuse)(layer)
    return refuse(layer)


def finish(layer: Layer, response: Any) -> None:
    """For a refusal whose response REST framework has made."""
    layer.refusal, decision = response, layer.decision()
    if decision.refused:  # and not only by another package's throttle
        reporting.announce(layer.request, decision)
        theirs = response.headers.get("Retry-After", "")
        mark(response, max(outcome(decision)[1] or 0, int(theirs) if theirs.isdecimal() else 0))


def mark(response: Any, retry_after: int | None) -> None:
    """What every refusal carries, whoever made its body."""
    fields = response.headers._store
    fields["cache-control"] = "Cache-Control", "no-store"
    if retry_after:
        fields["retry-after"] = "Retry-After", str(retry_after)
    response._has_been_logged = True  # or Django logs a line for each


def outcome(decision: Decision) -> tuple[int, int | None]:
    """The status, and the seconds to wait if waiting helps."""
    results = decision._results
    result = results[0] if len(results) == 1 else deciding(results)
    wait = result[1][1] if result else 0
    if wait == UNAVAILABLE:
        return 503, _WAIT_FOR_STORE
    status = 403 if result and result[0][0].forbids else 429
    return status, whole_seconds(wait) if wait > 0 else None


def violated(decision: Decision) -> tuple[str, ...]:
    """The policies that stop the request, the deciding one first."""
    if len(decision._results) == 1:
        return (decision._results[0][0][0].label,)
    full = [(v[1] > 0, -v[1], c[0].label) for c, v in decision._results if v[1] and c[0].enforced]
    return tuple([label for _, _, label in sorted(full)])


def wants_page(request: HttpRequest) -> bool:
    return "text/html" in request.META.get("HTTP_ACCEPT", "")


def wording(status: int, retry_after: int | None) -> tuple[str, str]:
    """Title and detail."""
    if status == HTTPStatus.FORBIDDEN:
        detail = gettext("This request is blocked.")
        if retry_after:
            detail = f"{detail} {_try_again(retry_after)}"
        return gettext("Forbidden"), detail
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        return gettext("Service unavailable"), gettext("Please try again in a moment.")
    if retry_after is None:
        return gettext("Too many requests"), gettext("This request is more than the limit allows.")
    return gettext("Too many requests"), _try_again(retry_after)


def _try_again(retry_after: int) -> str:
    if retry_after < 120:
        number = retry_after
        detail = ngettext("Try again in %d second.", "Try again in %d seconds.", number)
    elif retry_after < 7200:
        number = -(-retry_after // 60)
        detail = ngettext("Try again in %d minute.", "Try again in %d minutes.", number)
    elif retry_after <= 72 * 3600:
        number = -(-retry_after // 3600)
        detail = ngettext("Try again in %d hour.", "Try again in %d hours.", number)
    else:
        number = -(-retry_after // 86_400)
        detail = ngettext("Try again in %d day.", "Try again in %d days.", number)
    return detail % number


def drf_error(decision: Decision) -> Exception:
    from rest_framework import exceptions

    status, retry_after = outcome(decision)
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return exceptions.Throttled(retry_after)
    if status == HTTPStatus.FORBIDDEN:
        return exceptions.PermissionDenied(wording(status, retry_after)[1])
    error = exceptions.APIException(wording(status, None)[1], "service_unavailable")
    error.status_code = status
    return error


def _ninja_error(status: int, retry_after: int | None) -> Exception:
    from ninja import errors

    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return errors.Throttled(retry_after)
    return errors.HttpError(status, wording(status, retry_after)[1])


@lru_cache(maxsize=1024)
def _problem(
    status: int, retry_after: int | None, policies: tuple[str, ...], language: str | None
) -> bytes:
    title, detail = wording(status, retry_after)
    problem: dict[str, object] = {"title": title, "status": status, "detail": detail}
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        problem = {"type": QUOTA_EXCEEDED, **problem, "violated-policies": policies}
    return json.dumps(problem).encode()


def _page(request: HttpRequest, decision: Decision, status: int, retry_after: int | None) -> str:
    title, detail = wording(status, retry_after)
    context = {"title": title, "detail": detail, "status": status, "retry_after": retry_after}
    context |= {"language": get_language()}
    try:
        template = loader.get_template(TEMPLATE)
    except TemplateDoesNotExist:  # the site has no template engine that looks in this app
        return _own_engine().get_template(TEMPLATE).render(Context(context))
    return template.render({**context, "decision": decision}, request)


@lru_cache(maxsize=1)
def _own_engine() -> Engine:
    return Engine(dirs=[str(Path(__file__).parents[1] / "templates")])


def _call(view: Any, request: HttpRequest, decision: Decision) -> HttpResponseBase:
    response = (async_to_sync(view) if iscoroutinefunction(view) else view)(request, decision)
    # Django renders a TemplateResponse only on its way out of a view, not of a middleware.
    return response.render() if hasattr(response, "render") else response  # type: ignore[no-any-return]
