"""The one source of time. Call it as `clock.now()`, so that tests can replace it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def real() -> int:
    """Milliseconds since the epoch."""
    return time.time_ns() // 1_000_000


now: Callable[[], int] = real

_alarms: list[int] = []  # when the sleepers on a test's clock are due
_TURN = 0.01  # real seconds in which the others may go to sleep too


def sleep(milliseconds: int) -> None:
    """A test's clock stands still, so a sleep moves it on instead."""
    if now is real:
        time.sleep(milliseconds / 1000)
        return
    with _alarm(milliseconds) as rings:
        time.sleep(_TURN)
        while not rings():
            time.sleep(_TURN)


async def asleep(milliseconds: int) -> None:
    if now is real:
        await asyncio.sleep(milliseconds / 1000)
        return
    with _alarm(milliseconds) as rings:
        await asyncio.sleep(_TURN)
        while not rings():  # the sleepers may be in other threads
            await asyncio.sleep(_TURN)


@contextmanager
def _alarm(milliseconds: int) -> Iterator[Callable[[], bool]]:
    """Of several sleepers, the one that is due first moves the clock."""
    due = now() + milliseconds

    def rings() -> bool:
        global now
        if now is not real and now() < due == min(_alarms):
            now = lambda: due  # noqa: E731
        return now is real or now() >= due

    _alarms.append(due)
    try:
        yield rings
    finally:
        _alarms.remove(due)
