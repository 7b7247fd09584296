"""Microseconds added to a view call on each database, by us and by django-smart-ratelimit."""

import subprocess
import sys
from functools import reduce

from tests.support.databases import SERVERS

from .harness import ROOMY, added, heading, new, new_view, returning, row, start_django

PEER = "django-smart-ratelimit"
CASES = {
    "Returning clients": ([ROOMY], returning(), True),
    "New clients": ([ROOMY], new(), True),
    "Refused": (["1/h"], returning(), False),
    "Three limits": (["1000000/m", ROOMY, "1000000/d"], returning(), True),
}


def ours(rates):
    from ratelimit_window import ratelimit

    return ratelimit(", ".join(rates))(new_view())


def peer(rates):
    from django_smart_ratelimit import rate_limit

    def limited(view, rate):
        key = f"{view.__name__}:{rate}:"
        return rate_limit(lambda request, *_: key + request.META["REMOTE_ADDR"], rate)(view)

    return reduce(limited, rates, new_view())


def measure(kind, database):
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "ratelimit_window"]
    start_django(
        DATABASES={"default": database},
        INSTALLED_APPS=[*apps, "django_smart_ratelimit"],
        RATELIMIT_WINDOW={"STORE": "database", "TIMEOUT": 5, "ON_STORE_ERROR": "deny"},
        RATELIMIT_BACKEND="database",
        RATELIMIT_ALGORITHM="fixed_window",  # the quicker of its two
    )
    for case, (rates, clients, admitted) in CASES.items():
        views = {"ours": ours(rates), PEER: peer(rates)}
        times = added(views, new_view(), clients, admitted, calls=100, rounds=5)
        row(kind, case, *times.values(), f"{times['ours'] / times[PEER]:.2f}")


if __name__ == "__main__":
    if kinds := sys.argv[1:]:
        with SERVERS[kinds[0]]() as server:
            database = server.database()
            if (
                kinds[0] == "sqlite"
            ):  # as our own file is set up, or the peer would wait for the disk
                pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
                database["OPTIONS"] = {"init_command": pragmas}
            measure(kinds[0], database)
    else:
        heading("Added µs a call.", "Database", "Case", "Ours", PEER, "Ratio")
        for kind in SERVERS:  # Django is configured once per process
            subprocess.run([sys.executable, "-m", __spec__.name, kind], check=True)
