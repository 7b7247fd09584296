"""Applies the rules from the settings and the admin to every request, 404s too.

It also takes the samples for the traffic summary, and does the login guard's work on responses.
"""

from collections.abc import Callable, Sequence
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.http import HttpRequest

from . import conf
from .auth import visits
from .engine import deferred, process, responses
from .engine.decision import Decision
from .engine.layer import Layer
from .engine.limiter import aguard, guard
from .engine.nesting import ROUTED
from .rules.exemptions import is_editor, is_refresh, on_admin_page, unless_exempt, unless_watching
from .rules.rule import CompiledRule
from .rules.ruleset import settings_rules

_UNLIMITED = Decision.of(())


class RateLimitMiddleware:
    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        settings_rules()  # a typo stops the server from starting, instead of failing requests
        self._awaited = iscoroutinefunction(get_response)
        if conf.guard_position() is not None:
            get_response = (visits.aaround if self._awaited else visits.around)(get_response)
        self.get_response = get_response
        if self._awaited:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._awaited:
            return self._acall(request)
        limiter = process.ready.get(process.mark[0]) or process.get()
        matcher = limiter.loader.ruleset.matcher
        if matcher.rules and (rules := matcher.match(request)):
            if is_refresh(request):
                rules = unless_watching(request, rules)
            respond = guard(self._respond, (), _for_now(request, rules), ROUTED, self._refuse)
        else:
            request.ratelimit, request.limited = _UNLIMITED, False
            respond = self.get_response
        sampler = limiter.sampler
        if sampler.skip > 0.0:
            sampler.skip -= 1.0
            return respond(request)
        return sampler.serve(respond, request)

    async def _acall(self, request: Any) -> Any:
        limiter = process.ready.get(process.mark[0]) or await process.aget()
        matcher = limiter.loader.ruleset.matcher
        if matcher.rules and (rules := matcher.match(request)):
            if is_refresh(request):
                rules = await sync_to_async(unless_watching)(request, rules)
            respond = aguard(self._arespond, (), _for_now(request, rules), ROUTED, self._arefuse)
        else:
            request.ratelimit, request.limited = _UNLIMITED, False
            respond = self.get_response
        sampler = limiter.sampler
        if sampler.skip > 0.0:
            sampler.skip -= 1.0
            return await respond(request)
        return await sampler.aserve(respond, request)

    def _respond(self, request: Any) -> Any:
        response = self.get_response(request)
        return _apply_deferred(request, response) if request._ratelimit_deferred else response

    async def _arespond(self, request: Any) -> Any:
        response = await self.get_response(request)
        if request._ratelimit_deferred:
            return await sync_to_async(_apply_deferred)(request, response)
        return response

    def _refuse(self, layer: Layer) -> Any:
        """Those who could mend a bad rule are never shut out of the pages for that."""
        if on_admin_page(layer.request) and is_editor(layer.request):
            layer.pardon()
            return self.get_response(layer.request)
        return responses.refuse(layer)

    async def _arefuse(self, layer: Layer) -> Any:
        if on_admin_page(layer.request) and await sync_to_async(is_editor)(layer.request):
            layer.pardon()
            return await self.get_response(layer.request)
        return await responses.arefuse(layer)


def _for_now(request: HttpRequest, rules: Sequence[CompiledRule]) -> Sequence[CompiledRule]:
    return deferred.defer(request, unless_exempt(request, rules))


def _apply_deferred(request: Any, response: Any) -> Any:
    """A request that failed before its throttle, as with a bad token, counts as anonymous."""
    if request.ratelimit.refused or not 400 <= response.status_code < 500:
        return response
    return guard(lambda request: response, (), deferred.take(request))(request)
