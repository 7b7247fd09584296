"""Waiting for work that a cancellation must not cut short."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def uninterrupted(work: Awaitable[T]) -> T:
    """The result of the work. A cancellation meanwhile takes effect at the caller's next await.

    A client may hang up while the store is answering. Without the answer, its charge could
    not be given back.
    """
    future, cancelled = asyncio.ensure_future(work), False
    while not future.done():
        try:
            await asyncio.shield(future)
        except asyncio.CancelledError:
            cancelled = True
        except Exception:  # raised again below
            break
    if cancelled and (task := asyncio.current_task()):
        task.uncancel()
        task.cancel()
    return future.result()


def is_cancelling() -> bool:
    """If so, a public coroutine must `await asyncio.sleep(0)` before it returns.

    That raises the cancellation which `uninterrupted` has put off. Otherwise Python before 3.13
    raises it at the caller's next await, which may come after its `asyncio.timeout` has ended.
    """
    try:
        task = asyncio.current_task()
    except RuntimeError:  # a dropped coroutine is being closed
        return False
    return task is not None and task.cancelling() > 0
