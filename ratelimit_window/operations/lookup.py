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

from ..core.addresses import network_of
from ..limits import logins
from ..limits.keys import SUBMITTED, WITHOUT_VALUES, Key, Part
from ..request import agents, clients
from ..validation import invalid
from . import instances

_ADDRESS_KEY = re.compile(r":.*((?<![a-z])ip(?![a-z])|forwarded|remote)", re.IGNORECASE)
# Under a key of only these kinds, text that is no address can only be an agent's name.
_ONLY_NAMED_BY_AGENT = frozenset({"agent", "ip", "network", "global"})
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
        if clients.AGENT in client:
            parts = list(map(_any_case, parts))
        if len(self._parts) == len(parts) and all(map(set.__contains__, self._parts, parts)):
            return True
        return not self.clients.isdisjoint(parts)


def redact(text: str, found: Iterable[str]) -> str:
    """Replace the secrets in a search with digests, because URLs end up in logs."""
    shown = {_any_case(part) for each in found for part in each.split(clients.SEPARATOR)}

    def hide(part: str) -> str:
        meanings = _meanings(part)
        is_public = (
            not part
            or clients.is_client(part)
            or clients.of_address(part)
            or clients.of_network(part)
            or find_user(part.removeprefix(clients.USER))
            or any(each.startswith((clients.REVEALED, clients.AGENT)) for each in meanings & shown)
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
    values = kinds - WITHOUT_VALUES
    if "account" in kinds:
        return text if clients.DIGEST.fullmatch(text) else clients.of_account(text)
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
    if "ip" not in kinds and (network := max(part.network_for(text) for part in parts)):
        return network
    if "agent" in kinds and (agent := _agent(text, known, alone=kinds <= _ONLY_NAMED_BY_AGENT)):
        return agent
    # An address is a value like any other to a function, or to a key like header:X-Real-IP.
    as_values = (
        p.kind in ("callable", "global", "agent") or _ADDRESS_KEY.search(p.text) for p in parts
    )
    if (address := clients.of_address(text)) and not all(as_values):
        return address
    if "user" in kinds and (not values or find_user(text)):
        return _user(text)
    if values:
        spell = clients.normalise_argument if "url" in values else str
        return clients.of_value(
            clients.normalise(text) if values & SUBMITTED else spell(text), reveal
        )
    if "agent" in kinds:
        message = _("This limit counts by agent, and %(value)s is not the name of one.")
        raise invalid(message, text)
    if "network" in kinds:
        message = _("This limit counts by network, and %(value)s is neither one nor an address.")
        raise invalid(message, text)
    if "ip" in kinds:
        message = _("This limit counts by address, and %(value)s is not one.")
        raise invalid(message, text)
    raise ValidationError(_("This limit counts everyone together, so it has no clients."))


def _agent(text: str, known: Sequence[str], alone: bool) -> str:
    """From a name or a whole header, spelt as it was counted. "" if it may be something else."""
    client = _agent_in(text)
    parts = (part for each in known for part in each.split(clients.SEPARATOR))
    seen = sorted(part for part in parts if part.lower() == client.lower())
    if seen and client not in seen:
        return seen[0]
    return client if seen or alone or text.startswith(clients.AGENT) else ""


def _agent_in(text: str) -> str:
    if text.startswith(clients.AGENT) and clients.is_client(text):
        return text
    text = text.removeprefix(clients.AGENT).strip()
    name = agents.name(text)
    nameless = name in (agents.NONE, agents.OTHER) and name != text
    return "" if nameless or clients.address_in(text.partition("/")[0]) else clients.of_agent(name)


def _any_case(part: str) -> str:
    return part.lower() if part.startswith(clients.AGENT) else part


def _user(name: str) -> str:
    return clients.of_user(get_user(name).pk)


def _values(text: str) -> set[str]:
    spellings = text, clients.normalise(text), clients.normalise_argument(text)
    found = {clients.of_value(value, reveal) for value in spellings for reveal in (True, False)}
    return found | _accounts(text)


def _accounts(*names: object) -> set[str]:
    """The login guard's clients for these names."""
    return {clients.of_account(str(name)) for name in names if name and logins.listed()}


def _meanings(text: str) -> set[str]:
    if (words := text.split()) and all(map(clients.DIGEST.fullmatch, words)):  # from `redact`
        return set(words)
    found = _values(text) | instances.find(text, ())
    if clients.is_client(text):
        found.add(text)
    if address := clients.of_address(text):
        found.add(address)
    if network := clients.of_network(text):
        found.add(network)
    if packed := clients.address_in(text):  # it finds its network's counter, whatever the size
        found.update(network_of(packed, min(bits, 32), bits) for bits in range(8, 64))
    # Only a name as it is shown: a secret such as "curl/x1y2" must not pass for an agent.
    agent = text if text.startswith(clients.AGENT) else clients.of_agent(text)
    found |= {agent, agent.lower()}
    if user := find_user(text.removeprefix(clients.USER)):
        found.add(clients.of_user(user.pk))
        found |= _accounts(getattr(user, getattr(user, "EMAIL_FIELD", "email"), ""))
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
