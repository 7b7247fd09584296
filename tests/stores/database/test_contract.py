"""The shipped contract on each database, sync and async."""

from dataclasses import replace
from unittest import TestCase

import pytest

from ratelimit_window.stores.database import DatabaseStore
from ratelimit_window.testing.contract import StoreContract


class TestInATestRun(StoreContract, TestCase):
    def make_store(self, options):
        return DatabaseStore(options)


class TestPostgreSQL(StoreContract, TestCase):
    kind = "postgresql"

    @pytest.fixture
    def server(self, running):
        return running(self.kind)

    @pytest.fixture(autouse=True)
    def _routed(self, site):
        pass

    def make_store(self, options):
        return DatabaseStore(replace(options, namespace="", timeout=20))


class TestPostgreSQLAsync(TestPostgreSQL):
    use_async = True


class TestMariaDB(TestPostgreSQL):
    kind = "mariadb"


class TestMariaDBAsync(TestMariaDB):
    use_async = True


class TestSQLite(TestPostgreSQL):
    kind = "sqlite"


class TestSQLiteAsync(TestSQLite):
    use_async = True
