"""What the URLconf says, for code that runs before Django has resolved the request."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest
from django.urls import Resolver404, ResolverMatch, URLResolver, get_resolver
from django.utils.translation import get_language, get_language_from_path, override
from django.views import View

MAX_REMEMBERED_PATH = 300  # characters

# The methods that a handler of REST framework's generic views goes on to.
_GENERIC_CALLS = {
    "get": ("list", "retrieve"),
    "post": ("create",),
    "put": ("update",),
    "patch": ("partial_update", "update"),
    "partial_update": ("update",),
    "delete": ("destroy",),
}

# An API framework that hides the site's functions in its views adds a way to find them.
unwrappers: list[Callable[[Any, str | None], Iterable[Any]]] = []


class Route(NamedTuple):
    pattern: str  # as written, with its parents': "api/items/<int:pk>/"
    name: str  # with its namespaces; "" if it has none
    view: Callable[..., Any]


def resolver_of(request: HttpRequest) -> URLResolver:
    return get_resolver(getattr(request, "urlconf", None))


def resolve(request: HttpRequest, append_slash: bool = False) -> ResolverMatch | None:
    """None for a 404."""
    if request.resolver_match or not hasattr(settings, "ROOT_URLCONF"):
        return request.resolver_match
    path = request.path_info + "/" if append_slash else request.path_info
    look_up = _resolve if len(path) <= MAX_REMEMBERED_PATH else _resolve.__wrapped__
    return look_up(resolver_of(request), path, get_language())


def class_of(view: Any) -> Any:
    """The class behind a view function, or None."""
    if isinstance(view, type):
        return view
    return getattr(view, "view_class", None) or getattr(view, "cls", None)


def handler_names(view: Any, http_method: str | None) -> list[str]:
    """The methods of a class view that answer this HTTP method, or any."""
    if not (owner := class_of(view)):
        return []
    verb = (http_method or "").lower()
    if verb == "head" and not hasattr(owner, verb):
        verb = "get"
    actions = getattr(view, "actions", None) or {}  # a REST framework viewset's
    names = [actions.get(each, each) for each in View.http_method_names if verb in ("", each)]
    if hasattr(owner, "get_serializer") and (actions or not hasattr(owner, "get_extra_actions")):
        names += [inner for name in names for inner in _GENERIC_CALLS.get(name, ())]
    return names


def functions_in(view: Any, http_method: str | None) -> Iterator[Any]:
    """The site's own functions that an API framework made this view of."""
    for name in handler_names(view, http_method):
        # @api_view hides the function in a closure of the handler that it makes.
        handler = getattr(class_of(view), name, None)
        if inspect.isfunction(handler) and handler.__module__ == "rest_framework.decorators":
            yield from inspect.getclosurevars(inspect.unwrap(handler)).nonlocals.values()
    for unwrap in unwrappers:
        yield from unwrap(view, http_method)


def walk() -> Iterator[Route]:
    if getattr(settings, "ROOT_URLCONF", None):
        yield from _walk(get_resolver().url_patterns, "", "")


@lru_cache(maxsize=1024)
def _resolve(resolver: URLResolver, path: str, language: str) -> ResolverMatch | None:
    try:
        return resolver.resolve(path)
    except Resolver404:
        # LocaleMiddleware may not have run yet.
        prefixed = get_language_from_path(path)
        if not prefixed or prefixed == language:
            return None
        with override(prefixed):
            return _resolve.__wrapped__(resolver, path, prefixed)


def _walk(patterns: Iterable[Any], parent: str, namespace: str) -> Iterator[Route]:
    for entry in patterns:
        pattern = parent + str(entry.pattern).removeprefix("^")
        if isinstance(entry, URLResolver):
            inner = f"{namespace}{entry.namespace}:" if entry.namespace else namespace
            yield from _walk(entry.url_patterns, pattern, inner)
        else:
            yield Route(pattern, namespace + entry.name if entry.name else "", entry.callback)
