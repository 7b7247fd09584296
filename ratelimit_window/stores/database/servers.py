"""One connection to PostgreSQL, MariaDB or MySQL, which no request's transaction shares."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django.db import connections
from django.db.utils import load_backend

from ..base import StoreError
from .table import FOR_EVER, NAME, STUCK, Row, T, Table

_TRIES = 5


class Connection(Table):
    """Django makes it from the alias's settings. Only one thread may use it."""

    default_options: dict[str, object]
    forced_options: dict[str, object]
    setup: Sequence[str] = ()
    no_table: object
    rolled_back: tuple[object, ...]  # the codes of errors after which another try is safe

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._wrapper: Any = None
        self._cursor: Any = None
        self._was_idle = False

    def run(self, work: Callable[[Table], T], tries: int = _TRIES) -> T:
        self._was_idle = self._cursor is not None
        try:
            return work(self)
        except Exception as error:  # drivers, back ends and receivers of signals share no class
            self.close()
            code = self.code(error)
            if code in self.rolled_back and tries > 1:
                return self.run(work, tries - 1)
            problem = " ".join(str(error).split()) or repr(error)
            if code == self.no_table:
                problem = f"The table {NAME} is missing. Run manage.py migrate."
            raise StoreError(f"Database {self._alias!r}: {problem}") from error

    def execute(self, sql: str, values: Sequence[object] = ()) -> Any:
        was_idle, self._was_idle = self._was_idle, False
        cursor = self._cursor or self._connect()
        try:
            cursor.execute(sql, tuple(values) or None)
        except Exception:
            if not was_idle:
                raise
            # The server may have dropped an idle connection. No work starts with a charge, so
            # sending its first statement again cannot charge twice.
            self.close()
            return self.execute(sql, values)
        return cursor

    def code(self, error: Exception) -> object:
        raise NotImplementedError

    def close(self) -> None:
        wrapper, self._wrapper, self._cursor = self._wrapper, None, None
        if wrapper:
            with contextlib.suppress(Exception):  # it is broken already
                wrapper.close()

    def _connect(self) -> Any:
        given = connections.settings[self._alias]
        options = {**self.default_options, **given["OPTIONS"], **self.forced_options}
        own = {**given, "AUTOCOMMIT": True, "OPTIONS": options}
        self._wrapper = load_backend(given["ENGINE"]).DatabaseWrapper(own, self._alias)
        try:
            self._wrapper.connect()
        finally:
            connections.close_all()  # django.contrib.postgres opens one to look up its types
        self._cursor = self._wrapper.connection.cursor()
        for sql in self.setup:
            self._cursor.execute(sql)
        return self._cursor


class PostgreSQL(Connection):
    default_options = {
        "connect_timeout": STUCK,
        "keepalives_idle": STUCK,
        "tcp_user_timeout": STUCK * 1000,
    }
    # Requests that hold all of Django's pool would wait for a connection that none gives back.
    forced_options = {"pool": False}
    # Nothing is set for the session, which PgBouncer would pass on to its other clients.
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; "
        f"SET LOCAL idle_in_transaction_session_timeout = '{STUCK}s'"
    )
    no_table = "42P01"
    rolled_back = ("40001", "40P01")

    def swap(self, rows: Sequence[Row], old: Mapping[int, bytes]) -> bool:
        try:
            return super().swap(rows, old)
        except Exception as error:
            # Where the default isolation level is stricter, losing the race is an error.
            if self.code(error) in self.rolled_back:
                return False
            raise

    def code(self, error: Exception) -> object:
        return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


class MySQL(Connection):
    default_options = {"connect_timeout": STUCK, "read_timeout": STUCK, "write_timeout": STUCK}
    forced_options = {"isolation_level": "read committed"}  # which locks no gaps between rows
    setup = (
        f"SET innodb_lock_wait_timeout = {STUCK} /*M! , idle_transaction_timeout = {STUCK} */",
    )
    blob = "_binary %s"
    insert_new = f"INSERT IGNORE INTO {NAME} {{}}"
    insert_or_lock = f"INSERT INTO {NAME} {{}} ON DUPLICATE KEY UPDATE ring = ring"
    by_id = f"{NAME} FORCE INDEX (PRIMARY)"  # or it may lock other rows, and out of order
    no_table = 1146
    rolled_back = (1213,)

    def delete(self, ids: Sequence[int], expired_by: int = FOR_EVER) -> None:
        condition = f"{self._among(ids)} AND expires <= %s"
        self.execute(f"DELETE {NAME} FROM {self.by_id} WHERE {condition}", [*ids, expired_by])

    def code(self, error: Exception) -> object:
        return error.args[0] if error.args else None


BY_VENDOR: dict[str, type[Connection]] = {"postgresql": PostgreSQL, "mysql": MySQL}
