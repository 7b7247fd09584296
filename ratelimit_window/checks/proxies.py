"""TRUSTED_PROXIES has no safe default, so production must choose."""

from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as Caution
from django.core.exceptions import ImproperlyConfigured

from .. import conf

_UNSET = "TRUSTED_PROXIES is not set. Behind a proxy, all visitors would count as one client."
_HINT = (
    'Add RATELIMIT_WINDOW = {"TRUSTED_PROXIES": 0} to the settings if there is no proxy, or for '
    "nginx with uwsgi_pass. Use 1 behind one proxy that appends to X-Forwarded-For, such as "
    "nginx with proxy_pass, Caddy, Traefik, Heroku or an AWS load balancer. For other stacks, "
    "see docs/proxies.md."
)


@checks.register("ratelimit")
def check_choice(**kwargs: Any) -> list[CheckMessage]:
    try:
        trusted = conf.get().trusted_proxies
    except ImproperlyConfigured:  # reported as E001
        return []
    if settings.DEBUG or conf.testing():
        return []
    if trusted is None:
        return [Error(_UNSET, hint=_HINT, id="ratelimit_window.E011")]
    counts_proxies = isinstance(trusted, int) and trusted > 0
    if conf.server_trusts_everyone() and not counts_proxies and find_spec("uvicorn"):
        return [
            Caution(
                "With FORWARDED_ALLOW_IPS=*, uvicorn replaces the peer's address with one that "
                "visitors can forge, and this TRUSTED_PROXIES depends on the peer.",
                hint="Set TRUSTED_PROXIES to the number of proxies, or unset the variable.",
                id="ratelimit_window.W011",
            )
        ]
    return []


@checks.register("ratelimit", checks.Tags.security, deploy=True)
def check_before_deploying(**kwargs: Any) -> list[CheckMessage]:
    """With DEBUG off, the error above says it."""
    try:
        unset = conf.get().trusted_proxies is None
    except ImproperlyConfigured:
        return []
    if unset and (settings.DEBUG or conf.testing()):
        return [Caution(_UNSET, hint=_HINT, id="ratelimit_window.W001")]
    return []
