"""Network addresses: reading them, naming their client, and finding them in networks."""

import ipaddress
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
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

_SIX_TO_FOUR, _TEREDO = b"\x20\x02", b"\x20\x01\0\0"
_LOCAL_NAT64 = bytes.fromhex("0064ff9b0001")
_LAST = (12, 13, 14, 15)
# Each prefix that carries an IPv4 address, and which bytes may hold it. ISATAP is left out,
# because anyone can choose such an address within their own /64.
_CARRIERS: dict[bytes, list[Sequence[int]]] = {
    bytes(12): [_LAST],  # IPv4-compatible, RFC 4291
    bytes(8) + b"\xff\xff\0\0": [_LAST],  # IPv4-translated, RFC 2765
    bytes.fromhex("0064ff9b") + bytes(8): [_LAST],  # NAT64, RFC 6052
    _LOCAL_NAT64: [(6, 7, 9, 10), (7, 9, 10, 11), (9, 10, 11, 12), _LAST],  # a /48 to a /96
    _SIX_TO_FOUR: [(2, 3, 4, 5)],
    _TEREDO: [_LAST],
}
_PREFIXES = tuple(_CARRIERS)
_MAY_BE_IPV4 = _MAPPED, *_PREFIXES


def parse_address(text: str) -> bytes | None:
    """4 or 16 bytes. Takes a port, brackets or a zone; gives IPv4 inside IPv6 as IPv4."""
    try:
        if ":" not in text:
            return inet_pton(AF_INET, text.strip())
        text = text.strip()
        if text[0] == "[":
            text = text[1:].partition("]")[0]
        if text.count(":") < 2:
            return inet_pton(AF_INET, text.partition(":")[0])
        address = inet_pton(AF_INET6, text.partition("%")[0])
    except (OSError, ValueError):
        return None
    if address.startswith(_PREFIXES) and (carried := _carried(address)):
        return carried[0]
    return address.removeprefix(_MAPPED)


def is_private(address: bytes | None) -> bool:
    """Is it an address that only the site's own network can have?"""
    return bool(_PRIVATE.get(address))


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


def network_of(address: bytes | None, v4: int = 24, v6: int = 48) -> str:
    """The network around an address, with the prefix length for its family: 192.0.2.0/24."""
    if address is None:
        return UNKNOWN
    length = v4 if len(address) == 4 else v6
    spare = 8 * len(address) - length
    first = (int.from_bytes(address) >> spare << spare).to_bytes(len(address))
    return f"{format_address(first)}/{length}"


def text_client(text: str) -> str:
    """The client for an address as it was written. Most are spelt plainly, and need no parsing."""
    if ":" in text:
        return _ipv6_client(text) if len(text) <= MAX_TEXT else UNKNOWN
    try:
        inet_pton(AF_INET, text)  # it accepts only one spelling of an address
    except (OSError, ValueError):
        return address_client(parse_address(text)) if len(text) <= MAX_TEXT else UNKNOWN
    return text


@lru_cache(maxsize=4096)
def _ipv6_client(text: str) -> str:
    try:
        address = inet_pton(AF_INET6, text)
        if not address.startswith(_MAY_BE_IPV4):
            return inet_ntop(AF_INET6, address[:8] + _NO_HOST) + "/64"
    except (OSError, ValueError):
        pass
    return address_client(parse_address(text))


def parse_networks(value: object) -> list[Network]:
    return [parse_network(word) for word in network_words(value)]


def network_words(value: object) -> list[str]:
    """Read a list, or text with one network to a line or commas between; # starts a comment."""
    lines = value if isinstance(value, list | tuple | set) else str(value).splitlines()
    return [
        word
        for line in lines
        for word in re.findall(r"[^\s,;\ufeff]+", str(line).partition("#")[0])
    ]


def parse_network(text: str) -> Network:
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
    if network.version == 4:
        return network
    first = network.network_address.packed
    if first.startswith(_MAPPED):
        return ipaddress.IPv4Network((first[12:], network.prefixlen - 96))
    if carried := _carried(first):
        address, places = carried
        bits = sum(min(max(network.prefixlen - 8 * place, 0), 8) for place in places)
        return ipaddress.IPv4Network((address, bits), strict=False) if bits else network
    return network


def _carried(address: bytes) -> tuple[bytes, Sequence[int]] | None:
    """The IPv4 address inside an IPv6 one, and which bytes hold it."""
    prefix = next(filter(address.startswith, _PREFIXES), b"")
    for places in _CARRIERS.get(prefix, ()):
        if prefix == _LOCAL_NAT64 and any(address[places[-1] + 1 :]):
            continue  # only the zeros after the address tell how long the site's prefix is
        inner = bytes(address[place] ^ (255 if prefix == _TEREDO else 0) for place in places)
        # A tunnel from outside must not pass for one of the site's own hosts.
        if 0 < inner[0] < 224 and not (prefix in (_SIX_TO_FOUR, _TEREDO) and is_private(inner)):
            return inner, places
    return None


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


_PRIVATE = NetworkMap(
    (ipaddress.ip_network(text), True)
    for text in (
        *("10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.168.0.0/16", "::1/128", "fc00::/7", "fe80::/10"),
    )
)
