"""What the guard keeps while the middleware has a request, and what it does with the response."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from asgiref.sync import sync_to_async

from ..core.tasks import uninterrupted
from ..engine.decision import Decision
from ..request import users
from . import devices, refusals
from .attempts import Attempt

# Some packages pass authenticate() a request that they have made up.
_current: ContextVar["Visit | None"] = ContextVar("ratelimit_visit", default=None)


class Visit:
    # Defaults on the class, since most requests set none of them.
    attempts: tuple[Attempt, ...] = ()
    refusal: Decision | None = None
    raised = False  # the refusal was given to REST framework as an exception
    signed_in: Any = None
    new_password: Any = None  # the user whose password the request has changed
    over = False

    def __init__(self, request: Any) -> None:
        self.request = request

    @property
    def eventful(self) -> bool:
        return bool(self.attempts or self.signed_in or self.new_password)

    def finish(self, response: Any) -> Any:
        """`response` is None if the client hung up or an exception came through."""
        self.over = True
        for attempt in self.attempts:
            if response is None and attempt.awaited:
                attempt.fail()  # no one will say how it ended, and it must not be a free guess
            else:
                attempt.give_back()
        if response is None:
            return None
        if self.refusal is not None:
            return refusals.respond(self.request, self.refusal, response, self.raised)
        if user := self.signed_in or self._owner_of_new_password():
            devices.remember(self.request, response, user)
        return response

    def _owner_of_new_password(self) -> Any:
        """Not for staff who set another's password. A visitor who resets one is anonymous."""
        if not self.new_password:
            return None
        visitor = users.signed_in_user(self.request)
        return self.new_password if visitor is None or visitor.pk == self.new_password.pk else None


def current() -> Visit | None:
    """A task that a view has started may outlive its request."""
    visit = _current.get()
    return None if visit is None or visit.over else visit


def around(get_response: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def serve(request: Any) -> Any:
        visit, response = Visit(request), None
        token = _current.set(visit)
        try:
            response = get_response(request)
        finally:
            _current.reset(token)
            response = visit.finish(response)
        return response

    return serve


def aaround(get_response: Callable[[Any], Any]) -> Callable[[Any], Any]:
    async def serve(request: Any) -> Any:
        visit, response = Visit(request), None
        token = _current.set(visit)
        try:
            response = await get_response(request)
        finally:
            _current.reset(token)
            if response is None or visit.eventful:
                # A sync view outlives a hang-up. This waits its turn in the view's thread.
                response = await uninterrupted(sync_to_async(visit.finish)(response))
            visit.over = True
        return response

    return serve
