"""An alias's servers, and the open connections to each."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from ..base import StoreError
from .backends import Alias
from .connections import Connection

_MAX_IDLE = 32
_TRUSTED_IDLE = 1.0  # seconds; after that the server may have hung up, which is no outage

# Dropping one of pylibmc's in a forked child would hang up on the parent too.
_inherited: list[object] = []


class Pool:
    """The connections to one server. A thread borrows one at a time."""

    def __init__(self, alias: Alias, connect: Callable[[], Connection]) -> None:
        self._alias = alias
        self._connect = connect
        self._process = os.getpid()
        self._idle: list[tuple[Connection, float]] = []

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Connection]:
        connection = None
        try:
            connection = self._take() or self._connect()
            yield connection
        except Exception as error:  # each cache's driver has errors of its own
            _close(connection)
            self.close()
            raise failure(self._alias, error) from error
        if len(self._idle) < _MAX_IDLE:
            self._idle.append((connection, time.monotonic()))
        else:
            _close(connection)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        if os.getpid() != self._process:
            _inherited.extend(idle)
        for connection, _ in idle:
            _close(connection)

    def _take(self) -> Connection | None:
        try:
            connection, since = self._idle.pop()
        except IndexError:
            return None
        if time.monotonic() - since <= _TRUSTED_IDLE:
            return connection
        _close(connection)
        return None


class Servers:
    def __init__(self, alias: Alias) -> None:
        self._alias = alias
        self._known: list[tuple[str, Pool]] = []

    def pools(self) -> list[Pool]:
        """In the same order on every host."""
        return [pool for _, pool in self._known or self._discover()]

    def refresh(self) -> None:
        """Follow a cluster whose nodes change. If its endpoint is down, the known nodes serve."""
        if self._known:
            with contextlib.suppress(StoreError):
                self._discover()

    def close(self) -> None:
        for _, pool in self._known:
            pool.close()

    def _discover(self) -> list[tuple[str, Pool]]:
        try:
            servers = self._alias.servers()
        except Exception as error:  # whatever the back end makes of its settings
            raise failure(self._alias, error) from error
        if [name for name, _ in servers] != [name for name, _ in self._known]:
            self.close()
            self._known = [(name, Pool(self._alias, connect)) for name, connect in servers]
        return self._known


def failure(alias: Alias, error: Exception) -> StoreError:
    reason = str(error) if isinstance(error, StoreError) else repr(error)
    return StoreError(f"Cache {alias.name!r}: {reason}")


def _close(connection: Connection | None) -> None:
    if connection:
        with contextlib.suppress(Exception):  # a back end that could not start cannot close either
            connection.close()
