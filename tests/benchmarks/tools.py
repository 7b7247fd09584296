"""top, the live page, import and start-up, at two sizes; and what a counter costs Redis."""

import json
import time

from tests.support.servers import Redis
from tests.support.site import Site

from .harness import heading, row

FILL = """
from ratelimit_window.engine import process
from ratelimit_window.stores import Window
from tests.benchmarks.harness import address
store, window = process.get().store, Window("hundred", 100, 3_600_000)
for start in range({}, {}, 100):
    store.hit([(window, address(n), 1 + n % 97) for n in range(start, start + 100)])
"""
SIGN_IN = """
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.create_superuser("admin"))
print(client.cookies["sessionid"].value)
"""
# Runs in one process while another looks: the longest that any single hit then takes.
STALL = """
import subprocess, sys, time
from ratelimit_window import Limit
limit, longest = Limit("1000000000/h", name="probe"), 0
limit.hit()
top = [sys.executable, "-m", "django", "ratelimit", "top"]
looking = subprocess.Popen(top, stdout=subprocess.DEVNULL)
while looking.poll() is None:
    started = time.perf_counter()
    limit.hit()
    longest = max(longest, time.perf_counter() - started)
    time.sleep(0.0005)
print(longest * 1000)
"""


def timed(work, repeats=3):
    """The median, in seconds."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{sorted(times)[repeats // 2]:.2f}"


def looking(store, cache, sizes):
    with Site(cache=cache, workers=1) as site:
        cookie, filled = f"sessionid={site.shell(SIGN_IN).strip()}", 0

        def page():
            response = site.get("/admin/ratelimit_window/live/", Cookie=cookie)
            assert b"100/h" in response.body
            return response

        for size in sizes:
            site.shell(FILL.format(filled, size))
            filled, partial = size, b"partial view" in page().body
            top = timed(lambda: site.ratelimit("top", "-n", 25), 1 if size > 50_000 else 3)
            row(
                store,
                f"{size:,}",
                timed(lambda: site.ratelimit("status")),
                top,
                timed(page) + " (partial)" * partial,
                float(site.shell(STALL)),
            )


def importing():
    heading("Seconds.", "Rules", "Overrides", "`import`", "First request of a worker")
    for count in 0, 100, 1000:
        site = Site(workers=1)
        rules = [{"name": f"r{n}", "path": f"/p{n}/*", "rate": "9/m"} for n in range(count)]
        overrides = [
            {"limit": "r0", "client": f"10.0.{n // 256}.{n % 256}", "rate": "5/m"}
            for n in range(count * 10)
        ]
        file = site.folder / "rules.json"
        file.write_text(json.dumps({"version": 1, "rules": rules, "overrides": overrides}))
        imported = timed(lambda site=site, file=file: site.ratelimit("import", file), 1)
        with site:
            time.sleep(2)  # the port opens before the worker has loaded Django
            row(count, count * 10, imported, timed(lambda site=site: site.get("/three/"), 1))


def redis_costs(redis):
    heading(
        "What Redis spends.",
        "Counter",
        "Bytes each",
        "Script, µs a call",
        "All of Redis, µs a call",
    )
    fill = """
from ratelimit_window.engine import process
from ratelimit_window.stores import Window, clock
from tests.benchmarks.harness import address
store, window, start = process.get().store.primary, Window("api", 1000, 3_600_000), clock.now()
for slot in range({slots}):
    clock.now = lambda: start - ({slots} - slot) * 59_000
    for first in range(0, 10_000, 100):
        store.hit([(window, address(n), 1) for n in range(first, first + 100)])
"""
    hit = (
        fill.format(slots=0)
        + "for n in range(30_000): store.hit([(window, address(n % 10_000), 1)])"
    )

    def figure(name):
        return float(
            redis("INFO", "everything").decode().split(name, 1)[1].split()[0].split(",")[0]
        )

    def cpu():
        return figure("used_cpu_sys:") + figure("used_cpu_user:")

    with Site(cache=redis.cache(), workers=1) as site:
        for name, slots in ("One slot", 1), ("Every slot", 61):
            redis("FLUSHALL")
            before = figure("used_memory:")
            site.shell(fill.format(slots=slots))
            size = (figure("used_memory:") - before) / 10_000
            redis("CONFIG", "RESETSTAT")
            before = cpu()
            site.shell(hit)
            script = figure("cmdstat_evalsha:calls=")
            usec = float(
                redis("INFO", "commandstats")
                .decode()
                .split("cmdstat_evalsha:")[1]
                .split("usec_per_call=")[1]
                .split(",")[0]
            )
            row(name, round(size), usec, (cpu() - before) / script * 1e6)


if __name__ == "__main__":
    with Redis() as redis:
        columns = "`status`, s", "`top`, s", "Live page, s", "Longest hit meanwhile, ms"
        heading(
            "Looking at live counters. A command includes starting Python and Django.",
            "Store",
            "Counters",
            *columns,
        )
        looking("local", None, [5000, 50_000, 1_000_000])
        looking("Redis", redis.cache(), [5000, 50_000, 1_000_000])
        redis_costs(redis)
    importing()
