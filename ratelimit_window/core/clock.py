"""The one source of time. Call it as `clock.now()`, so that tests can replace it."""

import time
from collections.abc import Callable


def real() -> int:
    """Milliseconds since the epoch."""
    return int(time.time() * 1000)


now: Callable[[], int] = real
