"""End to end with wrk, beside an unlimited view; and how soon an edit reaches every worker."""

import re
import statistics
import subprocess
import time

from tests.support.servers import Redis, program
from tests.support.site import Site

from .harness import heading, row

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
        "-d2s",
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
            paths = f"/{prefix}open/", f"/{prefix}roomy/"
            wrk(site.warm(), paths[1])
            runs = [[wrk(site, path) for path in paths] for _ in range(5)]
            (free, free_p99), (limited, p99) = (
                [statistics.median(figure) for figure in zip(*each, strict=True)]
                for each in zip(*runs, strict=True)
            )
            assert "store is down" not in site.log()
            row(name, store, round(free), round(limited), f"{limited / free:.0%}", free_p99, p99)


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
        heading("wrk with 16 connections; medians of five runs.", "Server", "Store", *columns)
        for each in stores.items():
            throughput(*each)
        heading("From save() until all 4 workers obey; worst of six.", "Store", "Seconds")
        for each in stores.items():
            delay(*each)
