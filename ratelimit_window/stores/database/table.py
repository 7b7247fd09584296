"""The SQL for the table of counters. It is not the ORM's, which would take most of the time."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

NAME = "ratelimit_window_counter"
FOR_EVER = 2**63 - 1

# Seconds after which a call that hangs gives up its connection or its locks. Requests stop
# waiting much sooner, after TIMEOUT.
STUCK = 10


class Row(NamedTuple):
    id: int
    label: bytes
    ring: bytes
    expires: int


def blank(row_id: int, label: bytes) -> Row:
    """It stands for a missing row, and has expired already."""
    return Row(row_id, label, b"", 0)


class Table(ABC):
    """The table as one connection sees it. Outside `locked`, each statement commits by itself.

    Rows are always locked in the order of their ids, so no two calls wait for each other.
    """

    # A subclass spells these for its database.
    number = blob = "%s"
    by_id = NAME
    for_update = "FOR UPDATE"
    begin = "BEGIN"
    insert_new = f"INSERT INTO {NAME} {{}} ON CONFLICT (id) DO NOTHING"
    insert_or_lock = f"INSERT INTO {NAME} {{}} ON CONFLICT (id) DO UPDATE SET ring = {NAME}.ring"

    @abstractmethod
    def execute(self, sql: str, values: Sequence[object] = ()) -> Any:
        """Returns the driver's cursor."""

    def read(self, ids: Sequence[int]) -> dict[int, bytes]:
        found = self.execute(f"SELECT id, ring FROM {NAME} WHERE {self._among(ids)}", ids)
        return {row_id: bytes(ring) for row_id, ring in found.fetchall()}

    def swap(self, rows: Sequence[Row], old: Mapping[int, bytes]) -> bool:
        """Write all of the rows, or none if one has changed since `read` gave the old rings."""
        if missing := [row for row in rows if row.id not in old]:
            if len(rows) == 1:
                return self._insert(self.insert_new, rows)
            self._insert(self.insert_new, [blank(row.id, row.label) for row in missing])
        ids = [row.id for row in rows]
        rings, expiries = self._each(ids, self.blob), self._each(ids, self.number)
        values: list[object] = [value for row in rows for value in (row.id, row.ring)]
        values += [value for row in rows for value in (row.id, row.expires)]
        unchanged = f"ring = {rings}"
        if len(rows) > 1:
            # Every row is locked before any is compared, or InnoDB would let some go again.
            held = self._locking("ring, id", self._among(ids), len(ids))
            unchanged = f"(SELECT COUNT(*) FROM ({held}) AS held WHERE {unchanged}) = {len(ids)}"
            values += ids
        values += [value for row in rows for value in (row.id, old.get(row.id, b""))]
        sql = (
            f"UPDATE {self.by_id} SET ring = {rings}, expires = {expiries} "
            f"WHERE {unchanged} AND {self._among(ids)}"
        )
        return bool(self.execute(sql, values + ids).rowcount)

    @contextlib.contextmanager
    def locked(self, blanks: Sequence[Row]) -> Iterator[None]:
        """A transaction that holds these rows. After an error, the caller must roll it back."""
        self.execute(self.begin)
        self._insert(self.insert_or_lock, blanks)  # only a row that exists can be locked
        yield
        self.execute("COMMIT")

    def delete(self, ids: Sequence[int], expired_by: int = FOR_EVER) -> None:
        which = self._locking("id", f"{self._among(ids)} AND expires <= {self.number}", len(ids))
        self.execute(f"DELETE FROM {NAME} WHERE id IN ({which})", [*ids, expired_by])

    def expired(self, now: int, most: int) -> list[int]:
        sql = f"SELECT id FROM {NAME} WHERE expires <= {self.number} ORDER BY expires LIMIT {most}"
        return [row_id for (row_id,) in self.execute(sql, [now]).fetchall()]

    def page(self, after: int, most: int) -> list[tuple[int, bytes, bytes]]:
        """The id, label and ring of the next rows."""
        sql = f"SELECT id, label, ring FROM {NAME} WHERE id > {self.number} ORDER BY id"
        found = self.execute(f"{sql} LIMIT {most}", [after]).fetchall()
        return [(row_id, bytes(label), bytes(ring)) for row_id, label, ring in found]

    def _insert(self, template: str, rows: Sequence[Row]) -> bool:
        one = f"({self.number}, {self.blob}, {self.blob}, {self.number})"
        sql = template.format(f"(id, label, ring, expires) VALUES {', '.join([one] * len(rows))}")
        return bool(self.execute(sql, [value for row in sorted(rows) for value in row]).rowcount)

    def _locking(self, columns: str, condition: str, count: int) -> str:
        # The LIMIT stops the planner from merging this into the statement around it.
        select = f"SELECT {columns} FROM {self.by_id} WHERE {condition}"
        return f"{select} ORDER BY id LIMIT {count} {self.for_update}"

    def _each(self, ids: Sequence[int], value: str) -> str:
        return f"CASE id {f'WHEN {self.number} THEN {value} ' * len(ids)}END"

    def _among(self, ids: Sequence[int]) -> str:
        return f"id IN ({', '.join([self.number] * len(ids))})"


class Database(Protocol):
    location: str

    def run(self, work: Callable[[Table], T]) -> T:
        """The result of the work, or StoreError. Work that was rolled back may be run again."""

    def close(self) -> None: ...
