"""The only reader of RATELIMIT_WINDOW: typed, validated, and read once."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.utils.encoding import force_bytes
from django.utils.module_loading import import_string
from django.utils.translation import gettext_lazy as _

from .core.addresses import NetworkMap, parse_networks
from .core.rates import parse_rates
from .validation import check_name, choose, for_field, invalid, reraise

SETTING = "RATELIMIT_WINDOW"
MIDDLEWARE = "ratelimit_window.middleware.RateLimitMiddleware"
GUARD = "ratelimit_window.auth.LoginGuard"
STORE_ERROR_POLICIES = ("local", "allow", "deny")
MAX_HOPS = 20


class LoginRates(NamedTuple):
    account: str | None = "5/15m"
    address: str | None = "20/15m"
    device: str | None = "5/15m"


@dataclass(frozen=True)
class Conf:
    store: str = "auto"
    cache: str = "default"
    trusted_proxies: int | NetworkMap[bool] | None = None
    proxy_header: str = "HTTP_X_FORWARDED_FOR"
    limits: Sequence[Mapping[str, Any]] = ()
    headers: str | None = "ratelimit"
    refusal_view: str | None = None
    on_store_error: str = "local"
    timeout: float = 0.25
    local_dir: str | None = None
    local_counters: int = 1_000_000
    traffic: bool = True
    login_rates: LoginRates = field(default_factory=LoginRates)


@cache
def get() -> Conf:
    given = getattr(settings, SETTING, {})
    with reraise(ImproperlyConfigured, f"{SETTING}: "):
        _expect(given, Mapping, "a dict")
        values: dict[str, Any] = {}
        for name, value in given.items():
            check_name(name, KEYS)
            with for_field(name):
                values[name.lower()] = _PARSERS[name](value)
    return Conf(**values)


@cache
def secret() -> bytes:
    """The key for all keyed digests."""
    return blake2b(force_bytes(settings.SECRET_KEY), digest_size=32, person=b"ratelimit").digest()


def forget() -> None:
    get.cache_clear()
    secret.cache_clear()


def project() -> str:
    """An ID that a project's workers and its manage.py share, in every release folder.

    The part before the dot does not depend on SECRET_KEY, so that a changing key can be noticed.
    """
    names = os.environ.get("DJANGO_SETTINGS_MODULE"), getattr(settings, "ROOT_URLCONF", None)
    site = b"" if get().local_dir else os.fsencode(f"{names[0]}|{names[1]}")
    keyed = blake2b(site, key=secret(), digest_size=8)
    return f"{blake2b(site, digest_size=4).hexdigest()}.{keyed.hexdigest()}"


def former_project() -> str:
    """The ID under which the local store kept its table of format 1."""
    place = ""
    if not get().local_dir:
        names = os.environ.get("DJANGO_SETTINGS_MODULE"), getattr(settings, "ROOT_URLCONF", None)
        module = sys.modules.get(names[0] or "__main__")
        place = f"{Path(getattr(module, '__file__', None) or '').resolve().parent}|{names[1]}"
    return blake2b(os.fsencode(place), key=secret(), digest_size=8).hexdigest()


def testing() -> bool:
    """Django's runner and pytest-django both call setup_test_environment()."""
    utils = sys.modules.get("django.test.utils")
    return hasattr(getattr(utils, "_TestState", None), "saved_data")


def server_trusts_everyone() -> bool:
    """Does the environment tell uvicorn to believe any peer's X-Forwarded-For?"""
    return os.environ.get("FORWARDED_ALLOW_IPS", "").strip() == "*"


def middleware_position(path: str = MIDDLEWARE) -> int | None:
    """The index in MIDDLEWARE of a middleware or its subclass."""
    return _position(path, settings.MIDDLEWARE)


def guard_position() -> int | None:
    """The index in AUTHENTICATION_BACKENDS of the login guard or its subclass."""
    if not apps.is_installed("django.contrib.auth"):  # the default back end would not import
        return None
    return _position("ratelimit_window.auth.backend.LoginGuard", settings.AUTHENTICATION_BACKENDS)


def _position(path: str, entries: Sequence[str]) -> int | None:
    for position, entry in enumerate(entries):
        try:
            bases = getattr(import_string(entry), "__mro__", ())
        except ImportError:  # Django says so itself, when the server starts
            continue
        if any(f"{base.__module__}.{base.__name__}" == path for base in bases):
            return position
    return None


def meta_name(header: object) -> str:
    """A header's name in request.META."""
    if not isinstance(header, str) or not re.fullmatch(r"[A-Za-z0-9_-]+", header.strip()):
        raise invalid(_("%(value)s is not the name of a header."), header)
    name = header.strip().upper().replace("-", "_")
    return name if name.startswith("HTTP_") or name == "CONTENT_TYPE" else f"HTTP_{name}"


def imported(path: str) -> Any:
    try:
        return import_string(path)
    except ImportError as error:
        raise invalid("%(value)s cannot be imported: %(reason)s", path, reason=error) from error


def _is_not(value: object, wanted: str) -> ValidationError:
    return invalid("%(value)s is not %(wanted)s.", value, wanted=wanted)


def _expect(value: Any, kind: Any, wanted: str) -> Any:
    if isinstance(value, bool) or not isinstance(value, kind):
        raise _is_not(value, wanted)
    return value


def _between(value: Any, kind: Any, least: float, most: float) -> Any:
    wanted = f"a number from {least} to {most}"
    if not least <= _expect(value, kind, wanted) <= most:
        raise _is_not(value, wanted)
    return value


def _text(value: object) -> str:
    return str(_expect(value, str, "a string")).strip()


def _proxies(value: object) -> int | NetworkMap[bool] | None:
    if value is None:
        return None
    if isinstance(value, str) and value.strip().isdecimal():  # as read from the environment
        value = int(value)
    if isinstance(_expect(value, int | str | list | tuple | set, "a number or a list"), int):
        return int(_between(value, int, 0, MAX_HOPS))
    return NetworkMap((network, True) for network in parse_networks(value)) or 0


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise _is_not(value, "True or False")
    return value


def _headers(value: object) -> str | None:
    choice = choose(value, ("ratelimit", "x-ratelimit", "none")) if value else "none"
    return None if choice == "none" else choice


def _login_rates(value: Any) -> LoginRates:
    rates = {}
    for name, rate in _expect(value, Mapping, "a dict").items():
        check_name(name, LoginRates._fields)
        with for_field(name):
            if rate is not None:
                parse_rates(rate)
        rates[name] = rate
    return LoginRates(**rates)


_PARSERS: dict[str, Callable[[Any], object]] = {
    "STORE": lambda v: (
        _text(v) if "." in _text(v) else choose(v, ("auto", "local", "cache", "database"))
    ),
    "CACHE": _text,
    "TRUSTED_PROXIES": _proxies,
    "PROXY_HEADER": meta_name,
    "LIMITS": lambda value: [
        _expect(each, Mapping, "a dict") for each in _expect(value, list | tuple, "a list")
    ],
    "HEADERS": _headers,
    "REFUSAL_VIEW": lambda value: value and _text(value),
    "ON_STORE_ERROR": lambda value: choose(value, STORE_ERROR_POLICIES),
    "TIMEOUT": lambda value: _between(value, int | float, 0.001, 60),
    "LOCAL_DIR": lambda value: value and os.fspath(_expect(value, str | os.PathLike, "a path")),
    "LOCAL_COUNTERS": lambda value: _between(value, int, 1, 10_000_000),
    "TRAFFIC": _switch,
    "LOGIN_RATES": _login_rates,
}
KEYS = _PARSERS.keys()
