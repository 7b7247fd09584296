"""Turning what an operator types into the client IDs of counters and overrides."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import unquote

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import Error as DatabaseError
from django.utils.translation import gettext_lazy as _

from ..limits.keys import SUBMITTED, Key, Part
from ..request import clients
from ..validation import invalid
from . import instances

_ADDRESS_KEY = re.compile(r":.*((?<![a-z])ip(?![a-z])|forwarded|remote)", re.IGNORECASE)
_JOINER = " + "  # as clients.display shows a key of several parts


class Search:
    """Everything that some text might mean: an address, a user, a key's value."""

    def __init__(self, text: str) -> None:
        text = text.strip()
        self._text, self.clients = text, _meanings(text)
        self._parts = (
            [_meanings(part) for part in text.split(_JOINER, 5)] if _JOINER in text else []
        )

    def learn(self, some_clients: Iterable[str]) -> None:
        """Also match those of these clients that are model instances called by this text."""
        names = instances.names_of(each for each in some_clients if "." in each and ":" in each)
        self.clients |= {
            part for part, name in names.items() if instances.is_called(name, self._text)
        }

    def matches(self, client: str) -> bool:
        if client in self.clients:
            return True
        parts = client.split(clients.SEPARATOR)
        if len(self._parts) == len(parts) and all(map(set.__contains__, self._parts, parts)):
            return True
        return not self.clients.isdisjoint(parts)


def redact(text: str, found: Iterable[str]) -> str:
    """Replace the secrets in a search with digests, because URLs end up in logs."""
    shown = {part for each in found for part in each.split(clients.SEPARATOR)}

    def hide(part: str) -> str:
        meanings = _meanings(part)
        is_public = (
            not part
            or clients.is_client(part)
            or clients.of_address(part)
            or find_user(part.removeprefix(clients.USER))
            or any(each[0] == clients.REVEALED for each in meanings & shown)
            or any(instances.is_called(name, part) for name in instances.names_of(shown).values())
        )
        return part if is_public else " ".join(sorted(filter(clients.DIGEST.fullmatch, meanings)))

    text = text.strip()
    return _JOINER.join(map(hide, [text] if _meanings(text) & shown else text.split(_JOINER, 5)))


def as_typed(shown: str, text: str) -> str:
    """Put the text of a search in place of its digests, for the operator who typed it."""
    if not (text and clients.DIGEST.search(shown)):
        return shown
    typed = {
        meaning: part
        for part in (*text.split(_JOINER, 5), text)
        if not clients.DIGEST.match(part)
        for meaning in _values(part)
    }
    return clients.DIGEST.sub(lambda found: clients.printable(typed.get(found[0], found[0])), shown)


def client_for(key: Key, text: str, known: Sequence[str] = ()) -> str:
    """The client that the text means under this key. Raises ValidationError if there is none.

    `known` are clients of the limit, which show whether its key gives model instances.
    """
    text = text.strip()
    pieces = text.split(_JOINER)
    if len(pieces) == len(key.parts) > 1:
        alone = [[part] for part in key.parts]
        return clients.combine(
            [_one(*each, key.reveal, known) for each in zip(alone, pieces, strict=True)]
        )
    return text and _one(key.parts, text, key.reveal, known)


def find_user(name: str) -> Any:
    """By username, in any letter case if that leaves one. None if there is no such user."""
    users = _users(name, "exact") or _users(name, "iexact")
    return users[0] if len(users) == 1 else None


def get_user(name: str) -> Any:
    if user := find_user(name):
        return user
    raise invalid(_("There is no user called %(value)s."), name)


def usernames(some_clients: list[str]) -> dict[str, str]:
    """The username for each part of these clients that is a user."""
    parts = {part for client in some_clients for part in client.split(clients.SEPARATOR)}
    pks = [
        unquote(part.removeprefix(clients.USER)) for part in parts if part.startswith(clients.USER)
    ]
    if pks and apps.is_installed("django.contrib.auth"):
        model = get_user_model()
        valid = []
        for pk in pks:
            with contextlib.suppress(ValidationError):
                valid.append(model._meta.pk.to_python(pk))
        with contextlib.suppress(DatabaseError, OverflowError):
            users = model._default_manager.in_bulk(valid)
            return {clients.of_user(pk): user.get_username() for pk, user in users.items()}
    return {}


def _one(parts: list[Part], text: str, reveal: bool, known: Sequence[str]) -> str:
    kinds = {part.kind for part in parts}
    values = kinds - {"ip", "user", "global"}
    if text.startswith(clients.USER) and kinds & {"user", "callable"}:
        return next(iter(usernames([text])), None) or _user(text.removeprefix(clients.USER))
    if kinds & {"user", "callable"} and (found := instances.find(text, known, reveal)):
        if len(found) > 1:
            message = _("%(value)s could be any of %(choices)s. Give one of those.")
            raise invalid(message, text, choices=", ".join(sorted(found)[:5]))
        return found.pop()
    if (text in known and clients.INSTANCE.fullmatch(text)) or (
        clients.DIGEST.fullmatch(text) and values
    ):
        return text
    # An address is a value like any other to a function, or to a key like header:X-Real-IP.
    as_values = (p.kind in ("callable", "global") or _ADDRESS_KEY.search(p.text) for p in parts)
    if (address := clients.of_address(text)) and not all(as_values):
        return address
    if "user" in kinds and (not values or find_user(text)):
        return _user(text)
    if values:
        spell = clients.normalise_argument if "url" in values else str
        return clients.of_value(
            clients.normalise(text) if values & SUBMITTED else spell(text), reveal
        )
    if "ip" in kinds:
        message = _("This limit counts by address, and %(value)s is not one.")
        raise invalid(message, text)
    raise ValidationError(_("This limit counts everyone together, so it has no clients."))


def _user(name: str) -> str:
    return clients.of_user(get_user(name).pk)


def _values(text: str) -> set[str]:
    spellings = text, clients.normalise(text), clients.normalise_argument(text)
    return {clients.of_value(value, reveal) for value in spellings for reveal in (True, False)}


def _meanings(text: str) -> set[str]:
    if (words := text.split()) and all(map(clients.DIGEST.fullmatch, words)):  # from `redact`
        return set(words)
    found = _values(text) | instances.find(text, ())
    if clients.is_client(text):
        found.add(text)
    if address := clients.of_address(text):
        found.add(address)
    if user := find_user(text.removeprefix(clients.USER)):
        found.add(clients.of_user(user.pk))
    else:
        found.add(clients.of_user(text))
    return found


def _users(name: str, lookup: str) -> list[Any]:
    if apps.is_installed("django.contrib.auth") and name.isprintable():
        model = get_user_model()
        with contextlib.suppress(DatabaseError, ValidationError, ValueError, OverflowError):
            return list(
                model._default_manager.filter(**{f"{model.USERNAME_FIELD}__{lookup}": name})[:2]
            )
    return []
