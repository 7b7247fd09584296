"""For a site's own tests: fresh counters, a clock to advance, other rates, limits off."""

import unittest
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

from django.test.runner import DiscoverRunner, ParallelTestSuite, RemoteTestResult, RemoteTestRunner
from django.test.utils import TestContextDecorator

from ..core import clock
from ..core.rates import parse_duration, parse_rates
from ..limits.registry import limits_in_code
from ..rules.ruleset import EVERY_LIMIT
from ..validation import check_name, for_field, reraise
from .process import isolated

__all__ = ["Runner", "advance", "ratelimits", "reset"]


def reset() -> None:
    """Forget every counter, ban and total."""
    isolated.reset()


def advance(duration: str | float | timedelta) -> None:
    """Move the limiter's clock on, by "1h", seconds or a timedelta, and hold it there."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    seconds = parse_duration(duration) if isinstance(duration, str) else duration
    now = clock.now() + round(seconds * 1000)
    clock.now = lambda: now


class ratelimits(TestContextDecorator):  # noqa: N801 - used like override_settings
    """A context manager, or a decorator for a test or a test class.

    Inside, counters start from zero and the clock stands still. `rates` gives named limits
    another rate, or None to turn one off; `off` turns off every limit and rule.
    """

    advance = staticmethod(advance)
    reset = staticmethod(reset)

    def __init__(self, rates: Mapping[str, str | None] | None = None, *, off: bool = False) -> None:
        super().__init__()
        self._initial = dict(rates or {})
        self._off = off
        self._outer: list[Any] = []

    def enable(self) -> Self:
        self._outer.append((clock.now, isolated.loader.forced))
        reset()
        advance(0)
        try:
            for name, rate in self._initial.items():
                self.set(name, rate)
        except ValueError:
            self.disable()
            raise
        if self._off:
            self.off()
        return self

    def disable(self) -> None:
        clock.now, isolated.loader.forced = self._outer.pop()
        reset()

    def __enter__(self) -> Self:  # type: ignore[override]
        return self.enable()

    def set(self, name: str, rate: str | None) -> None:
        """Give a limit another rate from now on. Its count is kept."""
        with reraise(ValueError), for_field("name"):
            check_name(name, [*limits_in_code(), *isolated.get().loader.ruleset.rules])
        with reraise(ValueError), for_field("rate"):
            rates = parse_rates(rate) if rate else ()
        isolated.force({**isolated.loader.forced, name: rates})

    def off(self) -> None:
        isolated.force({**isolated.loader.forced, EVERY_LIMIT: ()})


def start_test() -> None:
    """What the runner and the pytest plugin do before each test."""
    clock.now, isolated.loader.forced = clock.real, {}
    reset()


class _Fresh(unittest.TestResult):
    def startTest(self, test: unittest.TestCase) -> None:  # noqa: N802
        start_test()
        super().startTest(test)


class _RemoteResult(RemoteTestResult, _Fresh):
    pass


class _RemoteRunner(RemoteTestRunner):
    resultclass = _RemoteResult


class _ParallelSuite(ParallelTestSuite):
    runner_class = _RemoteRunner


class Runner(DiscoverRunner):
    """TEST_RUNNER = "ratelimit_window.testing.Runner": no test sees another's counters."""

    parallel_test_suite = _ParallelSuite

    def get_resultclass(self) -> Any:
        return type("Result", (super().get_resultclass() or unittest.TextTestResult, _Fresh), {})
