"""Clients: the short, safe text that says whom a counter belongs to.

    192.0.2.7   2001:db8::/64   unknown    an address
    192.0.2.0/24   2001:db8::/48           a network
    agent:GPTBot                           a crawler or a browser, by name
    user:42                                a signed-in user
    shop.Team:7                            any other model instance
    global                                 everyone
    #9f86d081884c7d659a2f                  a secret value, as a keyed digest
    =bob                                   a revealed value, percent-encoded where unsafe
    192.0.2.7,=bob                         a key of several parts
    192.0.2.7,preflight                    that client's CORS preflights, and likewise redirects

No value can be mistaken for another kind, or hold a character that means something to a store.
"""

import contextlib
import re
import unicodedata
from hashlib import blake2b
from typing import Any
from urllib.parse import quote, unquote
from uuid import UUID

from django.core.exceptions import ValidationError

from .. import conf
from ..core.addresses import UNKNOWN, address_client, network_of, parse_address

GLOBAL = "global"
APART = PREFLIGHT, REDIRECT = "preflight", "redirect"  # requests with a quota of their own
USER = "user:"
AGENT = "agent:"
SECRET = "#"
REVEALED = "="
SEPARATOR = ","

MAX_BYTES = 68  # room for an IPv6 network and a user with a UUID
DIGEST = re.compile(r"#[0-9a-f]{20}")
INSTANCE = re.compile(r"([^\W\d]\w*\.[^\W\d]\w*):(#[0-9a-f]{20}|[^\s,#*?\[\]{}\\]+)")

_LABEL = re.compile(f"^({REVEALED}|{AGENT})")
_CUT = "~"
_CUT_END = _CUT + "[0-9a-f]{20}"
MAX_NORMALISED = 1000  # Unicode normalisation is quadratic at worst
_IGNORED = frozenset({"Mn", "Me", "Cc", "Cf"})  # accents, and control and format characters
# Letters that Unicode does not decompose, but that collations take for plain ones.
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "đ": "d", "ð": "d", "ł": "l", "ħ": "h", "æ": "ae", "œ": "oe"}
    | {chr(katakana): chr(katakana - 0x60) for katakana in range(0x30A1, 0x30F7)}
)
_UNSAFE = re.compile(r"[^\w!$&'()+./:;<=>@^`|\"-]")


def address_in(text: str) -> bytes | None:
    """Parse an address as typed, or in its client form, which for IPv6 is a /64."""
    return parse_address(text.removesuffix("/64"))


def of_address(text: str) -> str:
    """Empty if the text is no address."""
    address = address_in(text)
    return address_client(address) if address or text == UNKNOWN else ""


def network_in(text: str) -> tuple[bytes, int] | None:
    """The first address and the prefix length of a network, in any spelling."""
    first, _, length = text.partition("/")
    address = parse_address(first) if length.isdecimal() and len(length) < 4 else None
    if address is None or (bits := int(length)) > 8 * len(address):
        return None
    return (
        (address, bits) if int.from_bytes(address) % 2 ** (8 * len(address) - bits) == 0 else None
    )


def of_network(text: str) -> str:
    """Empty if the text is no network."""
    found = network_in(text)
    return network_of(found[0], found[1], found[1]) if found else ""


def of_agent(name: str) -> str:
    return _labelled(AGENT, name)


def of_user(pk: object) -> str:
    return _labelled(USER, str(pk))


def of_instance(instance: Any, reveal: bool) -> str:
    """A primary key that is text may be a secret, as a token's or a session's is."""
    label, pk = f"{instance._meta.concrete_model._meta.label}:", _primary_key(instance)
    if reveal or isinstance(pk, int | UUID):
        return _labelled(label, str(pk))
    return _shorten(label + of_value(str(pk), False), f"{label}{pk}")


def of_value(value: str, reveal: bool) -> str:
    return _labelled(REVEALED, value) if reveal else SECRET + _digest(value)


def of_account(name: str) -> str:
    """One client for all that a database may take as the same name.

    MySQL's collations ignore accents and invisible characters as well as letter case.
    """
    name = name[:MAX_NORMALISED]
    if not (name.isascii() and name.isprintable()):
        name = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).upper().casefold())
        name = "".join(each for each in name if unicodedata.category(each) not in _IGNORED)
        name = name.translate(_PLAIN_LETTERS)
    return SECRET + _digest("account:" + normalise_argument("".join(name.split())))


def combine(parts: list[str]) -> str:
    whole = SEPARATOR.join(parts)
    return _shorten(whole, whole)


def normalise(value: str) -> str:
    """One spelling for all that a login form would take as the same name."""
    value = " ".join(value.split())
    if len(value) <= MAX_NORMALISED and not value.isascii():
        value = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", value).casefold())
        value = " ".join(value.split())
    return value.casefold()


def normalise_argument(value: str) -> str:
    """One spelling for all that a lookup would take as the same URL argument: 7 for 007."""
    value = normalise(value)
    # Most values are neither, and a failed conversion is slow.
    if 32 <= len(value) <= MAX_NORMALISED:
        with contextlib.suppress(ValueError):
            return str(UUID(value))
    if value[-1:].isdecimal() and not value[0].isalpha() and len(value) <= MAX_NORMALISED:
        with contextlib.suppress(ValueError):
            return str(int(value))
    return value


def display(client: str) -> str:
    """For people. Characters that a terminal would act on stay encoded; HTML is not escaped."""
    parts = (unquote(_LABEL.sub("", part)) for part in client.split(SEPARATOR))
    return printable(" + ".join(parts))


def is_client(text: str) -> bool:
    """Is this a client as it is stored, rather than a value that stands for one?"""
    return len(text.encode(errors="replace")) <= MAX_BYTES and all(
        part in (GLOBAL, *APART)
        or (part and part in (of_address(part), of_network(part)))
        or DIGEST.fullmatch(part)
        or (INSTANCE.fullmatch(part) and part.isprintable())
        or (
            part.startswith((USER, AGENT, REVEALED))
            and not _UNSAFE.search(re.sub("[%~]", "", part))
        )
        # What is left of a combination that was too long: its last part may be cut anywhere.
        or re.fullmatch(r"[\w.:/#]*" + _CUT_END, part)
        for part in text.split(SEPARATOR)
    )


def is_user(part: str) -> bool:
    """True for a user whose primary key was not truncated."""
    return part.startswith(USER) and not is_cut(part)


def is_cut(part: str) -> bool:
    return bool(re.search(_CUT_END + "$", part))


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else _encode(each) for each in text)


def _primary_key(instance: Any) -> object:
    """As the database would give it: `Team(pk="7")` is team 7."""
    try:
        values = [
            each.to_python(getattr(instance, each.attname)) for each in instance._meta.pk_fields
        ]
    except ValidationError:
        return instance.pk
    return tuple(values) if isinstance(instance.pk, tuple) else values[0]


def _labelled(label: str, value: str) -> str:
    safe = _UNSAFE.sub(lambda match: _encode(match[0]), value[: MAX_BYTES + 1])
    return _shorten(label + safe, value)


def _shorten(client: str, whole: str) -> str:
    encoded = client.encode()
    if len(encoded) <= MAX_BYTES:
        return client
    end = _CUT + _digest(whole)
    return encoded[: MAX_BYTES - len(end)].decode(errors="ignore") + end


def _encode(character: str) -> str:
    return "%7E" if character == _CUT else quote(character, safe="", errors="surrogatepass")


def _digest(value: str) -> str:
    data = value.encode(errors="surrogatepass")
    return blake2b(data, key=conf.secret(), digest_size=10).hexdigest()
