"""The address that a request came from, according to the trusted proxies."""

import ipaddress
import logging
import re
from functools import lru_cache
from socket import AF_INET, inet_pton
from typing import Any

from django.http import HttpRequest

from .. import conf
from ..core.addresses import MAX_TEXT, UNKNOWN, address_client, format_address, parse_address

logger = logging.getLogger("ratelimit_window")

_FORWARDED_FOR = re.compile(r'(?:^|;)\s*for="?([^";]*)', re.IGNORECASE)

_MAX_CACHED = 4096

_warned = False
_clients: dict[str, str] = {}


def address(request: HttpRequest) -> bytes | None:
    return _parse(_source(request.META))


def client(request: HttpRequest, url_kwargs: object = None) -> str:
    meta = request.META
    text = _source(meta) if conf.get().proxy_header in meta else meta.get("REMOTE_ADDR") or ""
    if ":" in text:
        return _clients.get(text) or _name(text)
    try:  # an IPv4 address has one spelling, so checking it is quicker than remembering it
        inet_pton(AF_INET, text)
    except (OSError, ValueError):
        return _name(text)
    return text


def forget() -> None:
    global _warned
    _warned = False


def _source(meta: dict[str, Any]) -> str:
    peer: str = meta.get("REMOTE_ADDR") or ""
    settings = conf.get()
    if settings.proxy_header not in meta:
        return peer
    trusted = settings.trusted_proxies
    if not trusted:
        if trusted is None and not _warned:
            _warn_of_proxy(peer)
        return peer

    # Each proxy appends its peer's address, so only the rightmost entries can be trusted.
    hops: list[str] = str(meta[settings.proxy_header]).rsplit(",", conf.MAX_HOPS)[-conf.MAX_HOPS :]
    source = peer
    for passed, hop in enumerate(reversed(hops)):
        if isinstance(trusted, int):
            if passed == trusted:
                break
        elif source and not trusted.get(_parse(source)):  # a unix socket has no address
            break
        if settings.proxy_header == "HTTP_FORWARDED":
            match = _FORWARDED_FOR.search(hop[:1000])
            hop = match[1] if match else ""  # noqa: PLW2901
        source = hop.strip() or UNKNOWN
    return source


def _parse(text: str) -> bytes | None:
    return parse_address(text) if len(text) <= MAX_TEXT else None


def _name(text: str) -> str:
    if len(text) > MAX_TEXT:
        return UNKNOWN
    if len(_clients) >= _MAX_CACHED:
        _clients.clear()
    _clients[text] = found = address_client(parse_address(text))
    return found


def _warn_of_proxy(peer: str) -> None:
    global _warned
    parsed = _parse(peer)
    if parsed is None or _is_private(parsed):
        _warned = True
        logger.warning(
            "A request from %s has a forwarded address, which is ignored: all visitors behind "
            "that proxy count as one client. If it is your proxy, set "
            'RATELIMIT_WINDOW = {"TRUSTED_PROXIES": 1}, or the number of proxies in front of '
            "the site. If there is none, set it to 0.",
            format_address(parsed),
        )


@lru_cache(maxsize=256)
def _is_private(address: bytes) -> bool:
    return not ipaddress.ip_address(address).is_global
