"""Foreseeing the redirects of APPEND_SLASH and LocaleMiddleware.

Each turns a 404 into a redirect on the way out. A middleware below them sees only the 404, so
the status cannot tell.
"""

from functools import cache
from typing import Any

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.core.signals import setting_changed
from django.http import HttpRequest
from django.urls import ResolverMatch
from django.utils.translation import get_language_from_path, get_language_from_request

from ..conf import middleware_position
from . import routes


def target(request: HttpRequest) -> ResolverMatch | None:
    """Where Django will send a request that has no view of its own; None if nowhere."""
    if request.resolver_match:
        return None
    appends, prefixes = _in_use(getattr(request, "urlconf", None))
    path = request.path_info
    appends = appends and not path.endswith("/")
    prefixes = prefixes and not get_language_from_path(path)
    if not (appends or prefixes):
        return None
    if own := routes.resolve(request):
        # The admin catches every URL under it, and appends the slash itself.
        if not appends or getattr(own.func, "__name__", "") != "catch_all_view":
            return None
        prefixes = False
    resolver = routes.resolver_of(request)
    match = routes.match_of(resolver, path + "/") if appends else None
    if match and getattr(match.func, "should_append_slash", True):
        return match
    if not prefixes:
        return None
    path = f"/{get_language_from_request(request)}{path}"
    match = routes.match_of(resolver, path)
    if not match and settings.APPEND_SLASH and not path.endswith("/"):
        return routes.match_of(resolver, path + "/")
    return match


@cache
def _in_use(urlconf: Any) -> tuple[bool, bool]:
    """Whether the site appends slashes, and whether it adds language prefixes."""
    if not (urlconf := urlconf or getattr(settings, "ROOT_URLCONF", None)):
        return False, False
    return (
        settings.APPEND_SLASH
        and middleware_position("django.middleware.common.CommonMiddleware") is not None,
        middleware_position("django.middleware.locale.LocaleMiddleware") is not None
        and all(is_language_prefix_patterns_used(urlconf)),
    )


def _forget(**kwargs: Any) -> None:
    _in_use.cache_clear()


setting_changed.connect(_forget)
