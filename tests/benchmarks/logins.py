"""Microseconds added to a login, by LoginGuard and by django-axes' cache handler."""

import contextlib
import itertools
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from django.contrib import auth
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.urls import path

from tests.support.servers import Redis

from .calls import MEMORY
from .harness import (
    LEAD,
    address,
    as_if_busy,
    batch,
    heading,
    in_rounds,
    request,
    row,
    start_django,
    use_one_core,
)

ROUNDS, CALLS = 31, 25
RIGHT, WRONG = "right", "wrong"
APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
BACKEND = "tests.benchmarks.logins.Backend"
SESSIONS = "django.contrib.sessions.middleware.SessionMiddleware"
AXES = {
    "INSTALLED_APPS": [*APPS, "axes"],
    "MIDDLEWARE": [SESSIONS, "axes.middleware.AxesMiddleware"],
    "AUTHENTICATION_BACKENDS": ["axes.backends.AxesStandaloneBackend", BACKEND],
    "AXES_HANDLER": "axes.handlers.cache.AxesCacheHandler",
    "AXES_COOLOFF_TIME": 0.25,
    "AXES_FAILURE_LIMIT": 5,
}
SITES = {
    "bare": {
        "INSTALLED_APPS": APPS,
        "MIDDLEWARE": [SESSIONS],
        "AUTHENTICATION_BACKENDS": [BACKEND],
    },
    "ours": {
        "MIDDLEWARE": [SESSIONS, "ratelimit_window.middleware.RateLimitMiddleware"],
        "AUTHENTICATION_BACKENDS": ["ratelimit_window.auth.LoginGuard", BACKEND],
    },
    "axes": AXES | {"AXES_LOCKOUT_PARAMETERS": ["username", "ip_address"]},
    "axes, address only": AXES,
}
CASES = {
    "First failure": (WRONG, 0),
    "Third failure": (WRONG, 2),
    "Correct, 30 accounts": (RIGHT, 0, 30),
    "Correct, 300 accounts": (RIGHT, 0, 300),
}

_blocks = itertools.count(100_000, 100_000)  # of numbers, so that no two cases share an account


class Backend:
    """It makes no query and hashes nothing."""

    def authenticate(self, request, username, password):
        if password == RIGHT:
            return auth.get_user_model()(pk=int(username[1:]), username=username, password="hash")
        return None


def login(request):
    given = {"username": request.META["HTTP_NAME"], "password": request.META["HTTP_PASSWORD"]}
    if user := auth.authenticate(request, **given):
        auth.login(request, user)
    return HttpResponse(status=200 if bool(user) == (given["password"] == RIGHT) else 403)


urlpatterns = [path("", login)]


def start(name, cache):
    global respond
    sessions = "django.contrib.sessions.backends.signed_cookies"
    start_django(
        ROOT_URLCONF=__name__, CACHES={"default": cache}, SESSION_ENGINE=sessions, **SITES[name]
    )
    auth.user_logged_in.disconnect(dispatch_uid="update_last_login")
    logging.disable()  # axes logs each attempt, which is not held against it
    if name == "ours":
        as_if_busy()
    respond = WSGIHandler().get_response


def attempt(numbers, password, lead=0):
    """One for each number, which stands for an account and an address."""
    metas = (
        {"REMOTE_ADDR": address(n), "HTTP_NAME": f"u{n}", "HTTP_PASSWORD": password}
        for n in numbers
    )
    return batch(respond, list(map(request, metas)), lead)


@contextlib.contextmanager
def started(cache):
    """Gives a function that makes attempts on one of the sites, and returns the time of each."""

    def attempts(name, numbers, password, lead=0):
        took, passed = sites[name].submit(attempt, numbers, password, lead).result()
        assert passed == len(numbers), f"{name} let {passed} of {len(numbers)} through"
        return took

    with contextlib.ExitStack() as stack:
        # A process each, since both listen to Django's login signals.
        spawn, sites = multiprocessing.get_context("spawn"), {}
        for name in SITES:
            own = cache | {"KEY_PREFIX": str(len(sites))}
            sites[name] = stack.enter_context(ProcessPoolExecutor(1, spawn, start, (name, own)))
        for name, site in sites.items():
            passed = site.submit(attempt, [0] * 10, WRONG).result()[1]
            assert (passed == 10) == (name == "bare"), f"{name} let {passed} of 10 through"
        yield attempts


def timed(attempts, password, failures=0, accounts=None, calls=CALLS):
    """After so many failures. The accounts are new, unless so many are to take turns."""
    size, first = LEAD + calls, next(_blocks)

    def measure(name, number):
        numbers = range(number * size, (number + 1) * size)
        numbers = [first + (n % accounts if accounts else n) for n in numbers]
        if failures:
            attempts(name, numbers * failures, WRONG)
        return attempts(name, numbers, password, LEAD)

    return in_rounds(SITES, measure, ROUNDS, less="bare")


def compare(store, cache):
    with started(cache) as attempts:
        for case, arguments in CASES.items():
            times = timed(attempts, *arguments)
            row(store, case, *times.values(), times.ratio("ours", "axes"))


if __name__ == "__main__":
    use_one_core()
    heading("Microseconds added to a login.", "Store", "Case", *list(SITES)[1:], "Ratio to axes")
    compare("local", MEMORY)
    with Redis() as redis:
        compare("Redis", redis.cache())
