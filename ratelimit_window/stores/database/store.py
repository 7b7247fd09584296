"""The database store: a row for each counter, which holds its ring.

A hit reads its rows with no lock and works out the answer in Python. A refusal usually changes
nothing, and ends there. Otherwise one statement writes the rows back, unless someone else has
changed them, and then the hit starts again. So a worker that loses the CPU holds up no other.
Only a hit that keeps losing the race locks its rows first.

All of this runs on the store's own connections, outside the request's transaction.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from hashlib import blake2b
from operator import methodcaller

from django.core.cache import caches

from ...core import clock, ring
from ...core.windows import Charge, Refund, Verdict, Window, hit_together
from ..base import INTERNAL, Counter, Status, Store, StoreError, StoreOptions
from ..tenants import Prefixes
from .routing import open_database
from .table import Database, Row, T, Table, blank

SWEEP_EVERY = 60_000  # milliseconds
BATCH = 500  # rows to a call, so that no call holds requests up

_UNLOCKED_TRIES = 8
_SWEEP_BATCHES = 10  # at one go; any more wait for the next flush

Rings = dict[tuple[str, str], bytearray]  # by the window's prefix and the client


class DatabaseStore(Store):
    def __init__(self, options: StoreOptions) -> None:
        super().__init__(options)
        self._database: Database | None = None
        self._mutex = threading.Lock()
        self._turns = [threading.Lock() for _ in range(64)]
        self._swept = 0

    def hit(self, charges: Sequence[Charge], peek: bool = False) -> list[Verdict]:
        def hit_all(rings: Rings, now: int) -> list[Verdict]:
            def hit_one(charge: Charge, now: int, peek: bool) -> Verdict:
                window, client, cost = charge
                return ring.hit_alone(rings[window.prefix, client], now, window, cost, peek)

            return hit_together(hit_one, charges, now, peek)

        return self._change([charge[:2] for charge in charges], hit_all) if charges else []

    def refund(self, refunds: Sequence[Refund]) -> None:
        def refund_all(rings: Rings, now: int) -> None:
            for (window, client, cost), stamp in refunds:
                its = rings[window.prefix, client]
                ring.refund(its, 0, ring.capacity_of(its), now, window.period, stamp, cost)

        if refunds:
            self._change([charge[:2] for charge, _ in refunds], refund_all)

    def book(self, entries: Sequence[Refund]) -> list[int]:
        def book_all(rings: Rings, now: int) -> list[int]:
            return [
                ring.book_alone(rings[window.prefix, client], now, window, cost, stamp)
                for (window, client, cost), stamp in entries
            ]

        return self._change([charge[:2] for charge, _ in entries], book_all) if entries else []

    def reset(self, counters: Sequence[tuple[Window, str]]) -> None:
        ids = list({_id(self._label(*counter)) for counter in counters})
        for start in range(0, len(ids), BATCH):
            self._open().run(methodcaller("delete", ids[start : start + BATCH]))

    def slots(self, window: Window, client: str) -> list[tuple[int, int]]:
        def look(rings: Rings, now: int) -> list[tuple[int, int]]:
            [its] = rings.values()
            return ring.slots(its, 0, ring.capacity_of(its), now, window.period)

        return self._change([(window, client)], look)

    def scan(self, name: str | None = None) -> Iterator[list[Counter]]:
        start = _join(self.scope(""), "") if name is None else _join(self.scope(""), name, "")
        after = -1
        while rows := self._open().run(methodcaller("page", after, BATCH)):
            after, now = rows[-1][0], clock.now()
            found = (_counter(label, its, now) for _, label, its in rows if label.startswith(start))
            yield [counter for counter in found if counter]

    def save_document(self, name: str, text: str, life: int) -> None:
        row_id, label = self._document(name)
        row = Row(row_id, label, text.encode(), clock.now() + life)

        def replace(table: Table) -> None:
            with table.locked([blank(row_id, label)]):
                table.swap([row], table.read([row_id]))

        self._open().run(replace)

    def load_documents(self, names: Sequence[str]) -> list[str | None]:
        ids = [self._document(name)[0] for name in names]
        found = self._open().run(methodcaller("read", ids)) if ids else {}
        return [found.get(row_id, b"").decode(errors="replace") or None for row_id in ids]

    def status(self) -> Status:
        try:
            return Status("database", self._open().location, self.problem())
        except StoreError as error:
            return Status("database", "", str(error))

    def flush(self) -> None:
        """Delete expired rows."""
        now = clock.now()
        if abs(now - self._swept) < SWEEP_EVERY:
            return
        before, self._swept = self._swept, now  # after an error too, the next try can wait
        for _ in range(_SWEEP_BATCHES):
            if ids := self._open().run(methodcaller("expired", now, BATCH)):
                self._open().run(methodcaller("delete", ids, now))
            if len(ids) < BATCH:
                return
        self._swept = before

    def close(self) -> None:
        if self._database:
            self._database.close()

    def scope(self, client: str) -> str:
        """What keeps this site's counters apart from others in the same table."""
        return ""

    def _open(self) -> Database:
        if not self._database:
            with self._mutex:
                self._database = self._database or open_database(self.options)
        return self._database

    def _label(self, window: Window, client: str) -> bytes:
        return _join(self.scope(client), window.name, str(window.period), client)

    def _document(self, name: str) -> tuple[int, bytes]:
        """The id and label of its row. The id is negative, so that no scan reads it."""
        label = _join(self.scope(INTERNAL), name)
        return -1 - _id(label), label

    def _change(
        self, counters: Sequence[tuple[Window, str]], change: Callable[[Rings, int], T]
    ) -> T:
        labels = [self._label(*counter) for counter in counters]
        by_id = {_id(label): (label, *each) for label, each in zip(labels, counters, strict=True)}

        def work(table: Table) -> T:
            # This worker's threads take turns at a counter, rather than race each other.
            with self._turns[min(by_id) % len(self._turns)]:
                return _transact(by_id, change, table)

        return self._open().run(work)


class DatabaseCacheStore(DatabaseStore):
    """For Django's database cache. It uses the same table, and the alias's way of making keys."""

    def __init__(self, options: StoreOptions) -> None:
        super().__init__(options)
        self._prefixes = Prefixes(caches.create_connection(options.cache), "rlw")
        self.pins_tenants = self._prefixes.has_tenants

    def tenant(self) -> str:
        return self._prefixes.tenant()

    def scope(self, client: str) -> str:
        return self._prefixes.prefix(client)


def _transact(
    counters: dict[int, tuple[bytes, Window, str]], change: Callable[[Rings, int], T], table: Table
) -> T:
    ids = list(counters)

    def attempt() -> tuple[bool, T]:
        """Whether the answer holds, and the answer."""
        stored = table.read(ids)
        now, rows = clock.now(), []
        rings = {
            (window.prefix, client): bytearray(stored.get(row_id) or ring.EMPTY)
            for row_id, (_, window, client) in counters.items()
        }
        answer = change(rings, now)
        for row_id, (label, window, client) in counters.items():
            its = rings[window.prefix, client]
            old, new, expires = stored.get(row_id), bytes(its), ring.expires(its, 0, window.period)
            if new != old and (old or expires > now):
                # Rounded up, so that most hits leave the column's index as it is.
                rows.append(Row(row_id, label, new, expires + -expires % SWEEP_EVERY))
        return not rows or table.swap(rows, stored), answer

    for _ in range(_UNLOCKED_TRIES):
        holds, answer = attempt()
        if holds:
            return answer
    with table.locked([blank(row_id, label) for row_id, (label, _, _) in counters.items()]):
        return attempt()[1]


def _join(*parts: str) -> bytes:
    """Bytes, so that no collation or character set of the database has a say."""
    return "\0".join(parts).encode(errors="surrogatepass")


def _id(label: bytes) -> int:
    return int.from_bytes(blake2b(label, digest_size=8).digest()) >> 1


def _counter(label: bytes, stored: bytes, now: int) -> Counter | None:
    _, name, period, client = label.decode(errors="surrogatepass").split("\0", 3)
    if not stored or client.startswith(INTERNAL):
        return None
    its = bytearray(stored)
    quota, banned = ring.terms(its, 0)
    window = Window(name, quota, int(period), ban=max(banned - now, 0))
    used, wait, _, _ = ring.hit_alone(its, now, window, 1, True)
    return Counter(name, window.period, client, quota, used, wait) if used or wait > 0 else None
