"""The authentication back end, which begins an attempt or refuses it."""

import asyncio
import inspect
import time
from collections.abc import Mapping, Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.contrib.auth.signals import user_logged_in
from django.core.exceptions import PermissionDenied
from django.views.decorators.debug import sensitive_variables

from ..engine import limiter, process, reporting, responses
from ..engine.decision import remaining
from . import accounts, visits
from .attempts import Attempt
from .outcomes import Call, latest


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
    results = limiter.hit(own, charges, peek=True).results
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
        latest.set(None)  # its failure is not that of an earlier attempt
        return None
    return accounts.names_in(credentials)


def _begin(request: Any, names: Sequence[str]) -> tuple[Attempt, float]:
    visit = visits.current()
    if visit and (call := latest.get()) and call.attempt in visit.attempts:
        call.attempt.give_back()  # a back end that calls authenticate() must not wait for itself
    attempt = Attempt(_real(request), names, in_advance=visit is not None)
    latest.set(Call(request, attempt))
    if visit:
        visit.attempts += (attempt,)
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


def _note_login(user: Any = None, **kwargs: Any) -> None:
    if visit := visits.current():
        visit.refusal = None  # the view has found another way, and its answer stands
        if hasattr(user, "get_email_field_name"):
            visit.signed_in = user


user_logged_in.connect(_note_login)
