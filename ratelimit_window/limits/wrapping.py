"""Telling what a decorator was put on, and making a wrapper that passes for it."""

import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache, partial, update_wrapper
from importlib import import_module
from types import FunctionType
from typing import Any

from asgiref.sync import iscoroutinefunction


def parameters_of(view: Any) -> list[str]:
    """Their names. *args and **kwargs have their stars."""
    function = inspect.unwrap(getattr(view, "__func__", view))
    if not inspect.isfunction(function):
        return ["*args"]
    spec = inspect.getargs(function.__code__)  # not signature(), which evaluates annotations
    names = [*spec.args, *(f"*{each}" for each in (spec.varargs, spec.varkw) if each)]
    return names[1:] or names if inspect.ismethod(view) else names


def inherit_dispatch(owner: Any) -> None:
    """method_decorator would fix the parent's in place, and skip a subclass's later mixins."""

    def dispatch(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super(owner, self).dispatch(*args, **kwargs)

    if "dispatch" not in vars(owner):
        owner.dispatch = update_wrapper(passing_to(dispatch, owner.dispatch), owner.dispatch)


def stand_in(wrapper: Any, view: Any) -> Any:
    """The wrapper with the view's attributes, and with what Ninja needs of it."""
    if "ninja" in sys.modules and inspect.isfunction(view) and len(parameters_of(view)) > 1:
        # It looks up annotations that are strings in the outermost function's globals.
        passing = passing_to(wrapper, wrapper)
        wrapper = FunctionType(passing.__code__, view.__globals__, closure=passing.__closure__)
    update_wrapper(wrapper, view)
    # It calls these when it makes an operation of the view.
    callbacks = getattr(view, "_ninja_contribute_to_operation", [])
    wrapper._ninja_contribute_to_operation = [_install_ninja_hook, *callbacks]
    return wrapper


def passing_to(call: Any, view: Any) -> Any:
    """A new function that calls `call`, and is async if the view is."""

    def passing(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    async def apassing(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return apassing if iscoroutinefunction(view) else passing


@lru_cache(maxsize=1024)
def is_async(owner: Any, method: Any) -> bool:
    # dispatch() is a plain function, even in a class where it returns an awaitable.
    is_dispatch = getattr(method, "__name__", "") == "dispatch"
    return iscoroutinefunction(method) or (is_dispatch and getattr(owner, "view_is_async", False))


@lru_cache(maxsize=1024)
def name_in(owner: Any, method: Any) -> str:
    """A method loses its name under a decorator that does not use `wraps`."""
    holders = (
        name
        for base in owner.__mro__
        for name, value in vars(base).items()
        if inspect.isfunction(value) and method in unwrapped(value)
    )
    return str(
        method.__name__ if hasattr(owner, method.__name__) else next(holders, method.__name__)
    )


def unwrapped(view: Any) -> Iterator[Any]:
    """The view, and each function that it wraps."""
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)


def bound_method(view: Any) -> Any:
    """What method_decorator made of a method, if that is what the view wraps."""
    for each in (view,) if type(view) is partial else unwrapped(view):
        if type(each) is partial and hasattr(each, "__wrapped__") and inspect.ismethod(each.func):
            return each
    return None


def is_generator(view: Any) -> bool:
    return inspect.isgeneratorfunction(view) or inspect.isasyncgenfunction(view)


def _install_ninja_hook(operation: object) -> None:
    import_module("ratelimit_window.contrib.ninja")
