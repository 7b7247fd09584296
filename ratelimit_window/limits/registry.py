"""The limits written in code, and the default names of those on views."""

import itertools
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from django.conf import settings
from django.urls import URLResolver, get_resolver, get_urlconf

from ..request import routes
from . import logins, views
from .definition import Definition
from .keys import Key

if TYPE_CHECKING:
    from .declaration import Unnamed

# Only for listing the limits that no URL leads to. No name depends on these.
_named: WeakValueDictionary[str, Definition] = WeakValueDictionary()
_unnamed: WeakValueDictionary[int, Definition] = WeakValueDictionary()
_sharing: WeakValueDictionary[int, Definition] = WeakValueDictionary()  # a name taken earlier

# The unnamed decorators on functions that the site made as it started, in that order.
_at_start: list[Definition] = []
_started = False


def add(limit: Definition) -> None:
    if limit.path:
        _unnamed[id(limit)] = limit
        if not _started and not (get_urlconf() and "url_patterns" in vars(get_resolver())):
            _at_start.append(limit)
    elif _named.setdefault(limit.name, limit) is not limit:
        _sharing[id(limit)] = limit


def limits_in_code() -> dict[str, Definition]:
    """By name: those on the URLconf's views, and any other in a module imported so far.

    The login guard's are among them.
    """
    return {each.name: each for each in (*every_limit(), *logins.listed())}


def every_limit() -> list[Definition]:
    """The same, with all the limits that share a name. The one that stands for them is last."""
    routed = list(_routed())  # first, since importing the URLconf may define more limits
    references: list[Any] = [*_unnamed.valuerefs(), *_sharing.valuerefs(), *_named.valuerefs()]
    listed = (each() for each in references)
    return [each for each in (*listed, *reversed(routed)) if each]


def default_name(limit: "Unnamed") -> str:
    """The view's dotted path, with -2, -3 for further limits on it.

    It depends only on the code, so every worker finds the same, and a view that is decorated
    again for each request keeps it.
    """
    global _started
    has_urls = getattr(settings, "ROOT_URLCONF", None)
    resolvers = (get_resolver(), get_resolver(get_urlconf())) if has_urls else ()
    names = _names(*resolvers)
    _started = True
    add(limit)
    return names.get(limit) or _numbered(limit.path, limit.place)


def keys_on_views(name: str) -> list[Key]:
    """Those of the limits that share this name."""
    resolver = get_resolver() if getattr(settings, "ROOT_URLCONF", None) else None
    return _keys_by_name(resolver).get(name, [])


def caller() -> str:
    """The module that is making a limit, to tell operators where to find it."""
    return str(sys._getframe(2).f_globals.get("__name__"))


@lru_cache(maxsize=16)
def _names(*resolvers: URLResolver) -> dict[Definition, str]:
    """One view may be decorated apart for several URLs, and each of those limits counts apart.

    The root URLconf's are numbered first, then those of the request's own, then any that no URL
    is known to lead to. Decorators on functions go as they were applied, before the others.
    """
    routed = (sorted(_routed(each), key=lambda x: x.serial or sys.maxsize) for each in resolvers)
    unnamed = [each for each in dict.fromkeys(itertools.chain(*routed, _at_start)) if each.path]
    numbers = {each.path: itertools.count(1) for each in unnamed}
    return {each: _numbered(each.path, next(numbers[each.path])) for each in unnamed}


@lru_cache(maxsize=1)
def _keys_by_name(resolver: URLResolver | None) -> dict[str, list[Key]]:
    keys: dict[str, list[Key]] = {}
    for limit in dict.fromkeys(_routed(resolver)):
        keys.setdefault(limit.name, []).append(limit.key)
    return keys


def _routed(resolver: URLResolver | None = None) -> Iterator[Definition]:
    for view, limits in _limited_views(resolver or routes.root()):
        # A throttle may choose another rate each time that it is asked.
        yield from views.limits_of.__wrapped__(view) if limits is None else limits


@lru_cache(maxsize=16)
def _limited_views(resolver: URLResolver | None) -> list[tuple[Any, list[Definition] | None]]:
    """With the limits of each, or None if it has a throttle. `usage` asks on every call."""
    found = (
        (view, None if any(views.throttles_of(view)) else views.limits_of.__wrapped__(view))
        for _, _, view in routes.walk(resolver)
    )
    return [(view, limits) for view, limits in found if limits != []]


def _numbered(path: str, number: int) -> str:
    return path if number == 1 else f"{path}-{number}"
