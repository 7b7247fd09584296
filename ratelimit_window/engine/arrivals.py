"""Noticing a key whose field or user never arrives, so that its limit counts by address."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

from django.http import HttpRequest
from django.utils.translation import gettext, override

from ..core.windows import Charge
from ..limits.definition import Definition
from ..limits.keys import Part
from ..request import clients, observations

logger = logging.getLogger("ratelimit_window")

ENOUGH = 20  # requests without the value, and none with it, before anything is said

_VALUES = clients.SECRET, clients.REVEALED, clients.USER
_ARRIVED = -1


class Tally:
    """One part of one limit's key, in this process."""

    def __init__(self, name: str, text: str) -> None:
        self.present, self.absent = ((name, fact) for fact in facts(text))
        self.misses = 0


tally_of = lru_cache(maxsize=4096)(Tally)


def facts(text: str) -> tuple[str, str]:
    """They name the key part, so that a corrected key starts with no evidence against it."""
    tag = f"{crc32(text.encode()):x}"
    return f"with{tag}", f"without{tag}"


def note(request: HttpRequest, limit: Definition, charges: Sequence[Charge]) -> None:
    for window, client, _ in charges:
        if window.name == limit.name:
            values = client.split(clients.SEPARATOR)
            break
    else:
        return
    if values[-1] in clients.APART:
        return
    for position, part in limit.expected:
        if position >= len(values):  # the end of a long client is cut off
            break
        tally = tally_of(limit.name, part.text)
        if values[position].startswith(_VALUES) or clients.INSTANCE.match(values[position]):
            tally.misses = _ARRIVED
            observations.pending[tally.present] += 1
        # Once it has arrived the key is right, however many requests come without it.
        elif tally.misses != _ARRIVED and _is_missing(request, part, values[position]):
            tally.misses += 1
            observations.pending[tally.absent] += 1
            if tally.misses == ENOUGH:
                with override(None):
                    said = wording(part, ENOUGH)
                logger.warning("Limit %s: %s", limit.name, said, extra={"limit": limit.name})


def wording(part: Part, count: int) -> str:
    if part.kind == "user":
        said = gettext(
            "No one was signed in on any of %(count)d requests, so they were counted by address."
        )
    else:
        said = gettext(
            "%(key)s never arrived in %(count)d requests, so they were counted by address. "
            "Is the name right?"
        )
    return said % {"key": part.text, "count": count}


def _is_missing(request: HttpRequest, part: Part, value: str) -> bool:
    """Fetching a form sends no fields, and a value that was cut short tells nothing."""
    return "~" not in value and not (part.kind == "post" and request.method in ("GET", "HEAD"))
