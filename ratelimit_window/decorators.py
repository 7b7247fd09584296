"""`@ratelimit`, for function views, class views and their methods."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

from asgiref.sync import iscoroutinefunction
from django.utils.decorators import method_decorator

from .engine.direct import guard_directly
from .engine.limiter import aguard, guard
from .limits import registry, wrapping
from .limits.callables import NEEDS_PARENTHESES
from .limits.declaration import Declaration
from .limits.definition import UNSAFE, Definition
from .limits.views import Mark
from .rules import exemptions

V = TypeVar("V", bound=Callable[..., Any])

NOT_A_VIEW = "For code that has no request, use ratelimit_window.Limit."

# For the system check: decorators on functions that name no parameter `request`.
doubtful: WeakSet[Mark] = WeakSet()


class ratelimit(Declaration):  # noqa: N801 - a class only so that it can hold constants
    """Limit a function view, a class view or one of its methods."""

    ALL = None
    UNSAFE = UNSAFE

    def __call__(self, view: V) -> V:
        wrapper: Any
        if bound := wrapping.bound_method(view):  # method_decorator does this for each request
            owner = type(bound.func.__self__)
            awaited = wrapping.is_async(owner, bound.func.__func__)  # type: ignore[arg-type]
            wrapper = _guarded(view, (self.on_method(owner, bound.__name__),), awaited, owner)
            wrapper.__wrapped__ = view
        elif isinstance(view, type):
            if not hasattr(view, "as_view"):
                raise TypeError(
                    f"{view!r} is not a class view. Decorate a method of it that takes the "
                    f"request. {NOT_A_VIEW}"
                )
            wrapping.inherit_dispatch(view)
            wrapper = method_decorator(self, name="dispatch")(view)
        else:
            wrapper = self._wrap(view)
        return wrapper  # type: ignore[no-any-return]

    @staticmethod
    def exempt(view: V) -> V:
        """Keep the middleware's limits off a view. Block rules still apply."""
        marked: Any = view
        if not isinstance(view, type) and not wrapping.is_generator(view):
            # A wrapper, so that the same function stays limited at its other URLs.
            marked = wrapping.stand_in(wrapping.passing_to(view, view), view)
        exemptions.mark(marked)
        return marked  # type: ignore[no-any-return]

    def _wrap(self, view: Any) -> Any:
        parameters = _view_parameters(view)
        mark = Mark(self, self.on_function(view), parameters)
        # Decorators that sit directly on each other become one, and ask the store once.
        stack = getattr(view, "_ratelimit_stack", None)
        inner, below = (stack.view, stack.marks) if stack and stack.top is view else (view, ())
        marks = mark, *below
        wrapper = _guarded(inner, [each.limit for each in marks], iscoroutinefunction(inner))
        if parameters[0] == "request":
            registry.add(mark.limit)
        else:
            wrapper = _function_or_method(wrapper, inner, marks)
        if not any("request" in each or each in ("req", "r") or "*" in each for each in parameters):
            doubtful.add(mark)
        wrapper = wrapping.stand_in(wrapper, view)
        setattr(wrapper, f"_ratelimit_{id(mark)}", mark)
        wrapper._ratelimit_stack = _Stack(wrapper, inner, marks)
        return wrapper


class _Stack(NamedTuple):
    top: Any
    view: Any
    marks: tuple[Mark, ...]


def _guarded(view: Any, limits: Sequence[Definition], awaited: bool, owner: object = None) -> Any:
    if awaited:
        return aguard(view, limits, (), owner)
    if len(limits) == 1 and limits[0].direct_methods:
        return guard_directly(view, limits[0], owner)
    return guard(view, limits, (), owner)


def _view_parameters(view: Any) -> list[str]:
    """Raises TypeError for what could never be limited as a view."""
    if isinstance(view, list | tuple):  # URL patterns, or what include() returns
        raise TypeError(
            "ratelimit takes one view. To limit many URLs, add a rule to "
            'RATELIMIT_WINDOW["LIMITS"], such as {"name": "api", "path": "/api/*", "rate": "9/s"}.'
        )
    if not callable(view):
        raise TypeError(NEEDS_PARENTHESES)
    if wrapping.is_generator(view):
        raise TypeError(
            f"{view!r} is a generator, so it could not return a refusal. On a streaming "
            "operation of Ninja, pass throttle=ratelimit_window.contrib.ninja.Throttle(...)."
        )
    parameters = wrapping.parameters_of(view)
    if parameters in ([], ["self"]):
        raise TypeError(f"{view!r} takes no request. Add that parameter. {NOT_A_VIEW}")
    return parameters


def _function_or_method(as_function: Any, view: Any, marks: Sequence[Mark]) -> Any:
    """A signature does not tell which of the two it is. The place of the request does."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if "request" in kwargs and len(args) < 2:
            args = *args, kwargs.pop("request")
        if args and hasattr(args[0], "META"):
            return as_function(*args, **kwargs)
        if len(args) < 2 or not hasattr(args[1], "META"):
            raise TypeError(f"{view!r} was called with no request. {NOT_A_VIEW}")
        owner: Any = type(args[0])
        name = wrapping.name_in(owner, view)
        limits = [mark.declaration.on_method(owner, name) for mark in marks]
        serve = _guarded(partial(view, args[0]), limits, wrapping.is_async(owner, view), owner)
        return serve(*args[1:], **kwargs)

    return wrapping.passing_to(call, view) if iscoroutinefunction(view) else call
