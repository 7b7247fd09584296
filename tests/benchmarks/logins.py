"""Microseconds added to a failed login, by LoginGuard and by django-axes' cache handler."""

import contextlib
import logging
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

from django.contrib.auth import authenticate
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.urls import path

from tests.support.servers import Redis

from .harness import address, batch, heading, request, row, start_django

ROUNDS, CALLS = 11, 100
APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
REJECT = "django.contrib.auth.backends.BaseBackend"  # with no query and no hashing
MEMORY = {
    "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
    "OPTIONS": {"MAX_ENTRIES": 10**6},
}
AXES = {
    "INSTALLED_APPS": [*APPS, "axes"],
    "MIDDLEWARE": ["axes.middleware.AxesMiddleware"],
    "AUTHENTICATION_BACKENDS": ["axes.backends.AxesStandaloneBackend", REJECT],
    "AXES_HANDLER": "axes.handlers.cache.AxesCacheHandler",
    "AXES_COOLOFF_TIME": 0.25,
    "AXES_FAILURE_LIMIT": 5,
}
SITES = {
    "bare": {"INSTALLED_APPS": APPS, "AUTHENTICATION_BACKENDS": [REJECT]},
    "ours": {
        "MIDDLEWARE": ["ratelimit_window.middleware.RateLimitMiddleware"],
        "AUTHENTICATION_BACKENDS": ["ratelimit_window.auth.LoginGuard", REJECT],
    },
    "axes": AXES | {"AXES_LOCKOUT_PARAMETERS": ["username", "ip_address"]},
    "axes, address only": AXES,
}


def login(request):
    authenticate(request, username=request.META["HTTP_NAME"], password="wrong")
    return HttpResponse()


urlpatterns = [path("", login)]


def start(name, cache):
    global respond
    start_django(ROOT_URLCONF=__name__, CACHES={"default": cache}, **SITES[name])
    logging.disable()  # axes logs each failure, which is not held against it
    respond = WSGIHandler().get_response


def fail(numbers):
    """One failure for each number, which stands for an account and an address."""
    return batch(
        respond, [request({"REMOTE_ADDR": address(n), "HTTP_NAME": f"u{n}"}) for n in numbers]
    )


def compare(store, cache):
    with contextlib.ExitStack() as stack:
        # A process each, since both listen to Django's login signals.
        spawn, sites = multiprocessing.get_context("spawn"), {}
        for name in SITES:
            own = cache | {"KEY_PREFIX": str(len(sites))}
            sites[name] = stack.enter_context(ProcessPoolExecutor(1, spawn, start, (name, own)))
        for name, site in sites.items():
            passed = site.submit(fail, [0] * 10).result()[1]
            assert (passed == 10) == (name == "bare"), f"{name} let {passed} of 10 through"
        for case, repeats in ("First failure", 0), ("Third failure", 2):
            times = {name: [] for name in sites}
            for turn in range(1, ROUNDS + 1):
                first = (repeats * ROUNDS + turn) * CALLS
                numbers = range(first, first + CALLS)
                for name, site in sites.items():
                    if repeats:
                        site.submit(fail, [*numbers] * repeats).result()
                    took, passed = site.submit(fail, numbers).result()
                    assert passed == CALLS, f"{name} let {passed} of {CALLS} through"
                    times[name].append(took)
            bare = times.pop("bare")
            added = [statistics.median(map(float.__sub__, each, bare)) for each in times.values()]
            row(store, case, *added, f"{added[0] / added[1]:.2f}")


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):  # as in calls.py
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    heading("Microseconds added to a failed login.", "Store", "Case", *list(SITES)[1:], "Ratio")
    compare("local", MEMORY)
    with Redis() as redis:
        compare("Redis", redis.cache())
