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
