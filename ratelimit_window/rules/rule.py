"""Rules from settings and from the database, which are validated in the same way."""

import ipaddress
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.http.request import split_domain_port
from django.utils.timezone import get_default_timezone
from django.utils.translation import gettext_lazy as _

from ..core import clock
from ..core.addresses import Network, network_words, parse_network
from ..core.errors import ParseError
from ..core.windows import Window
from ..limits.callables import Dotted
from ..limits.definition import Definition, parse_methods
from ..request import headers, routes, spellings
from ..request.users import groups_of, signed_in_user
from ..validation import check_name, choose, for_field, invalid
from .conditions import NO_VALUE, Agents, Condition, Groups, Headers, Hosts, Paths, Queries, split
from .url_names import UrlNames

T = TypeVar("T")

ACTIONS = ("limit", "allow", "block")
USERS = ("anonymous", "signed_in")

LIMIT_FIELDS = ("rate", "key", "cost", "count", "ban", "on_store_error")
# With `reveal`, anyone who may add a rule could read other people's sessions and passwords.
SETTINGS_ONLY = ("reveal",)
FORGEABLE = ("user_agent", "query", "header")
CONDITIONS = ("path", "url_name", "method", "host", "networks", "users", "group", *FORGEABLE)
FIELDS = (
    *("name", "description", "mode", "action", "starts", "expires"),
    *(*LIMIT_FIELDS, *CONDITIONS, "limits"),
)
# These take a list, or text with one value on each line.
LISTS = ("path", "url_name", "host", "group", *FORGEABLE, "limits")

SETTINGS, DATABASE = "settings", "rule"

# Taken as "no condition", an empty list would block or exempt everyone.
NO_NETWORK = _("This names no network. Add one, or leave it out.")

_LATEST = 253_402_128_000_000  # 9999-12-30, which every time zone can still show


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
        with for_field("method"):
            self.methods = parse_methods(given.get("method"))
        with for_field("networks"):
            self.networks = _parse_networks(given.get("networks", ()))
            # The database has "" for no condition; in settings it may be an unset variable.
            if "networks" in (fields if source == SETTINGS else given) and not self.networks:
                raise ValidationError(NO_NETWORK)
        with for_field("users"):
            self.users = choose(given["users"], USERS) if "users" in given else ""

        def parsed(name: str, parse: Callable[[Any], T]) -> T | None:
            with for_field(name):
                if name in given:
                    return parse(given[name])
                if source == SETTINGS and name in fields and name in (*FORGEABLE, "limits"):
                    raise ValidationError(NO_VALUE)
            return None

        for name in "url_name", "group":
            if not str(given.get(name, "")).strip():
                given.pop(name, None)
        self.path = parsed("path", Paths)
        self.url_names = parsed("url_name", UrlNames)
        self.url_name = self.url_names.text if self.url_names else ""
        self.host = parsed("host", Hosts)
        self.group = parsed("group", Groups)
        self.agents = parsed("user_agent", Agents)
        self.query = parsed("query", lambda value: Queries(value, self.action == "allow"))
        self.header = parsed("header", Headers)
        # The limits that an allow rule lifts. If it names none, it lifts them all.
        self.lifts = frozenset(parsed("limits", _parse_lifts) or ())

        members_only = bool(self.group and self.group.wanted)
        if members_only and self.users == "anonymous":
            raise ValidationError({"group": _("An anonymous visitor is in no group.")})
        if self.lifts and self.action != "allow":
            raise ValidationError({"limits": _("Only a rule whose action is allow lifts limits.")})
        if self.path and source == SETTINGS:  # for a stored rule, it is among the slips
            with for_field("path"):
                self.path.refuse_lists()
        if self.header and source != SETTINGS:
            with for_field("header"):
                self.header.refuse_guessing()

        self.asks_user = bool(self.users or self.group)
        self.needs_user = self.asks_user or self.limit.needs_user
        # Whether it asks what is requested, and whether it asks for more than an address or a user.
        self.asks_page = bool(self.path or self.url_names or self.methods or self.query)
        self.asks_headers = bool(self.host or self.agents or self.header)
        self.only_path = not (
            self.asks_headers
            or any(
                (self.starts, self.expires, self.methods, self.networks, self.url_names, self.query)
            )
        )
        self.anywhere = not self.networks or any(not each.prefixlen for each in self.networks)
        self.anyone = self.anywhere and not members_only and self.users != "signed_in"
        self.forgeable = (
            self.action == "allow" and self.anyone and any(name in given for name in FORGEABLE)
        )

    @property
    def lists(self) -> dict[str, Condition[Any] | None]:
        """The conditions that take several values, by field."""
        return {
            "path": self.path,
            "url_name": self.url_names,
            "host": self.host,
            "group": self.group,
            "user_agent": self.agents,
            "query": self.query,
            "header": self.header,
        }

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

    def covers(self, paths: Sequence[spellings.Spelling]) -> bool:
        """Takes all the spellings of a path. A doubt never exempts a page.

        So an allow rule, and an exception to any other, covers only what is surely the same page.
        """
        if not self.path:
            return True
        allows = self.action == "allow"
        return any(self.path.wants(path) for path, sure in paths if sure or not allows) and not any(
            self.path.excepts(path) for path, sure in paths if sure or allows
        )

    def mismatch(self, request: HttpRequest, in_networks: bool) -> str:
        """The first condition that fails, or "". Leaves out the path and the user."""
        if (self.starts or self.expires) and (reason := self.inactive_reason()):
            return reason
        if self.methods and request.method not in self.methods:
            return "method"
        if self.networks and not in_networks:
            return "networks"
        if self.asks_headers and (failed := self.header_mismatch(request)):
            return failed
        if self.query and not self.query.matches(headers.query_of(request)):
            return "query"
        if self.url_names and not self.url_names.matches(url_name_of(request)):
            return "url_name"
        return ""

    def header_mismatch(self, request: HttpRequest) -> str:
        """The part of `mismatch` that is the same on every page that a client visits."""
        if self.host and not self.host.matches(host_of(request)):
            return "host"
        if self.agents and not self.agents.matches(
            headers.text_of(request.META, "HTTP_USER_AGENT")
        ):
            return "user_agent"
        if self.header and not self.header.matches(request.META):
            return "header"
        return ""

    def user_mismatch(self, request: HttpRequest) -> str:
        """Separate from `mismatch`, because loading the user costs queries."""
        if not self.asks_user:
            return ""
        user = signed_in_user(request)
        if self.users and (user is None) != (self.users == "anonymous"):
            return "users"
        if self.group and not self.group.matches(
            frozenset() if user is None else groups_of(request, user)
        ):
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


def _parse_lifts(value: object) -> list[str]:
    names = split(value, commas=True)
    for name in names:
        if "*" in name or name.startswith("!"):
            message = _("%(value)s is not a name. List each limit, or none to lift them all.")
            raise invalid(message, name)
    return names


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


def host_of(request: HttpRequest) -> str:
    # get_host() would raise for a host that is not allowed, and Django does that itself.
    return split_domain_port(request._get_raw_host()[:300])[0]  # type: ignore[attr-defined]


def url_name_of(request: HttpRequest) -> str:
    match = routes.resolve(request)
    return match.view_name if match else ""
