"""The heaviest sources of all traffic, over all workers."""

from datetime import UTC, datetime
from typing import NamedTuple

from django.utils.translation import gettext

from .. import conf
from ..core import clock
from ..core.summary import DIMENSIONS
from ..engine import process, traffic
from ..engine.metrics import MINUTE
from ..engine.sampling import NO_VIEW
from ..stores.base import StoreError

__all__ = ["DIMENSIONS", "NO_VIEW", "Source", "Traffic", "read", "start"]


class Source(NamedTuple):
    name: str
    requests: int
    seconds: float


class Traffic(NamedTuple):
    requests: int  # of all sources, listed or not
    seconds: float
    estimated: bool
    problem: str  # why there are no figures
    sources: list[Source]  # the most requests first


def read(by: str, minutes: int) -> Traffic:
    """`by` is one of DIMENSIONS. The figures are those since `start(minutes)`, for up to 60."""
    if not conf.get().traffic:
        return _missing(gettext('The summary is turned off by RATELIMIT_WINDOW["TRAFFIC"].'))
    if conf.middleware_position() is None:
        return _missing(gettext("To see the traffic, add %s to MIDDLEWARE.") % conf.MIDDLEWARE)
    try:
        summary = traffic.load(process.this().store(at_once=True), minutes)
    except StoreError as error:
        return _missing(gettext("The traffic cannot be read from the store. %s") % error)
    sources = [
        Source(name, requests, microseconds / 1e6)
        for name, (requests, microseconds, _) in summary.sources[by].items()
    ]
    sources.sort(key=lambda source: (-source.requests, -source.seconds, source.name))
    seconds = summary.microseconds / 1e6
    return Traffic(summary.requests, seconds, by in summary.estimated, "", sources)


def start(minutes: int) -> datetime:
    """Figures are kept by the minute, so they begin up to a minute earlier than was asked."""
    return datetime.fromtimestamp((clock.now() // MINUTE - minutes) * 60, UTC)


def _missing(problem: str) -> Traffic:
    return Traffic(0, 0.0, False, problem, [])
