"""Whether the database store can work with these settings."""

from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import router

from .. import conf
from ..stores.base import StoreError
from ..stores.choice import store_class
from ..stores.database import DatabaseStore
from ..stores.database.routing import site_connection


@checks.register("ratelimit")
def check_database_store(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        if not issubclass(store_class(conf.get().store, conf.get().cache), DatabaseStore):
            return []
        site = site_connection()
    except (ImproperlyConfigured, ValidationError, ImportError):  # another check reports these
        return []
    except StoreError as error:
        return [checks.Error(str(error), id="ratelimit_window.E050")]
    if site.vendor == "sqlite":
        if not site.is_in_memory_db() or conf.testing():
            return []
        message = "The database is in memory, so each process counts apart."
        hint = 'Use "STORE": "local", which all workers on the host share.'
        return [checks.Warning(message, hint=hint, id="ratelimit_window.W051")]
    if router.allow_migrate(site.alias, "ratelimit_window", model_name="counter"):
        return []
    message = f"DATABASE_ROUTERS sends counters to {site.alias!r}, but allows no table there."
    hint = "Make db_for_write and allow_migrate agree on ratelimit_window.Counter."
    return [checks.Warning(message, hint=hint, id="ratelimit_window.W052")]
