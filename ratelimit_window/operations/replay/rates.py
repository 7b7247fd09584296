"""Trying candidate rates, each on its own."""

from collections.abc import Iterable, Sequence
from itertools import chain

from django.utils.translation import gettext

from ...core import ring
from ...core.periods import CALENDAR
from ...core.rates import MAX_QUOTA, Rate, format_rates, parse_rates
from ...core.windows import Charge, Verdict, Window, hit_together
from ...limits.definition import turn_at
from ...validation import invalid
from .sorting import by_client
from .trial import Trial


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
    requests: Iterable[tuple[int, str]], candidates: Sequence[tuple[Rate, ...]]
) -> list[Trial]:
    """Takes the second and the client of each request.

    No client affects another, so each is replayed in one go, which is quicker than going by time.
    """
    trials = [Trial(None, format_rates(rates)) for rates in candidates]
    windows = [[Window("", rate.quota, rate.period) for rate in rates] for rates in candidates]
    unlimited = {each.period: Window("", MAX_QUOTA, each.period) for each in chain(*windows)}
    peaks: dict[int, dict[str, int]] = {period: {} for period in unlimited}
    for trial, own in zip(trials, windows, strict=True):
        trial.peaks = {window.period: peaks[window.period] for window in own}
    for client, seconds in by_client(requests):
        for trial, own in zip(trials, windows, strict=True):
            trial.seen[client] = len(seconds)
            if len(own) > 1:
                refused = _refused_by_several(own, seconds)
            else:
                refused, peak = _alone(own[0], seconds)
                if not refused:  # so a ring with no quota would count the same
                    peaks[own[0].period].setdefault(client, peak)
            if refused:
                trial.refused[client] = refused
        for period, window in unlimited.items():
            if client not in peaks[period]:
                peaks[period][client] = _alone(window, seconds)[1]
    return trials


def _alone(window: Window, seconds: Iterable[int]) -> tuple[int, int]:
    """How many requests are refused, and the highest count that is reached."""
    refused = peak = full_until = ends = 0
    for second in seconds:
        now = second * 1000
        if now >= ends:
            buffer, full_until, ends = bytearray(ring.EMPTY), 0, _ends(window, now)
        if now < full_until:
            refused += 1
            continue
        used, wait, _, booked = ring.hit_alone(buffer, now, window, 1, False)
        if not booked:
            refused, full_until = refused + 1, now + wait
        elif used > peak:
            peak = used
    return refused, peak


def _refused_by_several(windows: Sequence[Window], seconds: Iterable[int]) -> int:
    rings = dict.fromkeys(windows, (bytearray(), 0))

    def hit(charge: Charge, now: int, peek: bool) -> Verdict:
        window = charge[0]
        if now >= rings[window][1]:
            rings[window] = bytearray(ring.EMPTY), _ends(window, now)
        return ring.hit_alone(rings[window][0], now, window, 1, peek)

    charges = [(window, "", 1) for window in windows]
    return sum(not hit_together(hit, charges, second * 1000, False)[0][3] for second in seconds)


def _ends(window: Window, now: int) -> int:
    """When a calendar rate starts again. A sliding one never does."""
    unit = CALENDAR.get(window.period)
    return turn_at(unit, now).ends if unit else 1 << 62
