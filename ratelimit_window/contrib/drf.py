"""Throttles for Django REST framework."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from rest_framework import throttling
from rest_framework.settings import api_settings

from ..core.errors import Invalid
from ..frameworks.drf import GuardedThrottle
from ..limits.definition import Definition, in_code
from ..limits.registry import Declaration, slug
from ..request import proxies
from ..request.users import signed_in_user

__all__ = ["AnonRateThrottle", "RuleThrottle", "ScopedRateThrottle", "Throttle", "UserRateThrottle"]


class RuleThrottle(GuardedThrottle):
    """Applies the rules that depend on the user; with no middleware, all of them."""

    all_rules = True


class Throttle(Declaration):
    """Takes the decorator's arguments: `throttle_classes = [Throttle("100/m", key="user")]`."""

    kind = "throttle"

    def __call__(self) -> GuardedThrottle:
        return _Declared(self)


class _Declared(GuardedThrottle):
    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration

    def declared(self, view: Any) -> Sequence[Definition]:
        return (self._declaration.for_method(type(view), "throttle"),)


class _ByScope(GuardedThrottle, throttling.SimpleRateThrottle):
    """The limit is named after its scope, and takes its rate from DEFAULT_THROTTLE_RATES."""

    counted_by = "user"

    def __init__(self) -> None:
        pass

    def get_ident(self, request: Any) -> str:
        # The framework's own believes any X-Forwarded-For.
        return proxies.client(request)

    def scope_of(self, view: Any) -> str | None:
        return self.scope

    def declared(self, view: Any) -> Sequence[Definition]:
        self.scope = scope = self.scope_of(view)
        if not scope:
            return ()
        owner: Any = type(self)
        return _definition(owner, scope, getattr(self, "rate", None) or self.get_rate())

    def get_rate(self) -> str | None:
        own = self.THROTTLE_RATES is not throttling.SimpleRateThrottle.THROTTLE_RATES
        rates: Any = self.THROTTLE_RATES if own else api_settings.DEFAULT_THROTTLE_RATES
        if self.scope not in rates:
            raise ImproperlyConfigured(f"DEFAULT_THROTTLE_RATES has no scope {self.scope!r}.")
        return rates[self.scope]  # type: ignore[no-any-return]

    def applies(self, request: Any, view: Any) -> bool:
        if not _has_own_key(type(self)):
            return self.counted_by == "user" or signed_in_user(request) is None
        self.scope = self.scope_of(view)
        request._ratelimit_cache_key = self.scope and self.get_cache_key(request, view)
        return request._ratelimit_cache_key is not None


class AnonRateThrottle(_ByScope, throttling.AnonRateThrottle):
    counted_by = "ip"


class UserRateThrottle(_ByScope, throttling.UserRateThrottle):
    pass


class ScopedRateThrottle(_ByScope, throttling.ScopedRateThrottle):
    def scope_of(self, view: Any) -> str | None:
        return getattr(view, self.scope_attr, None)


def _has_own_key(throttle: Any) -> bool:
    return bool(throttle.get_cache_key.__module__ != throttling.__name__)


def get_cache_key(request: Any) -> object:
    return request._ratelimit_cache_key


@lru_cache(maxsize=1024)
def _definition(throttle: Any, scope: str, rate: str | None) -> tuple[Definition]:
    key = get_cache_key if _has_own_key(throttle) else throttle.counted_by
    try:
        limit = Definition(rate, key=key).named(slug(scope), f"throttle {throttle.__name__}")
    except Invalid as error:
        raise ImproperlyConfigured(f"Throttle scope {scope!r}: {error}") from None
    in_code[limit.name] = limit
    return (limit,)
