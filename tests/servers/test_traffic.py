"""The traffic of real workers, read by another process."""

import contextlib
import json

import pytest

from tests.support import servers
from tests.support.servers import wait_until
from tests.support.site import Site

PATIENT = {"TIMEOUT": 5}
READ = """
import json
from ratelimit_window.operations.traffic import read
print(json.dumps({each.name: each.requests for each in read("address", 5).sources}))
"""


def counts(site):
    return json.loads(site.shell(READ))


@pytest.mark.parametrize(
    ("server", "store"), [("gunicorn", "local"), ("uvicorn", "local"), ("gunicorn", "database")]
)
def test_every_worker_s_requests_are_counted_once(server, store):
    with Site(server=server, workers=3, RATELIMIT_WINDOW=PATIENT | {"STORE": store}) as site:
        site.warm().race("/open/", 300, "198.51.100.7")
        assert site.race("/three/", 100, "198.51.100.7") == {200: 3, 429: 97}
        wait_until(lambda: counts(site).get("198.51.100.7") == 400)


def test_two_hosts_on_redis_add_up_and_workers_that_exit_lose_nothing():
    with servers.Redis() as redis, contextlib.ExitStack() as stack:
        shared = {"workers": 2, "cache": redis.cache(), "RATELIMIT_WINDOW": PATIENT}
        first, second = (stack.enter_context(Site("--threads", 4, **shared)) for _ in range(2))
        first.warm().race("/open/", 200, "198.51.100.7")
        second.warm().race("/open/", 100, "198.51.100.7")
        second.process.terminate()
        second.process.wait(30)
        wait_until(lambda: counts(first).get("198.51.100.7") == 300)
