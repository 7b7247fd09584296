"""Keys: how a limit tells one client from another."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

from django.conf import settings
from django.db.models import Model
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from .. import conf
from ..core.addresses import UNKNOWN, network_of
from ..request import agents, clients, fields, proxies, routes
from ..request.users import signed_in_user
from ..validation import invalid
from .callables import as_callable, describe

KeyPart: TypeAlias = str | Callable[[Any], object]
UrlKwargs: TypeAlias = Mapping[str, Any] | None
Reader: TypeAlias = Callable[[HttpRequest, UrlKwargs], str]

MAX_PARTS = 5
SUBMITTED = frozenset({"get", "post"})
# The kinds whose clients are never a digest or a revealed value.
WITHOUT_VALUES = frozenset({"ip", "network", "agent", "user", "global"})

_USUAL_SIZES = 24, 48
_SIZES = re.compile(r"/?(\d{1,2})(?:\s*/\s*(\d{1,2}))?")


class Part(NamedTuple):
    kind: str  # a word of _PLAIN or _NAMED, or network, account or callable
    text: str
    read: Reader
    function: object = None
    sizes: tuple[int, ...] = ()  # of a network key: the prefix lengths for IPv4 and IPv6

    def network_for(self, text: str) -> str:
        """This part's client for an address, or for a network within one; otherwise ""."""
        if not self.sizes:
            return ""
        address, length = clients.network_in(text) or (clients.address_in(text), 128)
        if address is None:
            return text if text == UNKNOWN else ""
        return network_of(address, *self.sizes) if length >= self.sizes[len(address) > 4] else ""


# The name given with a password. Only the login guard knows it, so no site can write this key.
ACCOUNT = Part("account", "account", proxies.client)


class Key:
    def __init__(self, value: object, reveal: bool = False) -> None:
        if isinstance(value, str):
            value = [part for part in value.split(",") if part.strip()]
        given = value if isinstance(value, tuple | list) else [value]
        if not 0 < len(given) <= MAX_PARTS:
            raise invalid(_("A key has from 1 to %(most)d parts."), most=MAX_PARTS)
        self.reveal = reveal
        self.parts = [part if part is ACCOUNT else _parse(part, reveal) for part in given]
        self.kinds = frozenset(part.kind for part in self.parts)
        self.takes_values = self.parts[0].function is any_value
        self.client: Reader = self.parts[0].read if len(self.parts) == 1 else self._combined

    def __str__(self) -> str:
        return ", ".join(part.text for part in self.parts)

    def may_give(self, client: str) -> bool:
        """False if this key can never produce this client, so that a search can skip it."""
        if client.startswith((clients.SECRET, clients.REVEALED)):
            mine = client.startswith(clients.REVEALED) == self.reveal
            return mine and not self.kinds <= WITHOUT_VALUES
        if client.startswith(clients.AGENT):
            return "agent" in self.kinds
        if clients.network_in(client) and not clients.address_in(client):
            return any(part.network_for(client) == client for part in self.parts)
        if clients.INSTANCE.fullmatch(client):
            return bool(self.kinds & {"user", "callable"})
        return not client.startswith(clients.USER) or bool(self.kinds & {"user", "callable"})

    def client_of(self, value: object) -> str:
        """The client for a value that code gives in place of a request; "" for nothing."""
        if isinstance(value, str) and len(self.parts) == 1:
            kind = self.parts[0].kind
            if kind in ("ip", "user") and (address := clients.of_address(value)):
                return address
            if network := self.parts[0].network_for(value):
                return network
            if kind == "agent":
                return clients.of_agent(agents.name(value))
            value = _SPELLINGS.get(kind, str)(value)
        return client_of(value, self.reveal)

    def may_read(self, value: object) -> bool:
        """Could this key have found the value in a request?"""
        by_address = isinstance(value, str) and bool(clients.of_address(value))
        if self.kinds == {"network"}:
            by_address = isinstance(value, str) and bool(self.parts[0].network_for(value))
        elif self.kinds == {"agent"}:
            return isinstance(value, str) and not by_address
        return len(self.parts) == 1 and (by_address or not self.kinds <= WITHOUT_VALUES)

    def _combined(self, request: HttpRequest, url_kwargs: UrlKwargs) -> str:
        return clients.combine([part.read(request, url_kwargs) for part in self.parts])


def any_value(request: HttpRequest) -> None:
    """The key of a `Limit` that has none: its callers give values, and a request is its address."""


def client_of(value: Any, reveal: bool) -> str:
    """The client for what a key function returned or `Limit.hit` was given; "" for nothing."""
    if hasattr(value, "pk"):
        unsaved = None in value.pk if isinstance(value.pk, tuple) else value.pk is None
        if unsaved or not getattr(value, "is_authenticated", True):
            return ""
        if _is_other_model(value.__class__):
            return clients.of_instance(value, reveal)
        if hasattr(value, "is_authenticated"):
            return clients.of_user(value.pk)
        value = value.pk
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    text = "" if value is None else str(value).strip()
    return text and clients.of_value(text, reveal)


@lru_cache(maxsize=256)
def _is_other_model(kind: Any) -> bool:
    """A model that is not the site's user model, nor derived from it."""
    labels = (
        [base._meta.label_lower for base in kind.__mro__ if hasattr(base, "_meta")]
        if issubclass(kind, Model)
        else []
    )
    return bool(labels) and settings.AUTH_USER_MODEL.lower() not in labels


def _parse(value: Any, reveal: bool) -> Part:
    if function := as_callable(value.strip() if isinstance(value, str) else value, "request"):
        read = partial(_value, lambda request, _: function(request), reveal)
        return Part("callable", describe(function), read, function)
    kind, colon, name = (part.strip() for part in str(value).partition(":"))
    kind = kind.lower()
    if kind == "network":
        sizes = _sizes(name, value) if colon else _USUAL_SIZES
        text = kind if sizes == _USUAL_SIZES else "network:{}/{}".format(*sizes)
        return Part(kind, text, partial(_network, *sizes), sizes=sizes)
    if not colon and kind in _PLAIN:
        return Part(kind.removesuffix("_or_ip"), kind, _PLAIN[kind])
    if name and name.isprintable() and kind in _NAMED:
        source = partial(_NAMED[kind], conf.meta_name(name) if kind == "header" else name)
        return Part(kind, f"{kind}:{name}", partial(_value, source, reveal))
    raise invalid(
        _(
            "%(value)s is not a key. Use ip, network, agent, user, global, header:NAME, "
            "cookie:NAME, get:NAME, post:NAME or url:NAME."
        ),
        value,
    )


def _sizes(text: str, key: object) -> tuple[int, int]:
    if found := _SIZES.fullmatch(text):
        v4, v6 = int(found[1]), int(found[2] or _USUAL_SIZES[1])
        # One subscriber holds a whole /64, and would get a quota for each smaller network.
        if 8 <= v4 <= 32 and 16 <= v6 <= 64:
            return v4, v6
    raise invalid(
        _(
            "%(value)s is not a key. Write network:16 for an IPv4 prefix length from 8 to 32, "
            "or network:16/32 to add one for IPv6, from 16 to 64."
        ),
        key,
    )


def _network(v4: int, v6: int, request: HttpRequest, url_kwargs: UrlKwargs) -> str:
    # By way of the client, so that a wrong TRUSTED_PROXIES is noticed under this key too.
    return network_of(clients.address_in(proxies.client(request)), v4, v6)


def _agent(request: HttpRequest, url_kwargs: UrlKwargs) -> str:
    return _agent_client(agents.name(request.META.get("HTTP_USER_AGENT") or ""))


_agent_client = lru_cache(maxsize=1024)(clients.of_agent)


def _value(
    source: Callable[[HttpRequest, UrlKwargs], object],
    reveal: bool,
    request: HttpRequest,
    url_kwargs: UrlKwargs,
) -> str:
    return client_of(source(request, url_kwargs), reveal) or proxies.client(request)


def _user(request: HttpRequest, url_kwargs: UrlKwargs) -> str:
    user = signed_in_user(request)
    return (
        proxies.client(request)
        if user is None
        else client_of(user, False) or clients.of_user(user.pk)
    )


def _url_argument(name: str, request: HttpRequest, url_kwargs: UrlKwargs) -> object:
    if not url_kwargs or name not in url_kwargs:
        match = routes.resolve(request)
        url_kwargs = match.kwargs if match else {}
    value = url_kwargs.get(name)
    return clients.normalise_argument(value) if isinstance(value, str) else value


_PLAIN: dict[str, Reader] = {
    "ip": proxies.client,
    "agent": _agent,
    "user": _user,
    "user_or_ip": _user,
    "global": lambda request, _: clients.GLOBAL,
}
_NAMED: dict[str, Callable[[str, HttpRequest, UrlKwargs], object]] = {
    "header": lambda name, request, _: request.META.get(name),
    "cookie": lambda name, request, _: request.COOKIES.get(name),
    "get": lambda name, request, _: clients.normalise(fields.query_field(request, name)),
    "post": lambda name, request, _: clients.normalise(fields.body_field(request, name)),
    "url": _url_argument,
}
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "get": clients.normalise,
    "post": clients.normalise,
    "url": clients.normalise_argument,
}
