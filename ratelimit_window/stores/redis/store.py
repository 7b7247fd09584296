"""The store on Redis: one call of ring.lua for all the limits of a request."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from struct import Struct

from ...core.tasks import uninterrupted
from ...core.windows import Charge, Refund, Verdict, Window, stopped_groups
from ..base import INTERNAL, Counter, Status, Store, StoreError, StoreOptions
from . import script, survey
from .alias import read_alias
from .keys import Keys
from .nodes import Node, NodeError
from .protocol import ErrorReply
from .script import BOOK, DELETE, HIT, LIST_SLOTS, LOAD, PEEK, REFUND, SAVE, Item, command, terms
from .servers import Servers

_VERDICT, _SLOT, _STAMP = Struct("<4q"), Struct("<2q"), Struct("<q")


class RedisStore(Store):
    """Keys are made before any thread takes over, since a tenant may be known only here."""

    def __init__(self, options: StoreOptions) -> None:
        super().__init__(options)
        alias = read_alias(options.cache)
        self._keys = Keys(alias.cache, options.namespace)
        self.pins_tenants = self._keys.has_tenants
        self._servers = Servers(alias, options.timeout)

    def tenant(self) -> str:
        return self._keys.tenant()

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        operation, items = PEEK if peek else HIT, self._items(charges)
        if reply := self._on_only_node(operation, charges, items):
            return [*_VERDICT.iter_unpack(reply)]
        return self._hit_anywhere(operation, charges, items)

    async def ahit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        operation, items = PEEK if peek else HIT, self._items(charges)
        if reply := await self._on_loop(operation, charges, items):
            return [*_VERDICT.iter_unpack(reply)]
        return await uninterrupted(asyncio.to_thread(self._hit_anywhere, operation, charges, items))

    def refund(self, refunds: Sequence[Refund]) -> None:
        charges, items = self._stamped_items(refunds)
        if self._on_only_node(REFUND, charges, items) is None:
            self._refund(charges, items)

    async def arefund(self, refunds: Sequence[Refund]) -> None:
        charges, items = self._stamped_items(refunds)
        if await self._on_loop(REFUND, charges, items) is None:
            await uninterrupted(asyncio.to_thread(self._refund, charges, items))

    def book(self, entries: Sequence[Refund]) -> list[int]:
        charges, items = self._stamped_items(entries)
        if reply := self._on_only_node(BOOK, charges, items):
            return [stamp for (stamp,) in _STAMP.iter_unpack(reply)]
        return self._book(charges, items)

    async def abook(self, entries: Sequence[Refund]) -> list[int]:
        charges, items = self._stamped_items(entries)
        if reply := await self._on_loop(BOOK, charges, items):
            return [stamp for (stamp,) in _STAMP.iter_unpack(reply)]
        return await uninterrupted(asyncio.to_thread(self._book, charges, items))

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        items = [(self._keys.counter(*counter), b"") for counter in counters]
        list(script.run(self._servers, DELETE, items))

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        [(_, reply)] = script.run(self._servers, LIST_SLOTS, self._items([(window, client, 0)]))
        return [(leaves, count) for leaves, count in _SLOT.iter_unpack(reply) if count]

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        return survey.scan(self._servers, self._keys, name)

    def save_document(self, name: str, text: str, life: int) -> None:
        item = self._keys.document(name), _STAMP.pack(life) + text.encode()
        list(script.run(self._servers, SAVE, [item]))

    def load_documents(self, names: Sequence[str]) -> list[str | None]:
        texts: list[str | None] = [None] * len(names)
        items = [(self._keys.document(name), b"") for name in names]
        for positions, reply in script.run(self._servers, LOAD, items):
            for position, text in zip(positions, reply.split(b"\0"), strict=True):
                texts[position] = text.decode(errors="replace") or None
        return texts

    def status(self) -> Status:
        try:
            errors = [
                error for error in survey.try_nodes(self._servers, self._keys).values() if error
            ]
            problem = str(errors[0]) if errors else ""
        except StoreError as error:
            problem = str(error)
        servers = self._servers
        note = (
            "" if problem else next(filter(None, map(survey.eviction_warning, servers.nodes)), "")
        )
        location = ", ".join(map(str, servers.nodes))
        return Status(f"redis {servers.layout}".strip(), location, problem, note)

    def probe(self) -> None:
        outcomes = survey.try_nodes(self._servers, self._keys)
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

    def _stamped_items(self, entries: Sequence[Refund]) -> tuple[list[Charge], list[Item]]:
        charges, items = [], []
        for charge, stamp in entries:
            charges.append(charge)
            items.append(_stamped(self._keys.counter(charge[0], charge[1]), charge, stamp))
        return charges, items

    def _book(self, charges: Sequence[Charge], items: list[Item]) -> list[int]:
        stamps = [0] * len(items)
        try:
            for positions, reply in script.run(self._servers, BOOK, items):
                for position, (stamp,) in zip(positions, _STAMP.iter_unpack(reply), strict=True):
                    stamps[position] = stamp
        except NodeError as error:
            _blame(error, charges)
            raise
        return stamps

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
                    refunds.append(_stamped(items[position][0], charge, stamp))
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

    def _on_only_node(
        self, operation: bytes, charges: Sequence[Charge], items: list[Item]
    ) -> bytes | None:
        """The usual case, of one server. None if nothing ran."""
        node = self._servers.only
        if node and items and not node.failure:
            try:
                [reply] = node.call(command(operation, items))
                if type(reply) is bytes:
                    return reply
                _raise_unless_repeatable(node, reply)
            except NodeError as error:
                _blame(error, charges)
                raise
        return None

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


def _stamped(key: bytes, charge: Charge, stamp: int) -> Item:
    window, _, cost = charge
    return key, terms(window.quota, window.period, cost, stamp, 0)


def _raise_unless_repeatable(node: Node, reply: object) -> None:
    if not isinstance(reply, ErrorReply) or not reply.repeatable:
        raise NodeError(node, reply)


def _blame(error: NodeError, charges: Iterable[Charge]) -> None:
    """Bookkeeping that fails must not turn requests away from a node."""
    if not error.node.failure and any(not c[1].startswith(INTERNAL) for c in charges):
        error.node.fail(error)
