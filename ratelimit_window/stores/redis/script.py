"""Running ring.lua wherever its keys lie. A call is repeated only if Redis says it did not run."""

from collections.abc import Iterator, Sequence
from hashlib import sha1
from importlib.resources import files
from struct import Struct
from typing import Any, TypeAlias

from ...core import clock
from .nodes import Node, NodeError
from .protocol import ErrorReply, pack
from .servers import Servers

HIT, PEEK, REFUND, DELETE, LIST_SLOTS, COUNT = b"h", b"p", b"r", b"d", b"s", b"c"
BOOK, SAVE, LOAD = b"b", b"w", b"l"

# A key, and five packed numbers that go with it.
Item: TypeAlias = tuple[bytes, bytes]
terms = Struct("<5q").pack

_SOURCE = (files(__package__) / "ring.lua").read_bytes()
_SHA = sha1(_SOURCE, usedforsecurity=False).hexdigest().encode()
_BY_SHA = pack(b"EVALSHA", _SHA).removeprefix(b"*2\r\n")
_BY_SOURCE = pack(b"EVAL", _SOURCE).removeprefix(b"*2\r\n")
_head = Struct("<cq?").pack
_MAX_ATTEMPTS = 6


def command(operation: bytes, items: Sequence[Item], script: bytes = _BY_SHA) -> bytes:
    """What `pack` would give, in half the time."""
    keys, argument = b"", _head(operation, clock.now(), clock.now is not clock.real)
    for key, numbers in items:
        keys += b"$%d\r\n%b\r\n" % (len(key), key)
        argument += numbers
    count = b"%d" % len(items)
    words = len(items) + 4, script, len(count), count, keys, len(argument), argument
    return b"*%d\r\n%b$%d\r\n%b\r\n%b$%d\r\n%b\r\n" % words


def run(
    servers: Servers, operation: bytes, items: Sequence[Item]
) -> Iterator[tuple[list[int], bytes]]:
    """(positions of the items, reply) for each call. The calls to one node travel together."""
    for node, shares in servers.split([key for key, _ in items]).items():
        if node.failure:
            raise NodeError(node, node.failure)
        commands = [command(operation, [items[p] for p in share]) for share in shares]
        answered = zip(shares, node.call(b"".join(commands), len(commands)), strict=True)
        # Those that ran come first, so that the caller knows of them if another fails.
        for share, reply in sorted(answered, key=lambda pair: isinstance(pair[1], ErrorReply)):
            yield from run_on(servers, node, operation, items, share, reply)


def run_on(
    servers: Servers,
    node: Node,
    operation: bytes,
    items: Sequence[Item],
    share: list[int],
    reply: Any = None,
) -> Iterator[tuple[list[int], bytes]]:
    """One call, followed through redirections. `reply` is the node's first, if it was asked."""
    script, asking = _BY_SHA, b""
    for _ in range(_MAX_ATTEMPTS):
        if reply is None:
            call = command(operation, [items[position] for position in share], script)
            reply = node.call(asking + call, 2 if asking else 1)[-1]
        if isinstance(reply, bytes):
            yield share, reply
            return
        if not isinstance(reply, ErrorReply) or not reply.repeatable:
            raise NodeError(node, reply)
        if reply.code == "NOSCRIPT":
            script = _BY_SOURCE
        elif reply.code in ("MOVED", "ASK"):
            node = servers.redirect(node, items[share[0]][0], reply)
            asking = pack(b"ASKING") if reply.code == "ASK" else b""
        elif len(share) > 1:
            # The keys lie apart, for good or while their slot moves. One alone is always served.
            if reply.code == "CROSSSLOT":
                servers.keep_slots_apart()
            for position in share:
                yield from run_on(servers, node, operation, items, [position])
            return
        last, reply = reply, None
    raise NodeError(node, last)
