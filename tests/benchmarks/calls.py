"""Microseconds added to a view call, by us and by each peer, on one store."""

import contextlib
import inspect
import sys
from functools import reduce

from django.http import HttpResponse
from django.utils.decorators import method_decorator
from django.views import View

from tests.support.servers import Memcached, Redis

from .harness import (
    REFUSED_CLIENTS,
    ROOMY,
    added,
    as_coroutine_function,
    as_if_busy,
    heading,
    new,
    new_view,
    requests_made,
    returning,
    row,
    served,
    start_django,
    use_one_core,
)

PEERS = [
    "django-ratelimit",
    "django-ratelimiter",
    "django-smart-ratelimit",
    "django-fast-ratelimit",
]
MEMORY = {
    "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
    "OPTIONS": {"MAX_ENTRIES": 10**6},
}


def by_address(request, *more):
    return request.META["REMOTE_ADDR"]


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

    def smart(rate, **options):
        def decorate(view):
            key = f"{view.__name__}:{rate}:"
            limit = django_smart_ratelimit.rate_limit
            return limit(lambda r, *a: key + by_address(r), rate, **options)(view)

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


def stacked(limiter, rates=("1000000/m", ROOMY, "1000000/d")):
    return reduce(lambda view, rate: limiter(rate)(view), rates, new_view())


def metered(rate, actual):
    """A view that charges an estimate of 100, and then settles at the actual cost, if any."""
    from ratelimit_window import Limit

    view = new_view()
    limit = Limit(rate, name=view.__name__)

    def serve(request):
        decision = limit.hit(by_address(request), cost=100)
        if actual:
            decision.settle(actual)
        return view(request) if decision else HttpResponse(status=429)

    return serve


def with_a_place():
    from django_smart_ratelimit import concurrency_limit

    from ratelimit_window import ratelimit

    return {
        "ours": served(ratelimit("4 at once")(new_view())),
        PEERS[2]: served(concurrency_limit(by_address, 4)(new_view())),
    }


def api(throttle=None, rate=None):
    from rest_framework.views import APIView

    name = new_view().__name__
    throttles = [type(name, (throttle,), {"rate": rate, "scope": name})] if throttle else []
    attributes = {"throttle_classes": throttles, "authentication_classes": []}
    return type(name, (APIView,), attributes | {"get": lambda *_: HttpResponse("ok")}).as_view()


def throttled(rate):
    from rest_framework import throttling

    from ratelimit_window.contrib import drf

    return {
        "ours": api(drf.AnonRateThrottle, rate),
        "its own": api(throttling.AnonRateThrottle, rate),
    }


def report(case, times):
    row(case, *(times.get(name, "-") for name in ("ours", *PEERS)), times.ratio("ours"))


def compare(store, calls, limiters, forget):
    from ratelimit_window import Limit
    from ratelimit_window.middleware import RateLimitMiddleware
    from ratelimit_window.models import Rule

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

    def two_rates(limiter):
        rates = "1000000/m", ROOMY
        return stacked(limiter, [", ".join(rates)] if limiter is limiters["ours"] else rates)

    for version in (4, 6) if store == "local" else (4,):
        run(f"Returning client, IPv{version}", plain, returning(version=version))
        run(f"New client, IPv{version}", plain, new(version))
        run(
            f"Refused, IPv{version}", exhausted, returning(REFUSED_CLIENTS, version), admitted=False
        )
    run("Two rates (ours on one decorator)", two_rates, returning())
    run("Three limits", stacked, returning())
    run("`method_decorator`", lambda limiter: class_view(limiter(ROOMY)), returning())
    with_async = [name for name in ("ours", *PEERS[2:]) if name in limiters]
    run("Async view", lambda limiter: limiter(ROOMY)(new_view(True)), returning(), only=with_async)

    forget()
    views = {name: view for name, view in with_a_place().items() if name in limiters}
    report("A place, taken and freed", added(views, new_view(), returning(), calls=calls))

    limit, view = Limit(ROOMY, name="direct"), new_view()
    direct = {"ours": lambda request: limit.hit(by_address(request)) and view(request)}
    report("`Limit.hit`", added(direct, view, returning(), calls=calls))
    as_if_busy()
    Rule.objects.create(name="site", rate=ROOMY)
    for awaited in False, True:
        middleware = RateLimitMiddleware(new_view(awaited))
        views = {"ours": as_coroutine_function(middleware) if awaited else middleware}
        case = "Middleware, one rule" + ", async" * awaited
        report(case, added(views, new_view(awaited), returning(), calls=calls))


def compare_settling(calls):
    heading("`Limit.hit` and `settle`.", "Case", "Hit and settle", "Hit alone", "Ratio")
    for rates, rate in ("One rate", "1000000000/h"), ("Two", "1000000000/h, 1000000000/month"):
        costs = {"hit": None, "lower": 60, "higher": 140}
        views = {case: metered(rate, cost) for case, cost in costs.items()}
        times = added(views, new_view(), returning(), calls=calls)
        for case in "lower", "higher":
            row(f"{rates}, {case} cost", times[case], times["hit"], times.ratio(case, "hit"))


def compare_drf(calls):
    heading("REST framework's AnonRateThrottle.", "Rate", "ours", "its own", "Ratio")
    for rate, quota in ("10/m", 10), ("10000/h", 10_000):
        clients = returning(requests_made(calls) // quota + 1)  # each ends within its quota
        times = added(throttled(rate), api(), clients, calls=calls)
        row(rate, *times.values(), times.ratio("ours"))


def start_on(store, server):
    """Django, with every limiter on one store."""
    start_django(
        CACHES={"default": server.cache() if server else MEMORY},
        RATELIMIT_BACKEND="redis" if store == "redis" else "memory",
        RATELIMIT_REDIS={"host": "127.0.0.1", "port": server and server.port},
        RATELIMIT_TRUSTED_PROXIES=[],
    )


@contextlib.contextmanager
def started(store):
    """Gives the server, if there is one."""
    use_one_core()
    with {"local": contextlib.nullcontext, "redis": Redis, "memcached": Memcached}[
        store
    ]() as server:
        start_on(store, server)
        yield server


def main(store):
    calls = 100 if store == "local" else 25
    with started(store) as server:
        compare(store, calls, *decorators(store, server))
        compare_settling(calls)
        if store != "memcached":
            compare_drf(100)


if __name__ == "__main__":
    main(sys.argv[1])
