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

from .. import clients, plan
from ..core import ring
from ..core.addresses import address_client, parse_address
from ..core.decision import Decision
from ..core.paths import PathPattern
from ..core.rates import MAX_QUOTA, Rate, format_rates
from ..core.windows import Charge, Verdict, Window, all_at_once
from ..exemptions import unless_exempt
from ..limits import COUNTS
from ..rules import CompiledRule
from ..snapshot import Snapshot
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


class _Rings:
    """Rings in plain memory. Those that no one has touched for a while are let go."""

    def __init__(self) -> None:
        self._recent: dict[str, bytearray] = {}
        self._older: dict[str, bytearray] = {}
        self._turned = 0
        self._longest = 0

    def hit(self, charge: Charge, now: int, peek: bool) -> Verdict:
        window, client, cost = charge
        key = window.prefix + client
        buffer = self._recent.get(key)
        if buffer is None:
            buffer = self._older.pop(key, None) or bytearray(ring.SIZE)
            self._longest = max(self._longest, window.period + window.ban)
            if now - self._turned > 2 * self._longest:
                self._older, self._recent, self._turned = self._recent, {}, now
            self._recent[key] = buffer
        return ring.hit(buffer, 0, now, window, cost, peek)

    def refund(self, charge: Charge, stamp: int) -> None:
        window, client, cost = charge
        key = window.prefix + client
        ring.refund(self._recent.get(key) or self._older[key], 0, window.period, stamp, cost)


def try_rates(
    lines: Iterable[Line], candidates: Sequence[tuple[Rate, ...]], path: PathPattern | None
) -> list[Trial]:
    """Each candidate on its own, by address."""
    trials = [Trial(None, format_rates(rates)) for rates in candidates]
    windows = [
        [Window(str(n), r.quota, r.seconds * 1000) for r in rs] for n, rs in enumerate(candidates)
    ]
    rings, peaks, seen = _Rings(), _Peaks(), Counter[str]()
    periods = {window.period for each in windows for window in each}
    gauges = [peaks.gauge("", period) for period in periods]
    client_of = lru_cache(4096)(_client)
    wanted = (
        (second, client_of(address))
        for second, address, request_line, _ in lines
        if path is None or path.matches(split_request(request_line)[1])
    )
    for now, client in _in_order(wanted):
        seen[client] += 1
        for gauge in gauges:
            gauge(client, now, 1)
        for trial, each in zip(trials, windows, strict=True):
            if len(each) == 1:
                refused = rings.hit((each[0], client, 1), now, False)[1]
            else:
                charges = [(window, client, 1) for window in each]
                refused = not all_at_once(rings.hit, charges, now, False)[0][3]
            if refused:
                trial.refused[client] += 1
    for trial, each in zip(trials, windows, strict=True):
        trial.seen = seen
        trial.peaks = {window.period: peaks.found["", window.period] for window in each}
    return trials


def skipped_rules(snapshot: Snapshot) -> list[str]:
    message = gettext("Skipped %(name)s: it needs %(what)s, which a log lacks.")
    lacks = {rule.name: _lacking(rule) for rule in snapshot.matcher.rules}
    return [message % {"name": name, "what": what} for name, what in lacks.items() if what]


def _lacking(rule: CompiledRule) -> str:
    """What the rule needs that a log lacks; "" if it can be replayed."""
    limit = rule.limit
    needs = {
        gettext("the user"): rule.needs_user,
        gettext("the host"): rule.host,
        gettext("a header, cookie or form field"): limit.key.kinds & {"header", "cookie", "post"},
        gettext("who signed in"): limit.count == "failed_logins",
        gettext("a real request for its function"): limit.calls_out or limit.count not in COUNTS,
    }
    return ", ".join(need for need, wanted in needs.items() if wanted)


def try_rules(lines: Iterable[Line], snapshot: Snapshot, path: PathPattern | None) -> list[Trial]:
    """The rules as they are now, acting together as they do on the site."""
    trials = {
        rule.name: Trial(rule.name, rule.limit.rate if rule.action == "limit" else rule.action)
        for rule in snapshot.matcher.rules
        if rule.action != "allow" and not _lacking(rule) and not rule.dormant()
    }
    usable = {rule for rule in snapshot.matcher.rules if not _lacking(rule)}
    rings, peaks = _Rings(), _Peaks()

    @lru_cache(4096)
    def planned(address: str, request_line: str) -> tuple[tuple[Charge, ...], tuple[Charge, ...]]:
        """The block rules that match, and the charges."""
        request, decision = _request(address, request_line), Decision()
        if not request.path or (path and not path.matches(request.path)):
            return (), ()
        rules = [rule for rule in snapshot.matcher.match(request) if rule in usable]
        limits = plan.apply_rules(request, unless_exempt(request, rules), snapshot, decision)
        blocks = tuple(decision.charges)
        return blocks, tuple(plan.charges_for(request, limits, None, snapshot, Decision()))

    wanted = (
        (second, (*found, status >= "400"))
        for second, address, request_line, status in lines
        if any(found := planned(address, request_line))
    )
    for now, (blocks, charges, failed) in _in_order(wanted):
        verdicts = all_at_once(rings.hit, charges, now, False)
        outcomes: dict[tuple[str, str], bool] = {(w.name, who): True for w, who, _ in blocks}
        for charge, (_, wait, _, stamp) in zip(charges, verdicts, strict=True):
            window, client, cost = charge
            outcomes[window.name, client] = bool(wait) or outcomes.get((window.name, client), False)
            if failed or not window.counts:
                peaks.gauge(window.name, window.period)(client, now, cost)
            elif stamp:
                rings.refund(charge, stamp)
        for (name, client), refused in outcomes.items():
            trials[name].seen[client] += 1
            if refused:
                trials[name].refused[client] += 1
    for (name, period), found_peaks in peaks.found.items():
        trials[name].peaks[period] = found_peaks
    return list(trials.values())


class _Peaks:
    """The highest count that each client reaches in a ring that refuses nothing."""

    def __init__(self) -> None:
        self.found: dict[tuple[str, int], dict[str, int]] = {}
        self.gauge = lru_cache(None)(self._gauge)

    def _gauge(self, name: str, period: int) -> Callable[[str, int, int], None]:
        rings, window = _Rings(), Window(name, MAX_QUOTA, period)
        peaks = self.found[name, period] = {}

        def gauge(client: str, now: int, cost: int) -> None:
            used = rings.hit((window, client, cost), now, False)[0]
            if used > peaks.get(client, 0):
                peaks[client] = used

        return gauge


def _spread(period: int, peaks: dict[str, int]) -> dict[str, int]:
    """A limit set to one of these figures would have spared that share of the clients."""
    ordered = sorted(peaks.values()) or [0]
    shares = {"p50": 500, "p90": 900, "p99": 990, "p99.9": 999, "max": 1000}
    at = {
        name: ordered[math.ceil(len(ordered) * share / 1000) - 1] for name, share in shares.items()
    }
    return {"period": period // 1000, **at}


def _client(address: str) -> str:
    parsed = parse_address(address)
    return address_client(parsed) if parsed else address


def _request(address: str, request_line: str) -> HttpRequest:
    request: Any = HttpRequest()
    request.method, request.path, query = split_request(request_line)
    request.path_info, request.META["REMOTE_ADDR"] = request.path, address
    if query:
        with contextlib.suppress(SuspiciousOperation):
            request.GET = QueryDict(query)
    return request  # type: ignore[no-any-return]


def _in_order(events: Iterable[tuple[int, Hashable]]) -> Iterator[tuple[int, Any]]:
    """From (second, thing) in any order to (millisecond, thing) by time."""
    indexes: dict[Hashable, int] = {}
    numbers = (second << 32 | indexes.setdefault(thing, len(indexes)) for second, thing in events)
    with tempfile.TemporaryFile() as spill:
        runs = []
        while run := sorted(itertools.islice(numbers, _RUN)):
            runs.append(_read_back(spill, spill.tell(), len(run)))
            spill.write(array("Q", run))
        things = list(indexes)
        for number in heapq.merge(*runs):
            yield (number >> 32) * 1000, things[number & 0xFFFFFFFF]


def _read_back(spill: IO[bytes], start: int, count: int) -> Iterator[int]:
    for done in range(0, count, _BLOCK):
        spill.seek(start + done * 8)
        yield from array("Q", spill.read(min(_BLOCK, count - done) * 8))
