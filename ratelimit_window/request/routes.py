"""What the URLconf says, for code that runs before Django has resolved the request."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest
from django.urls import LocalePrefixPattern, Resolver404, ResolverMatch, URLResolver, get_resolver
from django.utils.translation import get_language, get_language_from_path, override
from django.views import View

MAX_CACHED_PATH = 300  # characters

# The methods that the handlers of REST framework's generic views call.
_GENERIC_CALLS = {
    "get": ("list", "retrieve"),
    "post": ("create",),
    "put": ("update",),
    "patch": ("partial_update", "update"),
    "partial_update": ("update",),
    "delete": ("destroy",),
}


class Route(NamedTuple):
    pattern: str  # as written, with its parents': "api/items/<int:pk>/"
    name: str  # with its namespaces; "" if it has none
    view: Callable[..., Any]


def resolver_of(request: HttpRequest) -> URLResolver:
    return get_resolver(getattr(request, "urlconf", None))


def root() -> URLResolver | None:
    return get_resolver() if getattr(settings, "ROOT_URLCONF", None) else None


def resolve(request: HttpRequest) -> ResolverMatch | None:
    """None for a 404."""
    if request.resolver_match or not hasattr(settings, "ROOT_URLCONF"):
        return request.resolver_match
    return match_of(resolver_of(request), request.path_info)


def match_of(resolver: URLResolver, path: str) -> ResolverMatch | None:
    look_up = _resolve if len(path) <= MAX_CACHED_PATH else _resolve.__wrapped__
    return look_up(resolver, path, get_language())


@lru_cache(maxsize=64)
def has_languages(resolver: URLResolver) -> bool:
    """Does the URLconf use i18n_patterns?"""
    return any(isinstance(each.pattern, LocalePrefixPattern) for each in resolver.url_patterns)


def language_in(resolver: URLResolver, path: str) -> str:
    """The language that the path's first segment names, or ""."""
    language = get_language_from_path(path) if has_languages(resolver) else None
    prefix = path[1:].partition("/")[0].lower()
    # LANGUAGE_CODE may be a variant, such as en-us, that LANGUAGES lacks.
    known = language and prefix in (language.lower(), settings.LANGUAGE_CODE.lower())
    return prefix if known else ""


def class_of(view: Any) -> Any:
    """The class behind a view function, or None."""
    if isinstance(view, type):
        return view
    return getattr(view, "view_class", None) or getattr(view, "cls", None)


def attribute_of(view: Any, name: str) -> Any:
    """Of the class behind a view function, as `as_view` or a viewset's action changed it."""
    return getattr(view, "initkwargs", {}).get(name, getattr(class_of(view), name, ()))


def handler_names(view: Any, http_method: str | None, surely: bool = False) -> list[str]:
    """The methods of a class view that may, or `surely` do, answer this HTTP method or any."""
    if not (owner := class_of(view)):
        return []
    verb = (http_method or "").lower()
    if verb == "head" and not hasattr(owner, verb):
        verb = "get"
    actions = getattr(view, "actions", None) or {}  # a REST framework viewset's
    names = [actions.get(each, each) for each in View.http_method_names if verb in ("", each)]
    if hasattr(owner, "get_serializer") and (actions or not hasattr(owner, "get_extra_actions")):
        callers = [n for n in names if not surely or _is_generic(getattr(owner, n, None))]
        names += [inner for name in callers for inner in _GENERIC_CALLS.get(name, ())]
    return names


def functions_in(view: Any, http_method: str | None) -> Iterator[Any]:
    """The site's own functions that an API framework wrapped to make this view."""
    for name in handler_names(view, http_method):
        # @api_view hides the function in a closure of the handler that it makes.
        handler = getattr(class_of(view), name, None)
        if inspect.isfunction(handler) and handler.__module__ == "rest_framework.decorators":
            yield from inspect.getclosurevars(inspect.unwrap(handler)).nonlocals.values()
    yield from (operation.view_func for operation in operations_of(view, http_method))


def operations_of(view: Any, http_method: str | None = None) -> list[Any]:
    """The operations of Ninja behind a view, which is a method of their owner or closes over it."""
    view = inspect.unwrap(view)
    if getattr(view, "__module__", None) != "ninja.operation":
        return []
    held = [cell.cell_contents for cell in getattr(view, "__closure__", None) or ()]
    return [
        operation
        for owner in (getattr(view, "__self__", None), *held)
        for operation in getattr(owner, "operations", ())
        if not http_method or http_method in operation.methods
    ]


def walk(resolver: URLResolver | None = None) -> Iterator[Route]:
    from django.contrib.admindocs.views import extract_views_from_urlpatterns  # needs the apps

    has_urls = getattr(settings, "ROOT_URLCONF", None)
    patterns = (resolver or get_resolver()).url_patterns if has_urls else []
    for view, pattern, namespaces, name in extract_views_from_urlpatterns(patterns):
        yield Route(str(pattern), ":".join([*(namespaces or ()), name]) if name else "", view)


@lru_cache(maxsize=1024)
def _resolve(resolver: URLResolver, path: str, language: str) -> ResolverMatch | None:
    # LocaleMiddleware may not have run yet, and the thread then has its last request's language.
    languages = [language]
    if has_languages(resolver):
        languages = [language_in(resolver, path) or language, language, settings.LANGUAGE_CODE]
    for each in dict.fromkeys(languages):
        with suppress(Resolver404), nullcontext() if each == language else override(each):
            return resolver.resolve(path)
    return None


def _is_generic(handler: object) -> bool:
    modules = "rest_framework.generics", "rest_framework.mixins"
    return getattr(handler, "__module__", None) in modules
