"""Quota headers. The default pair follows draft-ietf-httpapi-ratelimit-headers-10."""

from typing import Any

from ..core import clock
from ..core.windows import NEVER
from .decision import Decision, remaining, whole_seconds


def add(response: Any, decision: Decision, style: str) -> None:
    """Name every policy, and report on the one nearest exhaustion."""
    entry = decision.deciding(True)
    if entry is None:
        return
    charge, verdict = entry
    window = charge[0]
    used, wait, reset, _ = verdict
    if not wait:
        left, seconds = window.quota - used, (reset + 999) // 1000
    elif wait >= NEVER:
        left, seconds = remaining(charge, verdict), whole_seconds(wait if wait > 0 else reset)
    else:  # blocked, or the store is down: there is no quota to speak of
        return
    try:
        # Names are validated ASCII, so Django's checks would only double the cost of this.
        fields = response.headers._store
    except AttributeError:  # the view returned data for its framework to render
        return
    if style == "ratelimit":
        policy = window.policy
        if len(decision.charges) > 1:
            policies = {w.label: w.policy for w, _, _ in decision.charges if w.advertised}
            policy = ", ".join(policies.values())
        fields["ratelimit-policy"] = "RateLimit-Policy", policy
        fields["ratelimit"] = "RateLimit", f'"{window.label}";r={left};t={seconds}'
    else:
        fields["x-ratelimit-limit"] = "X-RateLimit-Limit", str(window.quota)
        fields["x-ratelimit-remaining"] = "X-RateLimit-Remaining", str(left)
        at = whole_seconds(clock.now()) + seconds
        fields["x-ratelimit-reset"] = "X-RateLimit-Reset", str(at)
