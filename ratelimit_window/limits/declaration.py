"""A decorator or throttle as it is written, and the limit that it becomes on each view."""

import itertools
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from difflib import get_close_matches
from hashlib import blake2b
from typing import Any, Never
from zlib import crc32

from django.core.exceptions import ValidationError
from django.utils.functional import cached_property

from ..request import routes
from ..validation import english, for_field
from . import registry, views, wrapping
from .callables import NEEDS_PARENTHESES
from .definition import MAX_NAME, Definition, parse_name
from .keys import KeyPart

RateArgument = str | tuple[int, int] | None

_serials = itertools.count(1)


class Declaration:
    kind = "decorator"

    def __init__(
        self,
        rate: RateArgument | Callable[[Any], RateArgument],
        *unnamed: Never,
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

        rate: "100/m", "10/s, 5000/month", "2 at once", or a function of the request that gives
            one or None.
        key: ip, network, agent, user, global, header:X, cookie:X, get:X, post:X, url:X,
            a function, or a tuple of these.
        method: the HTTP methods to limit; all by default.
        name: views that share one share a counter. By default it comes from the view.
        cost: how much of the quota a request uses, or a function of the request.
        count: all, errors, failed_logins, or a function of the request and the response.
        ban: how long a client that exceeds the limit stays refused, like "1h".
        block: if false, the view runs anyway and finds request.limited set.
        reveal: show the key's values to operators, instead of a digest.
        on_store_error: local, allow or deny; by default as in the settings.
        """
        if unnamed:
            raise TypeError(
                f"{type(self).__name__}() takes only the rate by position. Join several rates as "
                '"10/s, 1000/h", and name the other arguments, as in key="user".'
            )
        for argument in unknown:
            known = Declaration.__init__.__kwdefaults__ or ()
            meant = ["name"] if argument == "group" else get_close_matches(argument, known, 1)
            fix = f" It is called `{meant[0]}` here." if meant else ""
            raise TypeError(f"{type(self).__name__}() has no argument `{argument}`.{fix}")
        try:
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
            with for_field("name"):
                self.name = None if name is None else parse_name(name)
        except ValidationError as error:
            message = english(error)
            # A bare @ratelimit passes the view as the rate.
            if self.kind == "decorator" and callable(rate) and "rate" in error.error_dict:
                message += f" {NEEDS_PARENTHESES}"
            raise ValueError(message) from None
        self.definition.unavoidable = self.kind == "decorator"
        self._on_classes: dict[tuple[object, str], Definition] = {}
        if self.name:  # listed at once, since no URL need lead to it
            self._listed = self.definition.named(self.name, f"{self.kind} in {registry.caller()}")
            registry.add(self._listed)

    def on_function(self, view: Any) -> Definition:
        """The limit on a function view, or around a class view's `as_view()`."""
        beneath = [each for each in views.marks_on(view) if not each.declaration.name]
        limit = self._placed(_path(routes.class_of(view) or view), len(beneath) + 1)
        limit.serial = next(_serials)
        return limit

    def on_method(self, owner: Any, method: str) -> Definition:
        """Each class that has the method, by inheritance too, has a limit of its own."""
        try:
            return self._on_classes[owner, method]
        except KeyError:
            return self._on_classes.setdefault((owner, method), self._on_method(owner, method))

    def _on_method(self, owner: Any, method: str) -> Definition:
        path = _path(owner) if method == "dispatch" else f"{_path(owner)}.{method}"
        if self.kind == "throttle":
            listed = getattr(owner, "throttle_classes", ())
            if self in listed:
                return self._placed(path, listed.index(self) + 1)
            # The view may pick it for each request, so only its arguments tell it from others.
            return self._placed(path, crc32(str(self.definition).encode()))
        marked = (mark.declaration for mark in views.marks_in(owner, method))
        unnamed = list(dict.fromkeys(each for each in marked if not each.name))
        if self in unnamed or self.name or not unnamed:
            return self._placed(path, unnamed.index(self) + 1 if self in unnamed else 1)
        # method_decorator has called a function that makes a new decorator for each request.
        alike = (each for each in unnamed if str(each.definition) == str(self.definition))
        first = next(alike, unnamed[0]).on_method(owner, method)
        return self.definition.named(first.name, first.source)

    def _placed(self, path: str, place: int) -> Definition:
        source = f"{self.kind} on {path}"
        if self.name:
            return self.definition.named(self.name, source)
        return Unnamed(self.definition, source, slug(path), place)


class Unnamed(Definition):
    """A limit that is named after its view. `registry.default_name` says how."""

    def __init__(self, definition: Definition, source: str, path: str, place: int) -> None:
        vars(self).update(vars(definition), source=source)
        del self.name
        self.path, self.place = path, place

    # Not at import, when the URLconf is not complete.
    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return registry.default_name(self)


def slug(path: str) -> str:
    plain = re.sub(r"<locals>\.|[<>]", "", path)
    safe = re.sub(r"[^A-Za-z0-9_.:-]", "_", plain)
    if safe == plain and len(safe) <= MAX_NAME - 5:
        return safe
    return f"{safe[-85:]}-{blake2b(path.encode(), digest_size=4).hexdigest()}"


def _path(view: Any) -> str:
    view = getattr(view, "func", view)  # a partial
    for each in wrapping.unwrapped(view):  # Ninja's decorate_view wraps an operation's `run`
        view = getattr(getattr(each, "__self__", None), "view_func", view)
    owner = view if hasattr(view, "__qualname__") else type(view)
    # REST framework renames the class that it makes for a function, but not its qualname.
    name = owner.__qualname__ if owner.__qualname__.endswith(owner.__name__) else owner.__name__
    return f"{owner.__module__}.{name}"
