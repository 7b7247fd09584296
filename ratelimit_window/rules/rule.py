"""Rules from settings and from the database, which are validated in the same way."""

import ipaddress
import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.http.request import split_domain_port, validate_host
from django.utils.timezone import get_default_timezone
from django.utils.translation import gettext_lazy as _

from ..core import clock
from ..core.addresses import Network, network_words, parse_network
from ..core.errors import ParseError
from ..core.paths import PathPattern
from ..core.windows import Window
from ..limits.callables import Dotted
from ..limits.definition import Definition, parse_methods
from ..request import routes, spellings
from ..request.users import groups_of, signed_in_user
from ..validation import check_name, choose, for_field, invalid
from .url_names import UrlNames

ACTIONS = ("limit", "allow", "block")
USERS = ("anonymous", "signed_in")

LIMIT_FIELDS = ("rate", "key", "cost", "count", "ban", "on_store_error")
# With `reveal`, anyone who may add a rule could read other people's sessions and passwords.
SETTINGS_ONLY = ("reveal",)
CONDITIONS = ("path", "url_name", "method", "host", "networks", "users", "group")
FIELDS = ("name", "description", "mode", "action", "starts", "expires", *LIMIT_FIELDS, *CONDITIONS)

SETTINGS, DATABASE = "settings", "rule"

# Taken as "no condition", an empty list would block or exempt everyone.
NO_NETWORK = _("This names no network. Add one, or leave it out.")

_LATEST = 253_402_128_000_000  # 9999-12-30, which every time zone can still show
_HOST = re.compile(r"\.?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]")


class CompiledRule:
    """Raises ValidationError, naming the field. Only a rule in settings may name a function."""

    def __init__(self, fields: Mapping[str, Any], source: str) -> None:
        for name in fields:
            check_name(name, (*FIELDS, *SETTINGS_ONLY) if source == SETTINGS else FIELDS)
        given = {name: value for name, value in fields.items() if value not in (None, "")}
        with for_field("action"):
            self.action = choose(given.get("action", "limit"), ACTIONS)
        self.limit = self._limit(given, source).named(given.get("name"), source)
        self.name = self.limit.name

        with for_field("starts"):
            self.starts = moment(given.get("starts"))
        with for_field("expires"):
            self.expires = moment(given.get("expires"))
            if self.starts and self.expires and self.expires <= self.starts:
                raise ValidationError(_("The rule would expire before it starts."))
        with for_field("path"):
            self.path = PathPattern(given["path"]) if "path" in given else None
        with for_field("method"):
            self.methods = parse_methods(given.get("method"))
        with for_field("host"):
            self.host = _parse_host(given["host"]) if "host" in given else ""
        with for_field("networks"):
            self.networks = _parse_networks(given.get("networks", ()))
            # The database has "" for no condition; in settings it may be an unset variable.
            if "networks" in (fields if source == SETTINGS else given) and not self.networks:
                raise ValidationError(NO_NETWORK)
        with for_field("users"):
            self.users = choose(given["users"], USERS) if "users" in given else ""
        with for_field("url_name"):
            named = str(given.get("url_name", "")).strip()
            self.url_names = UrlNames(given["url_name"]) if named else None
        self.url_name = self.url_names.text if self.url_names else ""
        self.group = str(given.get("group", "")).strip()
        if self.group and self.users == "anonymous":
            raise ValidationError({"group": _("An anonymous visitor is in no group.")})

        self.asks_user = bool(self.users or self.group)
        self.needs_user = self.asks_user or self.limit.needs_user
        self.only_path = not any(
            (self.starts, self.expires, self.methods, self.host, self.networks, self.url_name)
        )

    def block_window(self, mode: str) -> Window:
        """The window that represents a block rule in a request's results."""
        watch = mode == "watch"
        return Window(
            self.name, 0, 1000, group=watch, watch=watch, forbids=True, advertised=not watch
        )

    def inactive_reason(self) -> str:
        """Returns "starts" if the rule has not started, "expires" if it has expired, or ""."""
        now = clock.now()
        return "starts" if now < self.starts else "expires" if 0 < self.expires <= now else ""

    def covers(self, spelling: spellings.Spelling) -> bool:
        """A doubt never exempts a page: an allow rule covers only what is surely the same one."""
        trusted = spelling.certain or self.action != "allow"
        return trusted and (not self.path or self.path.matches(spelling.path))

    def mismatch(self, request: HttpRequest, in_networks: bool) -> str:
        """The first condition that fails, or "". Leaves out the path and the user."""
        if (self.starts or self.expires) and (reason := self.inactive_reason()):
            return reason
        if self.methods and request.method not in self.methods:
            return "method"
        if self.networks and not in_networks:
            return "networks"
        if self.host and not validate_host(host_of(request), [self.host]):
            return "host"
        if self.url_names and not self.url_names.matches(url_name_of(request)):
            return "url_name"
        return ""

    def user_mismatch(self, request: HttpRequest) -> str:
        """Separate from `mismatch`, because loading the user costs queries."""
        if not self.asks_user:
            return ""
        user = signed_in_user(request)
        if self.users and (user is None) != (self.users == "anonymous"):
            return "users"
        if self.group and (user is None or self.group not in groups_of(request, user)):
            return "group"
        return ""

    def _limit(self, given: dict[str, Any], source: str) -> Definition:
        mode = given.get("mode", "enforce")
        if self.action != "limit":
            if "rate" in given:
                raise ValidationError({"rate": _("Only a rule whose action is limit has a rate.")})
            return Definition(None, mode=mode)  # it carries the name and the mode
        if "rate" not in given:
            raise ValidationError({"rate": _("A rule that limits needs a rate, such as 100/m.")})
        arguments = {n: given[n] for n in (*LIMIT_FIELDS, *SETTINGS_ONLY) if n in given}
        limit = Definition(**arguments, mode=mode)
        functions = [("rate", limit.rate_of), ("cost", limit.cost_of), ("count", limit.counts)]
        for field, function in *functions, *(("key", part.function) for part in limit.key.parts):
            if isinstance(function, Dotted) and source != SETTINGS:
                message = _("%(value)s names a function, which only code may do.")
                raise ValidationError({field: invalid(message, function.path)})
        return limit


def moment(value: object) -> int:
    """Milliseconds since the epoch, or 0 for none. With no offset it is in TIME_ZONE."""
    if not value:
        return 0
    try:
        when = datetime.fromisoformat(str(value).strip() if isinstance(value, str | date) else "")
        if when.year < 1900:  # no database could shift it to UTC for sure
            raise ValueError
        return min(max(int(with_zone(when).timestamp() * 1000), 1), _LATEST)
    except (ValueError, OverflowError, OSError):
        message = _("%(value)s is not a time like 2030-01-31T18:00+01:00.")
        raise invalid(message, value) from None


def with_zone(when: datetime) -> datetime:
    return when.replace(tzinfo=when.tzinfo or get_default_timezone())


def exact_network(text: str) -> Network:
    """Refuse bits beyond the prefix, which is how a /24 mistyped as /2 shows."""
    network = parse_network(text)
    try:
        ipaddress.ip_network(text)
    except ValueError:
        message = _(
            "%(value)s is the network %(network)s, from %(first)s to %(last)s. "
            "Correct the prefix, or write %(network)s if you mean that."
        )
        raise invalid(message, text, network=network, first=network[0], last=network[-1]) from None
    return network


def _parse_networks(value: object) -> list[Network]:
    """Report every bad entry, so that a pasted list is mended in one go."""
    networks, errors = [], []
    for word in network_words(value):
        try:
            networks.append(parse_network(word))
        except ParseError as error:
            errors.append(ValidationError(_(error.template), params=error.params))
    if errors:
        raise ValidationError(errors)
    return networks


def _parse_host(value: object) -> str:
    host = re.sub(r":\d+$", "", str(value).strip().lower()).rstrip(".").removeprefix("*")
    if not _HOST.fullmatch(host):
        raise invalid(
            _(
                "%(value)s is not a host. Write it like api.example.com, "
                "or .example.com for a domain and all below it."
            ),
            value,
        )
    return host


def host_of(request: HttpRequest) -> str:
    # get_host() would raise for a host that is not allowed, and Django does that itself.
    return split_domain_port(request._get_raw_host()[:300])[0]  # type: ignore[attr-defined]


def url_name_of(request: HttpRequest) -> str:
    match = routes.resolve(request)
    return match.view_name if match else ""
