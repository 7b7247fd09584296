"""Replacing an estimated cost with the real one.

A request has a new `Decision` for each layer, and a stream may keep any of them. So they share a
ledger, which stays empty until a charge is settled or given back. Their results never change.
"""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from ..core import clock
from ..core.rates import MAX_QUOTA
from ..core.windows import Charge, Refund, Result, Verdict, Window, wait_until
from ..limits import registry
from ..rules.ruleset import RuleSet
from ..stores.base import RUNNING, Store
from .charges import counter_of

# [cost, stamp]. The stamp is 0 until the store has answered, and if it kept no count.
Booking: TypeAlias = list[int]


class Account:
    """What one charge has become. It has no `__init__`, which would slow every settle down."""

    __slots__ = "bookings", "charge", "cost"
    charge: Charge
    cost: int
    bookings: list[Booking] | None  # oldest first; None once its layer has given it back


Ledger: TypeAlias = list[Account]

# What to refund, what to book, and the bookings that await the stamps.
Plan: TypeAlias = tuple[list[Refund], list[Refund], list[Booking]]

# A view in a thread may settle while its layer gives back. No store is called under this lock.
_lock = threading.Lock()


class TenantLedger(Ledger):
    """Remembers the tenant of the hit, since a stream ends after the middleware has left it."""

    tenant: str


def ledgers_for(store: Store) -> Callable[[], Ledger]:
    """The function that makes a ledger."""

    def for_tenant() -> Ledger:
        ledger = TenantLedger()
        ledger.tenant = store.tenant()
        return ledger

    return for_tenant if store.pins_tenants else list


def plan(
    results: Sequence[Result], ledger: Ledger | None, cost: Any, name: str | None, rules: RuleSet
) -> Plan:
    """Enter the new cost in the ledger, and say what the store must do. A peek has no ledger."""
    if type(cost) is not int or not 0 <= cost <= MAX_QUOTA:
        cost = units(cost)
    # Usually there is one limit and each of its counters was charged, so there is no choice.
    meant = results[0][0][0].name if results and name is None else name
    plain, period = bool(results), 0
    for (window, _, _), verdict in results:
        if not verdict[3] or window.name != meant or window.period <= period:
            plain = False
        period = window.period  # while these rise, no counter comes twice
    if not plain:
        results = _chosen(results, name, rules)
    refunds: list[Refund] = []
    entries: list[Refund] = []
    awaited: list[Booking] = []
    if ledger is None:
        return refunds, entries, awaited
    with _lock:
        first = not ledger
        for charge, verdict in results:
            window, client, estimate = charge
            if window.at_once:
                continue
            if first or not (account := _find(ledger, charge)):
                ledger.append(account := Account())
                account.charge, account.cost = charge, estimate
                account.bookings = [[estimate, verdict[3]]]
            bookings = account.bookings
            # No one reads the counter of a day that is over, and a later day will use it again.
            if bookings is None or (window.turn and window.turn.ends <= clock.now()):
                continue
            excess, account.cost = account.cost - cost, cost
            if excess < 0:
                bookings.append(newest := [-excess, 0])
                awaited.append(newest)
                entries.append(((window, client, -excess), 0))
            while excess > 0:
                booked, stamp = newest = bookings[-1]
                given = excess if excess < booked else booked
                newest[0], excess = booked - given, excess - given
                if given == booked:
                    bookings.pop()
                if stamp and given:
                    refunds.append(((window, client, given), stamp))
    return refunds, entries, awaited


def confirm(entries: list[Refund], awaited: list[Booking], stamps: list[int]) -> list[Refund]:
    """Note the stamps. Returns the refunds for what was given back while the store was booking."""
    refunds = []
    with _lock:
        while awaited:
            booking, ((window, client, cost), _) = awaited.pop(), entries.pop()
            booking[1] = stamp = stamps.pop()
            if stamp and booking[0] < cost:
                refunds.append(((window, client, cost - booking[0]), stamp))
    return refunds


def close(ledger: Ledger, charges: Sequence[Refund]) -> list[Refund]:
    """The refunds for all that these charges have become. They can be settled no more."""
    refunds = []
    with _lock:
        for charge, first in charges:
            if not (account := _find(ledger, charge)):
                ledger.append(account := Account())
                account.charge, account.cost = charge, charge[2]
                account.bookings = [[charge[2], first]]
            bookings, account.bookings = account.bookings or [], None
            for booking in reversed(bookings):
                if booking[0] and booking[1]:
                    refunds.append(((charge[0], charge[1], booking[0]), booking[1]))
                booking[0] = 0
    return refunds


def figures(results: Sequence[Result], ledger: Ledger) -> list[Result]:
    """The results as they would have been, had the settled costs been charged at first."""
    changes: dict[tuple[str, str], int] = {}
    for charge, verdict in results:
        account = _find(ledger, charge)
        if account and (verdict[3] or not charge[2]):  # else the result is of its refund
            counter = counter_of(charge)
            changes[counter] = changes.get(counter, 0) + account.cost - charge[2]
    return [(c, _changed(c[0], v, changes.get(counter_of(c), 0))) for c, v in results]


def units(cost: Any) -> int:
    """A cost that code gives, rounded up."""
    with contextlib.suppress(TypeError, ArithmeticError):
        if cost >= 0:
            return math.ceil(min(cost, MAX_QUOTA + 1))
    raise ValueError(f"cost: {cost!r} is not a number of 0 or more.")


def _changed(window: Window, verdict: Verdict, change: int) -> Verdict:
    if not change:
        return verdict
    used, wait, reset, stamp = verdict
    used = max(used + change, 0)
    reset = reset or (wait_until(window.turn.ends) if window.turn else window.period)
    return used, wait, used and reset, stamp


def _find(ledger: Ledger, charge: Charge) -> Account | None:
    for account in ledger:
        if account.charge is charge:  # a request may make two that are equal
            return account
    return None


def _chosen(results: Sequence[Result], name: str | None, rules: RuleSet) -> list[Result]:
    """The charges of the limit that is meant: on each counter, the latest that stands."""
    if name is None:
        name = _only_name(results)
    met = False
    full = set()
    latest: dict[tuple[str, str], Result] = {}
    for result in results:
        (window, client, cost), verdict = result
        if verdict[1]:
            full.add(window.group)
        if window.name == name:
            met = True
            # A limit that shares its counter with one further out has a cost of 0.
            if not client.startswith(RUNNING) and (cost or (window.prefix, client) not in latest):
                latest[window.prefix, client] = result
    if not met and name is not None and name not in rules.rules and name not in rules.skipped_rules:
        _check_in_code(name)
    # An estimate of 0 has no stamp to show that it was admitted.
    return [
        (charge, verdict)
        for charge, verdict in latest.values()
        if verdict[3] or not (charge[2] or 0 in full or charge[0].group in full)
    ]


def _only_name(results: Sequence[Result]) -> str | None:
    windows = [w for (w, _, _), _ in results if not w.at_once and not w.forbids]
    # To watch a rule must not change how a view runs.
    names = {w.name for w in windows if not w.watch} or {w.name for w in windows}
    if len(names) > 1:
        listed = ", ".join(map(repr, sorted(names)))
        raise ValueError(f"name: Several limits apply ({listed}). Say which to settle, with name=.")
    return names.pop() if names else None


@lru_cache(maxsize=256)
def _check_in_code(name: str) -> None:
    """A limit that is off, or has no rate for this client, leaves no result. A slip is an error."""
    if name not in registry.limits_in_code():
        raise ValueError(f"name: No limit is named {name!r}, so there is nothing to settle.")


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
