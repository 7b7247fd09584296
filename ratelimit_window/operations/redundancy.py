"""Rules that can never matter, because a stricter limit counts all of their requests too."""

from collections.abc import Iterator

from django.utils.translation import gettext

from ..core.paths import PathMap, PathPattern
from ..core.rates import format_rates
from ..rules.conditions import Paths
from ..rules.rule import CompiledRule
from ..rules.ruleset import EVERYONE, RuleSet


def hiding(ruleset: RuleSet, rule: CompiledRule) -> Iterator[str]:
    """The rules that can never matter because of this one."""
    for other in ruleset.rules.values():
        if other.name != rule.name and _hides(ruleset, rule, other):
            yield _wording(ruleset, rule, other)


class Index:
    """The limiting rules by their paths, so that each is compared with few others."""

    def __init__(self, ruleset: RuleSet) -> None:
        self._ruleset = ruleset
        self._rules = [rule for rule in ruleset.rules.values() if rule.action == "limit"]
        self._by_path = PathMap(
            (pattern, position)
            for position, rule in enumerate(self._rules)
            for pattern in _patterns(rule)
        )

    def hidden(self, rule: CompiledRule) -> str:
        """Why this rule can never matter, or ""."""
        if rule.action == "limit":
            for position in sorted(self._by_path.get(_patterns(rule)[0].text)):
                other = self._rules[position]
                if other.name != rule.name and _hides(self._ruleset, other, rule):
                    return _wording(self._ruleset, other, rule)
        return ""


def _patterns(rule: CompiledRule) -> list[PathPattern]:
    return rule.path.patterns if rule.path else [PathPattern("*")]


def _hides(ruleset: RuleSet, strict: CompiledRule, loose: CompiledRule) -> bool:
    if not (strict.action == loose.action == "limit" and _covers(strict, loose)):
        return False
    first, second = strict.limit, loose.limit
    (rates, mode), (others, other_mode) = (ruleset.terms(x, EVERYONE) for x in (first, second))
    rates, others = rates or first.rates, others or second.rates
    return (
        mode == "enforce"
        and other_mode != "off"
        and bool(others)
        and str(first.key) in (str(second.key), "global")
        and first.count in ("all", second.count)
        # Where an allow rule lifts the stricter one, the other is all that is left.
        and not any(strict.name in rule.lifts for rule in ruleset.rules.values())
        and not (first.cost_of or second.cost_of or second.ban)
        # An override for some clients may reverse which of the two is stricter.
        and not any(any(ruleset.overrides.get(x.name, ())) for x in (first, second))
        and all(
            any(rate.most_under(other, first.cost) < other.admits(second.cost) for rate in rates)
            for other in others
        )
    )


def _covers(wide: CompiledRule, narrow: CompiledRule) -> bool:
    """Does the first surely match all that the second does, at all times?"""
    if wide.path and not _covers_paths(wide.path, narrow.path):
        return False
    if wide.methods and not (narrow.methods and narrow.methods <= wide.methods):
        return False
    if wide.users and wide.users != ("signed_in" if _groups(narrow) else narrow.users):
        return False
    if wide.inactive_reason() or wide.expires:
        return False
    if wide.networks and wide.networks != narrow.networks:
        return False
    return all(
        not condition or condition == narrow.lists[name]
        for name, condition in wide.lists.items()
        if name != "path"
    )


def _covers_paths(wide: Paths, narrow: Paths | None) -> bool:
    if narrow is None or not {*wide.excepted} <= {*narrow.excepted}:
        return False
    return all(wide.wants(pattern.text) for pattern in narrow.patterns)


def _groups(rule: CompiledRule) -> str:
    return ", ".join(rule.group.wanted) if rule.group else ""


def _wording(ruleset: RuleSet, strict: CompiledRule, loose: CompiledRule) -> str:
    parts = {
        "loose": loose.name,
        "strict": strict.name,
        "rate": format_rates(ruleset.terms(strict.limit, EVERYONE)[0] or strict.limit.rates),
        "group": _groups(loose),
    }
    said = gettext(
        "%(loose)s can never matter: all matching limits apply, and %(strict)s holds the same "
        "requests to %(rate)s."
    )
    advice = gettext("To give some clients more, add an override of %(strict)s for them.")
    if parts["group"]:
        advice = gettext("To give %(group)s more, add an override of %(strict)s for that group.")
    return f"{said % parts} {advice % parts}"
