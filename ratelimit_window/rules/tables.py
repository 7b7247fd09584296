"""Reading the rows of rules and overrides from the database."""

import contextlib
from typing import Any

from django.apps import apps
from django.db import DatabaseError, connections, router, transaction

from . import earlier
from .overrides import OVERRIDE_FIELDS, Row
from .rule import FIELDS

Fields = tuple[str, ...]
Rows = tuple[list[Row], list[Row]]


def available() -> bool:
    """The decorator and the middleware also work with no app, and with no database."""
    if not apps.ready or not apps.is_installed("ratelimit_window"):
        return False
    return bool(_connection().settings_dict["ENGINE"] != "django.db.backends.dummy")


def in_memory() -> bool:
    """With in-memory SQLite, another thread would open an empty database of its own."""
    connection = _connection()
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())


def location() -> list[str]:
    """Tells one database from another."""
    database = _connection().settings_dict
    return [str(database[part]) for part in ("HOST", "PORT", "NAME")]


def read() -> Rows:
    connection = _connection()
    # A failed query must not spoil a transaction that it happens to run in.
    shield = transaction.atomic if connection.in_atomic_block else contextlib.nullcontext
    with shield(connection.alias):
        return _read(connection)


def read_in_background() -> Rows:
    """Read on a short-lived connection that no request shares."""
    with contextlib.closing(connections.create_connection(_connection().alias)) as connection:
        try:
            return _read(connection)
        except DatabaseError:
            rule_fields = _fields(connection, "Rule", FIELDS, earlier.RULE_FIELDS)
            if rule_fields == FIELDS:
                raise
        # New code often starts before `migrate` has run, and must not lose the rules meanwhile.
        override_fields = _fields(connection, "Override", OVERRIDE_FIELDS, earlier.OVERRIDE_FIELDS)
        rules, overrides = _read(connection, rule_fields, override_fields)
        return list(map(earlier.upgraded, rules)), overrides


def _fields(connection: Any, model: str, now: Fields, before: Fields) -> Fields:
    """The fields that the model's table has."""
    table = _model(model)._meta.db_table
    with contextlib.suppress(DatabaseError), connection.cursor() as cursor:
        columns = connection.introspection.get_table_description(cursor, table)
        if not {column.name for column in columns}.issuperset(now):
            return before
    return now


def _read(
    connection: Any, rule_fields: Fields = FIELDS, override_fields: Fields = OVERRIDE_FIELDS
) -> Rows:
    def rows(model: str, fields: Fields) -> list[Row]:
        query = _model(model).objects.values_list(*fields).query
        found = query.get_compiler(connection=connection).results_iter()
        return [dict(zip(fields, row, strict=True)) for row in found]

    return rows("Rule", rule_fields), rows("Override", override_fields)


def _model(name: str) -> Any:
    return apps.get_model("ratelimit_window", name)


def _connection() -> Any:
    # A replica may not yet have the change that was announced.
    return connections[router.db_for_write(_model("Rule"))]
