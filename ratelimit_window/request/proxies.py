"""The address that a request came from, according to the trusted proxies."""

import re
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import BadRequest
from django.http import HttpRequest

from .. import conf
from ..core.addresses import MAX_TEXT, UNKNOWN, format_address, parse_address, text_client
from . import mismatches
from .mismatches import MAX_SAMPLES, samples

_XFF = "HTTP_X_FORWARDED_FOR"
_FORWARDED_FOR = re.compile(r'(?:^|;)\s*for="?([^";]*)', re.IGNORECASE)


def client_address(request: HttpRequest | Mapping[str, Any]) -> str:
    """The visitor's address by TRUSTED_PROXIES, or "unknown". Takes a request or an ASGI scope."""
    if isinstance(request, Mapping) and "type" in request:
        meta = _scope_meta(request)
    elif hasattr(request, "META"):
        meta = request.META
    else:
        raise TypeError(
            f"client_address() takes a request or an ASGI scope, not {type(request).__name__}."
        )
    return format_address(_parse(_source(meta)))


def address(request: HttpRequest) -> bytes | None:
    return _parse(_source(request.META))


def client(request: HttpRequest, url_kwargs: object = None) -> str:
    meta, settings = request.META, conf.get()
    text: str = meta.get("REMOTE_ADDR") or ""
    if settings.proxy_header in meta or _XFF in meta:
        if settings.trusted_proxies and isinstance(settings.trusted_proxies, int):
            text = pick(text, meta.get(settings.proxy_header), settings)  # saves a call
        else:
            text = _source(meta)
    if len(samples) < MAX_SAMPLES:
        samples.append(
            (
                text,
                meta.get(settings.proxy_header),
                meta.get("HTTP_USER_AGENT", ""),
                "DOCUMENT_ROOT" in meta,
            )
        )
    return text_client(text)


def pick(peer: str, forwarded: str | None, settings: conf.Conf) -> str:
    """The client's address as it was written, given the peer and PROXY_HEADER's value."""
    trusted, source = settings.trusted_proxies, peer
    if forwarded is None or trusted is None:
        return peer
    # Each proxy appends its peer's address, so only the rightmost entries can be trusted.
    hops = str(forwarded).rsplit(",", conf.MAX_HOPS)[-conf.MAX_HOPS :]
    for passed, hop in enumerate(reversed(hops)):
        if isinstance(trusted, int):
            if passed == trusted:
                break
        elif source and not trusted.get(_parse(source)):  # a unix socket has no address
            break
        source = hop
        if settings.proxy_header == "HTTP_FORWARDED":
            match = _FORWARDED_FOR.search(hop[:1000])
            source = match[1] if match else ""
        elif settings.proxy_header == "HTTP_CLOUDFRONT_VIEWER_ADDRESS":
            source = hop.rpartition(":")[0]  # a port follows even IPv6 without brackets
        source = source.strip() or UNKNOWN
    return source


def _source(meta: Mapping[str, Any]) -> str:
    settings = conf.get()
    trusted, forwarded = settings.trusted_proxies, meta.get(settings.proxy_header)
    source = peer = meta.get("REMOTE_ADDR") or ""
    if trusted is None and forwarded is not None:
        mismatches.warn_of_unset(peer)
    elif trusted not in (None, 0):
        source = pick(peer, forwarded, settings)
        if isinstance(trusted, int):  # a count does not depend on the peer
            return source

    # uvicorn and daphne can put the first entry, which the visitor wrote, in the peer's place.
    # They then give it port 0, which no connection has, unless a header names a port.
    first, _, others = str(meta.get(_XFF, "")).partition(",")
    replaced = meta.get("REMOTE_PORT") == 0
    if not (others and peer in first and (peer or replaced)):
        if replaced and peer == first and conf.server_trusts_everyone():
            mismatches.note("replaced")  # and nothing is left to tell a proxy from a forger
        return source
    if not replaced and _parse(first) not in (None, _parse(peer)):  # 192.0.2.1 in 192.0.2.17
        return source
    last = others.rpartition(",")[2].strip() or UNKNOWN
    if not trusted:
        if replaced and _parse(last) != _parse(peer):
            mismatches.note("replaced")
        return source
    vouched = pick(last, forwarded, settings)
    if _parse(vouched) != _parse(source):
        if not replaced:
            # A direct visitor can send the same header, so neither address can be believed,
            # and the request is no evidence about the server.
            raise BadRequest(
                "The client's address is in doubt: the peer is also the first entry of "
                "X-Forwarded-For. If uvicorn or daphne replaces the peer, turn that off."
            )
        mismatches.note("replaced")
    return vouched


def _scope_meta(scope: Mapping[str, Any]) -> dict[str, Any]:
    """What Django would put in request.META. Its own request class takes no WebSocket."""
    meta = dict(zip(("REMOTE_ADDR", "REMOTE_PORT"), scope.get("client") or (), strict=False))
    for name, value in scope.get("headers", ()):
        if b"_" not in name:  # such a name could pass for the proxy's header
            key = "HTTP_" + name.decode("latin1").upper().replace("-", "_")
            meta[key] = (f"{meta[key]}," if key in meta else "") + value.decode("latin1")
    return meta


def _parse(text: str) -> bytes | None:
    return parse_address(text) if len(text) <= MAX_TEXT else None
