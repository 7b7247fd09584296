"""End to end with wrk, beside an unlimited view; and how soon an edit reaches every worker."""

import re
import subprocess
import time

from tests.support.servers import Redis, program
from tests.support.site import Site

from .harness import Times, heading, in_rounds, row

SERVERS = {
    "gunicorn, 4 workers": ((), {}, ""),
    "gunicorn, 4 workers of 4 threads": (("--threads", 4), {}, ""),
    "uvicorn, 2 workers": ((), {"server": "uvicorn", "workers": 2}, "async-"),
}
ONLY_OURS = {
    "MIDDLEWARE": ["tests.site.urls.stamp"],
    "SILENCED_SYSTEM_CHECKS": ["admin.E408", "admin.E409", "admin.E410"],
}


def wrk(site, path):
    """Requests a second and the 99th percentile in milliseconds. All contend for one counter."""
    command = [
        program("wrk"),
        "-t1",
        "-c16",
        "-d1s",
        "--latency",
        f"http://127.0.0.1:{site.port}{path}",
    ]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in said, said
    number, unit = re.search(r"99%\s+([\d.]+)(\w+)", said).groups()
    p99 = float(number) * {"us": 0.001, "ms": 1, "s": 1000}[unit]
    return float(re.search(r"Requests/sec:\s+(\S+)", said)[1]), p99


def throughput(store, cache):
    for name, (options, arguments, prefix) in SERVERS.items():
        with Site(*options, cache=cache, **arguments, **ONLY_OURS) as site:
            row(name, store, *with_and_without(site.warm(), f"/{prefix}open/", f"/{prefix}roomy/"))
            assert "store is down" not in site.log()


def with_and_without(site, free, limited):
    p99s = {free: [], limited: []}

    def measure(path, number):
        speed, p99 = wrk(site, path)
        p99s[path].append(p99)
        return speed

    wrk(site, limited)
    speeds = in_rounds(p99s, measure, rounds=15)
    return *map(round, speeds.values()), speeds.ratio(limited, style=".0%"), *Times(p99s).values()


def delay(store, cache):
    with Site(cache=cache) as site:
        site.warm().shell("Rule.objects.create(name='shut', action='block', mode='off')")
        delays = []
        for mode, status in [("enforce", 403), ("off", 200)] * 3:
            edit = f"import time; r = Rule.objects.get(); r.mode = '{mode}'\n"
            edit += "print(time.time()); r.save()"
            saved = float(site.shell(edit))
            site.until_every_worker(lambda response, status=status: response.status == status)
            delays.append(time.time() - saved)
        row(store, f"{max(delays):.2f}")


if __name__ == "__main__":
    with Redis() as redis:
        stores = {"local": None, "Redis": redis.cache()}
        columns = (
            "Unlimited, req/s",
            "Limited, req/s",
            "Share",
            "Unlimited p99, ms",
            "Limited p99, ms",
        )
        heading("wrk with 16 connections; medians of fifteen rounds.", "Server", "Store", *columns)
        for each in stores.items():
            throughput(*each)
        heading("From save() until all 4 workers obey; worst of six.", "Store", "Seconds")
        for each in stores.items():
            delay(*each)
