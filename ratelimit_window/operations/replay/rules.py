"""Trying the site's rules as they are now, acting together as they do on the site."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from django.utils.translation import gettext

from ... import conf
from ...core.windows import Charge, hit_together
from ...engine.charges import plan_rules
from ...limits.definition import COUNTS
from ...request import redirects
from ...request.headers import meta_key
from ...rules.exemptions import unless_exempt
from ...rules.rule import CompiledRule
from ...rules.ruleset import RuleSet
from ..logs.fields import AGENT, HOST, XFF
from ..logs.reader import Line
from .counters import Counters, Meter
from .requests import LoggedRequest
from .trial import Trial

_MAX_PLANS = 65_536


@dataclass(eq=False, slots=True)
class _Plan:
    """What a request meets. Lines that meet the same share one."""

    blocks: tuple[Charge, ...]
    charges: tuple[Charge, ...]
    failed: bool
    alone: Meter | None  # if it is a single charge that is never refunded
    requests: int = 0


class RuleReplay:
    def __init__(self, ruleset: RuleSet) -> None:
        self._ruleset, self._counters = ruleset, Counters()
        self._lacks = {rule: _never_logged(rule, ruleset) for rule in ruleset.matcher.rules}
        self._needs = {rule: _headers_of(rule) for rule, lacks in self._lacks.items() if not lacks}
        self._headers = sorted(set().union(*self._needs.values()))
        self._lines = 0
        self._unlogged: Counter[tuple[bool, ...]] = Counter()  # lines, by the headers they lack
        self._plans: dict[object, _Plan] = {}
        self.needs_address = any(map(_needs_address, self._needs))

    def run(self, lines: Iterable[Line]) -> list[Trial]:
        trials = {
            rule.name: Trial(rule.name, rule.limit.rate if rule.action == "limit" else rule.action)
            for rule in self._needs
            if rule.action != "allow" and not rule.inactive_reason()
        }
        for now, plan in self._counters.in_order(self._planned(lines)):
            plan.requests += 1
            if plan.alone:
                window, client, cost = plan.charges[0]
                if plan.alone.hit(client, now, cost)[1]:
                    trials[window.name].refused[client] += 1
            else:
                for name, client in self._refusals(plan, now):
                    trials[name].refused[client] += 1
        for plan in self._plans.values():
            for name, client in {(w.name, who) for w, who, _ in plan.blocks + plan.charges}:
                trials[name].seen[client] += plan.requests
        for window, meter in self._counters.items():
            peaks = trials[window.name].peaks.setdefault(window.period, {})
            for client, peak in meter.peaks.items():
                peaks[client] = max(peak, peaks.get(client, 0))
        skipped = {rule.name for rule in self._needs if 0 < self._lines == self._missing(rule)[1]}
        return [trial for name, trial in trials.items() if name not in skipped]

    def remarks(self) -> Iterator[str]:
        wholly = gettext("Skipped %(name)s: it needs %(what)s, which this log lacks.")
        partly = gettext("Lines that lack %(what)s, where %(name)s was skipped: %(count)d.")
        for rule, lacks in self._lacks.items():
            what, count = (lacks, self._lines) if lacks else self._missing(rule)
            if what:
                said = wholly if count == self._lines else partly
                yield said % {"name": rule.name, "what": what, "count": count}

    def _planned(self, lines: Iterable[Line]) -> Iterator[tuple[int, _Plan]]:
        """Every line is matched, but its clients and charges are worked out only when new."""
        match, names = self._ruleset.matcher.match, self._headers
        by_url = any(rule.limit.key.kinds & {"get", "url"} for rule in self._needs)
        known: dict[object, _Plan | None] = {}
        values: tuple[str | None, ...] = ()
        for second, address, method, path, query, status, headers in lines:
            if not path:
                continue
            self._lines += 1
            request = LoggedRequest(address, method, path, query)
            if names:
                request.add_headers(names, values := tuple(map(headers, names)))
                if None in values:
                    self._unlogged[tuple(value is None for value in values)] += 1
            if not (rules := match(request)):
                continue
            rules, failed = unless_exempt(request, rules), status >= "400"
            url = (path, query) if by_url else not redirects.target(request)
            key = address, method, failed, url, values, *rules
            if key not in known:
                if len(known) >= _MAX_PLANS:
                    known.clear()
                known[key] = self._plan(request, rules, values, failed)
            if plan := known[key]:
                yield second, plan

    def _plan(
        self,
        request: LoggedRequest,
        rules: Sequence[CompiledRule],
        values: Sequence[str | None],
        failed: bool,
    ) -> _Plan | None:
        logged = {name for name, v in zip(self._headers, values, strict=True) if v is not None}
        rules = [rule for rule in rules if rule in self._needs and self._needs[rule] <= logged]
        _, results, planned = plan_rules(request, rules, (), self._ruleset)
        if not (results or planned):
            return None
        blocks, charges = tuple(charge for charge, _ in results), tuple(planned)
        failed = failed and any(window.counts for window, _, _ in charges)
        key = tuple((window.name, who) for window, who, _ in blocks), charges, failed
        if key not in self._plans:
            meters = [self._counters[window] for window, _, _ in charges]
            alone = len(charges) == 1 and not blocks and not meters[0].window.counts
            self._plans[key] = _Plan(blocks, charges, failed, meters[0] if alone else None)
        return self._plans[key]

    def _refusals(self, plan: _Plan, now: int) -> Iterable[tuple[str, str]]:
        """Charge a request, and give the name and client of each rule that refuses it."""
        counters, charges = self._counters, plan.charges
        refusals = {(window.name, who): None for window, who, _ in plan.blocks}
        verdicts = hit_together(counters.hit, charges, now, False) if charges else []
        for (window, client, cost), verdict in zip(charges, verdicts, strict=True):
            if verdict[1]:
                refusals[window.name, client] = None
            if plan.failed or not window.counts:
                counters[window].note(client, now, cost, verdict)
            elif verdict[3]:
                counters[window].refund(client, now, cost, verdict[3])
        return refusals

    def _missing(self, rule: CompiledRule) -> tuple[str, int]:
        """The headers that the rule needs and some lines lack, and how many lines."""
        names: set[str] = set()
        lines = 0
        for lacking, count in self._unlogged.items():
            if found := self._needs[rule].intersection(itertools.compress(self._headers, lacking)):
                names |= found
                lines += count
        return ", ".join(map(_describe, sorted(names))), lines


def _never_logged(rule: CompiledRule, ruleset: RuleSet) -> str:
    """What the rule needs that no log gives; "" if it can be replayed."""
    limit = rule.limit
    overrides = itertools.chain(*ruleset.overrides.get(rule.name, {}).values())
    rates = [*limit.rates, *(r for each in overrides if each.in_force() for r in each.rates)]
    # A logged request has its client as the peer, so the proxies' header would count twice.
    forwarding = _headers_of(rule) & {XFF, conf.get().proxy_header}
    needs = {
        gettext("how long each request lasted"): any(rate.at_once for rate in rates),
        gettext("the user"): rule.needs_user,
        gettext("a cookie or form field"): limit.key.kinds & {"cookie", "post"},
        gettext("the proxies' header as Django receives it"): forwarding,
        gettext("who signed in"): limit.count == "failed_logins",
        gettext("a real request for its function"): limit.calls_out or limit.count not in COUNTS,
    }
    return ", ".join(need for need, wanted in needs.items() if wanted)


def _headers_of(rule: CompiledRule) -> set[str]:
    key = rule.limit.key
    names = {conf.meta_name(p.text.partition(":")[2]) for p in key.parts if p.kind == "header"}
    if rule.agents or "agent" in key.kinds:
        names.add(AGENT)
    if rule.host:
        names.add(HOST)
    if rule.header:
        names.update(meta_key(value.partition(":")[0]) for value in rule.header.values)
    return names


def _needs_address(rule: CompiledRule) -> bool:
    """Most keys fall back on the address."""
    by_address = rule.action == "limit" and rule.limit.key.kinds - {"agent", "global"}
    return bool(rule.networks or by_address)


def _describe(header: str) -> str:
    named = {AGENT: gettext("the user agent"), HOST: gettext("the host")}
    name = header.removeprefix("HTTP_").replace("_", "-").title()
    return named.get(header) or gettext("the header %s") % name
