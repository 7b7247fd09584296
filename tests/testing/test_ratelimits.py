"""`testing.ratelimits`, as a context manager, a decorator and a fixture."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest

from ratelimit_window import Limit, testing
from ratelimit_window.core import clock
from ratelimit_window.models import Rule
from tests.support.calls import statuses

LEAK_TESTS = """
from django.test import SimpleTestCase, TestCase
from ratelimit_window import Limit, testing
from ratelimit_window.models import Rule

sms = Limit("1/h", name="sms")

class Counters:
    def test_one(self):
        self.assertEqual([bool(sms.hit()), bool(sms.hit())], [True, False])
        testing.advance("1h")
    test_two = test_one

class NoDatabase(Counters, SimpleTestCase):
    pass

class Rules(Counters, TestCase):
    def test_a_rule(self):
        with self.assertNumQueries(0):
            self.assertEqual(self.client.get("/none").status_code, 404)
        Rule.objects.create(name="shut", action="block")
        self.assertEqual(self.client.get("/none").status_code, 403)
    test_the_rule_again = test_a_rule

@testing.ratelimits({"sms": "2/h"})
class Decorated(SimpleTestCase):
    async def test_rate(self):
        self.assertEqual((await sms.ahit()).remaining, 1)
"""


@pytest.fixture
def project(tmp_path):
    def run(*words):
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("DJANGO", "PYTEST"))
        }
        done = subprocess.run(
            [sys.executable, *words],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    run("-m", "django", "startproject", "shop", ".")
    with (tmp_path / "shop/settings.py").open("a") as settings:
        settings.write(
            "INSTALLED_APPS += ['ratelimit_window']\n"
            "MIDDLEWARE += ['ratelimit_window.middleware.RateLimitMiddleware']\n"
            "RATELIMIT_WINDOW = {'LOCAL_DIR': BASE_DIR}\n"
        )
    return run


def test_the_context_manager_sets_rates_and_the_clock_and_restores_them():
    sms = Limit("1/h", name="sms")
    sms.hit()
    with testing.ratelimits({"sms": "2/h"}) as limits:
        assert [bool(sms.hit()) for _ in range(3)] == [True, True, False]
        limits.advance(timedelta(minutes=59))
        assert sms.hit().retry_after == 60
        limits.set("sms", "3/h")
        assert sms.hit().remaining == 0
        limits.set("sms", None)
        assert sms.hit()
    assert (sms.hit().quota, clock.now) == (1, clock.real)


@testing.ratelimits(off=True)
def test_the_decorator_can_switch_everything_off(db):
    Rule.objects.create(name="a", action="block")
    assert statuses("/ping/", 1) == [200]
    assert Limit("0/h", name="b").hit()


def test_a_misspelt_name_is_rejected_with_a_suggestion(ratelimits):
    sms = Limit("1/h", name="sms")
    with pytest.raises(ValueError, match=f"Did you mean: {sms.name}"):
        ratelimits.set("smss", "2/h")


@pytest.mark.parametrize("store", ["local", "redis"])
def test_nothing_leaks_from_the_server_another_run_or_another_test(
    project, tmp_path, redis_server, store
):
    with (tmp_path / "shop/settings.py").open("a") as settings:
        settings.write("TEST_RUNNER = 'ratelimit_window.testing.Runner'\n")
        settings.write(f"CACHES = {{'default': {redis_server.cache()}}}\n" * (store == "redis"))
    (tmp_path / "test_leaks.py").write_text(LEAK_TESTS)
    use_it_up = "from test_leaks import sms; sms.hit(); assert not sms.hit()"
    project("manage.py", "shell", "-c", use_it_up)
    assert "Ran 7 tests" in project("manage.py", "test")
    assert "Ran 7 tests" in project("manage.py", "test", "--parallel", "2", "--reverse")
    assert "7 passed" in project("-m", "pytest", "--ds", "shop.settings")


def test_the_plugin_does_nothing_in_another_project(project, tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\nfrom django.conf import settings\n"
        "def test():\n    assert not settings.configured\n"
        "    assert 'ratelimit_window.testing' not in sys.modules"
    )
    assert "1 passed" in project("-m", "pytest")
