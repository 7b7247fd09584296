"""`N at once` under real workers, with clients that hang up and workers that are killed."""

import contextlib
import http.client
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import pytest

from tests.support.servers import wait_until
from tests.support.site import Site


@contextlib.contextmanager
def opened(site, parts):
    connection = http.client.HTTPConnection("127.0.0.1", site.port, timeout=30)
    with contextlib.closing(connection):
        connection.request("GET", f"/{site.server}/?parts={parts}")
        with connection.getresponse() as response:
            yield response


def used(site):
    return {row["limit"]: row["used"] for row in site.ratelimit("top")}


@pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])
def test_workers_keep_to_the_places_and_leak_none(server, redis_server):
    site = Site(
        *(("--threads", 4) if server == "gunicorn" else ()),
        server=server,
        workers=4 if server == "gunicorn" else 2,
        cache=redis_server.cache() | {"KEY_PREFIX": "places"} if server == "uvicorn" else None,
        ROOT_URLCONF="tests.site.places_urls",
        RATELIMIT_WINDOW={"TIMEOUT": 5},
        migrate=False,
    )
    clock = site.folder / "clock"
    clock.touch()
    site.manage("migrate")

    def call(number):
        hangs_up = number % 2
        while True:
            with opened(site, 10**6 if hangs_up else number % 7) as response:
                if response.status == 200:
                    return response.readline() if hangs_up else response.read()
                assert response.status == 429
            time.sleep(0.02)

    def admitted():
        with opened(site, 0) as response:
            response.read()
            return response.status == 200

    with site:
        site.warm()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(call, range(40)))
        wait_until(lambda: not used(site).get("places"))
        events = [line.split() for line in (site.folder / "events").read_text().splitlines()]
        assert len(events) == 80
        assert 1 < max(accumulate(1 if kind == "begin" else -1 for kind, _ in events)) <= 3
        assert used(site)["tokens"] == sum(int(cost) for _, cost in events)

        with contextlib.ExitStack() as streams:
            workers = {int(streams.enter_context(opened(site, 10**6)).readline()) for _ in range(3)}
            clock.write_text("." * 60)  # longer than a place lasts without renewal
            wait_until(lambda: used(site).get("places") == 3)
            assert not admitted()
            for worker in workers:
                os.kill(worker, signal.SIGKILL)
        assert not admitted()
        clock.write_text("." * 101)
        with contextlib.ExitStack() as streams:
            assert [streams.enter_context(opened(site, 10**6)).status for _ in range(3)] == [
                200
            ] * 3
        assert "never freed" not in site.log()
