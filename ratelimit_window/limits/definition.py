"""A limit's definition, validated once, wherever it was written."""

import copy
import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from zlib import crc32

from django.conf import settings
from django.utils.translation import gettext_lazy as _

from .. import conf
from ..core import clock, periods
from ..core.errors import ParseError
from ..core.rates import MAX_QUOTA, Rate, format_rates, parse_duration, parse_rates
from ..core.windows import Window, during
from ..request import redirects
from ..validation import choose, for_field, invalid
from .callables import Dotted, as_callable, describe
from .keys import SUBMITTED, Key

MAX_NAME = 100
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY")
UNSAFE = ("DELETE", "PATCH", "POST", "PUT")
MODES = ("enforce", "watch", "off")

_NAME = re.compile(rf"[A-Za-z0-9_.:-]{{1,{MAX_NAME}}}")

# A key part of these kinds is the address when the request lacks it.
_MAY_BE_MISSING = ("user", "header", "cookie", "get", "post")


def _is_error(request: Any, response: Any) -> bool:
    status = getattr(response, "status_code", 200)
    return status >= 400 and not (status == 404 and redirects.target(request))


COUNTS: dict[str, Callable[[Any, Any], object] | None] = {
    "all": None,
    "errors": _is_error,
    "failed_logins": lambda request, response: not hasattr(request, "_ratelimit_signed_in"),
}


class _OwnWindows:
    """Worked out on first use and kept, unless they change with the calendar."""

    def __get__(self, limit: "Definition", owner: object = None) -> tuple[Window, ...]:
        if limit is None:
            return ()
        windows = limit.windows_for(limit.rates, limit.mode)
        if not any(window.turn for window in windows):
            vars(limit)["windows"] = windows
        return windows


class Definition:
    """Takes the decorator's arguments. Call `named` to get a usable limit."""

    unavoidable = False  # True if every request to the view passes through this limit.
    advertised = True  # False keeps it out of the quota headers.
    standalone = False  # True for a `Limit`, whose rate function takes any client.
    path = ""  # The view's dotted path, for a limit that is named after its view.
    serial = 0  # The order in which unnamed limits were put on their functions.
    windows = _OwnWindows()

    def __init__(
        self,
        rate: object,
        *,
        key: object = "ip",
        method: object = None,
        cost: object = 1,
        count: object = "all",
        ban: object = None,
        block: bool = True,
        reveal: bool = False,
        on_store_error: str | None = None,
        mode: str = "enforce",
    ) -> None:
        with for_field("rate"):
            self.rate_of = as_callable(rate, "request")
            self.rates = () if self.rate_of or rate is None else parse_rates(rate)
        with for_field("key"):
            self.key = Key(key, reveal)
        with for_field("method"):
            self.methods = parse_methods(method)
        with for_field("cost"):
            self.cost_of = as_callable(cost, "request")
            self.cost = 1 if self.cost_of else _parse_cost(cost)
        with for_field("count"):
            own = as_callable(count, "request", "response")
            self.count = describe(own) if own else choose(count, COUNTS)
            self.counts = own or COUNTS[self.count]
        with for_field("ban"):
            self.ban = parse_duration(ban) if ban else 0
            if ban and self.rates and not any(rate.slides for rate in self.rates):
                message = _(
                    "Only a sliding rate such as 100/m starts a ban, and %(value)s has none. "
                    "Add one, or leave the ban out."
                )
                raise invalid(message, format_rates(self.rates))
        with for_field("on_store_error"):
            policies = conf.STORE_ERROR_POLICIES
            self.on_store_error = on_store_error and choose(on_store_error, policies)
        with for_field("mode"):
            self.mode = choose(mode, MODES)
        self.block = block
        self.needs_user = "user" in self.key.kinds
        self.expected = [
            (position, part)
            for position, part in enumerate(self.key.parts)
            if part.kind in _MAY_BE_MISSING and part.text != "user_or_ip"
        ]
        # Applying this limit runs a developer's function, which may use the ORM.
        self.calls_out = bool(self.rate_of or self.cost_of or "callable" in self.key.kinds)
        # It reads what REST framework's request adds to Django's.
        self.needs_wrapper = bool(self.calls_out or self.counts or "post" in self.key.kinds)
        # The methods whose requests need only one charge that is final: see engine/direct.py.
        self.direct_methods: frozenset[str] = frozenset()
        final = block and not (self.cost_of or self.counts)
        if final and len(self.rates) == 1 and self.rates[0].slides:
            self.direct_methods = (self.methods or frozenset(METHODS)) - {"OPTIONS"}
        self.name = self.source = ""

    def __str__(self) -> str:
        # Unnamed limits are told apart by this, so both spellings of a user key read the same.
        key = ", ".join(part.kind if part.kind == "user" else part.text for part in self.key.parts)
        return f"{self.rate} by {key}, for {sorted(self.methods or ['all'])}: {self.count}"

    def named(self, name: object, source: str) -> "Definition":
        """A copy with a name. `source` tells an operator where it is defined."""
        named = copy.copy(self)
        with for_field("name"):
            named.name = parse_name(name)
        named.source = source
        vars(named).pop("windows", None)
        return named

    def windows_for(self, rates: tuple[Rate, ...], mode: str) -> tuple[Window, ...]:
        """Equal limits get the same objects, because cached refusals are found by identity."""
        # Headers about a submitted username would show that person's activity to anyone.
        advertised = self.advertised and self.key.kinds.isdisjoint(SUBMITTED)
        options = self.ban, self.block, advertised, self.on_store_error, self.counts
        windows = _windows(self.name, rates, mode, *options)
        for window in windows:
            if window.period in periods.CALENDAR:
                return tuple(map(current, windows))
        return windows

    def rates_for(self, request: object) -> tuple[Rate, ...]:
        if not self.rate_of:
            return self.rates
        rate = self.rate_of(request)
        try:
            return () if rate is None else _cached_rates(rate)
        except ParseError as error:  # the function has returned, so no traceback shows it
            error.add_note(f"It came from {self.rate}, the rate function of {self.name!r}.")
            raise

    @property
    def rate(self) -> str:
        return describe(self.rate_of) if self.rate_of else format_rates(self.rates)

    def import_functions(self) -> None:
        """Raise ValueError now for a dotted path that would fail in a request."""
        parts = (part.function for part in self.key.parts)
        for function in self.rate_of, self.cost_of, self.counts, *parts:
            if isinstance(function, Dotted):
                function.function  # noqa: B018


def parse_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise invalid(
            _(
                "%(value)s is not a name. Use up to 100 ASCII letters, digits, dots, colons, "
                "hyphens and underscores."
            ),
            name,
        )
    return name


def parse_methods(value: object) -> frozenset[str] | None:
    """None for every method. GET includes HEAD, which runs the same view."""
    given = value if isinstance(value, list | tuple | set | frozenset) else [value or ""]
    words = [word for each in given for word in re.findall(r"[^\s,;]+", str(each))]
    methods = {choose(word, METHODS) for word in words}
    return frozenset(methods | {"HEAD"} if "GET" in methods else methods) or None


def usable_cost(value: Any) -> int:
    """A cost may come from a client, so every value is turned into a cost of at least 1."""
    try:
        return min(max(math.ceil(float(1 if value is None else value)), 1), MAX_QUOTA + 1)
    except (ValueError, TypeError, OverflowError):
        return MAX_QUOTA + 1


def _parse_cost(value: object) -> int:
    if type(value) is not int or not 1 <= value <= MAX_QUOTA:
        raise invalid(_("%(value)s is not a whole number from 1 to 1000000000."), value)
    return value


@lru_cache(maxsize=4096)
def _windows(
    name: str,
    rates: tuple[Rate, ...],
    mode: str,
    ban: int,
    block: bool,
    advertised: bool,
    on_store_error: str | None,
    counts: Callable[[Any, Any], object] | None,
) -> tuple[Window, ...]:
    watch = mode == "watch"
    return tuple(
        Window(
            name,
            rate.quota,
            rate.period,
            ban=ban * 1000 if rate.slides else 0,
            group=0 if block and not watch else crc32(name.encode()) + 1,
            label=f"{name}/{rate.label}" if len(rates) > 1 else "",
            watch=watch,
            advertised=advertised and not watch,
            on_store_error=on_store_error,
            counts=None if rate.at_once else counts,  # every request takes a place
        )
        for rate in (() if mode == "off" else rates)
    )


def turn_at(unit: int, now: int) -> periods.Turn:
    """By TIME_ZONE, since a visitor who could choose the active zone could choose a new day."""
    return periods.turn_at(unit, now, settings.TIME_ZONE)


def current(window: Window) -> Window:
    """The window itself, or for a calendar rate the one that is counting now."""
    unit = periods.CALENDAR.get(window.period)
    return during(window, turn_at(unit, clock.now())) if unit else window


_cached_rates = lru_cache(maxsize=512)(parse_rates)
