"""The store on Redis: one call of ring.lua for all the limits of a request."""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from struct import Struct

from django.core.cache import caches
from django.utils.translation import gettext

from ...core.tasks import uninterrupted
from ...core.windows import Charge, Refund, Verdict, Window, stopped_groups
from ..base import INTERNAL, PROBE, Counter, Status, Store, StoreError, StoreOptions
from . import keys, script
from .nodes import Node, NodeError
from .protocol import ErrorReply, pack
from .script import COUNT, DELETE, HIT, LIST_SLOTS, PEEK, REFUND, Item, command, terms
from .servers import Servers

_VERDICT, _SLOT, _READING = Struct("<4q"), Struct("<2q"), Struct("<3q")
_PAGE = b"300"  # keys to a SCAN, which then takes a millisecond or two
_PROBE_TERMS = terms(PROBE[0].quota, PROBE[0].period, 1, 0, 0)


class RedisStore(Store):
    """Keys are made before any thread takes over, since a tenant may be known only here."""

    def __init__(self, options: StoreOptions) -> None:
        super().__init__(options)
        cache = caches.create_connection(options.cache)
        self._keys = keys.Keys(cache, options.namespace)
        self._servers = Servers(cache, options.timeout)

    def tenant(self) -> str:
        return self._keys.tenant()

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        operation, items = PEEK if peek else HIT, self._items(charges)
        node = self._servers.only
        if node and items and not node.failure:
            try:
                [reply] = node.call(command(operation, items))
                if type(reply) is bytes:
                    return [*_VERDICT.iter_unpack(reply)]
                _raise_unless_repeatable(node, reply)
            except NodeError as error:
                _blame(error, charges)
                raise
        return self._hit_anywhere(operation, charges, items)

    async def ahit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        operation, items = PEEK if peek else HIT, self._items(charges)
        if reply := await self._on_loop(operation, charges, items):
            return [*_VERDICT.iter_unpack(reply)]
        return await uninterrupted(asyncio.to_thread(self._hit_anywhere, operation, charges, items))

    def refund(self, refunds: Sequence[Refund]) -> None:
        self._refund(*self._refund_items(refunds))

    async def arefund(self, refunds: Sequence[Refund]) -> None:
        charges, items = self._refund_items(refunds)
        if await self._on_loop(REFUND, charges, items) is None:
            await uninterrupted(asyncio.to_thread(self._refund, charges, items))

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        items = [(self._keys.counter(*counter), b"") for counter in counters]
        list(script.run(self._servers, DELETE, items))

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        [(_, reply)] = script.run(self._servers, LIST_SLOTS, self._items([(window, client, 0)]))
        return [(leaves, count) for leaves, count in _SLOT.iter_unpack(reply) if count]

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        prefix = self._keys.prefix()
        options = b"MATCH", keys.pattern(prefix, name), b"COUNT", _PAGE
        for node in self._all_nodes():
            cursor = None
            while cursor != b"0":
                try:
                    [page] = node.call(pack(b"SCAN", cursor or b"0", *options))
                    if isinstance(page, ErrorReply):
                        raise NodeError(node, page)
                except NodeError as error:
                    raise StoreError(f"Counters cannot be listed with SCAN. {error}") from error
                cursor, found = page
                yield self._counters(prefix, found, name)

    def status(self) -> Status:
        try:
            errors = [error for error in self._try_nodes().values() if error]
            problem = str(errors[0]) if errors else ""
        except StoreError as error:
            problem = str(error)
        servers = self._servers
        note = "" if problem else next(filter(None, map(_eviction, servers.nodes)), "")
        location = ", ".join(map(str, servers.nodes))
        return Status(f"redis {servers.layout}".strip(), location, problem, note)

    def probe(self) -> None:
        outcomes = self._try_nodes()
        for node, error in outcomes.items():
            if error:
                node.fail(error)
            else:
                node.failure = ""
        if first := next(filter(None, outcomes.values()), None):
            raise first

    def reachable(self, charges: Sequence[Charge]) -> bool:
        servers = self._servers
        return len(servers.nodes) > 1 and not any(
            servers.owner(key).failure for key, _ in self._items(charges)
        )

    def close(self) -> None:
        self._servers.close()

    def _items(self, charges: Sequence[Charge]) -> list[Item]:
        key = self._keys.counter
        return [
            (
                key(window, client),
                terms(window.quota, window.period, cost, window.ban, window.group),
            )
            for window, client, cost in charges
        ]

    def _refund_items(self, refunds: Sequence[Refund]) -> tuple[list[Charge], list[Item]]:
        items = [_undo(self._keys.counter(c[0], c[1]), c, stamp) for c, stamp in refunds]
        return [charge for charge, _ in refunds], items

    def _refund(self, charges: Sequence[Charge], items: list[Item]) -> None:
        try:
            list(script.run(self._servers, REFUND, items))
        except NodeError as error:
            _blame(error, charges)
            raise

    def _hit_anywhere(
        self, operation: bytes, charges: Sequence[Charge], items: list[Item]
    ) -> list[Verdict]:
        """Keys that lie apart are charged apart. What must not stand is then refunded."""
        verdicts: list[Verdict] = [(0, 0, 0, 0)] * len(charges)

        def take_back(groups: set[int]) -> None:
            refunds = []
            for position, charge in enumerate(charges):
                used, wait, reset, stamp = verdicts[position]
                if stamp and charge[0].group in groups:
                    refunds.append(_undo(items[position][0], charge, stamp))
                    left = used - charge[2]
                    verdicts[position] = left, wait, reset if left else 0, 0
            if refunds:
                self._refund(charges, refunds)

        try:
            for positions, reply in script.run(self._servers, operation, items):
                for position, verdict in zip(positions, _VERDICT.iter_unpack(reply), strict=True):
                    verdicts[position] = verdict
        except NodeError as error:
            _blame(error, charges)
            with contextlib.suppress(StoreError):
                take_back({window.group for window, _, _ in charges})
            raise
        take_back(stopped_groups(charges, verdicts))
        return verdicts

    async def _on_loop(
        self, operation: bytes, charges: Sequence[Charge], items: list[Item]
    ) -> bytes | None:
        """The usual case, of one call. None if nothing ran, and a thread must take over."""
        node = self._servers.only
        if not node and self._servers.known:
            shares = self._servers.split([key for key, _ in items])
            if [len(calls) for calls in shares.values()] == [1]:
                [node] = shares
        if not node or node.failure or not items:
            return None
        try:
            reply = await node.acall(command(operation, items))
            if reply is None or type(reply) is bytes:
                return reply
            _raise_unless_repeatable(node, reply)
        except NodeError as error:
            _blame(error, charges)
            raise
        return None

    def _all_nodes(self) -> list[Node]:
        self._servers.discover()
        if self._servers.hidden:  # if it is a cluster, redirections will name the other members
            samples = [(self._keys.probe(b"%d" % tag), _PROBE_TERMS) for tag in range(200)]
            list(script.run(self._servers, COUNT, samples))
        return self._servers.nodes

    def _try_nodes(self) -> dict[Node, StoreError | None]:
        """Write to each node, and say how that went."""
        servers = self._servers
        servers.discover()
        outcomes: dict[Node, StoreError | None] = dict.fromkeys(servers.nodes)
        for node in outcomes:
            candidates = map(self._keys.probe, servers.likely_tags(node))
            if key := next((key for key in candidates if servers.owner(key) is node), None):
                try:
                    list(script.run_on(servers, node, HIT, [(key, _PROBE_TERMS)], [0]))
                except StoreError as error:
                    outcomes[node] = error
        return outcomes

    def _counters(self, prefix: str, found: list[bytes], only: str | None) -> list[Counter]:
        named, items, counters = [], [], []
        for key in found:
            if (parts := keys.parts(prefix, key)) and only in (None, parts[0]):
                named.append(parts)
                items.append((key, terms(0, parts[1], 0, 0, 0)))
        for positions, reply in script.run(self._servers, COUNT, items):
            readings = zip(positions, _READING.iter_unpack(reply), strict=True)
            counters += [
                Counter(*named[position], quota, used, wait)
                for position, (quota, used, wait) in readings
                if used or wait > 0
            ]
        return counters


def _undo(key: bytes, charge: Charge, stamp: int) -> Item:
    window, _, cost = charge
    return key, terms(0, window.period, cost, stamp, 0)


def _raise_unless_repeatable(node: Node, reply: object) -> None:
    if not isinstance(reply, ErrorReply) or not reply.repeatable:
        raise NodeError(node, reply)


def _blame(error: NodeError, charges: Iterable[Charge]) -> None:
    """Bookkeeping that fails must not turn requests away from a node."""
    if not error.node.failure and any(not c[1].startswith(INTERNAL) for c in charges):
        error.node.fail(error)


def _eviction(node: Node) -> str:
    """A warning if the server may drop counters. All of them expire, so `volatile-` ones do."""
    try:
        [info] = node.call(pack(b"INFO", b"memory"))
    except StoreError:
        return ""
    text = info.decode(errors="replace") if isinstance(info, bytes) else ""
    policy = re.search(r"^maxmemory_policy:((?:allkeys|volatile)\S+)", text, re.MULTILINE)
    if not policy or re.search(r"^maxmemory:0\s", text, re.MULTILINE):
        return ""
    return gettext(
        "When its memory is full, this server drops counters: its maxmemory-policy is %(policy)s. "
        "Use a server with noeviction."
    ) % {"policy": policy[1]}
