"""`@ratelimit`, for function views, class views and their methods."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial, update_wrapper
from typing import Any, NamedTuple, TypeVar

from asgiref.sync import iscoroutinefunction
from django.utils.decorators import method_decorator

from . import exemptions
from .guard import aadmit, admit, arefuse, arelease, refuse, release
from .limits import UNSAFE, Definition
from .naming import Declaration, calling_frame, limits_of

V = TypeVar("V", bound=Callable[..., Any])


class ratelimit(Declaration):  # noqa: N801 - a class only so that it can hold constants
    """Limit a function view, a class view or one of its methods."""

    ALL = None
    UNSAFE = UNSAFE

    def __call__(self, view: V) -> V:
        wrapper: Any
        if isinstance(view, type):
            wrapper = method_decorator(self, name="dispatch")(view)
        elif bound := _bound_method(view):
            wrapper = self._for_request(view, bound)
        else:
            wrapper = self._wrap(view)
        return wrapper  # type: ignore[no-any-return]

    @staticmethod
    def exempt(view: V) -> V:
        """Keep the middleware's limits off a view. Block rules still apply."""
        # A wrapper, so that the same function stays limited at its other URLs.
        marked: Any = view if isinstance(view, type) else update_wrapper(_like(view, view), view)
        exemptions.mark(marked)
        return marked  # type: ignore[no-any-return]

    def _for_request(self, view: Any, bound: Any) -> Any:
        """method_decorator calls its decorator anew for each request, so this must be quick."""
        owner: Any = type(bound.func.__self__)
        limit = self.for_method(owner, bound.__name__)
        wrapper = _guarded(view, (limit,), owner, bound.func.__func__)
        wrapper.__wrapped__ = view
        return wrapper

    def _wrap(self, view: Any) -> Any:
        # Decorators that sit directly on each other become one, and ask the store once.
        stack = getattr(view, "_ratelimit_stack", None)
        inner, below = (stack.view, stack.marks) if stack and stack.top is view else (view, ())
        marks: tuple[Any, ...]
        if _is_method(view) or _is_sample(view):
            marks = self, *below
            wrapper = _guarded_method(inner, marks)
        else:
            marks = self.for_function(view), *below
            ahead = inner if limits_of.__wrapped__(inner) else None
            wrapper = _guarded(inner, marks, ahead)
        update_wrapper(wrapper, view)
        setattr(wrapper, self.mark, marks[0])
        # Ninja calls these when it makes an operation of the view.
        callbacks = getattr(view, "_ninja_contribute_to_operation", [])
        wrapper._ninja_contribute_to_operation = [_hook_ninja, *callbacks]
        if not _is_sample(view):
            wrapper._ratelimit_stack = _Stack(wrapper, inner, marks)
        return wrapper


class _Stack(NamedTuple):
    top: Any
    view: Any
    marks: tuple[Any, ...]


def _guarded(view: Any, limits: Sequence[Definition], owner: Any, method: Any = None) -> Any:
    """`owner` is a view or class with further limits on it; `method` is what the view binds."""
    calls = ((limits[0], method),)

    def guarded(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        decision = admit(request, limits, kwargs, (), calls)
        response = None
        try:
            if decision.refused:
                ahead = limits_of(owner, request.method) if owner else ()
                response = refuse(request, decision, ahead, kwargs)
            else:
                response = view(request, *args, **kwargs)
        finally:
            release(request, decision, response, limits)
        return response

    async def aguarded(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        decision = await aadmit(request, limits, kwargs, (), calls)
        response = None
        try:
            if decision.refused:
                ahead = limits_of(owner, request.method) if owner else ()
                response = await arefuse(request, decision, ahead, kwargs)
            else:
                response = await view(request, *args, **kwargs)
        finally:
            await arelease(request, decision, response, limits)
        return response

    awaited = _is_async(owner, method) if method else iscoroutinefunction(view)
    return aguarded if awaited else guarded


def _guarded_method(method: Any, declarations: Sequence[Declaration]) -> Any:
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner: Any = type(self)
        name = _name_in(owner, method)
        limits = [declaration.for_method(owner, name) for declaration in declarations]
        view = _guarded(partial(method, self), limits, owner, method)
        return view(*args, **kwargs)

    return _like(method, guarded) if iscoroutinefunction(method) else guarded


def _like(view: Any, call: Any) -> Any:
    """A new function that calls `call`, and is async if the view is."""

    def passing(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    async def apassing(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return apassing if iscoroutinefunction(view) else passing


@lru_cache(maxsize=1024)
def _is_async(owner: Any, method: Any) -> bool:
    # dispatch() is a plain function, even in a class where it returns an awaitable.
    is_dispatch = getattr(method, "__name__", "") == "dispatch"
    return iscoroutinefunction(method) or (is_dispatch and getattr(owner, "view_is_async", False))


@lru_cache(maxsize=1024)
def _name_in(owner: Any, method: Any) -> str:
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


def _bound_method(view: Any) -> Any:
    """What method_decorator made of a method, if that is what the view wraps."""
    for layer in (view,) if type(view) is partial else _layers(view):
        if (
            type(layer) is partial
            and hasattr(layer, "__wrapped__")
            and inspect.ismethod(layer.func)
        ):
            return layer
    return None


def _is_method(view: Any) -> bool:
    layers = list(_layers(view))
    if any(inspect.ismethod(layer) or hasattr(layer, "view_class") for layer in layers):
        return False
    if not inspect.isfunction(layers[-1]):
        return False
    code = layers[-1].__code__
    if names := code.co_varnames[: code.co_argcount]:
        return names[0] == "self" or names[1:2] == ("request",)
    # Another decorator's (*args, **kwargs) says nothing, but a class body around us does.
    return "__qualname__" in calling_frame().f_locals


def _is_sample(view: Any) -> bool:
    """method_decorator tries a decorator on a dummy, to copy the attributes that it sets."""
    return (
        getattr(view, "__module__", "") == method_decorator.__module__ and view.__name__ == "dummy"
    )


def _hook_ninja(operation: object) -> None:
    from .frameworks import ninja  # noqa: F401 - importing it hooks Ninja's operations
