"""How a call of `authenticate()` ended.

Django signals a failure, but says nothing when a back end accepts the password or raises an
exception. So the site's back ends are wrapped at start-up.
"""

import contextlib
import inspect
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth.signals import user_login_failed
from django.core.signals import setting_changed
from django.db import InterfaceError, OperationalError
from django.utils.module_loading import import_string
from django.views.decorators.debug import sensitive_variables

from .. import conf
from .attempts import Attempt


class Call(NamedTuple):
    request: Any  # as authenticate() was given it
    attempt: Attempt


# By context and not by request, since one request may check several passwords at once.
latest: ContextVar[Call | None] = ContextVar("ratelimit_attempt", default=None)

_wrapped: set[type] = set()


def follow_back_ends() -> None:
    if (position := conf.guard_position()) is None:
        return
    for path in settings.AUTHENTICATION_BACKENDS[position + 1 :]:
        with contextlib.suppress(ImportError):  # Django says so itself, at the first login
            cls = import_string(path)
            if cls not in _wrapped:
                _wrapped.add(cls)
                _wrap(cls, "authenticate", _observed)
                _wrap(cls, "aauthenticate", _aobserved)


def _wrap(cls: type, name: str, observed: Any) -> None:
    if inspect.isfunction(method := inspect.getattr_static(cls, name, None)):
        wrapper: Any = wraps(method)(observed(cls, method))
        wrapper.__signature__ = inspect.signature(method)  # or Django works it out on each call
        setattr(cls, name, wrapper)


def _observed(cls: type, method: Any) -> Any:
    # Django hides `credentials` in error reports, in every frame below its own.
    def authenticate(self: Any, /, *args: Any, **credentials: Any) -> Any:
        if not (call := _call_to(cls, self, args, credentials)):
            return method(self, *args, **credentials)
        try:
            user = method(self, *args, **credentials)
        except Exception as error:
            _raised(call.attempt, error)
            raise
        finally:
            latest.set(call)  # the back end may have called authenticate() itself
        if user is not None:
            call.attempt.give_back()
        return user

    return authenticate


def _aobserved(cls: type, method: Any) -> Any:
    @sensitive_variables("credentials")
    async def aauthenticate(self: Any, /, *args: Any, **credentials: Any) -> Any:
        if not (call := _call_to(cls, self, args, credentials)):
            return await method(self, *args, **credentials)
        try:
            user = await method(self, *args, **credentials)
        except Exception as error:
            await sync_to_async(_raised)(call.attempt, error)
            raise
        finally:
            latest.set(call)
        if user is not None:
            await sync_to_async(call.attempt.give_back)()
        return user

    return aauthenticate


def _raised(attempt: Attempt, error: Exception) -> None:
    """Some back ends raise for a wrong password. A database that is down has checked none."""
    if isinstance(error, OperationalError | InterfaceError):
        attempt.give_back()
    else:
        attempt.fail()


def _call_to(cls: type, back_end: Any, args: Any, credentials: Any) -> Call | None:
    """None for a call through `super()`, since the subclass has the last word."""
    call = latest.get()
    ours = call and args and args[0] is call.request and "password" in credentials
    return call if ours and type(back_end) is cls else None


def _note_failure(request: Any = None, credentials: Any = (), **kwargs: Any) -> None:
    call = latest.get()
    if call and call.request is request and "password" in credentials:
        call.attempt.fail()


def _note_setting(setting: str, **kwargs: Any) -> None:
    if setting == "AUTHENTICATION_BACKENDS":
        follow_back_ends()


user_login_failed.connect(_note_failure)
setting_changed.connect(_note_setting)
