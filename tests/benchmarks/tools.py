"""Each subcommand and admin page, at several sizes; and what a counter costs Redis."""

import json
import time

from tests.support.servers import Redis
from tests.support.site import Site

from .harness import address, heading, row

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
PAGES = {
    "Live counters": "live/",
    "Traffic": "traffic/",
    "Limits": "limits/",
    "Explain": "explain/?path=/p0/&method=GET&address=192.0.2.1",
    "List of rules": "rule/",
    "Form of a rule": "rule/1/change/",
    "List of overrides": "override/",
    "Form of an override": "override/1/change/",
}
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


def rule_file(site, count, rate):
    """`count` rules, and ten times as many overrides."""
    rules = [{"name": f"r{n}", "path": f"/p{n}/*", "rate": "9/m"} for n in range(count)]
    overrides = [
        {"limit": f"r{n % 10}", "client": address(n), "rate": rate} for n in range(count * 10)
    ]
    file = site.folder / "rules.json"
    file.write_text(json.dumps({"version": 1, "rules": rules, "overrides": overrides}))
    return file


def steering(count):
    """The seconds that each subcommand and each admin page takes."""
    site, times = Site(workers=1), {}

    def command(*words, name="", repeats=3):
        name = name or f"`{' '.join(words)}`"
        times[name] = timed(lambda: site.manage("ratelimit", *words), repeats)

    def page(name, path):
        def get():
            assert site.get(f"/admin/ratelimit_window/{path}", Cookie=cookie).status == 200

        times[name] = timed(get)

    command("import", rule_file(site, count, "20/m"), name="`import`, all new", repeats=1)
    command("import", rule_file(site, count, "30/m"), name="`import`, all changed", repeats=1)
    command("import", rule_file(site, count, "30/m"), name="`import`, none changed", repeats=1)
    cookie = f"sessionid={site.shell(SIGN_IN).strip()}"
    site.shell(FILL.format(0, 5000))
    with site:
        time.sleep(2)  # the port opens before the worker has loaded Django
        times["First request of a worker"] = timed(lambda: site.get("/p0/", address(0)), 1)
        for name, path in PAGES.items():
            page(name, path)
        for words in "status", "list", "top", "top --by agent", "explain /p0/", "export":
            command(*words.split())
        command("show", address(0), name="`show`")
        command("reset", address(0), name="`reset`")
        command("set", "r0", "--client", address(0), "--rate", "5/m", name="`set --client`")
        command("unset", "r0", "--client", address(0), name="`unset`", repeats=1)
    return times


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
    heading(
        "Seconds, with 5,000 counters. A command includes starting Python and Django.",
        "Page or command",
        "100 rules, 1,000 overrides",
        "1,000 rules, 10,000 overrides",
    )
    small, large = steering(100), steering(1000)
    for name in small:
        row(name, small[name], large[name])
