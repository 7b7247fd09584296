"""Giving each decorated view's limit its name, and finding a view's limits again.

A decorator leaves a mark among its wrapper's attributes. `functools.wraps`,
`method_decorator` and `as_view` all copy those outwards.
"""

import contextlib
import inspect
import itertools
import re
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import lru_cache
from hashlib import blake2b
from types import FrameType
from typing import Any, Never, TypeVar
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured
from django.urls import get_urlconf

from ..core.errors import blame
from ..request import routes
from .definition import MAX_NAME, Definition, in_code, parse_name
from .keys import KeyPart

T = TypeVar("T")

RateArgument = str | tuple[int, int] | None

# Each API framework in use adds a function that finds the limits in its views' throttles.
finders: list[Callable[[Any, str | None], Iterable[Definition]]] = []

_MARK = "_ratelimit_"
_serials = itertools.count()
_naming = threading.RLock()
_walking = False


class Declaration:
    """One decorator or throttle. It becomes a limit for each view that it is put on."""

    kind = "decorator"

    def __init__(
        self,
        rate: RateArgument | Callable[[Any], RateArgument],
        *,
        key: KeyPart | tuple[KeyPart, ...] = "ip",
        method: str | Iterable[str] | None = None,
        name: str | None = None,
        cost: int | Callable[[Any], int] = 1,
        count: str | Callable[[Any, Any], bool] = "all",
        ban: str | int | timedelta | None = None,
        block: bool = True,
        reveal: bool = False,
        on_store_error: str | None = None,
        **unknown: Never,
    ) -> None:
        """Invalid arguments raise ValueError at once.

        rate: "100/m", "10/s, 1000/h", or a function of the request that gives one or None.
        key: ip, user, global, header:X, cookie:X, get:X, post:X, url:X, a function, or a tuple.
        method: the HTTP methods to limit; all by default.
        name: views that share one share a counter. By default it comes from the view.
        cost: how much of the quota a request uses, or a function of the request.
        count: all, errors, failed_logins, or a function of the request and the response.
        ban: how long a client that exceeds the limit stays refused, like "1h".
        block: if false, the view runs anyway and finds request.limited set.
        reveal: show the key's values to operators, instead of a digest.
        on_store_error: local, allow or deny; by default as in the settings.
        """
        for argument in unknown:
            fix = " It is called `name` here." if argument == "group" else ""
            raise TypeError(f"{type(self).__name__}() has no argument `{argument}`.{fix}")
        self.definition = Definition(
            rate,
            key=key,
            method=method,
            cost=cost,
            count=count,
            ban=ban,
            block=block,
            reveal=reveal,
            on_store_error=on_store_error,
        )
        with blame("name"):
            self.name = None if name is None else parse_name(name)
        self.mark = f"{_MARK}{next(_serials)}"
        frame = calling_frame()
        self.line = frame.f_lineno
        # Listed at once: the URLconf does not lead to every method, as in a ModelAdmin.
        self._unplaced = None
        if self.name:
            source = f"{self.kind} in {frame.f_globals.get('__name__')}"
            self._unplaced = self.definition.named(self.name, source)
            in_code.setdefault(self.name, self._unplaced)
        self._by_class: WeakKeyDictionary[Any, dict[str, Definition]] = WeakKeyDictionary()

    def for_function(self, view: Any) -> Definition:
        owner = routes.class_of(view) or view
        return self._register(self.name or self._unique(_path(owner)), _path(owner))

    def for_method(self, owner: Any, method: str) -> Definition:
        known = self._by_class.get(owner)
        if known and method in known:
            return known[method]
        # Name all limits in the URLconf's order, so that the order in which requests
        # happen to reach them cannot give two workers different names.
        with _naming:
            if not _walking and _serving():
                with contextlib.suppress(ImproperlyConfigured):  # another view's, and a check's job
                    limits_in_code()
            for declaration in (*_declared(owner, method), self):
                declaration._name_for(owner, method)
        return self._by_class[owner][method]

    def _name_for(self, owner: Any, method: str) -> None:
        known = self._by_class.setdefault(owner, {})
        if method not in known:
            path = _path(owner) if method == "dispatch" else f"{_path(owner)}.{method}"
            name = self.name or _free(slug(path))
            known[method] = self._register(name, path)

    def _unique(self, path: str) -> str:
        # A view that is decorated anew at each request must get the same name each time.
        return slug(f"{path}:{self.line}") if _serving() else _free(slug(path))

    def _register(self, name: str, path: str) -> Definition:
        definition = self.definition.named(name, f"{self.kind} on {path}")
        if in_code.get(name) in (None, self._unplaced):
            in_code[name] = definition
        return definition


@lru_cache(maxsize=1024)
def limits_of(view: Any, http_method: str | None = None) -> tuple[Definition, ...]:
    """The limits on a view function or class: for one HTTP method, or for any."""
    found = before_dispatch(view)
    owner = routes.class_of(view)
    for method in routes.handler_names(view, http_method):
        found += (each.for_method(owner, method) for each in _declared(owner, method))
    for function in routes.functions_in(view, http_method):
        found += _marks(function, Definition)
    found += (limit for find in finders for limit in find(view, http_method))
    return tuple(dict.fromkeys(found))


def before_dispatch(view: Any) -> list[Definition]:
    """The limits around the whole of a view, as against those on a handler inside it."""
    owner = routes.class_of(view)
    on_class = (each.for_method(owner, "dispatch") for each in _declared(owner, "dispatch"))
    return [*_marks(view, Definition), *on_class]


def limits_in_code() -> dict[str, Definition]:
    """By name: those on the URLconf's views, and any `Limit` in a module imported so far."""
    global _walking
    every = list(routes.walk())
    with _naming:
        _walking = True
        try:
            for route in every:
                limits_of.__wrapped__(route.view)  # names the limits of class views
        finally:
            _walking = False
    return dict(in_code)


def _declared(owner: Any, method: str) -> Iterator[Declaration]:
    for base in reversed(getattr(owner, "__mro__", ())):
        yield from _marks(vars(base).get(method), Declaration)


def _marks(function: Any, kind: type[T]) -> list[T]:
    attributes = getattr(function, "__dict__", {}).items()
    return [mark for name, mark in attributes if name.startswith(_MARK) and isinstance(mark, kind)]


def _path(view: Any) -> str:
    view = getattr(view, "func", view)  # a partial
    owner = view if hasattr(view, "__qualname__") else type(view)
    # REST framework renames the class that it makes for a function, but not its qualname.
    name = owner.__qualname__ if owner.__qualname__.endswith(owner.__name__) else owner.__name__
    return f"{owner.__module__}.{name}"


def slug(path: str) -> str:
    plain = re.sub(r"<locals>\.|[<>]", "", path)
    safe = re.sub(r"[^A-Za-z0-9_.:-]", "_", plain)
    if safe == plain and len(safe) <= MAX_NAME - 5:
        return safe
    return f"{safe[-85:]}-{blake2b(path.encode(), digest_size=4).hexdigest()}"


def _free(name: str) -> str:
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in in_code)


def calling_frame() -> FrameType:
    """The nearest one outside this package."""
    return next(
        frame
        for frame, _ in traceback.walk_stack(inspect.currentframe())
        if frame.f_globals.get("__name__", "").partition(".")[0] != "ratelimit_window"
    )


def _serving() -> bool:
    """Is a request running this, other than by importing a module?"""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "<module>":
            return False
        if frame.f_globals.get("__name__", "").startswith("django.core.handlers."):
            break
    return get_urlconf() is not None
