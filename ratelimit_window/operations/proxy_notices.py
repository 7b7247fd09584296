"""Where the last hour's traffic, over all workers, contradicts TRUSTED_PROXIES."""

from ..request import mismatches
from . import activity


def messages() -> list[str]:
    """Each says what was seen and what to set. Raises StoreError."""
    [seen] = activity.observed([mismatches.subject()], mismatches.FACTS).values()
    return list(mismatches.explain(seen).values())
