import contextlib

import pytest

from ratelimit_window.stores import StoreOptions
from ratelimit_window.stores.database import DatabaseStore
from ratelimit_window.stores.database.table import NAME
from tests.support import databases


@pytest.fixture(scope="package")
def running(django_db_blocker):
    """running(kind) starts and migrates a server, once."""
    started = {}
    with contextlib.ExitStack() as stack:

        def running(kind):
            if kind not in started:
                server = stack.enter_context(databases.SERVERS[kind]())
                with django_db_blocker.unblock(), databases.alias(server.database()) as connection:
                    databases.migrate(connection)
                started[kind] = server
            return started[kind]

        yield running


@pytest.fixture(params=databases.SERVERS)
def server(request, running):
    return running(request.param)


@pytest.fixture
def site(server, settings, django_db_blocker):
    """The site's own connection to the database that counters are routed to, which has none."""
    settings.DATABASE_ROUTERS = [databases.Router()]
    with django_db_blocker.unblock(), databases.alias(server.database()) as connection:
        connection.cursor().execute(f"DELETE FROM {NAME}")
        for file in server.folder.glob("db.ratelimit*"):
            file.unlink()
        yield connection


@pytest.fixture
def open_store(site):
    """Each store has connections of its own, as a worker does."""
    with contextlib.ExitStack() as stack:

        def open_store(kind=DatabaseStore, **options):
            store = kind(StoreOptions(**{"timeout": 20, **options}))
            return stack.enter_context(contextlib.closing(store))

        yield open_store


@pytest.fixture
def store(open_store):
    return open_store()
