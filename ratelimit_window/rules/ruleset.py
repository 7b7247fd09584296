"""All rules and overrides at one moment, compiled. Requests only ever read it."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from .. import conf
from ..core import clock
from ..core.rates import Rate, parse_rates
from ..core.windows import Window
from ..limits.definition import MODES, Definition, parse_name
from ..request import clients
from ..validation import choose, english, for_field, invalid, reraise
from .matcher import Matcher
from .rule import DATABASE, SETTINGS, CompiledRule, moment

Row = Mapping[str, Any]

# The allow rule that wins, if any; the block rules, each with its mode; the limits.
Ruling = tuple[CompiledRule | None, list[tuple[CompiledRule, str]], list[Definition]]

OVERRIDE_FIELDS = ("limit", "client", "rate", "mode", "expires")
EVERYONE = ""


class CompiledOverride(NamedTuple):
    rates: tuple[Rate, ...]  # empty: unchanged
    mode: str  # empty: unchanged
    expires: int  # 0: never

    def in_force(self) -> bool:
        return not self.expires or clock.now() < self.expires

    @classmethod
    def parse(cls, row: Row) -> "CompiledOverride":
        with for_field("limit"):
            parse_name(row["limit"])
        with for_field("rate"):
            rates = parse_rates(row["rate"]) if row["rate"] else ()
            if not rates and not row["mode"]:
                raise ValidationError(_("Give a rate, a mode or both."))
        with for_field("mode"):
            mode = row["mode"] and choose(row["mode"], MODES)
        with for_field("expires"):
            return cls(rates, mode, moment(row["expires"]))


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

        # These are keyed by limit, then by client. A temporary override precedes a permanent one.
        self.overrides: dict[str, dict[str, list[CompiledOverride]]] = {}
        for row in overrides:
            try:
                override = CompiledOverride.parse(row)
            except ValidationError as error:
                self.problems.append(
                    f"An override of {row['limit']!r} is skipped: {english(error)}"
                )
            else:
                layers = self.overrides.setdefault(row["limit"], {}).setdefault(row["client"], [])
                layers.insert(0 if override.expires else len(layers), override)

        self.matcher = Matcher(
            rule
            for rule in self.rules.values()
            if rule.limit.mode != "off" or rule.name in self.overrides
        )

    def in_force(self, name: str, client: str) -> list[CompiledOverride]:
        """The overrides that apply now, the most specific last."""
        by_client = self.overrides.get(name, {})
        keys = [EVERYONE, client] if client else [EVERYONE]
        if clients.SEPARATOR in client:  # an override for one part covers its combinations
            keys[1:1] = client.split(clients.SEPARATOR)
        found = []
        for key in keys:
            for override in by_client.get(key, ()):
                if override.in_force():
                    found.append(override)
                    break
        return found

    def terms(self, limit: Definition, client: str) -> tuple[tuple[Rate, ...], str]:
        """The overriding rates, empty if there are none, and the mode in force."""
        rates: tuple[Rate, ...] = ()
        mode = limit.mode
        if limit.name in self.overrides:
            for override in self.in_force(limit.name, client):
                rates, mode = override.rates or rates, override.mode or mode
        return rates, mode

    def is_off(self, limit: Definition) -> bool:
        """Is the limit off, with no client's override that might turn it on?"""
        return self.terms(limit, EVERYONE)[1] == "off" and not any(
            self.overrides.get(limit.name, ())
        )

    def windows(
        self, limit: Definition, client: str, given: tuple[Rate, ...] | None = None
    ) -> tuple[Window, ...]:
        """`given` is what the limit's rate function gave for this request, if it has one."""
        rates, mode = self.terms(limit, client)
        if given == ():  # only an override that names the client limits such a request
            own = self.in_force(limit.name, client)[len(self.in_force(limit.name, EVERYONE)) :]
            rates = rates if any(override.rates for override in own) else ()
        if not (rates or given) and mode == limit.mode:
            return limit.windows
        return limit.windows_for(rates or given or limit.rates, mode)

    def rule_on(self, request: HttpRequest, matched: Sequence[CompiledRule]) -> Ruling:
        """Allow wins, then block, then every limit applies."""
        blocks, limits = [], []
        for rule in matched:
            if rule.action == "limit":
                limits.append(rule)
                continue
            _, mode = self.terms(rule.limit, rule.limit.key.client(request, None))
            if mode == "off" or rule.user_mismatch(request):
                continue
            if rule.action == "block":
                blocks.append((rule, mode))
            elif mode == "enforce":
                return rule, [], []
        if blocks and any(mode == "enforce" for _, mode in blocks):
            return None, blocks, []
        applying = [r.limit for r in limits if not (r.asks_user and r.user_mismatch(request))]
        return None, blocks, applying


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
