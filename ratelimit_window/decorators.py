"""`@ratelimit`, for function views, class views and their methods."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from asgiref.sync import iscoroutinefunction
from django.utils.decorators import method_decorator

from .engine.limiter import aadmit, admit, arefuse, arelease, refuse, release
from .limits import wrapping
from .limits.definition import UNSAFE, Definition
from .limits.registry import Declaration, limits_of
from .rules import exemptions

V = TypeVar("V", bound=Callable[..., Any])


class ratelimit(Declaration):  # noqa: N801 - a class only so that it can hold constants
    """Limit a function view, a class view or one of its methods."""

    ALL = None
    UNSAFE = UNSAFE

    def __call__(self, view: V) -> V:
        wrapper: Any
        if isinstance(view, type):
            wrapping.inherit_dispatch(view)
            wrapper = method_decorator(self, name="dispatch")(view)
        elif bound := wrapping.bound_method(view):
            wrapper = self._for_request(view, bound)
        else:
            wrapper = self._wrap(view)
        return wrapper  # type: ignore[no-any-return]

    @staticmethod
    def exempt(view: V) -> V:
        """Keep the middleware's limits off a view. Block rules still apply."""
        marked: Any = view
        if not isinstance(view, type) and not wrapping.is_generator(view):
            # A wrapper, so that the same function stays limited at its other URLs.
            marked = wrapping.stand_in(wrapping.like(view, view), view)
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
        if wrapping.is_generator(view):
            raise TypeError(
                f"{view!r} is a generator, so it could not return a refusal. On a streaming "
                "operation of Ninja, pass throttle=ratelimit_window.contrib.ninja.Throttle(...)."
            )
        # Decorators that sit directly on each other become one, and ask the store once.
        stack = getattr(view, "_ratelimit_stack", None)
        inner, below = (stack.view, stack.marks) if stack and stack.top is view else (view, ())
        marks: tuple[Any, ...]
        if wrapping.is_method(view) or wrapping.is_sample(view):
            marks = self, *below
            wrapper = _guarded_method(inner, marks)
        else:
            marks = self.for_function(view), *below
            ahead = inner if limits_of.__wrapped__(inner) else None
            wrapper = _guarded(inner, marks, ahead)
        wrapper = wrapping.stand_in(wrapper, view)
        setattr(wrapper, self.mark, marks[0])
        if not wrapping.is_sample(view):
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

    awaited = wrapping.is_async(owner, method) if method else iscoroutinefunction(view)
    return aguarded if awaited else guarded


def _guarded_method(method: Any, declarations: Sequence[Declaration]) -> Any:
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner: Any = type(self)
        name = wrapping.name_in(owner, method)
        limits = [declaration.for_method(owner, name) for declaration in declarations]
        view = _guarded(partial(method, self), limits, owner, method)
        return view(*args, **kwargs)

    return wrapping.like(method, guarded) if iscoroutinefunction(method) else guarded
