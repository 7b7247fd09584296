"""Bans on limits that count only some responses.

Such a limit charges a request first and judges it afterwards, so requests that are still
running can fill it. The ban that this starts is lifted by the first refund. Until then the
client must not be told to stay away for so long, so a second counter holds what is running.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ..core.rates import MAX_QUOTA
from ..core.windows import Charge, Result, Window
from ..stores.base import RUNNING


def never(request: object, response: object) -> bool:
    return False


def with_running_counts(charges: Sequence[Charge]) -> list[Charge]:
    banning = (charge for charge in charges if charge[0].ban and charge[0].counts)
    return [*charges, *((_running(w), RUNNING + client, cost) for w, client, cost in banning)]


def without_unconfirmed(results: list[Result]) -> list[Result]:
    """Where a ban rests on requests that are still running, give the window's own wait."""
    busy = [(c[0].prefix, c[1]) for c, v in results if c[0].counts is never and v[0] and not v[3]]
    if not busy:
        return results
    return [
        (charge, (used, min(wait, reset or wait), reset, stamp))
        if (charge[0].prefix, RUNNING + charge[1]) in busy
        else (charge, (used, wait, reset, stamp))
        for charge, (used, wait, reset, stamp) in results
    ]


@lru_cache(maxsize=1024)
def _running(window: Window) -> Window:
    return replace(window, quota=MAX_QUOTA, ban=0, advertised=False, counts=never)
