"""Every limit of the site, wherever it is defined, and what is in force for it now."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import Error as DatabaseError
from django.db import router, transaction
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext

from ..core import clock
from ..core.rates import MAX_QUOTA, Rate, format_rates
from ..core.windows import Window
from ..engine import arrivals, process
from ..limits.definition import Definition
from ..limits.keys import Part, any_value
from ..limits.registry import limits_in_code
from ..request import clients, users
from ..rules import tables
from ..rules.rule import DATABASE, SETTINGS, CompiledRule
from ..rules.ruleset import EVERYONE, CompiledOverride, RuleSet, Terms
from ..stores.base import Counter, StoreError
from ..validation import check_name, invalid
from . import redundancy
from .activity import observed


@dataclass(frozen=True)
class Entry:
    name: str
    source: str
    action: str
    key: str
    defined_rate: str
    rate: str
    mode: str  # off, too, for a rule that has not started or has expired
    remark: str  # how and until when that differs from the definition
    client_overrides: int
    problem: str = ""  # why it is skipped
    warning: str = ""  # why it may not apply as its author meant


class Survey(NamedTuple):
    clients: list[str]  # of one limit's live counters
    complete: bool


class Catalog:
    """Reads the database once, when it is made. Without one, it knows code and settings."""

    def __init__(self) -> None:
        rows: tables.Rows = [], []
        self.problem = ""
        try:
            rows = tables.read() if tables.available() else rows
        except DatabaseError as error:
            said = gettext(
                "The database failed, so stored rules, overrides and users are left out: %s"
            )
            self.problem = said % error
        self.ruleset = RuleSet(*rows)
        self._visitors: dict[str, users.Visitor] = {}
        self._surveys: dict[str | None, Survey] = {}
        self.limits = limits_in_code()
        self.limits.update((name, rule.limit) for name, rule in self.ruleset.rules.items())

    def discover(self, counter: Counter) -> None:
        """Add a limit known only by its counter, such as a `Limit` that only a task imports."""
        if counter.name not in self.limits and counter.name not in self._former_rules:
            rate = str(Rate.of(counter.quota, counter.period))
            limit = Definition(
                rate, key=any_value, reveal=counter.client.startswith(clients.REVEALED)
            )
            with contextlib.suppress(ValidationError):
                self.limits[counter.name] = limit.named(counter.name, gettext("another process"))

    @cached_property
    def _former_rules(self) -> set[str]:
        """A rule's counters outlive it."""
        if tables.available() and not self.problem:
            names = apps.get_model("ratelimit_window", "FormerName").objects
            alias = router.db_for_write(apps.get_model("ratelimit_window", "Rule"))
            with contextlib.suppress(DatabaseError), transaction.atomic(alias):
                recent = names.using(alias).filter(expires__gt=clock.now())
                return set(recent.values_list("name", flat=True))
        return set()

    @cached_property
    def _groups(self) -> set[str] | None:
        """None if they cannot be read."""
        if not apps.is_installed("django.contrib.auth"):
            return set()
        with contextlib.suppress(DatabaseError):
            return set(apps.get_model("auth.Group").objects.values_list("name", flat=True))
        return None

    @cached_property
    def _redundancy(self) -> redundancy.Index:
        return redundancy.Index(self.ruleset)

    def doubts(self, rule: CompiledRule) -> list[str]:
        """Why the rule may not apply as its author meant."""
        found = [each.problem() for each in (rule.url_names, rule.agents) if each]
        if rule.group and self._groups is not None:
            said = gettext("There is no group called %s, so it matches no one.")
            found += (said % group for group in rule.group.values if group not in self._groups)
        said = gettext("There is no limit called %s to lift.")
        found += (said % name for name in sorted(rule.lifts) if name not in self.limits)
        return list(filter(None, [*found, self._redundancy.hidden(rule)]))

    def survey(self, name: str | None = None) -> Survey:
        """Scan one limit's counters, or all, for as long as is tolerable, and only once.

        This also discovers their limits.
        """
        everything = self._surveys.get(None)
        if name in self._surveys or (everything and everything.complete):
            return self._surveys.get(name, Survey([], True))
        deadline = time.monotonic() + (0.5 if name else 0.2)
        by_limit: dict[str | None, list[str]] = defaultdict(list)
        complete = False
        with contextlib.suppress(StoreError):
            for batch in process.store().scan(name):
                for counter in batch:
                    self.discover(counter)
                    by_limit[counter.name].append(counter.client)
                if time.monotonic() > deadline:
                    break
            else:
                complete = True
        for each in {name, *by_limit} if complete else {name}:
            self._surveys[each] = Survey(by_limit[each], complete)
        return self._surveys[name]

    def get(self, name: str) -> Definition:
        if name in self.limits:
            return self.limits[name]
        with contextlib.suppress(StoreError):
            if found := next(filter(None, process.store().scan(name)), None):
                self.discover(found[0])
        if not self.limits:
            raise invalid(gettext("There is no limit called %(value)s."), name)
        check_name(name, self.limits)
        return self.limits[name]

    def counting(self) -> list[Definition]:
        """The limits that have counters, which allow and block rules do not."""
        rules = self.ruleset.rules
        return [v for k, v in self.limits.items() if k not in rules or rules[k].action == "limit"]

    def terms(self, limit: Definition, client: str) -> Terms:
        """`RuleSet.terms` without a request. A client that is a user brings its groups."""
        return self.ruleset.terms(limit, client, self._visitor(limit.name, client))

    def _visitor(self, name: str, client: str) -> users.Visitor | None:
        if name not in self.ruleset.by_group or not apps.is_installed("django.contrib.auth"):
            return None
        part = next(filter(clients.is_user, client.split(clients.SEPARATOR)), "")
        if part and part not in self._visitors:
            user = None
            with contextlib.suppress(ValidationError, ValueError, OverflowError):
                pk = unquote(part.removeprefix(clients.USER))
                user = get_user_model()._default_manager.filter(pk=pk).first()
            self._visitors[part] = users.Visitor(user)
        return self._visitors.get(part)

    def windows(self, limit: Definition, client: str) -> tuple[Window, ...]:
        """The windows in force, as far as they can be known without a request."""
        rates, mode = self.terms(limit, client)
        return limit.windows_for(rates or limit.rates, "enforce" if mode == "off" else mode)

    def blocking_override(self, name: str, client: str) -> CompiledOverride | None:
        """The override that enforces a quota of zero on the client, if one does."""
        in_force = self.ruleset.in_force(name, client, self._visitor(name, client))
        rated = [each for each in in_force if each.rates]
        if not rated or all(rate.quota for rate in rated[-1].rates):
            return None
        limit = self.limits.get(name)
        enforced = not limit or (limit.block and self.terms(limit, client)[1] == "enforce")
        return rated[-1] if enforced else None

    def lowest_blocking_count(self, name: str) -> int:
        """The lowest count at which any client of this limit could be refused."""
        limit = self.limits.get(name)
        rates = [
            limit.rates if limit else (),
            *(each.rates for own in self.overrides_of(name).values() for each in own),
        ]
        quota = min((rate.quota for each in rates for rate in each), default=MAX_QUOTA)
        return quota - (limit.cost if limit else 1) + 1

    def entries(self) -> list[Entry]:
        warnings = self._warnings()
        entries = [
            replace(self.entry(limit), warning=" ".join(warnings[limit.name]))
            for limit in self.limits.values()
        ]
        entries += (
            Entry(name, DATABASE, "", "", "", "", "off", "", 0, error.messages[0])
            for name, error in self.ruleset.skipped_rules.items()
        )
        return sorted(entries, key=lambda entry: entry.name.lower())

    def entry(self, limit: Definition) -> Entry:
        rule = self.ruleset.rules.get(limit.name)
        action = rule.action if rule else "limit"
        rates, mode = self.ruleset.terms(limit, EVERYONE)
        defined = limit.rate if action == "limit" else ""
        remarks = [self._overridden(limit, defined), _schedule(rule) if rule else ""]
        if not limit.block:
            remarks.append(gettext("block=False: only the view can refuse"))
        by_client = self.overrides_of(limit.name)
        return Entry(
            name=limit.name,
            source=limit.source,
            action=action,
            key=str(limit.key) if defined and not limit.key.takes_values else "",
            defined_rate=defined,
            rate=format_rates(rates) if rates and action == "limit" else defined,
            mode="off" if rule and rule.inactive_reason() else mode,
            remark="; ".join(filter(None, remarks)),
            client_overrides=sum(
                any(each.in_force() for each in own) for who, own in by_client.items() if who
            ),
        )

    def overrides_of(self, name: str) -> dict[str, list[CompiledOverride]]:
        """The limit's overrides, by whom they are for."""
        return self.ruleset.overrides.get(name) or {}

    def _warnings(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        for rule in self.ruleset.rules.values():
            found[rule.name] += self.doubts(rule)
        with contextlib.suppress(StoreError):
            for name, said in _never_arriving(self.limits.values()):
                found[name].append(said)
        return found

    def _overridden(self, limit: Definition, defined: str) -> str:
        for override in self.ruleset.in_force(limit.name, EVERYONE):
            was = [defined] * bool(override.rates) + [limit.mode] * bool(override.mode)
            says = {
                SETTINGS: gettext("settings say %s"),
                DATABASE: gettext("the rule says %s"),
            }.get(limit.source, gettext("code says %s")) % (", ".join(was) or "-")
            if override.expires:
                return f"{gettext('until %s') % when(override.expires)}; {says}"
            return says
        return ""


def when(moment: int) -> str:
    """A time in the current time zone, with its date unless that is today."""
    zone = timezone.get_current_timezone()
    then, now = (
        datetime.fromtimestamp(ms / 1000, UTC).astimezone(zone) for ms in (moment, clock.now())
    )
    return date_format(then, "H:i" if then.date() == now.date() else "D j M Y, H:i")


def _never_arriving(limits: Iterable[Definition]) -> Iterator[tuple[str, str]]:
    """Limits that share a key part are read from the store together."""
    sharing: dict[str, dict[str, Part]] = defaultdict(dict)
    for limit in limits:
        for _, part in limit.expected:
            sharing[part.text][limit.name] = part
    for text, parts in sharing.items():
        for name, seen in observed(parts, arrivals.facts(text)).items():
            present, absent = seen.values()
            if not present and absent >= arrivals.ENOUGH:
                yield name, arrivals.wording(parts[name], absent)


def _schedule(rule: CompiledRule) -> str:
    if rule.inactive_reason() == "starts":
        return gettext("starts %s") % when(rule.starts)
    said = gettext("expired %s") if rule.inactive_reason() else gettext("until %s")
    return said % when(rule.expires) if rule.expires else ""
