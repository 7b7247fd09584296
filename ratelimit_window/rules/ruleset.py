"""All rules and overrides at one moment, compiled. Requests only ever read it."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from .. import conf
from ..core.rates import Rate
from ..core.windows import Window, closed_until
from ..limits.definition import Definition
from ..validation import english, invalid, reraise
from .matcher import Matcher
from .overrides import EVERYONE, CompiledOverride, Overrides, Row, apply
from .rule import DATABASE, SETTINGS, CompiledRule

__all__ = [
    "EVERYONE",
    "EVERY_LIMIT",
    "CompiledOverride",
    "Row",
    "RuleSet",
    "Ruling",
    "compile_rule",
    "is_lifted",
    "lifted_by",
    "settings_rules",
]

EVERY_LIMIT = "*"  # among the names that are lifted, for an allow rule that names none

# The names that are lifted, each with its allow rule; the block rules, each with its mode; the
# limits.
Ruling = tuple[dict[str, CompiledRule], list[tuple[CompiledRule, str]], list[Definition]]
Terms = tuple[tuple[Rate, ...], str]


class RuleSet:
    def __init__(self, rules: Iterable[Row] = (), overrides: Iterable[Row] = ()) -> None:
        """Takes the database's rows. An invalid one is left out and noted in `problems`."""
        self.problems: list[str] = []
        self.skipped_rules: dict[str, ValidationError] = {}
        self.rules = {rule.name: rule for rule in settings_rules()}
        for row in rules:
            try:
                rule = compile_rule(row, DATABASE, self.rules)
            except ValidationError as error:
                self.skipped_rules[row["name"]] = error
                self.problems.append(f"Rule {row['name']!r} is skipped: {english(error)}")
            else:
                self.rules[rule.name] = rule

        by_limit: dict[str, list[CompiledOverride]] = {}
        for row in overrides:
            try:
                override = CompiledOverride.parse(row)
            except ValidationError as error:
                self.problems.append(
                    f"An override of {row['limit']!r} is skipped: {english(error)}"
                )
            else:
                by_limit.setdefault(row["limit"], []).append(override)
        self.overrides = {
            name: Overrides(found, self.rules.get(name)) for name, found in by_limit.items()
        }
        # What is in force for these limits depends on the user's groups, which takes a query.
        self.by_group = {name for name, each in self.overrides.items() if each.asks_groups()}
        for name in self.by_group & self.rules.keys():
            self.rules[name].needs_user = True

        self.matcher = Matcher(
            rule
            for rule in self.rules.values()
            if rule.limit.mode != "off" or rule.name in self.overrides
        )

    def in_force(
        self, name: str, client: str, request: Any = None, at: int = 0
    ) -> list[CompiledOverride]:
        """The overrides that apply now, or at a later time, the most specific last.

        Those for groups need a request, or a `users.Visitor` in its place. Those for networks
        go by the request's address, and without one by an address in the client.
        """
        overrides = self.overrides.get(name)
        return overrides.covering(client, request, at) if overrides else []

    def terms(self, limit: Definition, client: str, request: Any = None, at: int = 0) -> Terms:
        """The overriding rates, empty if there are none, and the mode in force."""
        if limit.name not in self.overrides:
            return (), limit.mode
        return apply(self.in_force(limit.name, client, request, at), (), limit.mode)

    def is_off(self, limit: Definition) -> bool:
        """Is the limit off, with no client's override that might turn it on?"""
        return self.terms(limit, EVERYONE)[1] == "off" and not any(
            self.overrides.get(limit.name, ())
        )

    def windows(
        self,
        limit: Definition,
        client: str,
        given: tuple[Rate, ...] | None = None,
        request: Any = None,
    ) -> tuple[Window, ...]:
        """`given` is what the limit's rate function gave for this request, if it has one."""
        rates, mode = self._all_terms(limit, client, given, request)
        if rates is limit.rates and mode == limit.mode:
            return limit.windows
        windows = limit.windows_for(rates, mode)
        if _refuses_all(rates, mode):

            def terms_at(at: int) -> Terms:
                return self._all_terms(limit, client, given, request, at)

            if end := self._end(limit, client, request, lambda at: _refuses_all(*terms_at(at))):
                return closed_until(end, windows, limit.windows_for(*terms_at(end)))
        return windows

    def block_ends(self, rule: CompiledRule, client: str, request: Any = None) -> int:
        """When a block rule stops refusing this client, or 0 if no end is set."""
        limit = rule.limit
        lifted = self._end(
            limit,
            client,
            request,
            lambda at: self.terms(limit, client, request, at)[1] == "enforce",
        )
        return min(filter(None, (rule.expires, lifted)), default=0)

    def rule_on(self, request: HttpRequest, matched: Sequence[CompiledRule]) -> Ruling:
        """Allow wins over what it lifts, then block, then every limit that is left applies."""
        lifted: dict[str, CompiledRule] = {}
        blocks, limits = [], []
        for rule in matched:
            if rule.action == "limit":
                limits.append(rule)
                continue
            _, mode = self.terms(rule.limit, rule.limit.key.client(request, None), request)
            if mode == "off" or rule.user_mismatch(request):
                continue
            if rule.action == "block":
                blocks.append((rule, mode))
            elif mode == "enforce":
                if not rule.lifts:
                    return {EVERY_LIMIT: rule}, [], []
                lifted |= dict.fromkeys(rule.lifts, rule)
        if lifted:
            blocks = [each for each in blocks if each[0].name not in lifted]
            limits = [rule for rule in limits if rule.name not in lifted]
        if blocks and any(mode == "enforce" for _, mode in blocks):
            return lifted, blocks, []
        applying = [r.limit for r in limits if not (r.asks_user and r.user_mismatch(request))]
        return lifted, blocks, applying

    def _all_terms(
        self,
        limit: Definition,
        client: str,
        given: tuple[Rate, ...] | None,
        request: Any,
        at: int = 0,
    ) -> Terms:
        """`terms`, with the limit's own rates where none override them."""
        rates, mode = self.terms(limit, client, request, at)
        if given == ():  # an override for everyone does not limit such a request
            found = self.in_force(limit.name, client, request, at)
            rates = rates if any(each.rates and each.key for each in found) else ()
        return rates or given or limit.rates, mode

    def _end(
        self, limit: Definition, client: str, request: Any, refuses: Callable[[int], bool]
    ) -> int:
        """The first expiry of an override that ends a refusal, or 0. One may uncover another."""
        at = 0
        while True:
            found = self.in_force(limit.name, client, request, at)
            at = min((each.expires for each in found if each.expires), default=0)
            if not at or not refuses(at):
                return at


def lifted_by(rules: Iterable[CompiledRule]) -> set[str]:
    """The names that the allow rules among these lift, where they apply."""
    allows = (rule for rule in rules if rule.action == "allow")
    return {name for rule in allows for name in rule.lifts or [EVERY_LIMIT]}


def is_lifted(name: str, lifted: Container[str]) -> bool:
    return name in lifted or EVERY_LIMIT in lifted


def _refuses_all(rates: tuple[Rate, ...], mode: str) -> bool:
    return mode == "enforce" and bool(rates) and not min(rates).quota


def settings_rules() -> list[CompiledRule]:
    rules: dict[str, CompiledRule] = {}
    for position, fields in enumerate(conf.get().limits):
        which = repr(fields["name"]) if fields.get("name") else position
        with reraise(ImproperlyConfigured, f"{conf.SETTING}: LIMITS[{which}]: "):
            rule = compile_rule(fields, SETTINGS, rules)
        rules[rule.name] = rule
    return list(rules.values())


def compile_rule(row: Row, source: str, taken: Container[str]) -> CompiledRule:
    rule = CompiledRule(row, source)
    if rule.name in taken:
        message = _("Another limit is called %(value)s. To change that one, override it.")
        raise ValidationError({"name": invalid(message, rule.name)})
    return rule
