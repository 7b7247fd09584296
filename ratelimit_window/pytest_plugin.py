"""Loaded by pytest in every project. It acts only where the app is installed."""

from collections.abc import Iterator
from typing import Any

import pytest
from django.apps import apps


@pytest.fixture(autouse=True)
def _fresh_ratelimit_counters() -> None:
    if apps.ready and apps.is_installed("ratelimit_window"):
        from .testing import start_test

        start_test()


@pytest.fixture
def ratelimits(_fresh_ratelimit_counters: None) -> Iterator[Any]:
    """Fresh counters and a still clock, with advance(), set(), off() and reset()."""
    from . import testing

    with testing.ratelimits() as control:
        yield control
