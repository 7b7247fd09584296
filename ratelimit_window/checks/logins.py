"""Checks of a site that has the login guard."""

from collections.abc import Iterator
from importlib import import_module

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as Caution
from django.utils.module_loading import import_string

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
    if apps.is_installed("allauth.account") and _allauth_locks_accounts():
        yield Caution(
            "allauth's own limit on failed logins still lets a stranger lock an owner out.",
            hint="Give your ACCOUNT_ADAPTER a pre_authenticate method that does nothing. Leave the "
            "login_failed rate on, since it also limits the codes of allauth.mfa.",
            id="ratelimit_window.W060",
        )


def _allauth_locks_accounts() -> bool:
    options = import_module("allauth.account.app_settings")
    default = import_module("allauth.account.adapter").DefaultAccountAdapter
    inherited = import_string(options.ADAPTER).pre_authenticate is default.pre_authenticate
    return inherited and "/key" in (options.RATE_LIMITS.get("login_failed") or "")
