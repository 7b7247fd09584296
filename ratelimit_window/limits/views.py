"""Finding the limits that a view declares, without calling it.

A decorator leaves a mark among its wrapper's attributes. `functools.wraps`,
`method_decorator` and `as_view` all copy those outwards.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from ..request import routes
from .definition import Definition

# What a layer passes in place of a view's throttles, once they have all let a request by.
THROTTLES = Definition(None).named("throttles", "")
THROTTLES.unavoidable = True


class Mark:
    """One use of a decorator. `limit` is for a function; a method's depends on its class."""

    def __init__(self, declaration: Any, limit: Definition, parameters: Sequence[str]) -> None:
        self.declaration, self.limit, self.parameters = declaration, limit, parameters


class Throttle:
    """What the throttles of both API frameworks have in common."""

    all_rules = False  # with no middleware, it applies the rules

    def limits_on(self, view: Any) -> Sequence[Definition]:
        """For an instance of a REST framework view, or an operation of Ninja."""
        return ()


@lru_cache(maxsize=1024)
def limits_of(view: Any, http_method: str | None = None, around: bool = True) -> list[Definition]:
    """For one HTTP method or any, and with or without the decorators around `as_view()`.

    Includes the limits on a base class's handler, which a subclass may or may not call.
    """
    owner = routes.class_of(view)
    found = [mark.limit for mark in _around(view)] if around else []
    for method in ("dispatch", *routes.handler_names(view, http_method)) if owner else ():
        found += (mark.declaration.on_method(owner, method) for mark in marks_in(owner, method))
    for function in routes.functions_in(view, http_method):
        found += (mark.limit for mark in marks_on(function))
    for throttle, subject in throttles_of(view, http_method):
        with contextlib.suppress(Exception):  # a subclass's hook may want a request
            found += throttle().limits_on(subject())
    return found


def before_dispatch(view: Any) -> list[Definition]:
    """The limits around the whole of a view, as against those on a handler inside it."""
    owner = routes.class_of(view)
    on_class = (
        each.declaration.on_method(owner, "dispatch") for each in marks_in(owner, "dispatch")
    )
    return [*(mark.limit for mark in _around(view)), *on_class]


@lru_cache(maxsize=1024)
def count_unavoidable(view: Any, http_method: str, around: bool) -> int:
    """How many decorators a request must pass to reach the view's own code; throttles are one."""
    owner = routes.class_of(view)
    methods = ["dispatch", *routes.handler_names(view, http_method, surely=True)]
    functions = [getattr(owner, each, None) for each in methods]
    functions += routes.functions_in(view, http_method)
    count = len({mark for each in functions for mark in marks_on(each)})
    return count + (len(_around(view)) if around else 0) + is_throttled(view, http_method)


@lru_cache(maxsize=1024)
def is_throttled(view: Any, http_method: str | None) -> bool:
    return any(True for _ in throttles_of(view, http_method))


def throttles_of(view: Any, http_method: str | None = None) -> Iterator[tuple[Any, Any]]:
    """For each throttle of ours, a function that makes it and one that makes its view."""
    entries = routes.attribute_of(view, "throttle_classes")
    for entry in entries if isinstance(entries, list | tuple) else ():
        if is_ours(entry):
            yield entry, lambda: routes.class_of(view)(**getattr(view, "initkwargs", {}))
    for operation in routes.operations_of(view, http_method):
        for throttle in filter(is_ours, operation.throttle_objects):
            yield (lambda each=throttle: each), (lambda each=operation: each)


def is_ours(throttle: object) -> bool:
    return issubclass(throttle if isinstance(throttle, type) else type(throttle), Throttle)


def marks_on(function: Any) -> list[Mark]:
    return [each for each in getattr(function, "__dict__", {}).values() if type(each) is Mark]


def marks_in(owner: Any, method: str) -> list[Mark]:
    """On a method in a class and in all its bases, the bases' first."""
    functions = (vars(base).get(method) for base in reversed(getattr(owner, "__mro__", ())))
    return list(dict.fromkeys(mark for each in functions for mark in marks_on(each)))


def _around(view: Any) -> list[Mark]:
    copied_by_as_view = marks_in(routes.class_of(view), "dispatch")
    return [mark for mark in marks_on(view) if mark not in copied_by_as_view]
