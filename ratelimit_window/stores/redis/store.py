"""The cache store on Redis: one call of ring.lua for all the limits of a request."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from hashlib import sha1
from importlib.resources import files
from struct import Struct
from typing import Any

from django.core.cache import caches
from redis import ResponseError
from redis.exceptions import AskError, MovedError, NoScriptError

from ...core import clock
from ...core.windows import Charge, Refund, Verdict, Window
from ..base import INTERNAL, PROBE, Counter, Status, Store, StoreError, StoreOptions
from .nodes import Node, pack
from .servers import Servers

VERSION = 1

_SCRIPT = (files(__package__) / "ring.lua").read_bytes()
_SHA = sha1(_SCRIPT, usedforsecurity=False).hexdigest().encode()
_TIME, _TERMS = Struct("<q?"), Struct("<5q")
_VERDICT, _SLOT, _READING = Struct("<4q"), Struct("<2q"), Struct("<3q")


class RedisStore(Store):
    def __init__(self, options: StoreOptions) -> None:
        super().__init__(options)
        cache = caches.create_connection(options.cache)
        self._prefix = str(cache.make_key(f"rlw{VERSION}{options.namespace}:"))
        # Matches every line, so that a key that is not ours cannot shift the others' readings.
        shape = rf"^(?:{re.escape(self._prefix)}([^{{\n]*):(\d+):{{(.*)}}|.*)$"
        self._key_parts = re.compile(shape, re.MULTILINE)
        self._servers = Servers(cache, options.timeout)

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        operation = b"peek" if peek else b"hit"
        keys, terms = self._encode(charges)
        if self._servers.only:
            return list(_VERDICT.iter_unpack(self._run(self._servers.only, operation, keys, terms)))
        verdicts: list[Verdict] = [(0, 0, 0, 0)] * len(charges)
        try:
            for positions, reply in self._each_node(operation, keys, terms):
                for position, verdict in zip(positions, _VERDICT.iter_unpack(reply), strict=True):
                    verdicts[position] = verdict
        except StoreError:
            with contextlib.suppress(StoreError):
                self.refund([(c, v[3]) for c, v in zip(charges, verdicts, strict=True) if v[3]])
            raise
        return self.all_or_nothing(charges, verdicts)

    async def ahit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        reply = await self._arun(b"peek" if peek else b"hit", *self._encode(charges))
        if reply is None:
            return await super().ahit(charges, peek)
        return list(_VERDICT.iter_unpack(reply))

    def refund(self, refunds: Sequence[Refund]) -> None:
        list(self._each_node(b"refund", *self._encode_refunds(refunds)))

    async def arefund(self, refunds: Sequence[Refund]) -> None:
        if await self._arun(b"refund", *self._encode_refunds(refunds)) is None:
            await super().arefund(refunds)

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        keys = [self._key(*counter) for counter in counters]
        list(self._each_node(b"reset", keys, [b""] * len(keys)))

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        [(_, reply)] = self._each_node(b"slots", *self._encode([(window, client, 0)]))
        return [(leaves, count) for leaves, count in _SLOT.iter_unpack(reply) if count]

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        start = self._prefix + (f"{name}:" if name else "")
        pattern = (re.sub(r"[*?\[\]\\]", r"\\\g<0>", start) + "*").encode()
        self._servers.discover()
        for node in self._servers.nodes:
            cursor = None
            while cursor != b"0":
                page = cursor or b"0", pattern, b"%d" % len(self._prefix.encode())
                cursor, keys, readings = self._run(node, b"scan", [], [], *page)
                yield self._counters(keys.decode(errors="replace"), readings, name)

    def status(self) -> Status:
        problem = self.problem()
        location = ", ".join(map(str, self._servers.nodes))
        return Status(f"redis {self._servers.layout}".strip(), location, problem)

    def probe(self) -> None:
        self._servers.discover(probing=True)
        window, client, _ = PROBE
        failure = None
        for node in self._servers.nodes:
            # Tags are tried in turn until one lands on this node.
            keys = (self._key(window, f"{client}{number}") for number in range(2000))
            if key := next((key for key in keys if self._servers.route(key)[0] is node), None):
                try:
                    self._run(node, b"hit", [key], self._encode([PROBE])[1], probing=True)
                    node.failure = ""
                except StoreError as error:
                    failure = error
        if failure:
            raise failure

    def reachable(self, charges: Sequence[Charge]) -> bool:
        servers = self._servers
        if len(servers.nodes) == 1:
            return False
        return not any(servers.route(self._key(c[0], c[1]))[0].failure for c in charges)

    def close(self) -> None:
        self._servers.close()

    def _key(self, window: Window, client: str) -> bytes:
        # The braces keep a client's counters together in a cluster or on a shard.
        return f"{self._prefix}{window.prefix}{{{client}}}".encode()

    def _encode(self, charges: Sequence[Charge]) -> tuple[list[bytes], list[bytes]]:
        keys, terms = [], []
        for window, client, cost in charges:
            keys.append(self._key(window, client))
            terms.append(_TERMS.pack(window.quota, window.period, cost, window.ban, window.group))
        return keys, terms

    def _encode_refunds(self, refunds: Sequence[Refund]) -> tuple[list[bytes], list[bytes]]:
        keys = [self._key(window, client) for (window, client, _), _ in refunds]
        return keys, [_TERMS.pack(0, c[0].period, c[2], stamp, 0) for c, stamp in refunds]

    def _each_node(
        self, operation: bytes, keys: list[bytes], terms: list[bytes]
    ) -> Iterator[tuple[list[int], bytes]]:
        """Run the script wherever the keys lie: (positions of the keys, reply) for each call."""
        if not self._servers.known:
            self._servers.discover()
        shares: dict[tuple[Node, int], list[int]] = {}
        for position, key in enumerate(keys):
            shares.setdefault(self._servers.route(key), []).append(position)
        for (node, _), positions in shares.items():
            share = [keys[p] for p in positions], [terms[p] for p in positions]
            yield positions, self._run(node, operation, *share)

    def _run(
        self,
        node: Node,
        operation: bytes,
        keys: list[bytes],
        terms: list[bytes],
        *extra: bytes,
        probing: bool = False,
    ) -> Any:
        """One call of the script. It is repeated only when Redis says that it did not run."""
        script, asking = (b"EVALSHA", _SHA), b""
        for _ in range(4):
            command = asking + _command(script, operation, keys, terms, extra)
            try:
                reply = node.call(command, 2 if asking else 1, probing)
            except NoScriptError:
                script = b"EVAL", _SCRIPT
            except AskError as error:  # MovedError is one too
                node = self._servers.member(error.host or node.host, error.port)
                asking = b"" if isinstance(error, MovedError) else pack(b"ASKING")
                if not asking:
                    self._servers.discover(probing)
            except ResponseError as error:
                raise node.fail(error) from error
            else:
                return reply
        raise node.fail("the cluster keeps redirecting")

    async def _arun(self, operation: bytes, keys: list[bytes], terms: list[bytes]) -> bytes | None:
        """The usual case, on the event loop. None if nothing ran, and a thread must take over."""
        node = self._servers.only
        if not node:
            routes = set(map(self._servers.route, keys))
            if len(routes) != 1 or not self._servers.known:
                return None
            node, _ = routes.pop()
        try:
            reply: Any = await node.acall(_command((b"EVALSHA", _SHA), operation, keys, terms, ()))
        except (NoScriptError, AskError):
            return None
        except ResponseError as error:
            raise node.fail(error) from error
        return reply  # type: ignore[no-any-return]

    def _counters(self, keys: str, readings: bytes, only: str | None) -> list[Counter]:
        found = zip(self._key_parts.findall(keys), _READING.iter_unpack(readings), strict=False)
        return [
            Counter(name, int(seconds) * 1000, client, quota, used, wait)
            for (name, seconds, client), (quota, used, wait) in found
            if seconds and (used or wait > 0) and client[:1] != INTERNAL and only in (None, name)
        ]


def _command(
    script: tuple[bytes, bytes],
    operation: bytes,
    keys: list[bytes],
    terms: list[bytes],
    extra: tuple[bytes, ...],
) -> bytes:
    time = _TIME.pack(clock.now(), clock.now is not clock.real)
    return pack(*script, b"%d" % len(keys), *keys, operation, time, b"".join(terms), *extra)
