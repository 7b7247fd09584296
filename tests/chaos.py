"""make chaos: faults under load, on loopback. Prints Markdown; fails on a broken promise."""

import contextlib
import http.client
import itertools
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from functools import partial

from tests.benchmarks.harness import address, heading, row
from tests.support import faults, servers
from tests.support.servers import Memcached, Redis, wait_until
from tests.support.site import Site, status_is
from tests.support.uwsgi import Uwsgi

BLOCKED = "192.0.2.99"
URLS = "tests.site.chaos_urls"
SERVERS = {
    "gunicorn": ("", ("--threads", 4), {}),
    "uvicorn": ("async-", (), {"server": "uvicorn", "workers": 2}),
}
MAX_SECONDS = 120  # of any one load
CROWD = int(os.environ.get("CROWD", "1000000"))

FLOOD = """
import re, time
from django.core.handlers.wsgi import WSGIHandler
from tests.benchmarks.harness import address, request

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 2**20

def respond(path, client):
    response = handler(request({"PATH_INFO": path, "REMOTE_ADDR": client}).environ, lambda *_: None)
    response.close()
    return response

def get(path, client):
    return respond(path, client).status_code

def limit_left(client):
    return re.search("r=([0-9]+)", respond("/hundred/", client)["RateLimit"])[1]

from django.test import override_settings
with override_settings(MIDDLEWARE=[]):
    handler = WSGIHandler()
get("/open/", "192.0.2.99")
before = resident()
assert [get("/three/", "192.0.2.99") for _ in range(4)][-1] == 429
guesses, slowest = 0, 0
for number in range(CROWD):
    started = time.perf_counter()
    assert get("/hundred/", address(number)) == 200
    slowest = max(slowest, time.perf_counter() - started)
    if number % (CROWD // 30) == 0:
        guesses += get("/three/", "192.0.2.98") == 200
grown = resident() - before
sample = [int(limit_left(address(number))) for number in range(0, CROWD, 100)]
print(get("/three/", "192.0.2.99"), guesses, len(sample) - sample.count(98), slowest, grown)
"""


class Load:
    """Clients in a loop, for as long as the `with` lasts."""

    def __init__(self, site, choose, clients=8):
        self.site, self.choose = site, choose
        self.seen, self.slowest, self.stop = [], 0.0, threading.Event()
        self.threads = [threading.Thread(target=self.run, args=[n]) for n in range(clients)]

    def run(self, seed):
        chance, end = random.Random(seed), time.monotonic() + MAX_SECONDS
        while not self.stop.is_set() and time.monotonic() < end:
            path, client = self.choose(chance)
            started = time.monotonic()
            try:
                status = self.site.get(path, client).status
            except (OSError, http.client.HTTPException):
                status = 0
            self.slowest = max(self.slowest, time.monotonic() - started)
            self.seen.append((client, status))

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self.stop.set()
        for thread in self.threads:
            thread.join()


def outage(name, site, prefix, do, undo=None):
    """With no `undo`, the store must find its own way back."""

    def choose(chance):
        if chance.random() < 0.2:
            return f"/{prefix}hundred/", BLOCKED
        return f"/{prefix}roomy/", address(chance.randrange(1000))

    def recovered():
        log = site.log()[known:]
        return log.count("store is back") == log.count("store is down") > 0

    site.race(f"/{prefix}hundred/", 130, BLOCKED)
    with Load(site, choose) as load:
        time.sleep(1)
        known = len(site.log())
        do()
        if undo:
            time.sleep(3)
            before_undo = len(load.seen)
            undo()
        back = wait_until(recovered, 60)
        time.sleep(0.5)
    statuses = Counter(status for _, status in load.seen)
    errors = statuses.total() - statuses[200] - statuses[429]
    # A restart loses every count, and with them the reason to refuse.
    during = load.seen[:before_undo] if "restart" in name else load.seen
    slipped = during.count((BLOCKED, 200))
    row(name, site.server, statuses.total(), errors, f"{load.slowest:.2f}", slipped, back)
    return not errors and load.slowest < 1 and not slipped and (back < 5 or not undo)


def store_faults():
    columns = (
        "Requests",
        "5xx",
        "Slowest, s",
        "Over the limit, yet admitted",
        "Back in use after, s",
    )
    heading("A store fault under load.", "Fault", "Server", *columns)
    for prefix, options, arguments in SERVERS.values():
        for kind, known in (Redis, faults.REDIS), (Memcached, faults.ANY_SERVER):
            with kind() as server, Site(*options, cache=server.cache(), **arguments) as site:
                site.warm()
                for fault, steps in known.items():
                    name = f"{kind.__name__} {fault}" + ", then restarted" * (fault == "refusing")
                    yield outage(name, site, prefix, *(partial(step, server) for step in steps))
        with (
            servers.sentinel_group() as (primary, *_, cache),
            Site(*options, cache=cache, **arguments) as site,
        ):
            yield outage("Sentinel: primary killed", site.warm(), prefix, primary.kill)
        with (
            servers.cluster(True) as nodes,
            Site(*options, cache=nodes[0].cache(), **arguments) as site,
        ):
            yield outage("Cluster: primary killed", site.warm(), prefix, nodes[0].kill)


def worker_kills():
    heading(
        "100 workers killed under load.",
        "Store",
        "Requests",
        "Cut off",
        "5xx",
        "Slowest, s",
        "Most admitted, of 100",
    )
    with Redis() as redis:
        for store, cache in ("local", None), ("Redis", redis.cache()):
            with Site("--threads", 4, "--preload", cache=cache) as site:
                numbers, chance = itertools.count(), random.Random(1)

                def choose(_, numbers=numbers):
                    return "/hundred/", address(next(numbers) // 150)

                with Load(site.warm(), choose) as load:
                    for _ in range(100):
                        time.sleep(0.1 + chance.random() / 5)
                        wait_until(lambda: len(site.worker_ids()) == 4)
                        with contextlib.suppress(ProcessLookupError):
                            os.kill(chance.choice(site.worker_ids()), signal.SIGKILL)
            statuses = Counter(status for _, status in load.seen)
            most = max(Counter(client for client, status in load.seen if status == 200).values())
            errors = sum(count for status, count in statuses.items() if status >= 500)
            row(store, statuses.total(), statuses[0], errors, f"{load.slowest:.2f}", most)
            yield most <= 100 and not errors and load.slowest < 5


def flapping():
    heading(
        "Redis pauses five times for 1.4 s, under one client of 20/20s.",
        "Requests",
        "5xx",
        "Most admitted in any 20 s",
    )
    with Redis() as redis, Site("--threads", 4, cache=redis.cache(), ROOT_URLCONF=URLS) as site:
        site.warm()
        seen = []  # (asked, answered, status)
        for step, seconds in [(None, 1), *[(redis.freeze, 1.4), (redis.thaw, 3.6)] * 5]:
            if step:
                step()
            end = time.monotonic() + seconds
            while (asked := time.monotonic()) < end:
                status = site.get("/twenty/").status
                seen.append((asked, time.monotonic(), status))
                time.sleep(0.01)
    passed = [each for each in seen if each[2] == 200]
    most = max(sum(a <= b and end < a + 20 for b, end, _ in passed) for a, _, _ in passed)
    errors = sum(status >= 500 for _, _, status in seen)
    row(len(seen), errors, most)
    yield most <= 40 and not errors


def busy_workers():
    heading(
        "Views that use 300 ms of CPU, and a blocked client, on the local store.",
        "Workers",
        "Requests",
        "5xx",
        "Outages",
        "Over the limit, yet admitted",
    )

    def choose(chance):
        return ("/three/", BLOCKED) if chance.random() < 0.7 else ("/busy/", address(1))

    for name, options in ("gevent", ("-k", "gevent")), ("16 threads", ("--threads", 16)):
        with Site(*options, workers=2, ROOT_URLCONF=URLS) as site:
            site.warm().race("/three/", 4, BLOCKED)
            with Load(site, choose, clients=24) as load:
                time.sleep(10)
            outages = site.log().count("store is down")
        errors = sum(status not in (200, 429) for _, status in load.seen)
        slipped = load.seen.count((BLOCKED, 200))
        row(name, len(load.seen), errors, outages, slipped)
        yield not (errors or outages or slipped)


def uwsgi():
    heading(
        "uWSGI serves a request before it forks, and replaces each worker after 200 more.",
        "Store",
        "Requests",
        "Failed",
        "Most admitted, of 100",
        "An edit arrives in, s",
    )
    with Redis() as redis:
        for store, cache in ("local", None), ("Redis", redis.cache()):
            options = "--max-requests", 200, "--min-worker-lifetime", 1
            with Uwsgi(*options, cache=cache) as site:
                numbers = itertools.count()

                def choose(_, numbers=numbers):
                    return "/hundred/", address(next(numbers) // 150)

                with Load(site.warm(), choose) as load:
                    time.sleep(10)
                site.shell("Rule.objects.create(name='shut', action='block', path='/open')")
                arrived = site.until_every_worker(status_is(403))
            most = max(Counter(client for client, status in load.seen if status == 200).values())
            errors = sum(status not in (200, 429) for _, status in load.seen)
            row(store, len(load.seen), errors, most, arrived)
            yield most == 100 and not errors and arrived < 2


def flood():
    heading(
        f"{CROWD:,} live counters through one worker, with default settings.",
        "A blocked client gets",
        "Of 30 guesses at 3/h, admitted",
        "Of every hundredth counter, lost",
        "Slowest request, ms",
        "Memory grew by, MiB",
    )
    with Site(workers=1) as site:
        figures = site.shell(f"CROWD = {CROWD}{FLOOD}").split()
    status, guesses, lost, slowest, grown = figures
    row(status, guesses, lost, float(slowest) * 1000, float(grown))
    yield (status, guesses, lost) == ("429", "3", "0")


if __name__ == "__main__":
    parts = {
        "stores": store_faults,
        "flapping": flapping,
        "kills": worker_kills,
        "busy": busy_workers,
        "uwsgi": uwsgi,
        "flood": flood,
    }
    results = [kept for name in sys.argv[1:] or parts for kept in parts[name]()]
    sys.exit(0 if all(results) else f"{results.count(False)} of these broke a promise.")
