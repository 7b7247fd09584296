"""Overrides, compiled, and finding those of a limit that cover a visitor."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from ..core import clock
from ..core.addresses import NetworkMap, parse_network
from ..core.rates import Rate, parse_rates
from ..limits.definition import MODES, parse_name
from ..request import clients, proxies, users
from ..validation import choose, for_field
from .rule import CompiledRule, moment

Row = Mapping[str, Any]

OVERRIDE_FIELDS = ("limit", "client", "rate", "mode", "expires", "group")
EVERYONE = ""
_GROUP = "group:"  # no client starts with this


class CompiledOverride(NamedTuple):
    rates: tuple[Rate, ...]  # empty: unchanged
    mode: str  # empty: unchanged
    expires: int  # 0: never
    client: str = ""  # or a network
    group: str = ""

    def in_force(self, at: int = 0) -> bool:
        return not self.expires or (at or clock.now()) < self.expires

    @property
    def key(self) -> str:
        """Whom it is for, among the overrides of its limit."""
        return _GROUP + self.group if self.group else self.client

    @classmethod
    def parse(cls, row: Row) -> "CompiledOverride":
        client, group = row["client"], row.get("group", "")
        with for_field("limit"):
            parse_name(row["limit"])
        with for_field("client"):
            if client and group:
                raise ValidationError(_("Give a client or a group, not both."))
            if is_network(client):
                parse_network(client)
        with for_field("rate"):
            rates = parse_rates(row["rate"]) if row["rate"] else ()
            if not rates and not row["mode"]:
                raise ValidationError(_("Give a rate, a mode or both."))
        with for_field("mode"):
            mode = row["mode"] and choose(row["mode"], MODES)
        with for_field("expires"):
            return cls(rates, mode, moment(row["expires"]), client, group)


class Overrides(dict[str, list[CompiledOverride]]):
    """Those of one limit, by `CompiledOverride.key`. A temporary one precedes a permanent one."""

    def __init__(self, overrides: Iterable[CompiledOverride], rule: CompiledRule | None) -> None:
        for override in sorted(overrides, key=lambda each: not each.expires):
            self.setdefault(override.key, []).append(override)
        self._rule = rule
        self.groups = [layers[0].group for layers in self.values() if layers[0].group]
        self._groups_end = max(
            (each.expires or math.inf for name in self.groups for each in self[_GROUP + name]),
            default=0,
        )
        networks = {key: parse_network(key) for key in self if is_network(key)}
        self._by_prefix = networks.keys()
        self._networks = NetworkMap((net, (net.prefixlen, key)) for key, net in networks.items())
        # An operator may write Bingbot for bingbot, before it has come.
        self._agents: dict[str, list[str]] = {}
        for key in filter(_names_agent, sorted(self)):
            self._agents.setdefault(key.lower(), []).append(key)
        self._networks_by_rate: dict[Rate, list[str]] = {}
        for key in networks:
            for rate in {rate for override in self[key] for rate in override.rates}:
                self._networks_by_rate.setdefault(rate, []).append(key)

    def covering(self, client: str, request: Any, at: int) -> list[CompiledOverride]:
        """Those in force: for everyone, a group, each network by prefix, and the client."""
        found = self._current([EVERYONE], at)
        if self.groups and request is not None and self.asks_groups(at):
            user = users.signed_in_user(request)
            names = () if user is None else sorted(users.groups_of(request, user))
            of_groups = self._current([_GROUP + name for name in names], at)
            if len(of_groups) > 1:
                of_groups = [max(of_groups, key=self._generosity(found))]
            found += of_groups
        if self._networks:
            address, length = _place(client, request)
            around = sorted(self._networks.get(address))
            found += self._current([key for bits, key in around if bits <= length], at)
        return found + self._current(self._own_keys(client), at) if client else found

    def _own_keys(self, client: str) -> list[str]:
        """An override for one part covers its combinations. Networks go by prefix instead."""
        keys = (
            [*client.split(clients.SEPARATOR), client] if clients.SEPARATOR in client else [client]
        )
        if self._agents:
            keys = [each for key in keys for each in self._agents.get(key.lower(), [key])]
        return [key for key in keys if key not in self._by_prefix] if self._by_prefix else keys

    def asks_groups(self, at: int = 0) -> bool:
        """Once the last override for a group has expired, the query for groups is spared."""
        return (at or clock.now()) < self._groups_end

    def may_hide(self, client: str, rate: Rate) -> bool:
        """Could the rate be that of a group or a network which the client alone does not show?"""
        parts = client.split(clients.SEPARATOR)
        if any(each.rates for each in self._current(self._own_keys(client), 0)):
            return False
        keys = [] if any(map(clients.is_user, parts)) else [_GROUP + name for name in self.groups]
        if not any(map(clients.address_in, parts)):
            address, length = _place(client, None)
            shown = {key for bits, key in self._networks.get(address) if bits <= length}
            keys += (key for key in self._networks_by_rate.get(rate, ()) if key not in shown)
        return any(rate in each.rates for key in keys for each in self._current([key], 0))

    def _current(self, keys: Iterable[str], at: int) -> list[CompiledOverride]:
        found = []
        for key in keys:
            for override in self.get(key, ()):
                if override.in_force(at):
                    found.append(override)
                    break
        return found

    def _generosity(self, below: list[CompiledOverride]) -> Callable[[CompiledOverride], Any]:
        """Ranks by mode, then by what the rates admit in the long run, in a burst, and at once."""
        rule = self._rule
        own = (rule.limit.rates, rule.limit.mode) if rule else ((), "enforce")
        sign = -1 if rule and rule.action == "allow" else 1  # to enforce that is to be generous

        def rank(override: CompiledOverride) -> tuple[float, ...]:
            rates, mode = apply([*below, override], *own)
            over_time = [rate for rate in rates if not (rate.at_once and rate.quota)]
            unbounded = math.inf if rates else 0
            return (
                sign * MODES.index(mode),
                min((rate.quota / rate.seconds for rate in over_time), default=unbounded),
                min((rate.quota for rate in over_time), default=unbounded),
                min((rate.quota for rate in rates if rate.at_once), default=unbounded),
            )

        return rank


def apply(
    overrides: Iterable[CompiledOverride], rates: tuple[Rate, ...], mode: str
) -> tuple[tuple[Rate, ...], str]:
    """The rates and the mode that are left when each override has changed what it names."""
    for override in overrides:
        rates, mode = override.rates or rates, override.mode or mode
    return rates, mode


def is_network(client: str) -> bool:
    """An address and a prefix length. An IPv6 /64 is not a network here: it is one client."""
    address, _, length = client.partition("/")
    return (
        length.isdecimal()
        and not address.strip("0123456789abcdefABCDEF.:")
        and clients.address_in(address) is not None
        and not (length == "64" and ":" in address)
    )


def _names_agent(client: str) -> bool:
    return any(part.startswith(clients.AGENT) for part in client.split(clients.SEPARATOR))


def _place(client: str, request: Any) -> tuple[bytes | None, int]:
    """The visitor's address, and the length of its prefix that is known."""
    if hasattr(request, "META"):
        return proxies.address(request), 128
    parts = client.split(clients.SEPARATOR)
    if address := next(filter(None, map(clients.address_in, parts)), None):
        return address, 128
    return next(filter(None, map(clients.network_in, parts)), (None, 0))
