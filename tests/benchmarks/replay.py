"""replay: lines a second, and memory, for a log and one ten times longer, from 20,000 clients."""

import json
import os
import random
import subprocess
import sys
import time

from tests.support.site import Site

from .harness import QUICK, address, heading, row

LINES = 3000 if QUICK else 200_000
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Safari/537.36"


def write_log(path, lines):
    chance = random.Random(1)
    with path.open("w") as log:
        for number in range(lines):
            second = 1_900_000_000 + number // 100 - chance.randrange(3)
            when = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(second))
            client = address(int(20_000 * chance.random() ** 4))
            page = f"/items/{chance.randrange(10**6)}/"
            log.write(f'{client} - - [{when}] "GET {page} HTTP/1.1" 200 512 "-" "{AGENT}"\n')


def measure(name, site, log, lines, *options):
    command = [sys.executable, "-m", "django", "ratelimit", "replay", log, "--json", *options]
    command.append("--proxies=0")  # the clients have private addresses
    started = time.perf_counter()
    process = subprocess.Popen(command, **site.popen, stdout=subprocess.PIPE)
    try:
        [report] = json.load(process.stdout)
    except BaseException:
        process.kill()
        raise
    finally:
        _, _, usage = os.wait4(process.pid, 0)
    assert report["requests"] == lines
    speed = round(lines / (time.perf_counter() - started), -3)
    row(
        name,
        f"{lines:,}",
        f"{speed:,.0f}",
        usage.ru_maxrss // 1024,
    )


if __name__ == "__main__":
    heading(
        "replay of a combined log, with start-up.",
        "Candidate",
        "Lines",
        "Lines a second",
        "Peak memory, MiB",
    )
    limits = [{"name": "items", "path": "/items/*", "rate": "30/m"}]
    with Site(workers=1, RATELIMIT_WINDOW={"LIMITS": limits}) as site:
        for lines in LINES, 10 * LINES:
            write_log(site.folder / "access.log", lines)
            given = site, site.folder / "access.log", lines
            measure("one rate", *given, "--rate", "30/m")
            if lines == LINES:
                measure("one rate, by agent", *given, "--rate", "30/m", "--by", "agent")
                measure("one rule", *given)
