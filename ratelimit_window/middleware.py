"""Applies the rules from the settings and the admin to every request, 404s too."""

from collections.abc import Callable, Sequence
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.http import HttpRequest

from . import frameworks
from .engine import process
from .engine.decision import Decision
from .engine.limiter import aadmit, admit, arefuse, arelease, refuse, release
from .limits.definition import Definition
from .limits.registry import limits_of
from .request import routes
from .rules.exemptions import is_editor, is_refresh, on_admin_page, unless_exempt, unless_watching
from .rules.rule import CompiledRule
from .rules.ruleset import settings_rules


class RateLimitMiddleware:
    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        settings_rules()  # a typo stops the server from starting, instead of failing requests
        self.get_response = get_response
        self._awaited = iscoroutinefunction(get_response)
        if self._awaited:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._awaited:
            return self._acall(request)
        rules = (process.current or process.get()).ruleset.matcher.match(request)
        if not rules:
            request.ratelimit, request.limited = _UNLIMITED, False
            return self.get_response(request)
        if is_refresh(request):
            rules = unless_watching(request, rules)
        decision = admit(request, (), None, _for_view(request, rules))
        response = None
        try:
            if decision.refused and on_admin_page(request):
                _pardon_editor(request, decision)
            if decision.refused:
                response = refuse(request, decision, _ahead(request))
            else:
                response = self.get_response(request)
                if request._ratelimit_deferred:
                    response = _apply_late(request, response)
        finally:
            release(request, decision, response)
        return response

    async def _acall(self, request: Any) -> Any:
        rules = (process.current or await process.aget()).ruleset.matcher.match(request)
        if not rules:
            request.ratelimit, request.limited = _UNLIMITED, False
            return await self.get_response(request)
        if is_refresh(request):
            rules = await sync_to_async(unless_watching)(request, rules)
        decision = await aadmit(request, (), None, _for_view(request, rules))
        response = None
        try:
            if decision.refused and on_admin_page(request):
                await sync_to_async(_pardon_editor)(request, decision)
            if decision.refused:
                response = await arefuse(request, decision, _ahead(request))
            else:
                response = await self.get_response(request)
                if request._ratelimit_deferred:
                    response = await sync_to_async(_apply_late)(request, response)
        finally:
            await arelease(request, decision, response)
        return response


_UNLIMITED = Decision()  # never entered, so never changed


def _for_view(request: HttpRequest, rules: Sequence[CompiledRule]) -> Sequence[CompiledRule]:
    return frameworks.defer(request, unless_exempt(request, rules))


def _apply_late(request: HttpRequest, response: Any) -> Any:
    """The request never reached the throttle, as with a bad token. It still counts."""
    decision = admit(request, (), None, frameworks.take_deferred(request))
    release(request, decision, response)
    if decision.refused and not decision.refusal_status:
        if 400 <= response.status_code < 500:
            decision.spent = ()  # a decorator around the whole view has let nothing through
            return refuse(request, decision)
        decision.refused = False  # it has been served, as from a page cache
    return response


def _ahead(request: HttpRequest) -> Sequence[Definition]:
    match = routes.resolve(request)
    return limits_of(match.func, request.method) if match else ()


def _pardon_editor(request: Any, decision: Decision) -> None:
    if is_editor(request):
        decision.clear()  # a refusal charged nothing, so there is nothing to give back
        decision.exempt = True
        request.limited = False
