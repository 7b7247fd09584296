"""What the middleware and its summary add to a trivial request under load.

The time is the whole process's CPU time, so it includes naming, folding and writing.
"""

import gc
import io
import itertools
import statistics
import time
from functools import partial

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings
from django.urls import path

from .harness import QUICK, address, heading, new_view, row, start_django

TURNS, CALLS, SECONDS = (3, 200, 0.5) if QUICK else (60, 100, 3)
BROWSER = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/%d.0"
# The middleware of a project made by startproject.
USUAL = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]


def visitors(number):
    return address(number % 100), BROWSER % (number % 20)


def strangers(number, padding=""):
    return address(number * 257), f"{BROWSER % number} A{number}Bot/1{padding}"


CASES = {
    "Summary off": (visitors, {"TRAFFIC": False}),
    "100 visitors": (visitors, {}),
    "The same, with a rule for another path": (
        visitors,
        {"LIMITS": [{"name": "api", "path": "/api/*", "rate": "5/m"}]},
    ),
    "A new network and agent each time": (strangers, {}),
    "The same, with 8 KB agents": (partial(strangers, padding=" x" * 4000), {}),
}

_serial = itertools.count()


def handler(middleware):
    with override_settings(MIDDLEWARE=middleware):
        return WSGIHandler()


def timed(application, clients):
    environs = [
        {
            "REQUEST_METHOD": "GET",
            "PATH_INFO": "/",
            "HTTP_HOST": "example.com",
            "REMOTE_ADDR": peer,
            "HTTP_USER_AGENT": agent,
            "wsgi.input": io.BytesIO(),
            "wsgi.url_scheme": "http",
        }
        for peer, agent in map(clients, itertools.islice(_serial, CALLS))
    ]
    started = time.thread_time()
    for environ in environs:
        response = application(environ, lambda status, headers: None)
        response.close()
    assert response.status_code == 200
    return time.thread_time() - started


def in_requests(bare, ours, clients):
    """The seconds of a batch without the middleware, and those that it adds."""
    plain, added = [], []
    for turn in range(TURNS):
        took = {each: timed(each, clients) for each in ((bare, ours), (ours, bare))[turn % 2]}
        plain.append(took[bare])
        added.append(took[ours] - took[bare])
    return statistics.median(plain), statistics.median(added)


def in_threads(ours, clients):
    """The seconds that the other threads use for each batch, while the worker is never idle."""
    before, end, count = time.process_time() - time.thread_time(), time.monotonic() + SECONDS, 0
    while time.monotonic() < end:
        timed(ours, clients)
        count += 1
    return (time.process_time() - time.thread_time() - before) / count


def main():
    start_django(ROOT_URLCONF=(path("", new_view(), name="home"),))
    from ratelimit_window import conf

    columns = "Stack", "Case", "Request", "Added to it", "Added in threads", "Share"
    heading("No matching rule. CPU microseconds for each request.", *columns)
    for stack, others in ("Django's default", USUAL), ("No other middleware", []):
        bare, ours = handler(others), handler([*others, conf.MIDDLEWARE])
        for case, (clients, own) in CASES.items():
            with override_settings(RATELIMIT_WINDOW=settings.RATELIMIT_WINDOW | own):
                for _ in range(4000 // CALLS):  # past the burst that is noted in full
                    timed(ours, clients)
                gc.collect()
                gc.freeze()
                times = *in_requests(bare, ours, clients), in_threads(ours, clients)
            micro = [each / CALLS * 1e6 for each in times]
            row(stack, case, *micro, f"{sum(micro[1:]) / micro[0]:.1%}")


if __name__ == "__main__":
    main()
