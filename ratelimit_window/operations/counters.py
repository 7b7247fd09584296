"""Looking at live counters, and resetting them. Looking charges nothing."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from django.utils.translation import gettext

from ..core import clock, periods
from ..core.rates import Rate, parse_rates
from ..core.windows import NEVER, Charge, Window, wait_until, with_end
from ..engine import process
from ..engine.decision import whole_seconds
from ..engine.metrics import batches
from ..limits.definition import current
from ..request import clients
from ..stores.base import Counter, StoreError
from . import blocks, instances
from .catalog import Catalog
from .lookup import Search, usernames
from .ranking import Shortlist, fullness


@dataclass(frozen=True)
class Usage:
    limit: str
    client: str  # for people
    client_id: str  # as stored
    user: str | None
    used: int
    quota: int
    period: int | str  # seconds, or the name of a period that does not slide
    rate: str
    mode: str
    blocked: bool
    retry_after: int | None  # seconds until a request fits; None if none ever will

    @property
    def window(self) -> Window:
        return current(Window(self.limit, self.quota, parse_rates(self.rate)[0].period))


class Top(NamedTuple):
    rows: list[Usage]
    total: int  # how many matched
    partial: bool  # time ran out before every counter was seen


def top(
    catalog: Catalog,
    count: int | None = None,
    limit: str | None = None,
    client: str = "",
    blocked: bool = False,
    seconds: float | None = None,
) -> Top:
    """Blocked clients first, then the fullest counters."""
    started, partial = time.monotonic(), False
    shortlist = Shortlist(catalog, None if blocked else count)
    lowest = cache(catalog.lowest_blocking_count)  # it may have been tightened since the last hit
    seen: set[int] = set()  # hashes, since a scan may give a counter twice
    total = 0
    for batch, left_out in _skim(catalog, limit, client, shortlist):
        for counter in {each.name: each for each in batch}.values():
            catalog.discover(counter)
        by_hash = {hash(each[:3]): each for each in batch}
        new = [each for key, each in by_hash.items() if key not in seen]
        seen.update(by_hash)
        total += len(new) + left_out
        if blocked:
            shortlist.floors.update({(x.name, x.period, x.quota): lowest(x.name) for x in new})
            new = [each for each in new if each.wait or each.used >= lowest(each.name)]
        shortlist.add(new)
        if seconds and time.monotonic() - started > seconds:
            partial = True
            break
    candidates = shortlist.counters()
    ranked = sorted(_under_current_terms(catalog, candidates), key=fullness, reverse=True)
    if blocked:
        ranked = [each for each in ranked if each.wait]
    total = len(ranked) if blocked else total - len(candidates) + len(ranked)
    ranked = ranked[: count or None]
    names = usernames([counter.client for counter in ranked])
    shown = instances.names_of(counter.client for counter in ranked)
    return Top([_usage(catalog, counter, names, shown) for counter in ranked], total, partial)


def is_unseen(catalog: Catalog, limit: str, client: str) -> bool:
    """Is it certain that the limit has no live counter for this client? Raises StoreError."""
    search = Search(client)
    if _ask(catalog, limit, search):
        return False
    live = catalog.survey(limit)
    search.learn(live.clients)
    return live.complete and not any(map(search.matches, live.clients))


def slots(row: Usage) -> list[tuple[int, int]]:
    """(milliseconds until it leaves, count) for each slot of the row's ring."""
    window = row.window
    found = process.store().slots(window, row.client_id)
    if window.turn and found:  # they all leave together
        return [(wait_until(window.turn.ends), sum(count for _, count in found))]
    return found


def reset(catalog: Catalog, limit: str | None = None, client: str = "") -> int:
    """Reset all that `top` would list. Returns how many counters that was."""
    found = {counter[:3] for batch in _find(catalog, limit, client) for counter in batch}
    forget([(Window(name, 0, period), who) for name, period, who in found])
    return len(found)


def reset_exactly(catalog: Catalog, limit: str, client_id: str, seconds: float) -> None:
    """Reset one client under every rate of one limit. `seconds` is the period of one of them."""
    windows = [current(Window(limit, 0, round(seconds * 1000)))]
    known = catalog.limits.get(limit)
    if known and (in_force := catalog.windows(known, client_id)):
        windows += in_force
    else:  # a function or another process gives the rates, so only the counters show them
        with contextlib.suppress(StoreError):
            for batch in _scan(limit):
                windows += (Window(limit, 0, x.period) for x in batch if x.client == client_id)
    forget([(window, client_id) for window in windows])


def forget(counters: list[tuple[Window, str]]) -> None:
    store, failure = process.store(), None
    for batch in batches(counters):
        try:
            store.reset(batch)
        except StoreError as error:  # carry on, since each call also clears the fallback store
            failure = error
    if failure:
        said = gettext("Only the counts that this host keeps during an outage were reset.")
        raise StoreError(f"{failure} {said}" if store.primary.remote else str(failure))


def _skim(
    catalog: Catalog, limit: str | None, client: str, shortlist: Shortlist
) -> Iterator[tuple[list[Counter], int]]:
    """As `_find`, but the store may only count those that cannot get on the shortlist."""
    if client:
        yield from ((batch, 0) for batch in _find(catalog, limit, client))
        return
    for batch, left_out in process.store().skim(limit, shortlist.floors, shortlist.clients):
        count = sum(n for (_, period, _), n in left_out.items() if n and _is_current(period))
        yield _as_of_now(batch), count


def _find(catalog: Catalog, limit: str | None, client: str) -> Iterator[list[Counter]]:
    if not client:
        yield from _scan(limit)
        return
    search = Search(client)
    yield _ask(catalog, limit, search)
    for batch in _scan(limit):
        search.learn(counter.client for counter in batch)
        yield [counter for counter in batch if search.matches(counter.client)]


def _ask(catalog: Catalog, limit: str | None, search: Search) -> list[Counter]:
    """Known limits can be asked directly, so the answer does not hang on a full scan."""
    return _peek(
        [
            (window, who, each.cost)
            for each in catalog.counting()
            if limit in (None, each.name)
            for who in search.clients
            if each.key.may_give(who)
            for window in catalog.windows(each, who)
        ]
    )


def _is_current(period: int) -> bool:
    return period not in periods.RESERVED or current(Window("", 0, period)).period == period


def _scan(limit: str | None) -> Iterator[list[Counter]]:
    return map(_as_of_now, process.store().scan(limit))


def _as_of_now(counters: list[Counter]) -> list[Counter]:
    """Leave out those of past calendar periods, and give the waits that a client would get."""
    found = [each for each in counters if each.period not in periods.RESERVED]
    if len(found) < len(counters):
        window_of = cache(lambda period: current(Window("", 0, period)))
        found += (
            each._replace(wait=with_end(window_of(each.period), (0, each.wait, 0, 0))[1])
            for each in counters
            if each.period in periods.RESERVED and window_of(each.period).period == each.period
        )
    return found


def _peek(charges: list[Charge]) -> list[Counter]:
    store = process.store()
    charges = [(window, who, 1 if window.at_once else cost) for window, who, cost in charges]
    found = [
        Counter(window.name, window.period, client, window.quota, used, wait)
        for batch in batches(charges)
        for (window, client, _), (used, wait, _, _) in zip(
            batch, store.hit(batch, peek=True), strict=True
        )
        if used or wait > 0
    ]
    return _as_of_now(found)


def _under_current_terms(catalog: Catalog, counters: list[Counter]) -> list[Counter]:
    """A counter knows the quota at its latest hit, which an operator may have changed since."""
    same, changed = [], []
    for counter in counters:
        limit = catalog.limits.get(counter.name)
        windows = catalog.windows(limit, counter.client) if limit else ()
        window = next((each for each in windows if each.period == counter.period), None)
        overrides = catalog.ruleset.overrides.get(counter.name)
        rate = Rate.of(counter.quota, counter.period)
        if overrides and overrides.may_hide(counter.client, rate):
            same.append(counter)  # only its latest request could tell what applies
        elif override := catalog.blocking_override(counter.name, counter.client):
            wait = max(override.expires - clock.now(), 1) if override.expires else NEVER
            same.append(counter._replace(quota=0, wait=wait))
        elif limit and window and (window.quota != counter.quota or limit.cost > 1):
            changed.append((window, counter.client, limit.cost))
        elif window or not limit or not catalog.terms(limit, counter.client)[0]:
            same.append(counter)  # otherwise an override has replaced this period
    return same + _peek(changed)


def _usage(
    catalog: Catalog, counter: Counter, names: dict[str, str], shown: dict[str, str]
) -> Usage:
    limit = catalog.limits.get(counter.name)
    users = (names.get(part) for part in counter.client.split(clients.SEPARATOR))
    wait, mode = counter.wait, catalog.terms(limit, counter.client)[1] if limit else "enforce"
    block = blocks.on(catalog, counter.name, counter.client)
    if block and block.site_wide and wait != NEVER:
        wait = max(block.expires - clock.now(), wait, 1) if block.expires else NEVER
        mode = "enforce"
    rate = Rate.of(counter.quota, counter.period)
    return Usage(
        limit=counter.name,
        client=instances.display(counter.client, shown),
        client_id=counter.client,
        user=next(filter(None, users), None),
        used=counter.used,
        quota=counter.quota,
        period=rate.per,
        rate=str(rate),
        mode=mode,
        blocked=wait != 0,
        retry_after=whole_seconds(wait) if wait >= 0 else None,
    )
