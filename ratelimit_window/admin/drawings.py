"""Path data for the live page's inline SVG. Colours are in the style sheet."""

import math

from ..core.ring import SLOTS
from ..operations.activity import MINUTES, Activity

_HEIGHT, _STEP, _BAR = 48, 4, 3  # of a chart 240 wide
_INNER, _OUTER = 11, 22  # radii of a ring 48 across


def chart(activity: Activity) -> dict[str, str]:
    """A stacked bar for each minute: one path for each outcome."""
    tallest = max(map(sum, zip(*activity.minutes.values(), strict=True))) or 1
    floors, paths = [float(_HEIGHT)] * MINUTES, {}
    for outcome, counts in activity.minutes.items():
        bars = []
        for minute, count in enumerate(counts):
            if count:
                height = max(count / tallest * (_HEIGHT - 2), 1)
                floors[minute] -= height
                bars.append(f"M{minute * _STEP} {floors[minute]:.1f}h{_BAR}v{height:.1f}h-{_BAR}z")
        paths[outcome] = "".join(bars)
    return paths


def ring(slots: list[tuple[int, int]], period: int) -> str:
    """A spoke for each slot, as long as its count. Slots age clockwise from the top."""
    fullest = max((count for _, count in slots), default=1)
    spokes = []
    for leaves, count in slots:
        age = max(period - leaves, 0) * SLOTS // period
        angle = (age + 0.5) / SLOTS * math.tau
        x, y = math.sin(angle), -math.cos(angle)
        reach = _INNER + (_OUTER - _INNER) * (0.35 + 0.65 * count / fullest)
        spokes.append(f"M{x * _INNER:.1f} {y * _INNER:.1f}L{x * reach:.1f} {y * reach:.1f}")
    return "".join(spokes)
