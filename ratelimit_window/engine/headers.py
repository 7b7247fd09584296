"""Quota headers. The default pair follows draft-ietf-httpapi-ratelimit-headers-10."""

from collections.abc import Sequence
from typing import Any

from django.http.response import ResponseHeaders

from ..core import clock
from ..core.windows import UNAVAILABLE, Result, Window
from .decision import deciding, remaining, whole_seconds

_MAX_POLICIES = 500  # characters


def add(request: Any, response: Any, results: Sequence[Result], style: str | None) -> None:
    """Name the policies, and report on the one with the largest share used."""
    if len(results) == 1:
        write(request, response, results[0], style)
    elif result := deciding(results, for_headers=True):
        write(request, response, result, style, _policies(results, result[0][0]))


def write(request: Any, response: Any, result: Result, style: str | None, policy: str = "") -> None:
    (window, _, _), (used, wait, reset, _) = result
    left = window.quota - used
    if wait or left < 0:
        if window.forbids or wait == UNAVAILABLE:
            return
        left, reset = remaining(*result), wait if wait > 0 else reset
    if not (style and window.advertised):
        return
    try:
        # Names are validated ASCII, so Django's checks would only double the cost of this.
        fields = response.headers._store
    except AttributeError:  # the view raised, or returned data for its framework to render
        return
    if style == "ratelimit":
        fields["ratelimit-policy"] = "RateLimit-Policy", policy or window.policy
        fields["ratelimit"] = "RateLimit", f'"{window.label}";r={left};t={(reset + 999) // 1000}'
    else:
        fields["x-ratelimit-limit"] = "X-RateLimit-Limit", str(window.quota)
        fields["x-ratelimit-remaining"] = "X-RateLimit-Remaining", str(left)
        at = whole_seconds(clock.now()) + whole_seconds(reset)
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
