"""Quota headers. The default pair follows draft-ietf-httpapi-ratelimit-headers-10."""

from typing import Any

from .core import clock
from .core.decision import Decision, remaining, urgency, whole_seconds
from .core.windows import NEVER


def add(response: Any, decision: Decision, style: str) -> None:
    """Name every policy, and report on the one nearest exhaustion."""
    if len(decision.charges) == 1:
        charge, verdict = decision.charges[0], decision.verdicts[0]
        if not charge[0].advertised:
            return
        policy = charge[0].policy
    else:
        entries = [entry for entry in decision.entries() if entry[0][0].advertised]
        if not entries:
            return
        charge, verdict = max(entries, key=urgency)
        policy = ", ".join({w.label: w.policy for (w, _, _), _ in entries}.values())
    window = charge[0]
    used, wait, reset, _ = verdict
    if wait < NEVER:  # blocked, or the store is down: there is no quota to speak of
        return
    left = remaining(charge, verdict) if wait else window.quota - used
    seconds = whole_seconds(wait if wait > 0 else reset)
    try:
        # Names are validated ASCII, so Django's checks would only double the cost of this.
        fields = response.headers._store
    except AttributeError:  # the view returned data for its framework to render
        return
    if style == "ratelimit":
        fields["ratelimit-policy"] = "RateLimit-Policy", policy
        fields["ratelimit"] = "RateLimit", f'"{window.label}";r={left};t={seconds}'
    else:
        fields["x-ratelimit-limit"] = "X-RateLimit-Limit", str(window.quota)
        fields["x-ratelimit-remaining"] = "X-RateLimit-Remaining", str(left)
        at = whole_seconds(clock.now()) + seconds
        fields["x-ratelimit-reset"] = "X-RateLimit-Reset", str(at)
