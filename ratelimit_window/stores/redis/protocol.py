"""The Redis protocol, version 2.

An alias may use redis-py or valkey-py, each with or without a parser in C. Reading the few
replies here treats them all alike, and needs only one system call for a reply.
"""

from typing import Any

# With these, the server says that it did not run the command.
_REPEATABLE = ("NOSCRIPT", "MOVED", "ASK", "TRYAGAIN", "CROSSSLOT")


class Incomplete(Exception):
    """The rest of the reply has yet to arrive."""


class ErrorReply(str):
    @property
    def code(self) -> str:
        return self.removeprefix("ERR ").partition(" ")[0]

    @property
    def repeatable(self) -> bool:
        return self.code in _REPEATABLE


def pack(*words: bytes) -> bytes:
    """A command as it goes on the wire."""
    return b"*%d\r\n" % len(words) + b"".join([b"$%d\r\n%b\r\n" % (len(w), w) for w in words])


def parse(data: bytes, at: int) -> tuple[Any, int]:
    """The reply that starts at `at`, and where it ends. Raises ValueError if it is none."""
    end = data.find(b"\r\n", at)
    if end < 0:
        raise Incomplete
    kind, line, at = data[at : at + 1], data[at + 1 : end], end + 2
    if kind == b"$":
        end = at + int(line)
        if end < at:
            return None, at
        if len(data) < end + 2:
            raise Incomplete
        return data[at:end], end + 2
    if kind == b"*":
        items = []
        for _ in range(int(line)):
            item, at = parse(data, at)
            items.append(item)
        return items, at
    if kind == b"-":
        return ErrorReply(line.decode(errors="replace")), at
    if kind == b"+":
        return line, at
    if kind == b":":
        return int(line), at
    raise ValueError("the answer is not in the Redis protocol")
