"""Warnings for operators about blocks that no counter shows, and overrides' side effects."""

import contextlib
from collections.abc import Iterator
from functools import cache
from operator import attrgetter

from django.utils.translation import gettext

from ..core.rates import format_rates
from ..limits.definition import Definition
from ..limits.keys import WITHOUT_VALUES
from ..models import Override
from ..request import clients
from ..rules.overrides import EVERYONE, CompiledOverride, is_network
from ..rules.rule import CompiledRule
from ..rules.ruleset import is_lifted, lifted_by
from ..stores.base import StoreError
from . import counters
from .blocks import asks_only_address
from .catalog import Catalog, when
from .lookup import Search


def on_client(catalog: Catalog, text: str) -> Iterator[str]:
    """The rules and overrides that block this client, whatever its counts."""
    ruleset = catalog.ruleset
    rules = _rules_for_address(catalog, text)
    lifted = lifted_by(filter(asks_only_address, rules))
    for rule in rules:
        if rule.action == "block" and not is_lifted(rule.name, lifted):
            said = gettext("The rule %(name)s blocks some requests from this address %(time)s.")
            if asks_only_address(rule):
                said = gettext("The rule %(name)s blocks this address %(time)s.")
            yield said % {"name": rule.name, "time": _until(rule.expires)}
    search = Search(text)
    search.learn(client for by_client in ruleset.overrides.values() for client in by_client)
    for name, by_client in ruleset.overrides.items():
        if is_lifted(name, lifted):
            continue
        found = [*filter(search.matches, by_client), clients.of_address(text)]
        # One for everyone is not about this client.
        blocking = (catalog.blocking_override(name, client) for client in found if client)
        for override in dict.fromkeys(each for each in blocking if each and each.key):
            yield gettext("An override refuses this client on %(name)s %(time)s.") % {
                "name": name,
                "time": _until(override.expires),
            }


def on_block(catalog: Catalog, client: str) -> Iterator[str]:
    for rule in _rules_for_address(catalog, client):
        if rule.action == "allow" and not rule.lifts:
            yield gettext("The rule %s allows this address, and allow wins over block.") % rule.name


def on_new_client(catalog: Catalog, override: Override) -> Iterator[str]:
    """A misspelt value is a valid client too, so say if this one has not been seen."""
    if not override.client or is_network(override.client):
        return
    with contextlib.suppress(StoreError):
        if counters.is_unseen(catalog, override.limit, override.client):
            yield (
                gettext("%s has no live counter for this client. Is the spelling right?")
                % override.limit
            )


def on_outdated_overrides(catalog: Catalog) -> Iterator[str]:
    """Those for a bare primary key, which is how a model instance used to be counted."""
    for name, by_client in catalog.ruleset.overrides.items():
        limit = catalog.limits.get(name)
        values = [each for each in by_client if each.startswith((clients.SECRET, clients.REVEALED))]
        if not values or (limit and "callable" not in limit.key.kinds):
            continue
        live = set(catalog.survey(name).clients)
        gives_instances = any(map(clients.INSTANCE.search, live))
        for client in values:
            if client not in live and (gives_instances or (not live and client in _numbers())):
                yield gettext(
                    "The override of %(name)s for %(client)s is for a plain value. If it was meant "
                    "for a model instance, enter it again with --client app.Model:PRIMARY_KEY."
                ) % {"name": name, "client": clients.display(client)}


def on_override(catalog: Catalog, override: Override) -> Iterator[str]:
    limit = catalog.limits.get(override.limit)
    if limit is None:
        yield gettext("No limit called %s is known here. Is the name right?") % override.limit
        return
    if not limit.block:
        yield gettext("%s has block=False, so only its view can refuse.") % limit.name
    yield from on_cost(catalog, override)
    yield from _on_dropped_rates(catalog, limit, override.compile())
    if override.group and override.rate and limit.key.kinds <= WITHOUT_VALUES - {"user"}:
        yield (
            gettext("%s does not count by user, so the group's members share counters with others.")
            % limit.name
        )
    periods = {rate.seconds for rate in override.compile().rates if rate.quota}
    if limit.rates and periods - {rate.seconds for rate in limit.rates}:
        yield (
            gettext(
                "Under a new period, clients start with no count and no ban. To keep them, "
                "use the period of %s."
            )
            % limit.rate
        )


def on_cost(catalog: Catalog, override: Override) -> Iterator[str]:
    limit = catalog.limits.get(override.limit)
    for rate in override.compile().rates:
        if limit and rate.quota and not rate.admits(limit.cost):
            yield gettext(
                "A request to %(name)s costs %(cost)d, so %(rate)s refuses every one."
            ) % {"name": limit.name, "cost": limit.cost, "rate": rate}


def _on_dropped_rates(
    catalog: Catalog, limit: Definition, override: CompiledOverride
) -> Iterator[str]:
    """An override replaces all of a limit's rates, which is easy to take for changing one."""
    if not override.rates or not all(rate.quota for rate in override.rates):
        return
    for_everyone = catalog.ruleset.terms(limit, EVERYONE)[0] if override.key else ()
    before = for_everyone or limit.rates
    periods = {rate.period for rate in override.rates}
    if dropped := tuple(rate for rate in before if rate.period not in periods):
        said = gettext(
            "This override replaces all the rates of %(name)s, so these stop applying: "
            "%(dropped)s. To keep them, give the rate as “%(all)s”."
        )
        yield said % {
            "name": limit.name,
            "dropped": format_rates(dropped),
            "all": format_rates(tuple(sorted(override.rates + dropped, key=attrgetter("period")))),
        }
    elif not before and limit.rate_of:
        said = gettext(
            "This override replaces all the rates that %(function)s gives, so only %(rate)s "
            "applies. Repeat any others that you want to keep."
        )
        yield said % {"function": limit.rate, "rate": format_rates(override.rates)}


def _rules_for_address(catalog: Catalog, text: str) -> list[CompiledRule]:
    """The allow and block rules in force that name a network with this address in it."""
    rules = catalog.ruleset.matcher.for_address(clients.address_in(text))
    return [
        rule
        for rule in sorted(rules, key=lambda each: each.name)
        if rule.action != "limit" and catalog.entry(rule.limit).mode == "enforce"
    ]


def _until(expires: int) -> str:
    return gettext("until %s") % when(expires) if expires else gettext("with no expiry")


@cache
def _numbers() -> set[str]:
    """The clients for the smaller primary keys."""
    return {clients.of_value(str(n), reveal) for n in range(20_000) for reveal in (True, False)}
