"""The SQL for the table of counters. It is not the ORM's, which would take most of the time."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

NAME = "ratelimit_window_counter"

# Seconds after which a call that hangs gives up its connection or its locks. Requests stop
# waiting much sooner, after TIMEOUT.
STUCK = 10


class Row(NamedTuple):
    id: int
    label: bytes
    ring: bytes
    expires: int


class Table(ABC):
    """The table as one connection sees it. Outside `locked`, each statement commits by itself."""

    # A subclass spells these for its database.
    number = blob = "%s"
    begin = "BEGIN"
    insert_new = f"INSERT INTO {NAME} {{}} ON CONFLICT (id) DO NOTHING"
    insert_or_set = f"INSERT INTO {NAME} {{}} ON CONFLICT (id) DO UPDATE SET {{}}"
    inserted = "excluded.{}"
    delete_from = f"DELETE FROM {NAME}"

    @abstractmethod
    def execute(self, sql: str, values: Sequence[object] = ()) -> Any:
        """Returns the driver's cursor."""

    def read(self, ids: Sequence[int]) -> dict[int, bytes]:
        found = self.execute(f"SELECT id, ring FROM {NAME} WHERE {self._among(ids)}", ids)
        return {row_id: bytes(ring) for row_id, ring in found.fetchall()}

    def swap(self, row: Row, old: bytes | None) -> bool:
        """Write the row, unless it has changed since it was read with this ring, or was absent."""
        if old is None:
            return bool(self.execute(self.insert_new.format(self._rows(1)), row).rowcount)
        sql = (
            f"UPDATE {NAME} SET ring = {self.blob}, expires = {self.number} "
            f"WHERE id = {self.number} AND ring = {self.blob}"
        )
        return bool(self.execute(sql, (row.ring, row.expires, row.id, old)).rowcount)

    @contextlib.contextmanager
    def locked(self, ids: Sequence[int]) -> Iterator[None]:
        """A transaction that holds these rows. After an error, the caller must roll it back."""
        self.execute(self.begin)
        self.lock(ids)
        yield
        self.execute("COMMIT")

    def lock(self, ids: Sequence[int]) -> None:
        """In the order of their ids, so that no two transactions wait for each other.

        Only a row that exists can be locked, so a missing one is inserted, empty and expired.
        """
        self._upsert([Row(row_id, b"", b"", 0) for row_id in sorted(ids)], f"ring = {NAME}.ring")

    def write(self, rows: Sequence[Row]) -> None:
        """For rows that are locked."""
        columns = (f"{column} = {self.inserted.format(column)}" for column in Row._fields[1:])
        self._upsert(rows, ", ".join(columns))

    def delete(self, ids: Sequence[int], expired_by: int = 2**63 - 1) -> None:
        with self.locked(ids):
            sql = f"{self.delete_from} WHERE {self._among(ids)} AND expires <= {self.number}"
            self.execute(sql, [*ids, expired_by])

    def expired(self, now: int, most: int) -> list[int]:
        sql = f"SELECT id FROM {NAME} WHERE expires <= {self.number} ORDER BY expires LIMIT {most}"
        return [row_id for (row_id,) in self.execute(sql, [now]).fetchall()]

    def page(self, after: int, most: int) -> list[tuple[int, bytes, bytes]]:
        """The id, label and ring of the next rows."""
        sql = f"SELECT id, label, ring FROM {NAME} WHERE id > {self.number} ORDER BY id"
        found = self.execute(f"{sql} LIMIT {most}", [after]).fetchall()
        return [(row_id, bytes(label), bytes(ring)) for row_id, label, ring in found]

    def _upsert(self, rows: Sequence[Row], changes: str) -> None:
        sql = self.insert_or_set.format(self._rows(len(rows)), changes)
        self.execute(sql, [value for row in rows for value in row])

    def _rows(self, count: int) -> str:
        row = f"({self.number}, {self.blob}, {self.blob}, {self.number})"
        return f"(id, label, ring, expires) VALUES {', '.join([row] * count)}"

    def _among(self, ids: Sequence[int]) -> str:
        return f"id IN ({', '.join([self.number] * len(ids))})"


class Database(Protocol):
    location: str

    def run(self, work: Callable[[Table], T]) -> T:
        """The result of the work, or StoreError. Work that was rolled back may be run again."""

    def close(self) -> None: ...
