"""Between the traffic summary and rules: a rule for a source, and the share that a rule matches."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from django.urls import ResolverMatch
from django.utils.text import slugify
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.addresses import UNKNOWN, Network, NetworkMap, parse_network
from ..core.errors import ParseError
from ..core.paths import PathPattern
from ..limits.definition import MAX_NAME
from ..models import Rule, taken_names
from ..request import agents, routes
from ..rules.conditions import Agents
from ..rules.rule import CONDITIONS, CompiledRule
from . import traffic

HEADINGS = {
    "agent": _("Agent"),
    "network": _("Network"),
    "address": _("Address"),
    "view": _("View"),
}

# A crawler's addresses must share one counter; the visitors of a view must not.
_KEYS = {"agent": "global", "network": "network", "address": "ip", "view": "ip"}
_RATE = "60/m"
_PARAMETER = re.compile(r"<[^>]*>")


class Draft(NamedTuple):
    fields: dict[str, str]  # of a new rule
    stored: Rule | None  # a lasting limit with the same condition and no other


class _Views:
    """The site's URL patterns, by the name that the summary has for their view."""

    def __init__(self) -> None:
        from django.contrib.admindocs.views import simplify_regex  # needs the app registry

        self.paths: dict[str, list[str]] = defaultdict(list)  # like /items/<int:pk>/
        self.named: set[str] = set()
        root = routes.root()
        for route in routes.walk(root):
            path = simplify_regex(route.pattern)
            if root and routes.language_in(root, path):  # a rule's path covers every language
                path = "/" + path[1:].partition("/")[2]
            self.paths[route.name or ResolverMatch(route.view, (), {}).view_name].append(path)
            self.named.add(route.name)

    def condition(self, view: str) -> dict[str, str]:
        if view in self.named:
            return {"url_name": view}
        texts = dict.fromkeys(_PARAMETER.sub("*", path) for path in self.paths.get(view, ()))
        try:
            patterns = [PathPattern(text) for text in texts]
        except ParseError:  # a regular expression that is not a plain path
            return {}
        others = (path for name, paths in self.paths.items() if name != view for path in paths)
        if not patterns or any(each.matches(path) for path in others for each in patterns):
            return {}
        return {"path": "\n".join(texts)}


def percent(part: float, whole: float) -> float:
    return min(100 * part / whole, 100) if whole else 0


def draft_rules(by: str, names: Sequence[str]) -> dict[str, Draft]:
    """A rule in watch mode for each of these sources that a condition can single out."""
    taken = {*taken_names(), *Rule.objects.values_list("name", flat=True)}
    lasting = Rule.objects.filter(action="limit", expires=None)
    stored = {frozenset(_conditions_of(row).items()): row for row in lasting}
    return {
        name: Draft(
            {"name": _free_name(name, taken), "mode": "watch", "rate": _RATE, "key": _KEYS[by]}
            | condition,
            stored.get(frozenset(condition.items())),
        )
        for name, condition in zip(names, _conditions_for(by, names), strict=True)
        if condition
    }


def share_of(row: Rule, rule: CompiledRule) -> str:
    """How much of the recent traffic a rule matches, or "" if the summary cannot tell.

    The summary has each dimension apart and only its heaviest sources, so this is a lower bound.
    """
    asked = _conditions_of(row)
    # An exception may be about a part of the agent that its name lacks.
    if asked.keys() == {"user_agent"} and rule.agents and not rule.agents.excepted:
        share = _share_of_agents(rule.agents)
    elif asked.keys() == {"networks"}:
        share = _share_of_networks(rule.networks)
    elif asked and asked.keys() <= {"path", "url_name"}:
        share = _share_of_views(rule)
    else:
        return ""
    if share < 1:
        return ""
    said = gettext("It matches at least %d%% of the requests of the last 5 minutes.")
    return said % share


def _conditions_for(by: str, names: Sequence[str]) -> list[dict[str, str]]:
    if by == "view":
        return list(map(_Views().condition, names))
    if by == "agent":
        return [{"user_agent": text} if text else {} for text in map(agents.needle, names)]
    return [{} if name == UNKNOWN else {"networks": name} for name in names]


def _conditions_of(row: Rule) -> dict[str, str]:
    return {name: value for name in CONDITIONS if (value := getattr(row, name))}


def _free_name(source: str, taken: Container[str]) -> str:
    name = stem = slugify(re.sub(r"[.:/]", " ", source))[: MAX_NAME - 8] or "traffic"
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


def _share_of_agents(condition: Agents) -> float:
    found = traffic.read("agent", 5)
    matched = (
        each.requests
        for each in found.sources
        if agents.needle(each.name) and condition.matches(each.name)
    )
    return percent(sum(matched), found.requests)


def _share_of_networks(networks: Sequence[Network]) -> float:
    """Small networks show among the addresses, and a crawler's many addresses among networks."""
    holding = NetworkMap((network, network) for network in networks)

    def is_inside(source: Network) -> bool:
        around = holding.get(source.network_address.packed)
        return any(network.prefixlen <= source.prefixlen for network in around)

    def share(by: str) -> float:
        found = traffic.read(by, 5)
        matched = (
            each.requests
            for each in found.sources
            if each.name != UNKNOWN and is_inside(parse_network(each.name))
        )
        return percent(sum(matched), found.requests)

    return max(share("network"), share("address"))


def _share_of_views(rule: CompiledRule) -> float:
    def always_matches(path: str) -> bool:
        # An exception may be about some values of a parameter.
        return not rule.path or (
            rule.path.matches(path) and not (rule.path.excepted and "<" in path)
        )

    found, views = traffic.read("view", 5), _Views()
    matched = (
        each.requests
        for each in found.sources
        if each.name in views.paths
        and (not rule.url_names or rule.url_names.matches(each.name))
        and all(map(always_matches, views.paths[each.name]))
    )
    return percent(sum(matched), found.requests)
