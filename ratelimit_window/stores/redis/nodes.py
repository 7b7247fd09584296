"""A pool of connections to one Redis server.

They are ours, not the cache's: these need short timeouts and must never retry, because a
command that timed out may have run. Sync and async callers share them. An async caller
lets its event loop wait for the socket, so no connection belongs to a loop.
"""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from ...core.tasks import uninterrupted
from ..base import StoreError
from .alias import Endpoint
from .connections import Connection, take_over
from .protocol import ErrorReply

_MAX_IDLE = 64


class NodeError(StoreError):
    def __init__(self, node: "Node", reason: object) -> None:
        super().__init__(f"Redis at {node}: {reason}")
        self.node, self.reason = node, str(reason) or "no answer"


class HungUp(NodeError):
    """The server closed the connection in place of an answer."""


class Node:
    def __init__(
        self,
        endpoint: Endpoint,
        timeout: float,
        locate: Callable[[], tuple[str, int]] | None = None,
    ) -> None:
        """`locate` finds an address that moves."""
        self.endpoint = endpoint
        self._timeout = timeout
        self._locate = locate
        self._idle: list[Connection] = []
        self.failure = ""  # set when a request finds it down; only a probe clears it

    def __str__(self) -> str:
        return str(self.endpoint)

    def call(self, commands: bytes, count: int = 1) -> list[Any]:
        """A reply to each command, which may be an ErrorReply. Raises NodeError without one."""
        connection = self._take() or self._connect()
        try:
            connection.socket.sendall(commands)
        except OSError as error:
            raise self._lost(connection, error) from error
        return self._read(connection, count)

    async def acall(self, command: bytes) -> Any:
        """The reply to one command; or None, with nothing sent, if it would have to connect."""
        # The event loop of Windows cannot watch a socket.
        if sys.platform == "win32" or not (connection := self._take()):
            return None
        loop = asyncio.get_running_loop()
        answered: asyncio.Future[bool] = loop.create_future()

        def settle(result: bool) -> None:
            if not answered.done():
                answered.set_result(result)

        descriptor = connection.socket.fileno()
        try:
            connection.socket.sendall(command)
        except OSError as error:
            raise self._lost(connection, error) from error
        timer = loop.call_later(self._timeout, settle, False)
        loop.add_reader(descriptor, settle, True)
        ready = False
        try:
            ready = await uninterrupted(answered)
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)
            if not ready:  # timed out: the reply must reach no one else
                connection.close()
        if not ready:
            raise NodeError(self, "Timeout reading from socket")
        return self._read(connection, 1)[0]

    def fail(self, error: NodeError) -> None:
        self.failure = error.reason
        self.close()  # its other connections are suspect too, or lead to a demoted server

    def close(self) -> None:
        idle, self._idle = self._idle, []
        while idle:
            idle.pop().close()

    def _take(self) -> Connection | None:
        while self._idle:
            try:
                connection = self._idle.pop()
            except IndexError:  # another thread was quicker
                break
            if not connection.stale():
                return connection
            connection.close()
        return None

    def _connect(self) -> Connection:
        try:
            if self._locate:
                self.endpoint = self.endpoint.at(*self._locate())
            driver = self.endpoint.unconnected(self._timeout)
            driver.connect()
            return take_over(driver, self._timeout)
        except Exception as error:  # each driver and credential provider has errors of its own
            raise NodeError(self, error) from error

    def _read(self, connection: Connection, count: int) -> list[Any]:
        try:
            replies = connection.read(count)
        except (OSError, ValueError) as error:
            raise self._lost(connection, error) from error
        last = replies[-1]
        # After an error such as READONLY, a new connection may reach a better server.
        if len(self._idle) >= _MAX_IDLE or (type(last) is ErrorReply and not last.repeatable):
            connection.close()
        else:
            self._idle.append(connection)
        return replies

    def _lost(self, connection: Connection, error: Exception) -> NodeError:
        connection.close()
        return (HungUp if isinstance(error, ConnectionError) else NodeError)(self, error)
