"""Network addresses: reading them, naming their client, and finding them in networks."""

import ipaddress
import re
from bisect import bisect_right
from collections.abc import Iterable
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import Generic, TypeAlias, TypeVar

from .errors import ParseError, gettext_noop

Network: TypeAlias = ipaddress.IPv4Network | ipaddress.IPv6Network
T = TypeVar("T")

UNKNOWN = "unknown"  # the one client that all unreadable addresses count as
MAX_TEXT = 80

_MAPPED = bytes(10) + b"\xff\xff"
_NO_HOST = bytes(8)
_IPV4_BASE = 1 << 128  # IPv4 addresses are numbered after all IPv6 ones


def parse_address(text: str) -> bytes | None:
    """4 or 16 bytes. Takes a port, brackets or a zone; unmaps IPv4 inside IPv6."""
    try:
        if ":" not in text:
            return inet_pton(AF_INET, text.strip())
        text = text.strip()
        if text[0] == "[":
            text = text[1:].partition("]")[0]
        if text.count(":") < 2:
            return inet_pton(AF_INET, text.partition(":")[0])
        return inet_pton(AF_INET6, text.partition("%")[0]).removeprefix(_MAPPED)
    except (OSError, ValueError):
        return None


def format_address(address: bytes | None) -> str:
    if address is None:
        return UNKNOWN
    return inet_ntop(AF_INET if len(address) == 4 else AF_INET6, address)


def address_client(address: bytes | None) -> str:
    """One IPv6 subscriber holds a whole /64, so that is what counts as a client."""
    if address is None:
        return UNKNOWN
    if len(address) == 4:
        return f"{address[0]}.{address[1]}.{address[2]}.{address[3]}"
    return inet_ntop(AF_INET6, address[:8] + _NO_HOST) + "/64"


def parse_networks(value: object) -> list[Network]:
    """Read a list, or text with one network to a line or commas between; # starts a comment."""
    lines = value if isinstance(value, list | tuple | set) else str(value).splitlines()
    words = (
        word
        for line in lines
        for word in re.findall(r"[^\s,;\ufeff]+", str(line).partition("#")[0])
    )
    return [_parse_network(word) for word in words]


def _parse_network(text: str) -> Network:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ParseError(
            gettext_noop(
                "%(value)s is not an address or a network. "
                "Write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32."
            ),
            text,
        ) from None
    if network.version == 6 and (first := network.network_address.packed).startswith(_MAPPED):
        return ipaddress.IPv4Network((first[12:], network.prefixlen - 96))
    return network


class NetworkMap(Generic[T]):
    """Which values have a network that holds an address: one bisection, at any size."""

    def __init__(self, items: Iterable[tuple[Network, T]]) -> None:
        edges: list[tuple[int, int, T]] = []
        for network, value in items:
            first = _number(network.network_address.packed)
            edges += (first, 1, value), (first + network.num_addresses, -1, value)
        edges.sort(key=lambda edge: edge[0])

        self._starts = [-1]
        self._values: list[frozenset[T]] = [frozenset()]
        inside: dict[T, int] = {}
        shared: dict[frozenset[T], frozenset[T]] = {}
        for position, step, value in edges:
            inside[value] = inside.get(value, 0) + step
            if not inside[value]:
                del inside[value]
            values = frozenset(inside)
            self._starts.append(position)
            self._values.append(shared.setdefault(values, values))

    def __bool__(self) -> bool:
        return len(self._starts) > 1

    def get(self, address: bytes | None) -> frozenset[T]:
        return self._values[bisect_right(self._starts, _number(address)) - 1 if address else 0]


def _number(address: bytes) -> int:
    return int.from_bytes(address) + (_IPV4_BASE if len(address) == 4 else 0)
