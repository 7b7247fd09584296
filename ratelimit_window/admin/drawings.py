"""What the live page's inline SVG needs. Colours are in the style sheet."""

import math
from datetime import UTC, datetime
from itertools import count
from typing import Any

from django.utils import timezone

from ..core.ring import SLOTS
from ..engine.metrics import MINUTES
from ..operations.activity import Activity

_HEIGHT, _STEP, _BAR = 48, 4, 3  # of a chart 240 wide
_INNER, _OUTER = 11, 22  # radii of a ring 48 across


def chart(activity: Activity, gaps: set[int]) -> dict[str, Any]:
    """A stacked bar for each minute, as one path for each outcome, and both axes."""
    top = _round_up(max(map(sum, zip(*activity.minutes.values(), strict=True))))
    floors, bars = [float(_HEIGHT)] * MINUTES, {}
    for outcome, counts in activity.minutes.items():
        path = []
        for at, number in enumerate(counts):
            if number:
                height = max(number / top * _HEIGHT, 1)
                floors[at] -= height
                path.append(f"M{at * _STEP} {floors[at]:.1f}h{_BAR}v{height:.1f}h-{_BAR}z")
        bars[outcome] = "".join(path), " ".join(map(str, counts))
    minutes = range(activity.minute - MINUTES + 1, activity.minute + 1)
    zone = timezone.get_current_timezone()
    times = [datetime.fromtimestamp(each * 60, UTC).astimezone(zone) for each in minutes]
    missing = [at for at, minute in enumerate(minutes) if minute in gaps]
    return {
        "bars": bars,
        "top": top,
        "times": " ".join(f"{each:%H:%M}" for each in times),
        # The end of the axis is left free for the word "now".
        "ticks": [
            (f"{(at + 0.4) / MINUTES:.1%}", f"{time:%H:%M}")
            for at, time in enumerate(times[:-13])
            if time.minute % 15 == 0
        ],
        "gaps": " ".join(map(str, missing)),
        "shade": "".join(f"M{at * _STEP} 0h{_STEP}v{_HEIGHT}h-{_STEP}z" for at in missing),
    }


def ring(slots: list[tuple[int, int]], period: int) -> str:
    """A spoke for each slot, as long as its count. Slots age clockwise from the top."""
    fullest = max((hits for _, hits in slots), default=1)
    spokes = []
    for leaves, hits in slots:
        age = max(period - leaves, 0) * SLOTS // period
        angle = (age + 0.5) / SLOTS * math.tau
        x, y = math.sin(angle), -math.cos(angle)
        reach = _INNER + (_OUTER - _INNER) * (0.35 + 0.65 * hits / fullest)
        spokes.append(f"M{x * _INNER:.1f} {y * _INNER:.1f}L{x * reach:.1f} {y * reach:.1f}")
    return "".join(spokes)


def _round_up(number: int) -> int:
    """The top of the scale."""
    steps = (step * 10**power // 10 for power in count() for step in (10, 15, 20, 30, 40, 60, 80))
    return int(next(each for each in steps if each >= number))
