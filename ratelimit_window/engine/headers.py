"""Quota headers. The default pair follows draft-ietf-httpapi-ratelimit-headers-10."""

from collections.abc import Sequence
from typing import Any

from django.http.response import ResponseHeaders

from ..core import clock
from ..core.windows import UNAVAILABLE, Result, Window
from .decision import deciding, remaining, whole_seconds

_MAX_POLICIES = 500  # characters


def add(request: Any, response: Any, results: Sequence[Result], style: str) -> None:
    """Name the policies, and report on the one with the largest share used."""
    result = results[0] if len(results) == 1 else deciding(results, for_headers=True)
    if result is None:
        return
    (window, _, _), (used, wait, reset, _) = result
    if not window.advertised or window.forbids or wait == UNAVAILABLE:
        return
    if wait:
        left, seconds = remaining(*result), ((wait if wait > 0 else reset) + 999) // 1000
    else:
        left, seconds = window.quota - used if used < window.quota else 0, (reset + 999) // 1000
    try:
        # Names are validated ASCII, so Django's checks would only double the cost of this.
        fields = response.headers._store
    except AttributeError:  # the view raised, or returned data for its framework to render
        return
    if style == "ratelimit":
        policy = window.policy if len(results) == 1 else _policies(results, window)
        fields["ratelimit-policy"] = "RateLimit-Policy", policy
        fields["ratelimit"] = "RateLimit", f'"{window.label}";r={left};t={seconds}'
    else:
        fields["x-ratelimit-limit"] = "X-RateLimit-Limit", str(window.quota)
        fields["x-ratelimit-remaining"] = "X-RateLimit-Remaining", str(left)
        at = whole_seconds(clock.now()) + seconds
        fields["x-ratelimit-reset"] = "X-RateLimit-Reset", str(at)
    if getattr(request, "_cache_update_cache", False):  # Django's page cache may store it
        response.headers = _UncachedQuota(response.headers)


def _policies(results: Sequence[Result], reported: Window) -> str:
    """All of them while they fit, else the fullest. A proxy answers 502 to 4 KB of headers."""
    policies = {w.label: w.policy for (w, _, _), _ in results if w.advertised}
    text = ", ".join(policies.values())
    if len(text) <= _MAX_POLICIES:
        return text
    fullest = sorted(results, key=lambda each: -each[1][0] / (each[0][0].quota or 1))
    labels = [reported.label, *(w.label for (w, _, _), _ in fullest if w.advertised)]
    text = ", ".join(policies[label] for label in dict.fromkeys(labels))
    return text[: text.rindex(", ", 0, _MAX_POLICIES + 2)]


class _UncachedQuota(ResponseHeaders):
    """Leaves one visitor's quota out of the copy that a cache keeps for all."""

    def __reduce__(self) -> tuple[Any, ...]:
        ours = "ratelimit", "x-ratelimit-"
        return ResponseHeaders, ({k: v for k, v in self.items() if not k.lower().startswith(ours)},)
