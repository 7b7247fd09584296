"""Workers that are forked, or that exit, without Python's usual hooks."""

import sys

import pytest
from celery import Celery

from tests.support import servers
from tests.support.servers import wait_until
from tests.support.site import Site, status_is
from tests.support.uwsgi import Uwsgi

PATIENT = {"TIMEOUT": 5}
TOTALS = "from ratelimit_window.operations.activity import *; print(this_week([%r]))"


class CeleryWorker(Site):
    def command(self):
        words = ["-A", "tests.site.tasks", "worker", "-c", 2, "--max-tasks-per-child", 3]
        return [sys.executable, "-m", "celery", *words, "--without-mingle", "--without-gossip"]

    def ready(self):
        return True  # tasks wait in the broker


@pytest.mark.parametrize("store", ["local", "redis"])
def test_uwsgi_counts_exactly_and_follows_edits_after_a_warm_up_request(store):
    with servers.Redis() as redis:
        cache = redis.cache() if store == "redis" else None
        with Uwsgi("--threads", 2, workers=3, cache=cache, RATELIMIT_WINDOW=PATIENT) as site:
            assert site.race("/hundred/", 400) == {200: 99, 429: 301}
            site.shell("Rule.objects.create(name='shut', action='block', path='/open')")
            site.until_every_worker(status_is(403), seconds=10)
            wait_until(lambda: "'refused': 301" in site.shell(TOTALS % "hundred"))
            assert "Traceback" not in site.log()


def test_celery_children_that_are_replaced_lose_no_totals():
    with servers.Redis() as redis:
        broker = f"redis://127.0.0.1:{redis.port}/0"
        worker = CeleryWorker(RATELIMIT_WINDOW=PATIENT)
        worker.popen["env"] |= {"BROKER": broker, "CELERY_SKIP_CHECKS": "1"}
        with worker, Celery(broker=broker, set_as_current=False) as app:
            for _ in range(8):
                app.send_task("send")
            wait_until(lambda: len(redis("KEYS", "celery-task-meta-*")) == 8, 60)
            worker.process.terminate()
            worker.process.wait(60)
            assert "'admitted': 5, 'refused': 3" in worker.shell(TOTALS % "send")


FORKS = """
import multiprocessing
from ratelimit_window import Limit

limit = Limit("2/h", name="a")
limit.hit()
for _ in range(3):
    child = multiprocessing.get_context("fork").Process(target=limit.hit)
    child.start()
    child.join()
"""


def test_multiprocessing_children_write_their_totals_and_not_their_parents():
    with Site(workers=1, RATELIMIT_WINDOW=PATIENT) as site:
        assert "'admitted': 2, 'refused': 2" in site.shell(FORKS + TOTALS % "a")


def test_the_store_is_up_before_the_first_limited_request():
    with Site(workers=1) as site:
        code = (
            "from ratelimit_window.contrib.prometheus import Collector\n"
            "print([*Collector().collect()][1].samples[0].value == 1)"
        )
        assert site.shell(code) == "True\n"
