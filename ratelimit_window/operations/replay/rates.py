"""Trying candidate rates, each on its own."""

from collections import Counter
from collections.abc import Iterable, Sequence

from django.utils.translation import gettext

from ...core.rates import Rate, format_rates, parse_rates
from ...core.windows import Window, all_at_once
from ...validation import invalid
from .counters import Counters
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
    """Takes the second and the client of each request."""
    counters, contenders = Counters(), []
    seen: Counter[str] = Counter()
    for rates in candidates:
        trial = Trial(None, format_rates(rates))
        meters = [counters[Window("", rate.quota, rate.period)] for rate in rates]
        trial.seen, trial.peaks = seen, {each.window.period: each.peaks for each in meters}
        contenders.append((trial, meters))
    for now, client in counters.in_order(requests):
        seen[client] = seen.get(client, 0) + 1
        for trial, meters in contenders:
            if len(meters) == 1:
                verdict = meters[0].hit(client, now, 1)
            else:
                charges = [(meter.window, client, 1) for meter in meters]
                verdicts = all_at_once(counters.hit, charges, now, False)
                for meter, verdict in zip(meters, verdicts, strict=True):
                    meter.note(client, now, 1, verdict)
            if not verdict[3]:
                trial.refused[client] += 1
    return [trial for trial, _ in contenders]
