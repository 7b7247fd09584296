"""Timing that is fair to all: interleaved rounds, fresh requests, checked answers."""

import asyncio
import gc
import inspect
import io
import itertools
import logging
import os
import statistics
import tempfile
import time

import django
from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpResponse

ROUNDS, CALLS = 31, 500
ROOMY = "1000000/h"

_serial = itertools.count(1)
_loop = asyncio.new_event_loop()
_folder = tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None)


def start_django(counters=1_000_000, **extra):
    logging.basicConfig(handlers=[logging.NullHandler()])
    settings.configure(
        **{
            "SECRET_KEY": "bench",
            "ALLOWED_HOSTS": ["*"],
            "ROOT_URLCONF": (),
            "INSTALLED_APPS": [
                "django.contrib.auth",
                "django.contrib.contenttypes",
                "ratelimit_window",
            ],
            "DATABASES": {
                "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{_folder.name}/db"}
            },
            "RATELIMIT_WINDOW": {"LOCAL_DIR": _folder.name, "LOCAL_COUNTERS": counters},
            **extra,
        }
    )
    django.setup()
    from django.core.management import call_command

    call_command("migrate", verbosity=0)


def new_view(awaited=False):
    """With a name of its own, since limiters name their counters after it."""

    def view(request):
        return HttpResponse("ok")

    async def aview(request):
        return HttpResponse("ok")

    made = aview if awaited else view
    made.__name__ = made.__qualname__ = f"view{next(_serial)}"
    return made


def address(number, version=4):
    if version == 6:
        return f"2001:db8:{number >> 16:x}:{number & 0xFFFF:x}::1"
    return f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"


def returning(clients=100, version=4):
    return lambda number: {"REMOTE_ADDR": address(number % clients, version)}


def new(version=4):
    return lambda number: {"REMOTE_ADDR": address(next(_serial), version)}


def request(meta):
    basics = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_HOST": "example.com"}
    return WSGIRequest({"wsgi.input": io.BytesIO(), "HTTP_ACCEPT": "*/*", **basics, **meta})


def batch(view, requests):
    """Microseconds a call, and how many were admitted."""

    count = len(requests)

    # Each request is let go after its call, as a server does, with all that hangs on it.
    async def awaiting():
        return [(await view(requests.pop())).status_code for _ in range(count)]

    time.sleep(0.015)  # one peer tidies up in a timer thread, which must not run on our time
    gc.collect()
    started = time.perf_counter()
    if inspect.iscoroutinefunction(view):
        statuses = _loop.run_until_complete(awaiting())
    else:
        statuses = [view(requests.pop()).status_code for _ in range(count)]
    return (time.perf_counter() - started) / count * 1e6, statuses.count(200)


def added(views, bare, clients, admitted=True, calls=CALLS, rounds=ROUNDS):
    """For each view, the median over the rounds of its time less that of the bare view."""
    times = {name: [] for name in views}
    gc.collect()
    gc.freeze()
    for round_number in range(-1, rounds):  # the first warms up, and uses up a small quota
        base, _ = batch(bare, [request(clients(n)) for n in range(calls)])
        for name, view in views.items():
            took, passed = batch(view, [request(clients(n)) for n in range(calls)])
            if round_number >= 0:
                # A fixed window may roll over once during the run.
                expected = passed == calls if admitted else passed <= 100 * (name != "ours")
                assert expected, f"{name} admitted {passed} of {calls}"
                times[name].append(took - base)
    return {name: statistics.median(found) for name, found in times.items()}


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells):
    shown = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)
