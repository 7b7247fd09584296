"""Microseconds added to a view call on each database, by us and by django-smart-ratelimit."""

import contextlib
import sys
from functools import partial, reduce

from tests.support.databases import SERVERS

from .calls import metered
from .harness import (
    REFUSED_CLIENTS,
    ROOMY,
    added,
    address,
    heading,
    new,
    new_view,
    returning,
    row,
    served,
    start_django,
)

PEER = "django-smart-ratelimit"
CASES = {
    "Returning clients": ([ROOMY], returning(), True),
    "New clients": ([ROOMY], new(), True),
    "Refused": (["1/h"], returning(REFUSED_CLIENTS), False),
    "Three limits": (["1000000/m", ROOMY, "1000000/d"], returning(), True),
}


timed = partial(added, calls=10, rounds=21)


def ours(rates):
    from ratelimit_window import ratelimit

    return ratelimit(", ".join(rates))(new_view())


def peer(rates):
    from django_smart_ratelimit import rate_limit

    def limited(view, rate):
        key = f"{view.__name__}:{rate}:"
        return rate_limit(lambda request, *_: key + request.META["REMOTE_ADDR"], rate)(view)

    return reduce(limited, rates, new_view())


def start(database):
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "ratelimit_window"]
    start_django(
        DATABASES={"default": database},
        INSTALLED_APPS=[*apps, "django_smart_ratelimit"],
        RATELIMIT_WINDOW={"STORE": "database", "TIMEOUT": 5, "ON_STORE_ERROR": "deny"},
        RATELIMIT_BACKEND="database",
        RATELIMIT_ALGORITHM="fixed_window",  # the quicker of its two
    )


def compare(kind):
    heading("Microseconds added.", "Database", "Case", "ours", PEER, "Ratio")
    for case, (rates, clients, admitted) in CASES.items():
        times = timed({"ours": ours(rates), PEER: peer(rates)}, new_view(), clients, admitted)
        row(kind, case, *times.values(), times.ratio("ours"))


def places_and_settling(kind):
    """The peer has neither on a database."""
    from ratelimit_window import Limit, ratelimit

    def place(held):
        name = new_view().__name__
        limit = Limit("1000 at once", name=name, key="ip")
        for _ in range(held):
            assert stack.enter_context(limit.hit(address(0)))
        return served(ratelimit("1000 at once", name=name)(new_view()))

    heading("Microseconds added.", "Database", "Case", "ours", "A plain hit", "Ratio")

    def run(case, view, clients):
        times = timed({"ours": view, "hit": ours([ROOMY])}, new_view(), returning(clients))
        row(kind, case, *times.values(), times.ratio("ours"))

    for held in 10, 100:
        with contextlib.ExitStack() as stack:
            run(f"A place, taken and freed, while {held} are held", place(held), 1)
    for clients in 10, 100:
        for case, cost in ("lower", 60), ("higher", 140):
            run(f"Hit and settle, {case} cost, {clients} clients", metered(ROOMY, cost), clients)


def main(kind):
    with SERVERS[kind]() as server:
        database = server.database()
        if kind == "sqlite":  # as our own file is set up, or the peer would wait for the disk
            pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
            database["OPTIONS"] = {"init_command": pragmas}
        start(database)
        compare(kind)
        places_and_settling(kind)


if __name__ == "__main__":
    main(sys.argv[1])
