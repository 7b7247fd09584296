"""Connections to one Redis server.

They are ours, not the cache's: these need short timeouts and must never retry, because a
command that timed out may have run. Sync and async callers share them. An async caller
lets its event loop wait for the socket, so no connection belongs to a loop.
"""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from redis import Connection, ConnectionPool, RedisError, ResponseError, SSLConnection
from redis.exceptions import AskError, MovedError
from redis.sentinel import SentinelManagedConnection

from ...core.tasks import uninterrupted
from ..base import StoreError

_MAX_IDLE = 64
_REDIRECTS: dict[str, Any] = {"ASK": AskError, "MOVED": MovedError}
_INHERITED = ("host", "port", "path", "db", "username", "password", "credential_provider")


def pack(*words: bytes) -> bytes:
    """A command as it goes on the wire."""
    command = b"*%d\r\n" % len(words)
    for word in words:
        command += b"$%d\r\n%b\r\n" % (len(word), word)
    return command


class Node:
    def __init__(
        self,
        pool: ConnectionPool,
        timeout: float,
        locate: Callable[[], tuple[str, int]] | None = None,
        address: tuple[str, int] | None = None,
    ) -> None:
        """Takes address, credentials and TLS from the pool; `locate` finds a moving address."""
        kind = pool.connection_class
        if issubclass(kind, SentinelManagedConnection):
            kind = SSLConnection if issubclass(kind, SSLConnection) else Connection
        self._kind: Any = kind
        self._kwargs: dict[str, Any] = {
            name: value
            for name, value in pool.connection_kwargs.items()
            if name in _INHERITED or name.startswith("ssl_")
        }
        self._kwargs |= {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        if address:
            self._kwargs["host"], self._kwargs["port"] = address
        self._timeout = timeout
        self._locate = locate
        self._idle: list[Any] = []
        self.failure = ""  # while set, calls fail at once; only a probe clears it

    @property
    def host(self) -> str:
        return str(self._kwargs.get("host", "localhost"))

    def __str__(self) -> str:
        place = self._kwargs.get("path") or f"{self.host}:{self._kwargs.get('port', 6379)}"
        return f"{place}/{self._kwargs.get('db', 0)}"

    def call(self, command: bytes, replies: int = 1, probing: bool = False) -> Any:
        """The last reply. Raises ResponseError if the server said no, else StoreError."""
        if self.failure and not probing:
            raise StoreError(self.failure)
        connection = self._take() or self._connect()
        try:
            connection.send_packed_command((command,), False)
        except RedisError as error:
            raise self.fail(error) from error
        return self._read(connection, replies)

    async def acall(self, command: bytes) -> Any:
        """Like `call`, but None, with nothing sent, if it would have to connect first."""
        # The event loop of Windows cannot watch a socket.
        if self.failure or sys.platform == "win32" or not (connection := self._take()):
            return None
        loop = asyncio.get_running_loop()
        answered: asyncio.Future[bool] = loop.create_future()

        def settle(result: bool) -> None:
            if not answered.done():
                answered.set_result(result)

        descriptor = connection._sock.fileno()
        try:
            connection.send_packed_command((command,), False)
        except RedisError as error:
            raise self.fail(error) from error
        timer = loop.call_later(self._timeout, settle, False)
        loop.add_reader(descriptor, settle, True)
        ready = False
        try:
            ready = await uninterrupted(answered)
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)
            if not ready:  # timed out: the reply must reach no one else
                connection.disconnect()
        if not ready:
            raise self.fail("Timeout reading from socket")
        return self._read(connection, 1)

    def fail(self, reason: object) -> StoreError:
        self.failure = f"Redis at {self}: {reason}"
        self.close()  # its other connections are suspect too, or lead to a demoted server
        return StoreError(self.failure)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        while idle:
            idle.pop().disconnect()

    def _take(self) -> Any:
        while self._idle:
            try:
                connection = self._idle.pop()
            except IndexError:  # another thread was quicker
                break
            # Anything to read on an idle connection means that the server has closed it.
            try:
                if not connection.can_read(0):
                    return connection
            except RedisError:
                pass
            connection.disconnect()
        return None

    def _connect(self) -> Any:
        try:
            if self._locate:
                self._kwargs["host"], self._kwargs["port"] = self._locate()
            connection = self._kind(**self._kwargs, protocol=2)
            connection.connect()
        except (RedisError, OSError, StoreError) as error:
            raise self.fail(error) from error
        return connection

    def _read(self, connection: Any, replies: int) -> Any:
        try:
            reply = connection.read_response()
            if replies > 1:
                return self._read(connection, replies - 1)
        except ResponseError as error:
            connection.disconnect()
            kind, _, place = str(error).partition(" ")
            if kind in _REDIRECTS:  # redis-py 5 tells them apart only in its cluster client
                raise _REDIRECTS[kind](place) from None
            raise
        except RedisError as error:
            connection.disconnect()
            raise self.fail(error) from error
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.disconnect()
        return reply
