"""One open socket. The alias's driver connects and signs in, and is not used after that."""

import select
import socket
import ssl
import struct
import sys
from typing import Any

from .protocol import Incomplete, parse

_CHUNK = 16_384


class Connection:
    """For any socket: with TLS, under gevent, or on Windows."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self.socket: socket.socket = driver._sock

    def stale(self) -> bool:
        """Anything to read on an idle connection means that the server has closed it."""
        try:
            return self._arrived() is not None
        except OSError:
            return True

    def read(self, count: int) -> list[Any]:
        """That many replies. Raises OSError or ValueError."""
        data, at = b"", 0
        replies: list[Any] = []
        while True:
            try:
                more = self.socket.recv(_CHUNK)
            except (TimeoutError, BlockingIOError):
                # Under gevent, the time may have gone to other requests. So look once more.
                if not (more := self._arrived() or b""):
                    raise TimeoutError("Timeout reading from socket") from None
            if not more:
                raise ConnectionAbortedError("Connection closed by server")
            if count == 1 and not data:  # the usual case: one string, which has come whole
                head, _, rest = more.partition(b"\r\n")
                if len(rest) >= 2 and head == b"$%d" % (len(rest) - 2):
                    return [rest[:-2]]
            data, at = data[at:] + more, 0
            try:
                while count:
                    reply, at = parse(data, at)
                    replies.append(reply)
                    count -= 1
            except Incomplete:
                continue
            return replies

    def close(self) -> None:
        self._driver.disconnect()  # in a forked child, it leaves the parent's socket open

    def _arrived(self) -> bytes | None:
        timeout = self.socket.gettimeout()
        self.socket.settimeout(0)
        try:
            return self.socket.recv(_CHUNK)
        except (BlockingIOError, ssl.SSLWantReadError):
            return None
        finally:
            self.socket.settimeout(timeout)


class PlainConnection(Connection):
    """The kernel keeps the timeout. Python would poll before every send and every receive."""

    def __init__(self, driver: Any, timeout: float) -> None:
        super().__init__(driver)
        interval = struct.pack("ll", *divmod(max(int(timeout * 1e6), 1), 1_000_000))
        for option in socket.SO_RCVTIMEO, socket.SO_SNDTIMEO:
            self.socket.setsockopt(socket.SOL_SOCKET, option, interval)
        self.socket.settimeout(None)
        self._events = select.poll()
        self._events.register(self.socket, select.POLLIN)

    def stale(self) -> bool:
        return bool(self._events.poll(0))


def take_over(driver: Any, timeout: float) -> Connection:
    # The layout of the kernel's timeout is certain only on 64-bit Linux.
    known = sys.platform == "linux" and sys.maxsize > 2**32
    plain = known and type(driver._sock).__module__ == "socket"
    return PlainConnection(driver, timeout) if plain else Connection(driver)
