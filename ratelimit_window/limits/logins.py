"""The three limits of the login guard."""

from functools import lru_cache
from typing import NamedTuple

from .. import conf
from .definition import Definition
from .keys import ACCOUNT

DEVICE_COOKIE = "ratelimit_device"


class LoginLimits(NamedTuple):
    account: Definition
    address: Definition  # for a known browser, the client is its user
    device: Definition


def get() -> LoginLimits:
    return _limits(conf.get().login_rates)


def listed() -> tuple[Definition, ...]:
    """Only a site that has the guard has them."""
    return () if conf.guard_position() is None else get()


@lru_cache(maxsize=4)
def _limits(rates: conf.LoginRates) -> LoginLimits:
    def limit(kind: str, key: object) -> Definition:
        definition = Definition(getattr(rates, kind), key=key)
        definition.advertised = False
        return definition.named(f"auth-{kind}", "LoginGuard")

    return LoginLimits(
        limit("account", [ACCOUNT]),
        limit("address", "user_or_ip"),
        limit("device", ["user", f"cookie:{DEVICE_COOKIE}"]),
    )
