"""Which database holds the counters."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from django.apps import apps
from django.db import connections, router

from ..base import StoreError, StoreOptions
from .pool import Pool
from .servers import BY_VENDOR
from .table import Database

SUFFIX = ".ratelimit"  # of the file beside an SQLite database


def site_connection() -> Any:
    """Django's connection for writing counters, to read its settings from."""
    if not apps.is_installed("ratelimit_window"):
        raise StoreError(
            'The database store needs "ratelimit_window" in INSTALLED_APPS, and then '
            "manage.py migrate."
        )
    model = apps.get_model("ratelimit_window", "Counter")
    try:
        # Asked outside any request, so that a router that goes by the current tenant gives
        # every worker the same answer.
        with ThreadPoolExecutor(1) as thread:
            connection = connections[thread.submit(router.db_for_write, model).result()]
    except Exception as error:
        raise StoreError(f"DATABASE_ROUTERS names no database for counters: {error!r}") from error
    if connection.vendor not in ("sqlite", *BY_VENDOR):
        raise StoreError(
            "The database store needs PostgreSQL, MariaDB, MySQL or SQLite, but the database "
            f"{connection.alias!r} is {connection.settings_dict['ENGINE']}."
        )
    return connection


def open_database(options: StoreOptions) -> Database:
    # A test may forbid queries, count them, or run with no test database, where the settings
    # still name the real one. So a test run counts in memory.
    site = None if options.namespace else site_connection()
    if site and site.vendor in BY_VENDOR:
        location = f"{site.vendor} database {site.alias!r}"
        return Pool(partial(BY_VENDOR[site.vendor], site.alias), location, options.timeout)

    from .sqlite import MEMORY, SQLite  # Python can be built without it

    if not site or site.is_in_memory_db():
        return SQLite(MEMORY, options)
    path = str(site.settings_dict["NAME"])
    if path.startswith("file:"):
        path = unquote(urlsplit(path).path)
    return SQLite(path + SUFFIX, options)
