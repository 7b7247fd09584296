"""Choosing the fullest of many counters, while holding on to few of them."""

import heapq
from bisect import bisect_right
from functools import cache
from typing import TypeAlias

from ..core.periods import AT_ONCE
from ..core.rates import Rate
from ..rules.overrides import EVERYONE
from ..stores.base import Counter, Kind
from .catalog import Catalog

Rank: TypeAlias = tuple[bool, float, int, int]


def fullness(counter: Counter) -> Rank:
    return counter.wait != 0, counter.used / (counter.quota or 1), counter.used, counter.wait


class Shortlist:
    """The counters that may be among the `count` fullest under the quotas now in force.

    A counter knows only the quota at its latest hit. So it is ranked by the quota that its kind
    has now. If its client has been given an override since, it is kept whatever its rank.

    Finding each client's networks and groups would take too long. So a counter that a new
    override for one of those has made fuller rises only with its next hit.
    """

    def __init__(self, catalog: Catalog, count: int | None) -> None:
        self._catalog, self._count = catalog, count
        self._best: list[Counter] = []
        self._kept: list[Counter] = []
        self._terms = cache(self._terms_now)
        self._own_rates = cache(self._rates_for_some)
        self.floors: dict[Kind, int] = {}  # for `Store.skim`, as are the clients
        self._overridden = {
            (name, who): rates
            for name, overrides in catalog.ruleset.overrides.items()
            for who, own in overrides.items()
            if who and (rates := next((x.rates for x in own if x.in_force()), ()))
        }
        self.clients = {who for _, who in self._overridden}

    def add(self, counters: list[Counter]) -> None:
        if not self._count:
            self._kept += counters
            return
        floor, clients, rising = self.floors.get, self.clients, []
        for each in counters:
            name, period, client, quota, used, wait = each
            if client in clients and self._is_outdated(each):
                self._kept.append(each)
            elif wait or used >= floor((name, period, quota), 0):
                rising.append(each)
        best: list[Counter] = []
        for each in sorted(rising, key=self._rank, reverse=True):
            if len(best) == self._count:
                break
            (self._kept if self._has_other_rates(each) else best).append(each)
        if best:
            self._best = heapq.nlargest(self._count, self._best + best, key=self._rank)
        if len(self._best) == self._count:
            for kind in {(each.name, each.period, each.quota) for each in rising}:
                self.floors[kind] = self._floor(kind)

    def counters(self) -> list[Counter]:
        return self._best + self._kept

    def _is_outdated(self, counter: Counter) -> bool:
        rates = self._overridden.get((counter.name, counter.client))
        return rates is not None and Rate.of(counter.quota, counter.period) not in rates

    def _has_other_rates(self, counter: Counter) -> bool:
        """Than its kind, through a network or a group. This may take a query."""
        name, period, client, quota, _, _ = counter
        if not (limit := self._catalog.limits.get(name)) or not self._own_rates(name):
            return False
        rates = self._catalog.terms(limit, client)[0] or limit.rates
        return Rate.of(self._terms(name, period, quota)[0], period) not in rates

    def _floor(self, kind: Kind) -> int:
        """The lowest count that would beat the last on the list."""
        name, period, quota = kind

        def rank(used: int) -> Rank:
            return self._rank(Counter(name, period, "", quota, used, 0))

        return bisect_right(range(quota), self._rank(self._best[-1]), key=rank)

    def _rank(self, counter: Counter) -> Rank:
        name, period, _, earlier, used, wait = counter
        quota, cost = self._terms(name, period, earlier)
        if quota > earlier:  # that lifts a ban too
            wait = 0
        return wait != 0 or used + cost > quota, used / (quota or 1), used, wait

    def _terms_now(self, name: str, period: int, quota: int) -> tuple[int, int]:
        """The quota and the cost for a kind of counter."""
        limit = self._catalog.limits.get(name)
        if not limit:
            return quota, 1
        if Rate.of(quota, period) not in self._own_rates(name):
            windows = self._catalog.windows(limit, EVERYONE)
            quota = next((each.quota for each in windows if each.period == period), quota)
        return quota, 1 if period == AT_ONCE else limit.cost

    def _rates_for_some(self, name: str) -> set[Rate]:
        """Those of the limit's overrides for a client, a network or a group."""
        overrides = self._catalog.overrides_of(name)
        return {
            rate
            for who, own in overrides.items()
            for each in own
            if who and each.in_force()
            for rate in each.rates
        }
