"""Rules on a real site whose database is missing, down or changed unannounced."""

import shutil
import signal
import subprocess
import sys

from tests.support import servers
from tests.support.servers import ROOT, wait_until
from tests.support.site import Site, status_is


def test_limits_hold_before_migrate_and_with_the_database_down():
    with servers.Postgres() as postgres:
        database = {"default": postgres.database() | {"ATOMIC_REQUESTS": False}}
        with Site(workers=2, migrate=False, DATABASES=database) as site:
            assert "Looked for" in site.manage("ratelimit", "top", check=False).stderr
            assert site.race("/three/", 9) == {200: 3, 429: 6}
            site.manage("migrate")
            site.shell(
                "from django.db import transaction\n"
                "Rule.objects.create(name='shut', action='block', path='/open')\n"
                "with transaction.atomic():\n"
                "    Rule.objects.create(name='undone', action='block')\n"
                "    transaction.set_rollback(True)"
            )
            site.until_every_worker(status_is(403))
            warnings = site.log().count("last good ones stay")
            postgres.kill()
            site.shell(
                "from ratelimit_window.engine import process\n"
                "from ratelimit_window.rules import loader\n"
                "loader.announce(process.store())"
            )
            wait_until(lambda: site.log().count("last good ones stay") == warnings + 2)
            assert (site.race("/open/", 20), site.race("/roomy/", 20)) == ({403: 20}, {200: 20})

            old = set(site.worker_ids())
            site.process.send_signal(signal.SIGHUP)
            wait_until(lambda: old.isdisjoint(site.worker_ids()), 60)
            assert site.race("/open/", 20) == {403: 20}


def test_a_change_that_nothing_announces_still_reaches_the_workers():
    with Site(workers=1) as site:
        site.warm().shell(
            "from ratelimit_window.rules import loader; loader.announce = lambda store: None\n"
            "Rule.objects.create(name='shut', action='block')"
        )
        wait_until(lambda: site.get("/open/").status == 403, 40, every=0.2)


def test_the_model_tests_pass_on_postgresql():
    with servers.Postgres() as postgres:
        site = Site(
            migrate=False, DATABASES={"default": postgres.database()}, ROOT_URLCONF="tests.urls"
        )
        del site.settings["RATELIMIT_WINDOW"]
        site.write_settings()
        tests = ["tests/rules", "tests/admin", "tests/operations/test_import_and_export.py"]
        run = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
        done = subprocess.run(
            run, **site.popen, cwd=ROOT, capture_output=True, text=True, check=False
        )
        shutil.rmtree(site.folder)
        assert done.returncode == 0, done.stdout
