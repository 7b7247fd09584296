"""Databases for the database store: real servers, and a way to point Django at them."""

import contextlib

from django.db import connections
from django.db.migrations.loader import MigrationLoader

from .servers import AS_ROOT, Postgres, Server, program


class MariaDB(Server):
    def __init__(self):
        super().__init__()
        self.options = [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            *["--user=root"] * AS_ROOT,
        ]
        self.options += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        (self.folder / "data" / "site").mkdir(parents=True)

    def command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/s"]
        return [program("mariadbd"), *self.options, *address, "--skip-grant-tables"]

    def database(self):
        address = {"HOST": "127.0.0.1", "PORT": self.port, "USER": "root", "NAME": "site"}
        return {"ENGINE": "tests.support.mariadb", **address}


class SQLite(Server):
    """Only a folder."""

    def start(self):
        return self

    def database(self):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.folder / "db")}


SERVERS = {"postgresql": Postgres, "mariadb": MariaDB, "sqlite": SQLite}
ALIAS = "counters"


class Router:
    def db_for_write(self, model, **hints):
        return ALIAS if model._meta.label == "ratelimit_window.Counter" else None

    def db_for_read(self, model, **hints):
        return "a replica" if self.db_for_write(model) else None


@contextlib.contextmanager
def alias(database):
    """Django's connection to one more database."""
    connections.settings[ALIAS] = connections.configure_settings({"default": database})["default"]
    try:
        yield connections[ALIAS]
    finally:
        connections[ALIAS].close()
        del connections[ALIAS], connections.settings[ALIAS]


def migrate(connection):
    """Only the migration that makes the table of counters."""
    loader = MigrationLoader(None)
    migration = loader.get_migration("ratelimit_window", "0003_counter")
    with connection.schema_editor() as editor:
        migration.apply(loader.project_state(migration.dependencies[0]), editor)
