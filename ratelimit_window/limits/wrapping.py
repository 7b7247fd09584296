"""Telling what a decorator was put on, and making a wrapper that passes for it."""

import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache, partial, update_wrapper
from types import FunctionType
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.utils.decorators import method_decorator

from ..request import routes
from .registry import calling_frame


def inherit_dispatch(owner: Any) -> None:
    """method_decorator would fix the parent's in place, and skip a subclass's later mixins."""

    def dispatch(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super(owner, self).dispatch(*args, **kwargs)

    if "dispatch" not in vars(owner) and hasattr(owner, "dispatch"):
        owner.dispatch = update_wrapper(like(owner.dispatch, dispatch), owner.dispatch)


def stand_in(wrapper: Any, view: Any) -> Any:
    """The wrapper with the view's attributes, and with what Ninja needs of it."""
    if "ninja" in sys.modules and inspect.isfunction(view):
        # It looks up annotations that are strings in the outermost function's globals.
        passing = like(wrapper, wrapper)
        wrapper = FunctionType(passing.__code__, view.__globals__, closure=passing.__closure__)
    update_wrapper(wrapper, view)
    # It calls these when it makes an operation of the view.
    callbacks = getattr(view, "_ninja_contribute_to_operation", [])
    wrapper._ninja_contribute_to_operation = [_hook_ninja, *callbacks]
    return wrapper


def like(view: Any, call: Any) -> Any:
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
        if inspect.isfunction(value) and method in _layers(value)
    )
    return str(
        method.__name__ if hasattr(owner, method.__name__) else next(holders, method.__name__)
    )


def _layers(view: Any) -> Iterator[Any]:
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)


def bound_method(view: Any) -> Any:
    """What method_decorator made of a method, if that is what the view wraps."""
    for layer in (view,) if type(view) is partial else _layers(view):
        if (
            type(layer) is partial
            and hasattr(layer, "__wrapped__")
            and inspect.ismethod(layer.func)
        ):
            return layer
    return None


def is_method(view: Any) -> bool:
    layers = list(_layers(view))
    if any(inspect.ismethod(layer) or routes.class_of(layer) for layer in layers):
        return False
    if not inspect.isfunction(layers[-1]):
        return False
    code = layers[-1].__code__
    if names := code.co_varnames[: code.co_argcount]:
        return names[0] == "self" or names[1:2] == ("request",)
    # Another decorator's (*args, **kwargs) says nothing, but a class body around us does.
    return "__qualname__" in calling_frame().f_locals


def is_generator(view: Any) -> bool:
    return inspect.isgeneratorfunction(view) or inspect.isasyncgenfunction(view)


def is_sample(view: Any) -> bool:
    """method_decorator tries a decorator on a dummy, to copy the attributes that it sets."""
    return (
        getattr(view, "__module__", "") == method_decorator.__module__ and view.__name__ == "dummy"
    )


def _hook_ninja(operation: object) -> None:
    from ..frameworks import ninja  # noqa: F401 - importing it hooks Ninja's operations
