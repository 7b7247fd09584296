"""System checks, for mistakes that would otherwise fail in a request."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as Caution
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError

from .. import conf
from ..conf import MIDDLEWARE, middleware_position
from ..core.rates import format_rates
from ..limits.callables import check_signature
from ..limits.registry import limits_in_code
from ..rules.ruleset import settings_rules
from ..validation import for_field, reraise
from . import logins, proxies, stores, views  # noqa: F401 - proxies registers its own checks

_AUTHENTICATION = "django.contrib.auth.middleware.AuthenticationMiddleware"
_DJANGO_RATELIMIT = {
    "RATELIMIT_USE_CACHE": 'Set RATELIMIT_WINDOW["CACHE"].',
    "RATELIMIT_CACHE_PREFIX": "The cache's own KEY_PREFIX applies.",
    "RATELIMIT_VIEW": 'Set RATELIMIT_WINDOW["REFUSAL_VIEW"], which takes (request, decision).',
    "RATELIMIT_EXCEPTION_CLASS": 'A refusal is a 429, or RATELIMIT_WINDOW["REFUSAL_VIEW"].',
    "RATELIMIT_FAIL_OPEN": 'Set RATELIMIT_WINDOW["ON_STORE_ERROR"].',
    "RATELIMIT_IP_META_KEY": 'Set RATELIMIT_WINDOW["TRUSTED_PROXIES"] and ["PROXY_HEADER"].',
    "RATELIMIT_IPV4_MASK": 'An IPv4 address counts alone. For a /24, use key="network:24/64".',
    "RATELIMIT_IPV6_MASK": 'IPv6 counts by /64. For a /48, use key="network:32/48".',
    "RATELIMIT_HASH_ALGORITHM": "Secret values are digested with a key from SECRET_KEY.",
    "RATELIMIT_ENABLE": "In tests, use ratelimit_window.testing.ratelimits(off=True).",
}


@checks.register("ratelimit")
def check_setup(**kwargs: Any) -> list[CheckMessage]:
    try:
        settings_rules()
        views.check_throttles()
    except ImproperlyConfigured as error:
        return [Error(str(error), id="ratelimit_window.E001")]
    return [
        *stores.check(),
        *_limits(),
        *_middleware(),
        *logins.check(),
        *views.check(middleware_position() is not None),
        *_old_settings(),
        *_misspelt_setting(),
    ]


@checks.register(checks.Tags.database)
def check_groups(databases: Sequence[str] | None = None, **kwargs: Any) -> list[CheckMessage]:
    """Runs with `migrate` and `check --database`."""
    from ..models import group_names

    try:
        asked = {rule.name: rule.group.values for rule in settings_rules() if rule.group}
        if not (asked and databases):
            return []
        known = group_names()
    except (ImproperlyConfigured, DatabaseError):  # reported already, or not migrated yet
        return []
    return [
        Caution(
            f"LIMITS[{name!r}]: there is no group called {group!r}, so no one is in it.",
            id="ratelimit_window.W008",
        )
        for name, groups in asked.items()
        for group in groups
        if group not in known
    ]


def _limits() -> Iterator[CheckMessage]:
    in_code = limits_in_code()
    in_settings = [rule.limit for rule in settings_rules()]
    for limit in *in_code.values(), *in_settings:
        try:
            limit.import_functions()
        except ValueError as error:
            yield Error(f"Limit {limit.name!r}: {error}", id="ratelimit_window.E003")
        too_small = tuple(r for r in limit.rates if r.quota and not r.admits(limit.cost))
        if too_small:
            yield Caution(
                f"Limit {limit.name!r} refuses every request: its cost of {limit.cost} is more "
                f"than {format_rates(too_small)} allows.",
                hint="The cost applies to each of a limit's rates. To count requests as well, "
                "put that rate in a second limit with no cost.",
                id="ratelimit_window.W019",
            )
    for limit in in_settings:
        if limit.name in in_code:
            yield Error(
                f"LIMITS and the {in_code[limit.name].source} both use the name {limit.name!r}.",
                hint="Rename one, or they will share a counter.",
                id="ratelimit_window.E004",
            )
    if view := conf.get().refusal_view:
        try:
            with reraise(ValueError), for_field("REFUSAL_VIEW"):
                check_signature(conf.imported(view), ("request", "decision"))
        except ValueError as error:
            yield Error(f"{conf.SETTING}: {error}", id="ratelimit_window.E003")


def _middleware() -> Iterator[CheckMessage]:
    ours, authentication = map(middleware_position, (MIDDLEWARE, _AUTHENTICATION))
    rules = settings_rules()
    needs_user = any(rule.needs_user for rule in rules)
    if ours is None:
        if rules:
            yield Error(
                "LIMITS is set, but the middleware that applies it is not installed.",
                hint=f"Add {MIDDLEWARE!r} to MIDDLEWARE.",
                id="ratelimit_window.E005",
            )
    elif authentication is not None and ours < authentication:
        yield (Error if needs_user else Caution)(
            "RateLimitMiddleware comes before AuthenticationMiddleware, so to its rules every "
            "visitor is anonymous, and a rule can lock its own editor out of the admin.",
            hint="Move RateLimitMiddleware below AuthenticationMiddleware.",
            id="ratelimit_window.E006" if needs_user else "ratelimit_window.W004",
        )


def _misspelt_setting() -> Iterator[CheckMessage]:
    """Only a dict with a key of ours, since a site may have a RATE_LIMIT_WINDOW of its own."""
    for name in get_close_matches(conf.SETTING, dir(settings), n=20):
        value = getattr(settings, name)
        if name != conf.SETTING and isinstance(value, Mapping) and value.keys() & conf.KEYS:
            yield Caution(
                f"{name} is not read, so its limits and options do not apply.",
                hint=f"The setting is called {conf.SETTING}.",
                id="ratelimit_window.W020",
            )


def _old_settings() -> Iterator[CheckMessage]:
    if "django_ratelimit" in sys.modules:  # still in use, so they still do something
        return
    for name, fix in _DJANGO_RATELIMIT.items():
        if hasattr(settings, name):
            message = f"{name} is a setting of django-ratelimit, and does nothing here."
            yield Error(message, hint=f"Remove it. {fix}", id="ratelimit_window.E009")
