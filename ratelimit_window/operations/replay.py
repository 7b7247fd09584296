"""Running an access log through the ring, on the log's own clock. No live counter is touched.

Each line becomes one number: its second, then the index of what it charges. Those are
sorted through a temporary file, so files and lines may come in any order while memory
grows only with the clients.
"""

import contextlib
import heapq
import itertools
import math
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import IO, Any

from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest, QueryDict
from django.utils.translation import gettext

from ..core import ring
from ..core.paths import PathPattern
from ..core.periods import CALENDAR
from ..core.rates import MAX_QUOTA, Rate, format_rates, parse_rates
from ..core.windows import Charge, Verdict, Window, all_at_once
from ..engine.charges import plan_rules
from ..limits.definition import COUNTS, turn_at
from ..request import clients, routes, spellings
from ..rules.exemptions import unless_exempt
from ..rules.rule import CompiledRule
from ..rules.ruleset import RuleSet
from ..validation import invalid
from .logs import Line, split_request

_RUN = 200_000  # numbers sorted in memory at a time
_BLOCK = 1024  # numbers read back at a time, from each run
_HARDEST = 5


class Trial:
    """One candidate rate, or one rule, and what it did."""

    def __init__(self, name: str | None, rate: str) -> None:
        self.name, self.rate = name, rate
        self.refused: Counter[str] = Counter()
        self.seen: Counter[str] = Counter()
        # By period: each client's highest count, had nothing been refused.
        self.peaks: dict[int, dict[str, int]] = {}

    def report(self) -> dict[str, Any]:
        return {
            "rule": self.name,
            "rate": self.rate,
            "requests": self.seen.total(),
            "refused": self.refused.total(),
            "clients": len(self.seen),
            "clients_refused": len(self.refused),
            "hardest_hit": [
                {"client": clients.display(client), "refused": count, "requests": self.seen[client]}
                for client, count in self.refused.most_common(_HARDEST)
            ],
            "peaks": [_spread(period, peaks) for period, peaks in sorted(self.peaks.items())],
        }


class _Rings(dict[str, bytearray]):
    """One window's rings, by client. `age` drops those that are long idle or of a past period."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.peaks: dict[str, int] = {}
        self._older: dict[str, bytearray] = {}
        self._aged = self._turn_ends = 0
        self._unit = CALENDAR.get(window.period)

    def __missing__(self, client: str) -> bytearray:
        self[client] = buffer = self._older.pop(client, None) or bytearray(ring.EMPTY)
        return buffer

    def age(self, now: int) -> None:
        if self._unit:
            if now >= self._turn_ends:
                self._turn_ends = turn_at(self._unit, now).ends
                self.clear()
        elif now - self._aged > 2 * (self.window.period + self.window.ban):
            self._older, self._aged = dict(self), now
            self.clear()

    def gauge(self, client: str, now: int, cost: int) -> None:
        """For a window that refuses nothing: keep the highest count that the client reaches."""
        used = ring.hit_alone(self[client], now, self.window, cost, False)[0]
        if used > self.peaks.get(client, 0):
            self.peaks[client] = used


class _Counters(dict[Window, _Rings]):
    """All the rings of a replay, in plain memory."""

    def __init__(self) -> None:
        self.gauges: dict[tuple[str, int], _Rings] = {}
        self._now = 0

    def __missing__(self, window: Window) -> _Rings:
        self[window] = rings = _Rings(window)
        rings.age(self._now)
        return rings

    def gauge_for(self, name: str, period: int) -> _Rings:
        if (name, period) not in self.gauges:
            self.gauges[name, period] = self[Window(name, MAX_QUOTA, period)]
        return self.gauges[name, period]

    def hit(self, charge: Charge, now: int, peek: bool) -> Verdict:
        window, client, cost = charge
        return ring.hit_alone(self[window][client], now, window, cost, peek)

    def in_order(self, events: Iterable[tuple[int, Hashable]]) -> Iterator[tuple[int, Any]]:
        """Sort (second, event) pairs by time, and yield them as (millisecond, event)."""
        indexes: dict[Hashable, int] = {}
        numbers = (second << 32 | indexes.setdefault(what, len(indexes)) for second, what in events)
        with tempfile.TemporaryFile() as spill:
            runs = []
            while run := sorted(itertools.islice(numbers, _RUN)):
                runs.append(_read_back(spill, spill.tell(), len(run)))
                spill.write(array("Q", run))
            things, next_second, now = list(indexes), 0, 0
            for number in heapq.merge(*runs):
                if number >= next_second:
                    next_second, now = (number >> 32) + 1 << 32, (number >> 32) * 1000
                    self._now = now
                    for rings in self.values():
                        rings.age(now)
                yield now, things[number & 0xFFFFFFFF]


def parse_candidate(text: str) -> tuple[Rate, ...]:
    rates = parse_rates(text)
    if any(rate.at_once for rate in rates):
        message = gettext(
            "%(value)s cannot be replayed, because a log does not say how long each request "
            "lasted. Leave out the rate with “at once”."
        )
        raise invalid(message, text)
    return rates


def try_rates(
    lines: Iterable[Line], candidates: Sequence[tuple[Rate, ...]], path: PathPattern | None
) -> list[Trial]:
    """Each candidate on its own, by address."""
    counters, contenders = _Counters(), []
    seen: Counter[str] = Counter()
    for rates in candidates:
        trial = Trial(None, format_rates(rates))
        every = [counters[Window("", rate.quota, rate.period)] for rate in rates]
        gauges = [counters[Window("", MAX_QUOTA, rate.period)] for rate in rates]
        trial.seen, trial.peaks = seen, {each.window.period: each.peaks for each in gauges}
        contenders.append((trial, every, gauges))
    covered = _path_filter(path)
    wanted = (
        (second, client)
        for second, (_, client), request_line, _ in lines
        if path is None or covered(split_request(request_line)[1])
    )
    for now, client in counters.in_order(wanted):
        seen[client] = seen.get(client, 0) + 1
        for trial, every, gauges in contenders:
            if len(every) == 1:
                used, _, _, booked = ring.hit_alone(
                    every[0][client], now, every[0].window, 1, False
                )
                # Until a client is first refused its gauge would count the same, so it has none.
                if client not in trial.refused:
                    if booked:
                        if used > gauges[0].peaks.get(client, 0):
                            gauges[0].peaks[client] = used
                        continue
                    gauges[0][client] = every[0][client].copy()
            else:
                charges = [(rings.window, client, 1) for rings in every]
                booked = all_at_once(counters.hit, charges, now, False)[0][3]
            if not booked:
                trial.refused[client] += 1
            for rings in gauges:
                rings.gauge(client, now, 1)
    return [trial for trial, _, _ in contenders]


def skipped_rules(ruleset: RuleSet) -> list[str]:
    message = gettext("Skipped %(name)s: it needs %(what)s, which a log lacks.")
    lacks = {rule.name: _lacking(rule, ruleset) for rule in ruleset.matcher.rules}
    return [message % {"name": name, "what": what} for name, what in lacks.items() if what]


def _lacking(rule: CompiledRule, ruleset: RuleSet) -> str:
    """What the rule needs that a log lacks; "" if it can be replayed."""
    limit = rule.limit
    overrides = itertools.chain(*ruleset.overrides.get(rule.name, {}).values())
    rates = [*limit.rates, *(r for each in overrides if each.in_force() for r in each.rates)]
    needs = {
        gettext("how long each request lasted"): any(rate.at_once for rate in rates),
        gettext("the user"): rule.needs_user,
        gettext("the host"): rule.host,
        gettext("a header, cookie or form field"): limit.key.kinds & {"header", "cookie", "post"},
        gettext("who signed in"): limit.count == "failed_logins",
        gettext("a real request for its function"): limit.calls_out or limit.count not in COUNTS,
    }
    return ", ".join(need for need, wanted in needs.items() if wanted)


def try_rules(lines: Iterable[Line], ruleset: RuleSet, path: PathPattern | None) -> list[Trial]:
    """The rules as they are now, acting together as they do on the site."""
    trials = {
        rule.name: Trial(rule.name, rule.limit.rate if rule.action == "limit" else rule.action)
        for rule in ruleset.matcher.rules
        if rule.action != "allow" and not _lacking(rule, ruleset) and not rule.inactive_reason()
    }
    usable = {rule for rule in ruleset.matcher.rules if not _lacking(rule, ruleset)}
    counters, covered = _Counters(), _path_filter(path)

    @lru_cache(4096)
    def planned(address: str, request_line: str) -> tuple[tuple[Charge, ...], tuple[Charge, ...]]:
        """The block rules that match, and the charges."""
        request = _request(address, request_line)
        if not request.path or not covered(request.path):
            return (), ()
        rules = [rule for rule in ruleset.matcher.match(request) if rule in usable]
        _, blocks, charges = plan_rules(request, unless_exempt(request, rules), (), ruleset)
        return tuple(charge for charge, _ in blocks), tuple(charges)

    wanted = (
        (second, (*found, status >= "400"))
        for second, (address, _), request_line, status in lines
        if any(found := planned(address, request_line))
    )
    for now, (blocks, charges, failed) in counters.in_order(wanted):
        verdicts = all_at_once(counters.hit, charges, now, False) if charges else []
        outcomes: dict[tuple[str, str], bool] = {(w.name, who): True for w, who, _ in blocks}
        for charge, (_, wait, _, stamp) in zip(charges, verdicts, strict=True):
            window, client, cost = charge
            outcomes[window.name, client] = bool(wait) or outcomes.get((window.name, client), False)
            if failed or not window.counts:
                counters.gauge_for(window.name, window.period).gauge(client, now, cost)
            elif stamp:
                alone = counters[window][client]
                ring.refund(alone, 0, ring.capacity_of(alone), now, window.period, stamp, cost)
        for (name, client), refused in outcomes.items():
            trials[name].seen[client] += 1
            if refused:
                trials[name].refused[client] += 1
    for (name, period), rings in counters.gauges.items():
        trials[name].peaks[period] = rings.peaks
    return list(trials.values())


def _path_filter(pattern: PathPattern | None) -> Callable[[str], bool]:
    """Matches as the path of a rule does."""
    resolver = routes.root() if pattern else None

    @lru_cache(4096)
    def covered(path: str) -> bool:
        if pattern is None or pattern.matches(path):
            return True
        return any(pattern.matches(each.path) for each in spellings.of_path(resolver, path)[1:])

    return covered


def _spread(period: int, peaks: dict[str, int]) -> dict[str, int | str]:
    """A limit set to one of these figures would have spared that share of the clients."""
    ordered = sorted(peaks.values()) or [0]
    shares = {"p50": 500, "p90": 900, "p99": 990, "p99.9": 999, "max": 1000}
    at = {
        name: ordered[math.ceil(len(ordered) * share / 1000) - 1] for name, share in shares.items()
    }
    return {"period": Rate.of(0, period).per, **at}


def _request(address: str, request_line: str) -> HttpRequest:
    request: Any = HttpRequest()
    request.method, request.path, query = split_request(request_line)
    request.path_info, request.META["REMOTE_ADDR"] = request.path, address
    if query:
        with contextlib.suppress(SuspiciousOperation):
            request.GET = QueryDict(query)
    return request  # type: ignore[no-any-return]


def _read_back(spill: IO[bytes], start: int, count: int) -> Iterator[int]:
    for done in range(0, count, _BLOCK):
        spill.seek(start + done * 8)
        yield from array("Q", spill.read(min(_BLOCK, count - done) * 8))
