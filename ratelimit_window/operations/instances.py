"""Clients that are model instances: showing them by name, and finding them by it."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import Error as DatabaseError
from django.db.models import CharField, Q
from django.utils.text import Truncator

from ..request import clients

_UNREADABLE = (DatabaseError, LookupError, OverflowError, ValidationError, ValueError)


def names_of(some_clients: Iterable[str]) -> dict[str, str]:
    """The `str()` of each part of these clients that is an instance, and still exists."""
    names = {}
    for label, keys in _keys_by_model(some_clients).items():
        with contextlib.suppress(*_UNREADABLE):
            for instance in apps.get_model(label)._base_manager.in_bulk(keys).values():
                names[clients.of_instance(instance, reveal=True)] = _name(instance)
    return names


def display(client: str, names: dict[str, str]) -> str:
    """Like `clients.display`, with the names from `names_of`."""
    return " + ".join(
        clients.printable(f"{names[part]} ({part})") if part in names else clients.display(part)
        for part in client.split(clients.SEPARATOR)
    )


def find(text: str, known: Iterable[str], reveal: bool = False) -> set[str]:
    """The instances that the text names, by `str()` or primary key.

    Text like `shop.Team:Acme` says which model it means. Otherwise the models are those of the
    `known` clients.
    """
    label, _, rest = text.partition(":")
    labels, known = {label}, list(known)
    if clients.INSTANCE.fullmatch(f"{label}:1"):
        text = rest
    else:
        labels = set(_keys_by_model(known))
    found = {part for part, name in names_of(known).items() if is_called(name, text)}
    found = {each for each in found if each.partition(":")[0].lower() in map(str.lower, labels)}
    for each in labels:
        with contextlib.suppress(LookupError):
            found |= {clients.of_instance(x, reveal) for x in _look_up(apps.get_model(each), text)}
    return found


def is_called(name: str, text: str) -> bool:
    return clients.normalise(name) == clients.normalise(text)


def _look_up(model: Any, text: str) -> list[Any]:
    """A `str()` cannot be queried, but it is usually one of the text fields."""
    rows, found = model._base_manager, []
    with contextlib.suppress(*_UNREADABLE):
        found += rows.filter(pk=text)
    fields = [each.name for each in model._meta.concrete_fields if isinstance(each, CharField)]
    if fields and text.isprintable():
        any_field = Q(*((f"{name}__iexact", text) for name in fields), _connector=Q.OR)
        with contextlib.suppress(*_UNREADABLE):
            found += (each for each in rows.filter(any_field)[:100] if is_called(_name(each), text))
    return found


def _keys_by_model(some_clients: Iterable[str]) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = defaultdict(list)
    for part in {part for client in some_clients for part in client.split(clients.SEPARATOR)}:
        if match := clients.INSTANCE.fullmatch(part):
            hidden = match[2].startswith(clients.SECRET) or clients.is_cut(part)
            keys[match[1]] += [] if hidden else [unquote(match[2])]
    return keys


def _name(instance: Any) -> str:
    try:
        return Truncator(str(instance)).chars(200)
    except Exception:  # the site's own __str__ must not hide the other counters
        return str(instance.pk)
