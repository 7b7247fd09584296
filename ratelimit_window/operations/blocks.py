"""Who is shut out whatever their counts: by a block rule for an address, or by a rate of zero."""

from typing import NamedTuple

from django.db import router, transaction
from django.utils.text import slugify

from ..models import Override, Rule
from ..request import clients
from ..rules.overrides import CompiledOverride, is_network
from ..rules.rule import CompiledRule
from ..rules.ruleset import is_lifted, lifted_by
from .catalog import Catalog
from .sentences import networks_of


class Block(NamedTuple):
    name: str  # of the rule, or of the limit that is overridden
    client: str  # as stored; for a rule, its networks
    site_wide: bool
    expires: int  # 0: never
    one_client: bool = True  # false for a network that the limit does not count as one


def in_force(catalog: Catalog) -> list[Block]:
    """Those that end last come first."""
    found = [
        Block(rule.name, ", ".join(networks_of(rule)), True, rule.expires)
        for rule in catalog.ruleset.rules.values()
        if is_listed(rule) and catalog.entry(rule.limit).mode == "enforce"
    ]
    for name, by_client in catalog.ruleset.overrides.items():
        for client, own in by_client.items():
            override = own[0].client and catalog.blocking_override(name, client)
            if override and override in own:
                found.append(_by_override(catalog, name, override))
    return sorted(found, key=lambda each: (-_end(each), each))


def on(catalog: Catalog, limit: str, client: str) -> Block | None:
    """The longest block that keeps this client from this limit."""
    found = []
    if override := catalog.blocking_override(limit, client):
        found.append(_by_override(catalog, limit, override))
    for part in client.split(clients.SEPARATOR):
        rules = [
            rule
            for rule in catalog.ruleset.matcher.for_address(clients.address_in(part))
            if asks_only_address(rule)
            and not rule.inactive_reason()
            and catalog.terms(rule.limit, part)[1] == "enforce"
        ]
        lifted = lifted_by(rules)
        found += (
            Block(rule.name, part, True, rule.expires)
            for rule in rules
            if rule.action == "block" and not is_lifted(rule.name, lifted)
        )
    return max(found, key=_end, default=None)


def is_listed(rule: CompiledRule) -> bool:
    """A rule that shuts addresses out of the whole site is shown as a block, not as a limit."""
    return rule.action == "block" and asks_only_address(rule)


def asks_only_address(rule: CompiledRule) -> bool:
    return bool(rule.networks) and not (rule.asks_page or rule.asks_headers or rule.asks_user)


def rule_name(address: str) -> str:
    """The name of the rule that blocks this address from the live page."""
    return "block-" + slugify(address.replace(".", "-").replace(":", "-").replace("/", "-"))


def can_lift(block: Block) -> bool:
    """Whoever may block may undo the kind of block that they can make, and no other rule."""
    if block.site_wide:
        return bool(block.expires) and block.name == rule_name(block.client)
    return bool(block.expires and block.client) and block.one_client


def is_one_client(catalog: Catalog, name: str, client: str) -> bool:
    """A network is one only under a key of its size. To block any other takes an override."""
    if not is_network(client):
        return clients.is_client(client)
    limit = catalog.limits.get(name)
    return limit is not None and limit.key.may_give(client)


def rows(blocks: list[Block]) -> dict[Block, Rule | Override]:
    """The row behind each block. One from the settings has none."""
    rules = Rule.objects.filter(name__in=[each.name for each in blocks if each.site_wide])
    overrides = Override.objects.filter(client__in=[x.client for x in blocks if not x.site_wide])
    by_name = {rule.name: rule for rule in rules}
    by_client = {(each.limit, each.client, bool(each.expires)): each for each in overrides}
    found = {
        each: by_name.get(each.name)
        if each.site_wide
        else by_client.get((each.name, each.client, bool(each.expires)))
        for each in blocks
    }
    return {block: row for block, row in found.items() if row}


def lift(row: Rule | Override) -> None:
    with transaction.atomic(router.db_for_write(Rule)):
        if isinstance(row, Rule):
            Override.objects.filter(limit=row.name).delete()
        type(row).objects.filter(pk=row.pk).delete()


def _by_override(catalog: Catalog, name: str, override: CompiledOverride) -> Block:
    client = override.client
    return Block(name, client, False, override.expires, is_one_client(catalog, name, client))


def _end(block: Block) -> float:
    return block.expires or float("inf")
