"""System checks on the site's views."""

import sys
from collections.abc import Iterable, Iterator

from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as Caution
from django.core.exceptions import ImproperlyConfigured

from .. import conf, decorators
from ..limits import views, wrapping
from ..limits.callables import NEEDS_PARENTHESES
from ..limits.declaration import Declaration
from ..request import routes
from . import rules


def check_throttles() -> None:
    """Raises ImproperlyConfigured for a throttle or a scope that has no valid rate."""
    for route in routes.walk():
        for throttle, view in views.throttles_of(route.view):
            if isinstance(throttle, type) and issubclass(throttle, Declaration):
                raise ImproperlyConfigured(
                    f"The view at {route.pattern!r} lists Throttle with no rate. Write "
                    'throttle_classes = [Throttle("100/m")], or in DEFAULT_THROTTLE_CLASSES use '
                    '"ratelimit_window.contrib.drf.RuleThrottle".'
                )
            try:
                throttle().limits_on(view())
            except ImproperlyConfigured:
                raise
            except Exception:  # a subclass's hook that wants a request
                continue


def check(has_rules: bool) -> Iterator[CheckMessage]:
    every = list(routes.walk())
    yield from _decorators(every)
    yield from _url_keys(every)
    yield from rules.check(every)
    # By now the URLconf has imported each framework that the site uses.
    if "rest_framework.views" in sys.modules:
        yield from _rest_framework(every, has_rules)
    if "ninja.operation" in sys.modules and has_rules:
        yield from _ninja(every)


def _decorators(every: list[routes.Route]) -> Iterator[CheckMessage]:
    on_views: set[views.Mark] = set()
    for route in every:
        owner = routes.class_of(route.view)
        methods = (
            getattr(owner, each, None)
            for each in ("dispatch", *routes.handler_names(route.view, None))
        )
        for function in route.view, *methods, *routes.functions_in(route.view, None):
            on_views.update(views.marks_on(function))
            if any(isinstance(each, decorators.ratelimit) for each in wrapping.unwrapped(function)):
                message = f"The view at {route.pattern!r} has a bare @ratelimit."
                yield Error(message, hint=NEEDS_PARENTHESES, id="ratelimit_window.E010")
    for mark in set(decorators.doubtful) - on_views:
        yield Caution(
            f"The {mark.limit.source}({', '.join(mark.parameters)}) needs a request to limit.",
            hint=f"If it is given one, call that parameter `request`. {decorators.NOT_A_VIEW}",
            id="ratelimit_window.W009",
        )


def _url_keys(every: list[routes.Route]) -> Iterator[CheckMessage]:
    """A url: key that names no argument of any of its URLs would quietly count by address."""
    patterns: dict[tuple[str, str], str] = {}
    for route in every:
        for limit in views.limits_of.__wrapped__(route.view):
            for part in limit.key.parts:
                if part.kind == "url":
                    place = limit.name, part.text.removeprefix("url:")
                    patterns[place] = patterns.get(place, "") + route.pattern
    for (name, argument), pattern in patterns.items():
        if f"<{argument}>" not in pattern and f":{argument}>" not in pattern:
            yield Caution(
                f"Limit {name!r} is keyed by url:{argument}, but its URL has no such argument.",
                id="ratelimit_window.W005",
            )


def _rest_framework(every: list[routes.Route], has_rules: bool) -> Iterator[CheckMessage]:
    from rest_framework.authentication import SessionAuthentication
    from rest_framework.settings import api_settings

    blind: list[str] = []
    early: list[str] = []
    in_use = False
    for _, _, view in every:
        owner = routes.class_of(view)
        throttled = owner and views.is_throttled(view, None)
        in_use = in_use or bool(throttled)
        methods = routes.attribute_of(view, "authentication_classes")
        if not isinstance(methods, list | tuple) or all(
            isinstance(each, type) and issubclass(each, SessionAuthentication) for each in methods
        ):
            continue
        if not throttled and not owner.__module__.startswith("rest_framework"):
            blind.append(owner.__name__)
        early += (each.name for each in views.before_dispatch(view) if each.needs_user)
    if blind and has_rules:
        yield Caution(
            f"Rules would take token users for anonymous visitors on {_name_some(blind)}.",
            hint='Add "ratelimit_window.contrib.drf.RuleThrottle" to REST_FRAMEWORK'
            '["DEFAULT_THROTTLE_CLASSES"], and to any view that sets throttle_classes.',
            id="ratelimit_window.W006",
        )
    if early:
        yield Error(
            f"Limit {_name_some(early)} is keyed by user, but runs before REST framework has "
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


def _ninja(every: list[routes.Route]) -> Iterator[CheckMessage]:
    from ninja.security import SessionAuth

    blind = [
        operation.view_func.__name__
        for route in every
        for operation in routes.operations_of(route.view)
        if not all(isinstance(each, SessionAuth) for each in operation.auth_callbacks)
        and not any(map(views.is_ours, operation.throttle_objects))
    ]
    if blind:
        yield Caution(
            f"Rules would take token users for anonymous visitors on {_name_some(blind)}.",
            hint="Pass throttle=ratelimit_window.contrib.ninja.RuleThrottle() to NinjaAPI, and "
            "to any router or operation that has throttles of its own.",
            id="ratelimit_window.W007",
        )


def _name_some(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:3]) + (f" and {len(unique) - 3} more" if len(unique) > 3 else "")
