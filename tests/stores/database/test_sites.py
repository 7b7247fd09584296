"""Real sites that count in their database."""

import json
import subprocess
import sys

import pytest

from tests.support import databases
from tests.support.servers import ROOT, Postgres
from tests.support.site import Site


def site_on(server, **settings):
    return Site(
        "--threads",
        4,
        workers=2,
        migrate=False,
        DATABASES={"default": server.database() | {"ATOMIC_REQUESTS": True}},
        RATELIMIT_WINDOW={"STORE": "database", "TIMEOUT": 20},
        **settings,
    )


@pytest.mark.parametrize("kind", databases.SERVERS)
def test_workers_count_exactly_although_every_request_is_rolled_back(kind):
    with (
        databases.SERVERS[kind]() as server,
        site_on(server, ROOT_URLCONF="tests.stores.database.urls") as site,
    ):
        if kind != "sqlite":  # whose file needs no migration
            status = site.manage("ratelimit", "status", "--json", check=False)
            assert status.returncode
            assert "Run manage.py migrate" in json.loads(status.stdout)["problem"]
        site.manage("migrate")
        assert site.race("/undone/", 90) == {200: 40, 409: 20, 429: 30}
        assert "store is down" not in site.log()
        assert sorted(each["used"] for each in site.ratelimit("top")) == [40, 40, 60]


USERS_TESTS = """
from django.db import connection
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from ratelimit_window import Limit
from ratelimit_window.testing import ratelimits

def counts():
    with ratelimits() as control:
        limit = Limit("2/h", name="mine")
        assert [bool(limit.hit("a")) for _ in range(3)] == [True, True, False]
        control.advance(3601)
        assert limit.hit("a")

class InATransaction(TestCase):
    def test_no_query_is_counted(self):
        with self.assertNumQueries(0):
            counts()

class Committing(TransactionTestCase):
    def test(self):
        counts()

class WithNoDatabase(SimpleTestCase):
    def test(self):
        counts()
"""


def test_a_users_tests_count_and_can_drop_their_database():
    with Postgres() as server, site_on(server) as site:
        (site.folder / "test_mine.py").write_text(USERS_TESTS)
        command = [sys.executable, "-m", "django", "test", str(site.folder)]
        done = subprocess.run(
            command, **site.popen, cwd=ROOT, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        assert "Ran 3 tests" in done.stderr
        assert "store is down" not in done.stderr
