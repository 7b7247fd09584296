"""The functions that a developer passes as a rate, key, cost or count."""

import inspect
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from django.core.exceptions import ValidationError

from .. import conf
from ..validation import reraise

NEEDS_PARENTHESES = 'As a decorator, ratelimit needs parentheses and a rate: @ratelimit("10/m").'

_DOTTED = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")


class Dotted:
    """A function given by path. It is imported on first use, to avoid a circular import."""

    def __init__(self, path: str, parameters: tuple[str, ...]) -> None:
        self.path = path
        self._parameters = parameters

    @cached_property
    def function(self) -> Callable[..., Any]:
        # This may run in a request, where a ValidationError could pass for the visitor's mistake.
        with reraise(ValueError):
            return _checked(conf.imported(self.path), self._parameters)

    def __call__(self, *args: object) -> Any:
        return self.function(*args)


def as_callable(value: object, *parameters: str) -> Callable[..., Any] | None:
    """None if the value is neither a function nor the dotted path of one."""
    if isinstance(value, str) and _DOTTED.fullmatch(value):
        return Dotted(value, parameters)
    return _checked(value, parameters) if callable(value) else None


def describe(function: object) -> str:
    if isinstance(function, Dotted):
        return function.path
    return f"{getattr(function, '__name__', type(function).__name__)}()"


def _checked(function: Any, parameters: tuple[str, ...]) -> Callable[..., Any]:
    if inspect.iscoroutinefunction(function):
        raise ValidationError(
            f"{describe(function)} is async. Write a plain function; it may use the ORM."
        )
    check_signature(function, parameters)
    return function  # type: ignore[no-any-return]


def check_signature(function: Any, parameters: tuple[str, ...]) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise ValidationError(
            f"{describe(function)} must take ({', '.join(parameters)}). "
            "If it was written for django-ratelimit, drop its `group` argument."
        ) from None
    except ValueError:  # some built-ins have no signature
        pass
