"""Microseconds added to a view call, by us and by each peer, on one store."""

import contextlib
import inspect
import os
import sys
from functools import reduce

from django.http import HttpResponse
from django.utils.decorators import method_decorator
from django.views import View

from tests.support.servers import Memcached, Redis

from .harness import ROOMY, ROUNDS, added, heading, new, new_view, returning, row, start_django

PEERS = [
    "django-ratelimit",
    "django-ratelimiter",
    "django-smart-ratelimit",
    "django-fast-ratelimit",
]


def decorators(store, server):
    """name: function from a rate to a decorator."""
    import django_fast_ratelimit
    import django_ratelimiter
    import django_smart_ratelimit
    from django_ratelimit.decorators import ratelimit as classic
    from limits.storage import storage_from_string

    from ratelimit_window import ratelimit

    uri = {"local": "memory://", "redis": "redis://{}", "memcached": "memcached://{}"}[store]
    storage = storage_from_string(uri.format(server and f"127.0.0.1:{server.port}"))
    strategy = "fixed-window" if store == "memcached" else "moving-window"  # it has no other there

    def by_address(request):
        return request.META["REMOTE_ADDR"]

    def smart(rate):
        def decorate(view):
            key = f"{view.__name__}:{rate}:"
            return django_smart_ratelimit.rate_limit(lambda r, *a: key + by_address(r), rate)(view)

        return decorate

    def with_limits(rate):
        quota, unit = rate.split("/")
        spelt = f"{quota}/{ {'m': 'minute', 'h': 'hour', 'd': 'day'}[unit] }"
        return django_ratelimiter.ratelimit(spelt, by_address, strategy=strategy, storage=storage)

    def fast(rate):
        def decorate(view):
            options = {"block": True, "force_async": inspect.iscoroutinefunction(view) or None}
            limited = django_fast_ratelimit.decorate(key="ip", rate=rate, **options)(view)
            return as_coroutine_function(limited) if options["force_async"] else limited

        return decorate

    def forget():
        """So that no case pays for the keys of those before it."""
        from django.core.cache import cache
        from django_smart_ratelimit.backends import clear_backend_cache

        if not server:
            storage.reset(), cache.clear(), clear_backend_cache()

    found = {
        "ours": ratelimit,
        PEERS[0]: lambda rate: classic(key="ip", rate=rate),
        PEERS[1]: with_limits,
        PEERS[2]: smart,
        PEERS[3]: fast,
    }
    if store == "memcached":
        del found[PEERS[2]]
    return found, forget


def as_coroutine_function(view):
    async def awaiting(request):
        return await view(request)

    return awaiting


def answering(view):
    """Two peers refuse by raising. This is the least that a site must then do."""
    from django.core.exceptions import PermissionDenied

    def answer(request):
        try:
            return view(request)
        except PermissionDenied:
            return HttpResponse(status=429)

    return answer


def class_view(decorator):
    attributes = {"get": lambda self, request: HttpResponse("ok")}
    made = type(new_view().__name__, (View,), attributes)
    return method_decorator(decorator, "get")(made).as_view()


def report(case, times):
    best = min((times[name] for name in times if name != "ours"), default=None)
    ratio = f"{times['ours'] / best:.2f}" if best else "-"
    row(case, *(times.get(name, "-") for name in ("ours", *PEERS)), ratio)


def compare(store, limiters, forget):
    from ratelimit_window import Limit
    from ratelimit_window.middleware import RateLimitMiddleware
    from ratelimit_window.models import Rule

    calls = 400 if store == "local" else 200
    heading(f"Store: {store}. Microseconds added.", "Case", "ours", *PEERS, "Ratio")

    def run(case, build, clients, admitted=True, bare=None, only=limiters):
        forget()
        views = {name: build(limiters[name]) for name in only}
        bare = bare or build(lambda rate: lambda view: view)
        report(case, added(views, bare, clients, admitted, calls))

    def plain(limiter):
        return limiter(ROOMY)(new_view())

    def exhausted(limiter):
        return answering(limiter("1/h")(new_view()))

    def stacked(limiter):
        rates = "1000000/m", ROOMY, "1000000/d"
        return reduce(lambda view, rate: limiter(rate)(view), rates, new_view())

    for version in (4, 6) if store == "local" else (4,):
        run(f"Returning client, IPv{version}", plain, returning(version=version))
        run(f"New client, IPv{version}", plain, new(version))
        run(f"Refused, IPv{version}", exhausted, returning(20, version), admitted=False)
    run("Three limits", stacked, returning())
    run("`method_decorator`", lambda limiter: class_view(limiter(ROOMY)), returning())
    with_async = [name for name in ("ours", *PEERS[2:]) if name in limiters]
    run("Async view", lambda limiter: limiter(ROOMY)(new_view(True)), returning(), only=with_async)

    def with_a_place(limiter):
        view = limiter("4 at once")(new_view())

        def serve(request):
            """What Django's handler does, without the rest of its work."""
            request.resolver_match = True
            response = view(request)
            vars(request).pop("close", tuple)()
            return response

        return serve

    run("A place, taken and freed", with_a_place, returning(), only=["ours"])

    limit, view = Limit(ROOMY, name="direct"), new_view()
    direct = {"ours": lambda request: limit.hit(request.META["REMOTE_ADDR"]) and view(request)}
    report("`Limit.hit`", added(direct, view, returning(), calls=calls))
    Rule.objects.create(name="site", rate=ROOMY)
    for awaited in False, True:
        middleware = RateLimitMiddleware(new_view(awaited))
        views = {"ours": as_coroutine_function(middleware) if awaited else middleware}
        case = "Middleware, one rule" + ", async" * awaited
        report(case, added(views, new_view(awaited), returning(), calls=calls))


def compare_settling(calls):
    from ratelimit_window import Limit

    view = new_view()

    def metered(rate, actual):
        limit = Limit(rate, name=new_view().__name__)

        def serve(request):
            decision = limit.hit(request.META["REMOTE_ADDR"], cost=100)
            if actual:
                decision.settle(actual)
            return view(request)

        return serve

    heading("`Limit.hit` and `settle`.", "Case", "Hit and settle", "Hit alone", "Ratio")
    for rates, rate in ("One rate", "1000000000/h"), ("Two", "1000000000/h, 1000000000/month"):
        costs = {"hit": None, "lower": 60, "higher": 140}
        views = {case: metered(rate, cost) for case, cost in costs.items()}
        times = added(views, view, returning(), calls=calls)
        for case in "lower", "higher":
            ratio = f"{times[case] / times['hit']:.2f}"
            row(f"{rates}, {case} cost", times[case], times["hit"], ratio)


def compare_drf(calls):
    from rest_framework import throttling
    from rest_framework.views import APIView

    from ratelimit_window.contrib import drf

    def api(base=None, rate=None):
        name = new_view().__name__
        throttles = [type(name, (base,), {"rate": rate, "scope": name})] if base else []
        attributes = {"throttle_classes": throttles, "authentication_classes": []}
        return type(name, (APIView,), attributes | {"get": lambda *_: HttpResponse("ok")}).as_view()

    heading("REST framework's AnonRateThrottle.", "Rate", "ours", "its own", "Ratio")
    # As many clients as leave each just within its quota at the end.
    for rate, clients in (
        ("10/m", calls * (ROUNDS + 1) // 10 + 1),
        ("10000/h", calls * (ROUNDS + 1) // 10_000 + 1),
    ):
        views = {
            "ours": api(drf.AnonRateThrottle, rate),
            "its own": api(throttling.AnonRateThrottle, rate),
        }
        turn = iter(range(10**9))
        # Each of the three batches in a round goes on where its own last one ended.
        pick = returning(clients)

        def rotating(number, turn=turn, pick=pick):
            return pick(next(turn) // (3 * calls) * calls + number)

        times = added(views, api(), rotating, calls=calls)
        row(rate, *times.values(), f"{times['ours'] / times['its own']:.2f}")


@contextlib.contextmanager
def started(store):
    """Django and every limiter on one store. Gives the server, if there is one."""
    # On two cores of a virtual machine, waking the server takes from 20 to 80 µs by chance.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    kind = {"local": contextlib.nullcontext, "redis": Redis, "memcached": Memcached}[store]
    memory = {
        "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
        "OPTIONS": {"MAX_ENTRIES": 10**6},
    }
    with kind() as server:
        start_django(
            CACHES={"default": server.cache() if server else memory},
            RATELIMIT_BACKEND="redis" if store == "redis" else "memory",
            RATELIMIT_REDIS={"host": "127.0.0.1", "port": server and server.port},
            RATELIMIT_TRUSTED_PROXIES=[],
        )
        yield server


def main(store):
    with started(store) as server:
        compare(store, *decorators(store, server))
        compare_settling(300)
        if store != "memcached":
            compare_drf(300)


if __name__ == "__main__":
    main(sys.argv[1])
