"""What the middleware skips: exempt views, and staff who could fix a bad rule."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.http import HttpRequest

from ..request import redirects, routes
from .rule import CompiledRule

_MARK = "ratelimit_exempt"
# An editor also needs these admin pages to reach and use this app's own.
_ADMIN_PAGES = ("index", "app_list", "jsi18n")

_any_marked = False
_imported: set[object] = set()


def mark(view: Callable[..., Any]) -> None:
    global _any_marked
    _any_marked = True
    setattr(view, _MARK, True)


def unless_exempt(request: HttpRequest, rules: Sequence[CompiledRule]) -> Sequence[CompiledRule]:
    return _without_limits(rules) if _is_exempt(request) else rules


def _is_exempt(request: HttpRequest) -> bool:
    # Most sites exempt no view, and need not resolve the URL. Only an imported URLconf can tell.
    urlconf = getattr(request, "urlconf", None)
    if urlconf not in _imported and hasattr(settings, "ROOT_URLCONF"):
        routes.resolver_of(request).url_patterns  # noqa: B018
        _imported.add(urlconf)
    match = (routes.resolve(request) or redirects.target(request)) if _any_marked else None
    return match is not None and _is_marked(match.func, request.method)


@lru_cache(maxsize=1024)
def _is_marked(view: Any, http_method: str) -> bool:
    owner = routes.class_of(view)
    handlers = [getattr(owner, name, None) for name in routes.handler_names(view, http_method)]
    inner = *handlers, *routes.functions_in(view, http_method)
    return any(hasattr(each, _MARK) for each in (view, owner, *inner))


def on_admin_page(request: HttpRequest) -> bool:
    match = routes.resolve(request)
    name = match.url_name if match and "admin" in match.app_names else None
    return bool(name and (name.startswith("ratelimit_window_") or name in _ADMIN_PAGES))


def is_refresh(request: HttpRequest) -> bool:
    """The live page asks for its figures every second."""
    match = routes.resolve(request) if request.path_info.endswith("/live/figures/") else None
    return match is not None and match.url_name == "ratelimit_window_live_figures"


def unless_watching(request: HttpRequest, rules: Sequence[CompiledRule]) -> Sequence[CompiledRule]:
    """The live page's refreshes must not use up its viewer's quota."""
    return _without_limits(rules) if _staff_may(request, "view_counters") else rules


def is_editor(request: HttpRequest) -> bool:
    return _staff_may(request, "change_rule")


def _without_limits(rules: Sequence[CompiledRule]) -> list[CompiledRule]:
    return [rule for rule in rules if rule.action != "limit"]


def _staff_may(request: HttpRequest, permission: str) -> bool:
    user = getattr(request, "user", None)
    return bool(
        user
        and getattr(user, "is_staff", False)
        and user.has_perm(f"ratelimit_window.{permission}")
    )
