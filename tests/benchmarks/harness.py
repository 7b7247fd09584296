"""Timing that is fair to all, on a machine whose speed drifts.

In each round every view gets one short batch of fresh requests, in a shuffled order, and its
answers are checked. Views are compared within a round, and a figure is the median of the rounds.
"""

import asyncio
import gc
import inspect
import io
import itertools
import logging
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time

import django
from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpResponse

QUICK_VARIABLE = "BENCH_QUICK"
QUICK = bool(os.environ.get(QUICK_VARIABLE))
ROUNDS, CALLS = 61, 100
LEAD = 5  # untimed calls before a batch, which refill the CPU's caches after another view's turn
WARM_UP = 100  # untimed calls before the first round, which also use up a small quota
ROOMY = "1000000/h"
REFUSED_CLIENTS = 20

_serial = itertools.count(1)
_loop = asyncio.new_event_loop()
_folder = tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None)


def _stop(number, frame):
    """Leave through the `with` blocks, which stop the servers. A second signal must not cut in."""
    for each in _STOPPING:
        signal.signal(each, lambda *_: None)
    sys.exit(128 + number)


_STOPPING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
for _number in _STOPPING:
    signal.signal(_number, _stop)


def use_one_core():
    """On two cores of a virtual machine, waking a server takes from 20 to 80 µs by chance."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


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


def as_coroutine_function(view):
    async def awaiting(request):
        return await view(request)

    return awaiting


def served(view):
    """What Django's handler does about places, without the rest of its work."""

    def serve(request):
        request.resolver_match = True
        response = view(request)
        vars(request).pop("close", tuple)()
        return response

    return serve


def request(meta):
    basics = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_HOST": "example.com"}
    return WSGIRequest({"wsgi.input": io.BytesIO(), "HTTP_ACCEPT": "*/*", **basics, **meta})


def batch(view, requests, lead=0):
    """Microseconds a call, but for the first `lead` calls; and how many of all were admitted."""
    requests.reverse()
    timed = len(requests) - lead

    # Each request is let go after its call, as a server does, with all that hangs on it.
    async def awaiting(count):
        return [(await view(requests.pop())).status_code for _ in range(count)]

    def call(count):
        if inspect.iscoroutinefunction(view):
            return _loop.run_until_complete(awaiting(count))
        return [view(requests.pop()).status_code for _ in range(count)]

    gc.collect(1)
    statuses = call(lead)
    started = time.perf_counter()
    statuses += call(timed)
    took = time.perf_counter() - started
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):  # one peer tidies up in one: on no one's time
            thread.join(0.1)
    return took / timed * 1e6, statuses.count(200)


def as_if_busy():
    """A quiet worker notes every request for the traffic summary, and a busy one only a few."""
    from ratelimit_window.engine.sampling import BURST
    from ratelimit_window.middleware import RateLimitMiddleware

    requests = [request({"REMOTE_ADDR": address(0)}) for _ in range(4 * BURST)]
    batch(RateLimitMiddleware(new_view()), requests)


class Times(dict):
    """The median of each one's figures, which `rounds` keeps."""

    def __init__(self, rounds):
        super().__init__({name: statistics.median(each) for name, each in rounds.items()})
        self.rounds = rounds

    def ratio(self, name, *others, style=".2f"):
        """To the fastest of the others, by default of all. It is the median of each round's."""
        others = [each for each in others or self if each != name]
        if not others:
            return "-"
        pairs = zip(self.rounds[name], self.rounds[min(others, key=self.get)], strict=True)
        return format(statistics.median(own / other for own, other in pairs), style)


def in_rounds(names, measure, rounds=ROUNDS, less=None):
    """The `Times` of `measure(name, round)`, less the figure of `less` in the same round."""
    order, chance = list(names), random.Random(1)
    found = {name: [] for name in names if name != less}
    for number in range(3 if QUICK else rounds):
        chance.shuffle(order)
        figures = {name: measure(name, number) for name in order}
        for name, each in found.items():
            each.append(figures[name] - figures.get(less, 0))
    return Times(found)


def requests_made(calls=CALLS, rounds=ROUNDS):
    """How many `added` sends to each view."""
    return WARM_UP + rounds * (LEAD + calls)


def added(views, bare, clients, admitted=True, calls=CALLS, rounds=ROUNDS):
    """The `Times` that the views add to the bare one. Each sees `clients(0)`, `clients(1)`, ..."""
    views = views | {"bare": bare}
    let_through = dict.fromkeys(views, 0)

    def measure(name, number):
        numbers = range(requests_made(calls, number), requests_made(calls, number + 1))
        took, passed = batch(views[name], [request(clients(n)) for n in numbers], LEAD)
        let_through[name] += passed
        if admitted or name == "bare":
            assert passed == len(numbers), f"{name} admitted {passed} of {len(numbers)}"
        else:  # a peer's fixed window may roll over once during the run
            assert let_through[name] <= REFUSED_CLIENTS * (name != "ours"), f"{name} admitted some"
        return took

    for view in views.values():
        batch(view, [request(clients(n)) for n in range(WARM_UP)])
    gc.collect()
    gc.freeze()
    return in_rounds(views, measure, rounds, less="bare")


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells):
    shown = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)
