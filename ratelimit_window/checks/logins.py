"""Checks of a site that has the login guard."""

from collections.abc import Iterator
from importlib import import_module

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as Caution

from .. import conf


def check() -> Iterator[CheckMessage]:
    position = conf.guard_position()
    if position is None:
        if conf.get().login_rates != conf.LoginRates():
            yield Caution(
                "LOGIN_RATES is set, but nothing applies it.",
                hint=f"Put {conf.GUARD!r} first in AUTHENTICATION_BACKENDS.",
                id="ratelimit_window.W061",
            )
        return
    if position:
        yield Error(
            "LoginGuard is not first in AUTHENTICATION_BACKENDS, so the back ends before it "
            "check passwords without limit.",
            hint="Move it to the top.",
            id="ratelimit_window.E060",
        )
    if len(settings.AUTHENTICATION_BACKENDS) == 1:
        yield Error(
            "LoginGuard is the only authentication back end, so no one can sign in.",
            hint="Add 'django.contrib.auth.backends.ModelBackend' after it.",
            id="ratelimit_window.E061",
        )
    if conf.middleware_position() is None:
        yield Error(
            "LoginGuard needs the middleware, to stop parallel guesses, to answer 429 and to set "
            "its cookie.",
            hint=f"Add {conf.MIDDLEWARE!r} to MIDDLEWARE.",
            id="ratelimit_window.E062",
        )
    if apps.is_installed("allauth.account"):
        rates = import_module("allauth.account.app_settings").RATE_LIMITS
        if "/key" in (rates.get("login_failed") or ""):
            yield Caution(
                "allauth's own limit on failed logins still lets a stranger lock an owner out.",
                hint='Set ACCOUNT_RATE_LIMITS = {"login_failed": None}.',
                id="ratelimit_window.W060",
            )
