"""Choosing the database store, and the checks of that choice."""

from types import ModuleType

import pytest
from django.core.management import call_command

from ratelimit_window import Limit, conf
from ratelimit_window.stores import StoreOptions
from ratelimit_window.stores.choice import cache_kind, store_class
from ratelimit_window.stores.database import DatabaseCacheStore, DatabaseStore
from ratelimit_window.stores.local import LocalStore
from tests.support import databases
from tests.support.calls import data, problems


class ByRequest:
    def db_for_write(self, model, **hints):
        raise LookupError("no tenant")


class NoTable(databases.Router):
    def allow_migrate(self, db, app_label, **hints):
        return False


@pytest.fixture(autouse=True)
def _chosen(configure):
    configure(STORE="database")


def test_the_database_cache_is_used_only_when_chosen(settings, configure):
    backend = "django.core.cache.backends.db.DatabaseCache"
    settings.CACHES = {"default": {"BACKEND": backend, "LOCATION": "x"}}
    configure(STORE="cache")
    assert problems() == {}
    found = [store_class(store, "default") for store in ("auto", "cache", "database")]
    assert found == [LocalStore, DatabaseCacheStore, DatabaseStore]


@pytest.mark.parametrize("name", ["cache", "async_cache.cache", "cluster_cache.cache"])
def test_django_valkey_is_a_redis_cache(settings, monkeypatch, name):
    module = ModuleType(f"django_valkey.{name}")
    module.Cache = type("Cache", (), {"__module__": module.__name__, "incr": None})
    monkeypatch.setitem(settings.CACHES, "valkey", {"BACKEND": "stand_in.Cache"})
    monkeypatch.setattr("ratelimit_window.stores.choice.import_string", lambda path: module.Cache)
    assert cache_kind("valkey") == "redis"


@pytest.mark.django_db
@pytest.mark.parametrize("attempt", range(2))
def test_each_test_has_fresh_counters_and_makes_no_query(django_assert_num_queries, attempt):
    limit = Limit("1/h", name="a")
    limit.hit("warm")
    with django_assert_num_queries(0):
        assert [bool(limit.hit("a")) for _ in range(2)] == [True, False]
    assert data("status")["store"] == "database"


@pytest.mark.django_db
def test_the_migration_matches_the_model():
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)


def test_check_and_status_say_that_the_app_is_not_installed(settings):
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "ratelimit_window"]
    assert "INSTALLED_APPS" in problems()["E050"]
    assert "INSTALLED_APPS" in DatabaseStore(StoreOptions()).status().problem


def test_a_site_with_no_database_is_an_error(settings):
    settings.DATABASE_ROUTERS = [databases.Router()]
    with databases.alias({}):
        assert "needs PostgreSQL" in problems()["E050"]


def test_a_router_that_fails_is_an_error(settings):
    settings.DATABASE_ROUTERS = [ByRequest()]
    assert "no tenant" in problems()["E050"]


def test_a_router_that_allows_no_table_is_a_warning(settings, django_db_blocker):
    settings.DATABASE_ROUTERS = [NoTable()]
    with django_db_blocker.unblock(), databases.alias({"ENGINE": "django.db.backends.postgresql"}):
        assert "allows no table" in problems()["W052"]


def test_a_database_in_memory_is_a_warning_outside_tests(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(conf, "testing", lambda: False)
        assert "each process counts apart" in problems()["W051"]
