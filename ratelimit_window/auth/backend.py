"""The authentication back end, and the signals that tell it how an attempt ended."""

import asyncio
import inspect
import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async
from django.contrib.auth.signals import user_logged_in, user_login_failed
from django.core.exceptions import PermissionDenied
from django.views.decorators.debug import sensitive_variables

from ..engine import process, reporting, responses
from ..engine.decision import decide, remaining
from . import accounts, visits
from .attempts import Attempt


class _Call(NamedTuple):
    request: Any  # as authenticate() was given it
    attempt: Attempt


# By context and not by request, since one request may check several passwords at once.
_latest: ContextVar[_Call | None] = ContextVar("ratelimit_attempt", default=None)


class LoginGuard:
    """Goes first in AUTHENTICATION_BACKENDS. It signs no one in, but may stop the others.

    It has no `get_user`, so that `force_login` and allauth never choose it for a session.
    """

    @sensitive_variables()
    def authenticate(self, request: Any, **credentials: Any) -> None:
        if (names := _names(request, credentials)) is None:
            return
        attempt, pause = _begin(request, names)
        while pause:
            time.sleep(pause)
            pause = attempt.ask()
        _enforce(request, names, attempt)

    # Django inspects each back end on every attempt, which takes longer than our own work.
    authenticate.__signature__ = inspect.signature(authenticate)  # type: ignore[attr-defined]

    @sensitive_variables()
    async def aauthenticate(self, request: Any, **credentials: Any) -> None:
        if (names := _names(request, credentials)) is None:
            return
        attempt, pause = await sync_to_async(_begin)(request, names)
        while pause:
            await asyncio.sleep(pause)
            pause = await sync_to_async(attempt.ask)()
        if attempt.refusal is not None:  # a site's receivers may use the ORM
            await sync_to_async(_enforce)(request, names, attempt)
        attempt.awaited = True
        _enforce(request, names, attempt)


def attempts_left(request: Any, name: str = "") -> int | None:
    """How many more wrong passwords this visitor may give for the account. Charges nothing.

    With no name, only the visitor's address is looked at. None if no limit is enforced.
    """
    own = process.get()
    charges = accounts.charges_for(_real(request), [str(name)] if name else [], own.loader.ruleset)
    charges = [each for each in charges if each[0].enforced and not each[0].at_once]
    results = decide(charges, own.store.hit(charges, True) if charges else ()).results
    return min((remaining(*each) for each in results), default=None)


async def aattempts_left(request: Any, name: str = "") -> int | None:
    return await sync_to_async(attempts_left)(request, name)


def _real(request: Any) -> Any:
    visit = visits.current()
    return visit.request if visit else getattr(request, "_request", request)


@sensitive_variables()
def _names(request: Any, credentials: Mapping[str, Any]) -> list[str] | None:
    """None for a call that is no attempt at a password."""
    if request is None or "password" not in credentials:
        return None
    if not credentials["password"] or not hasattr(_real(request), "META"):
        _latest.set(None)  # its failure is not that of an earlier attempt
        return None
    return accounts.names_in(credentials)


def _begin(request: Any, names: Sequence[str]) -> tuple[Attempt, float]:
    visit = visits.current()
    _succeeded(visit)
    attempt = Attempt(_real(request), names, in_advance=visit is not None)
    _latest.set(_Call(request, attempt))
    if visit:
        visit.attempts += (attempt,)
        visit.request._ratelimit_authenticated = attempt.give_back  # see engine/drf.py
    return attempt, attempt.ask()


def _enforce(request: Any, names: Sequence[str], attempt: Attempt) -> None:
    if (decision := attempt.refusal) is not None:
        in_drf = "view" in (getattr(request, "parser_context", None) or ())
        if visit := visits.current():
            visit.refusal, visit.raised = decision, in_drf
        else:
            reporting.announce(request, decision)
        raise responses.drf_error(decision) if in_drf else PermissionDenied
    if accounts.too_long(names):  # it may be padded with characters that a database ignores
        raise PermissionDenied


def _succeeded(visit: visits.Visit | None) -> None:
    """The latest call has returned, and a failure would have been signalled by now."""
    if visit and (call := _latest.get()) and call.attempt in visit.attempts:
        call.attempt.give_back()


def _note_failure(request: Any = None, credentials: Any = (), **kwargs: Any) -> None:
    call = _latest.get()
    if call and call.request is request and "password" in credentials:
        call.attempt.fail()


def _note_login(user: Any = None, **kwargs: Any) -> None:
    if visit := visits.current():
        _succeeded(visit)
        visit.refusal = None  # the view has found another way, and its answer stands
        if hasattr(user, "get_email_field_name"):
            visit.signed_in = user


user_login_failed.connect(_note_failure)
user_logged_in.connect(_note_login)
