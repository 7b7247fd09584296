"""Clients that code passes in place of a request: a user, a model instance or any other value."""

from typing import Any

from ..core.rates import Rate
from ..core.windows import Window
from ..limits.definition import Definition
from ..limits.keys import Key
from ..request import clients, users
from ..rules.ruleset import RuleSet
from . import charges


def as_request(client: object) -> Any:
    """None if the client is a value."""
    return client if hasattr(client, "META") and hasattr(client, "method") else None


def client_of(key: Key, value: object) -> str:
    client = key.client_of(value)
    if not client and hasattr(value, "pk"):  # they would all count as one
        raise ValueError(
            f"{value!r} has no primary key to be told apart by. For a visitor who may be "
            'anonymous, give the Limit key="user" and pass the request.'
        )
    return client or clients.GLOBAL


def chosen_rates(limit: Definition, value: object, ruleset: RuleSet) -> tuple[Rate, ...] | None:
    """What the limit's rate function gives, or None if there is none to ask."""
    return limit.rates_for(value) if limit.rate_of and not ruleset.is_off(limit) else None


def windows(
    limit: Definition, client: str, given: tuple[Rate, ...] | None, value: object, ruleset: RuleSet
) -> tuple[Window, ...]:
    """With overrides applied. A user brings the groups that they may name."""
    visitor = as_request(value)
    if visitor is None and _brings_groups(limit, value, ruleset):
        visitor = users.Visitor(value)
    return ruleset.windows(limit, client, given, visitor)


def may_block(limit: Definition, value: object, ruleset: RuleSet) -> bool:
    """Could finding the windows wait for I/O, and so stall an event loop?"""
    if limit.rate_of:
        return True
    if (request := as_request(value)) is not None:
        return charges.may_block(request, (limit,), (), ruleset)
    return _brings_groups(limit, value, ruleset) and users.prefetched_groups(value) is None


def _brings_groups(limit: Definition, value: object, ruleset: RuleSet) -> bool:
    return limit.name in ruleset.by_group and hasattr(value, "is_authenticated")
