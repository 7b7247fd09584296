"""Throttles for Django REST framework."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import cached_property, classproperty
from rest_framework import throttling
from rest_framework.settings import api_settings

from ..core.errors import ParseError
from ..core.periods import NAMES
from ..core.rates import Rate, format_rates, parse_rates
from ..engine import drf, process
from ..engine.layer import Layer
from ..limits import registry, views
from ..limits.declaration import Declaration, slug
from ..limits.definition import Definition
from ..request import proxies

__all__ = [
    "AnonRateThrottle",
    "RuleThrottle",
    "ScopedRateThrottle",
    "SimpleRateThrottle",
    "Throttle",
    "UserRateThrottle",
]


class _Throttle(views.Throttle, throttling.BaseThrottle):
    _layer: Layer | None = None

    def allow_request(self, request: Any, view: Any) -> bool:
        self._layer = drf.ask(request, view, self.limits_on(view), self.all_rules)
        return not self._layer.refused

    def get_ident(self, request: Any) -> str:
        # The framework's own believes any X-Forwarded-For.
        return proxies.client(getattr(request, "_request", request))

    def wait(self) -> float | None:
        return self._layer.decision().retry_after if self._layer else None


class RuleThrottle(_Throttle):
    """Applies the rules that depend on the user; with no middleware, all of them."""

    all_rules = True


class Throttle(Declaration, views.Throttle):
    """Takes the decorator's arguments: `throttle_classes = [Throttle("100/m", key="user")]`."""

    kind = "throttle"

    def __call__(self) -> throttling.BaseThrottle:
        return _Declared(self)


class _Declared(_Throttle):
    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration

    def limits_on(self, view: Any) -> Sequence[Definition]:
        return (self._declaration.on_method(type(view), "throttle"),)


class SimpleRateThrottle(_Throttle, throttling.SimpleRateThrottle):
    """The framework's own, with the counting replaced. The limit is named after its scope."""

    num_requests: int
    duration: int
    _counted_by = "user_or_ip"  # the key that the framework's `get_cache_key` amounts to
    _charged = False  # and `throttle_success` has yet to confirm it

    @classproperty
    def THROTTLE_RATES(cls) -> Any:  # noqa: N802, N805
        return api_settings.DEFAULT_THROTTLE_RATES  # as it is now, so that tests can change it

    def parse_rate(self, rate: str | None) -> Any:
        if ours := isinstance(rate, str) and _unless_sliding(rate):
            return ours[0]
        try:
            return super().parse_rate(rate)
        except (ValueError, LookupError, AttributeError):  # a spelling of ours, such as 5/15m
            return _parse(self.scope, rate)[0]

    def limits_on(self, view: Any) -> Sequence[Definition]:
        owner: Any = type(self)
        if self.rate is None:
            # A scope that the settings leave open is still a limit: an override can give it a rate.
            left_open = self.THROTTLE_RATES.get(self.scope, "") is None
            return _limit(owner, self.scope, None, 0, 0) if left_open else ()
        return _limit(owner, self.scope, self.rate, self.num_requests, self.duration)

    def allow_request(self, request: Any, view: Any) -> bool:
        applies = self.rate is not None or self._is_overridden(view)
        self.key = self.get_cache_key(request, view) if applies else None
        if self.key is None:
            return True
        self.now, self._asked = self.timer(), (request, view)
        vars(self).pop("history", None)
        if self.rate is None:  # a subclass's hooks would expect one
            return not self._charge().refused
        if self._charge().refused:
            return self.throttle_failure()
        # Checking and charging are one step, so undo it if a subclass does not record the request.
        self._charged = True
        allowed = self.throttle_success()
        recorded = "history" in vars(self) and len(self.history) > self._earlier()
        if self._charged and not recorded and self._layer:
            self._layer.limiter.store.refund(self._layer.take_back(self._layer.results))
        self._charged = False
        return allowed

    def throttle_success(self) -> bool:
        if not self._charged:  # the site records the request later, as after a failed login
            self._charge()
        self._charged = False
        vars(self).pop("history", None)
        return True

    def wait(self) -> float | None:
        if self._layer and self._layer.refused:
            return super().wait()
        return throttling.SimpleRateThrottle.wait(self)

    @cached_property
    def history(self) -> list[float]:  # type: ignore[override]
        """The times of the client's requests, the newest first."""
        if not self._layer or not self._layer.results:
            return []
        (window, client, _), _ = self._layer.results[-1]
        slots = self._layer.limiter.store.slots(window, client)
        times = [self.now + (left - window.period) / 1000 for left, n in slots for _ in range(n)]
        return times[: self._earlier() if self._charged else None][::-1]

    def _is_overridden(self, view: Any) -> bool:
        overrides = process.get().loader.ruleset.overrides
        return any(limit.name in overrides for limit in self.limits_on(view))

    def _earlier(self) -> int:
        """How many requests came before this one, which has been charged."""
        return self._layer.results[-1][1][0] - 1 if self._layer and self._layer.results else 0

    def _charge(self) -> Layer:
        request, view = self._asked
        limits = self.limits_on(view)
        if limits[0].calls_out:
            # Only `get_ident` may be the subclass's own. Operators then still see the user.
            owner: Any = type(self)
            plain = not _overrides(owner, "get_cache_key", "cache_format")
            by_user = plain and request.user and request.user.is_authenticated
            request._ratelimit_cache_key = request.user if by_user else self.key
        self._layer = drf.ask(request, view, limits)
        return self._layer


class AnonRateThrottle(throttling.AnonRateThrottle, SimpleRateThrottle):
    _counted_by = "ip"


class UserRateThrottle(throttling.UserRateThrottle, SimpleRateThrottle):
    pass


class ScopedRateThrottle(throttling.ScopedRateThrottle, SimpleRateThrottle):
    def limits_on(self, view: Any) -> Sequence[Definition]:
        if not hasattr(self, "rate"):  # it is being listed, not asked
            self.scope = getattr(view, self.scope_attr, None)
            self.rate = self.get_rate() if self.scope else None
            self.num_requests, self.duration = self.parse_rate(self.rate)
        return super().limits_on(view)


def get_cache_key(request: Any) -> object:
    return request._ratelimit_cache_key


@lru_cache(maxsize=1024)
def _overrides(throttle: Any, *names: str) -> bool:
    owners = (next(base for base in throttle.__mro__ if name in vars(base)) for name in names)
    return any(owner.__module__ not in (throttling.__name__, __name__) for owner in owners)


@lru_cache(maxsize=1024)
def _unless_sliding(text: str) -> tuple[Rate, ...]:
    """The framework reads only a period's first letter, and would take a month for a minute."""
    try:
        rates = parse_rates(text)
    except ParseError:
        return ()
    return () if all(rate.slides for rate in rates) else rates


def _parse(scope: str | None, rate: object) -> tuple[Rate, ...]:
    try:
        return parse_rates(rate)
    except ParseError as error:
        raise ImproperlyConfigured(f"Throttle scope {scope!r}: {error}") from None


@lru_cache(maxsize=1024)
def _limit(
    throttle: Any, scope: str | None, rate: str | None, quota: int, seconds: float
) -> tuple[Definition]:
    rates: tuple[Rate, ...] = ()
    if rate is not None:
        first = Rate(int(quota), seconds)
        rates = (first,) if first.period in NAMES else _parse(scope, (int(quota), int(seconds)))
    # Of several rates, `parse_rate` gave the first.
    if isinstance(rate, str) and ("," in rate or ";" in rate):
        rates += _parse(scope, rate)[1:]
    own_key = _overrides(throttle, "get_cache_key", "get_ident", "cache_format")
    key = get_cache_key if own_key else throttle._counted_by
    limit = Definition(format_rates(rates) if rates else None, key=key)
    name = slug(scope or f"{throttle.__module__}.{throttle.__qualname__}")
    limit = limit.named(name, f"throttle {throttle.__name__}")
    registry.add(limit)
    return (limit,)


drf.install()
