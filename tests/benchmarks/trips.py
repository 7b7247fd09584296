"""Redis round trips for each kind of request, and its time when each takes half a millisecond more.

On a real network the round trips are most of the cost.
"""

import itertools
import socket
from functools import partial

from django.http import HttpResponse

from tests.support.servers import Redis

from . import logins
from .calls import (
    PEERS,
    answering,
    api,
    by_address,
    decorators,
    metered,
    stacked,
    start_on,
    throttled,
    with_a_place,
)
from .features import showing
from .harness import (
    REFUSED_CLIENTS,
    ROOMY,
    added,
    address,
    as_if_busy,
    batch,
    heading,
    new,
    new_view,
    request,
    requests_made,
    returning,
    row,
    use_one_core,
)
from .relay import Relay

DELAY = 0.0005
SAMPLES, CALLS, ROUNDS = 31, 5, 11
LOGINS = {"A failed login": logins.WRONG, "A correct login": logins.RIGHT}

_numbers = itertools.count(10_000_000)  # of clients that no case has seen


def count(relay, call, before=lambda number: None):
    """The least over several clients, since connecting and the background threads add some."""
    counts = []
    for number in itertools.islice(_numbers, SAMPLES):
        before(number)
        start = relay.trips.value
        call(number)
        counts.append(relay.trips.value - start)
    return min(counts)


def count_view(relay, view, earlier, admitted):
    def visit(number):
        return view(request({"REMOTE_ADDR": address(number)})).status_code

    def call(number):
        assert (visit(number) == 200) == admitted

    return count(relay, call, lambda number: [visit(number) for _ in range(earlier)])


def counting_errors(limiters, status):
    """django-ratelimit has no option for it, so its view checks first and counts afterwards."""
    from django_ratelimit.core import is_ratelimited

    def answering_so():
        def view(request):
            return HttpResponse(status=status)

        view.__name__ = view.__qualname__ = new_view().__name__
        return view

    view = answering_so()

    def classic(request):
        asked = partial(is_ratelimited, request, view.__name__, key="ip", rate=ROOMY)
        response = HttpResponse(status=429) if asked() else view(request)
        if response.status_code >= 400:
            asked(increment=True)
        return response

    def is_error(request, response):
        return response.status_code >= 400

    views = {
        "ours": limiters["ours"](ROOMY, count="errors")(answering_so()),
        PEERS[0]: classic,
        PEERS[2]: limiters[PEERS[2]](ROOMY, charge_if=is_error)(answering_so()),
    }
    return {
        name: showing(lambda request, view=view: view(request).status_code == status)
        for name, view in views.items()
    }


def reading_usage(relay):
    """Each reads one limit without charging it."""
    import django_fast_ratelimit
    import django_smart_ratelimit
    import limits
    from django_ratelimit.core import get_usage

    from ratelimit_window import Limit, usage

    limit, options = (
        Limit(ROOMY, name="read", key="ip"),
        {"group": "read", "key": "ip", "rate": ROOMY},
    )
    window = limits.strategies.MovingWindowRateLimiter(
        limits.storage.storage_from_string(relay.url)
    )
    item = limits.RateLimitItemPerHour(1_000_000)
    reads = {
        "ours": lambda request: usage(request, limit.name),
        PEERS[0]: lambda request: get_usage(request, **options),
        PEERS[1]: lambda request: window.get_window_stats(item, by_address(request)),
        PEERS[2]: lambda request: (
            not django_smart_ratelimit.is_ratelimited(request, increment=False, **options)
        ),
        PEERS[3]: lambda request: django_fast_ratelimit.get_ratelimit(request=request, **options),
    }
    return {name: showing(read) for name, read in reads.items()}


def middleware(relay):
    """Those that have one, with a limit for each address on the whole site."""
    from django_ratelimiter.middleware import AbstractRateLimiterMiddleware
    from django_smart_ratelimit.middleware import RateLimitMiddleware as Smart
    from limits.storage import storage_from_string

    from ratelimit_window.middleware import RateLimitMiddleware

    storage = storage_from_string(relay.url)

    class WithLimits(AbstractRateLimiterMiddleware):
        STRATEGY = "moving-window"

        def storage_for(self, request):
            return storage

        def keys_for(self, request):
            return ["site", by_address(request)]

        def rate_for(self, request):
            return "1000000/hour"

    def smart(view):
        made = Smart(view)
        made.default_rate = ROOMY
        return made

    return {"ours": RateLimitMiddleware, PEERS[1]: WithLimits, PEERS[2]: smart}


def smart_throttle(rate):
    from django_smart_ratelimit.integrations.drf import AnonRateLimitThrottle

    return api(AnonRateLimitThrottle, rate)


def cases(relay):
    """The arguments of `of_views`."""
    from ratelimit_window.models import Rule

    limiters, _ = decorators("redis", relay)

    def of_each(build):
        return {name: build(limiter) for name, limiter in limiters.items()}

    def exhausted(limiter):
        return answering(limiter("1/h")(new_view()))

    plain = of_each(lambda limiter: limiter(ROOMY)(new_view()))
    yield "Admitted, a new client", plain, 0
    yield "Admitted, a returning client", plain
    yield "Refused", of_each(exhausted), 1, False
    yield "Refused again", of_each(exhausted), 2, False
    yield "Three limits", of_each(stacked)
    yield '`count="errors"`, a success', counting_errors(limiters, 200)
    yield '`count="errors"`, an error', counting_errors(limiters, 400)
    yield "Hit and settle, lower cost", {"ours": metered(ROOMY, 60)}
    yield "Hit and settle, higher cost", {"ours": metered(ROOMY, 140)}
    yield "A place, taken and freed", with_a_place()
    yield "`usage`", reading_usage(relay)
    as_if_busy()
    rule, around = Rule.objects.create(name="site", rate=ROOMY), middleware(relay)
    yield "A rule", {name: wrap(new_view()) for name, wrap in around.items()}
    yield "A rule and a decorator", {name: wrap(plain[name]) for name, wrap in around.items()}
    rule.delete()


def pinging(port):
    wire = socket.create_connection(("127.0.0.1", port))
    return showing(lambda request: wire.send(b"PING\r\n") and wire.recv(16))


def show(title, names, rows):
    """Each row is a case, its round trips and its times."""
    heading(f"{title}: Redis round trips.", "Case", *names)
    for case, trips, _ in rows:
        row(case, *(trips.get(name, "-") for name in names))
    heading(f"{title}: microseconds added, with the delay.", "Case", *names, "Ratio")
    for case, _, times in rows:
        row(case, *(times.get(name, "-") for name in names), times.ratio("ours"))


def of_views(relay, case, views, earlier=1, admitted=True, bare=None):
    """For a client that has made `earlier` requests."""
    trips = {name: count_view(relay, view, earlier, admitted) for name, view in views.items()}
    if not earlier:
        clients = new()
    elif earlier == 1 and not admitted:  # each client is refused only once
        clients = returning(10**6)
        for view in views.values():
            batch(view, [request(clients(n)) for n in range(requests_made(CALLS, ROUNDS))])
    else:
        clients = returning(REFUSED_CLIENTS)
    relay.delay.value = DELAY
    times = added(views, bare or new_view(), clients, admitted, CALLS, ROUNDS)
    relay.delay.value = 0
    return case, trips, times


def of_logins(relay, attempts, case, password):
    def trips(name):
        return count(relay, lambda number: attempts(name, [number], password))

    counts = {name: trips(name) for name in logins.SITES}
    relay.delay.value = DELAY
    times = logins.timed(attempts, password, calls=CALLS)
    relay.delay.value = 0
    return case, counts, times


def main():
    use_one_core()
    with Redis() as redis, Relay(redis) as relay:
        start_on("redis", relay)
        relay.delay.value = DELAY
        pings = {"Direct": pinging(redis.port), "Through the proxy, delayed": pinging(relay.port)}
        heading("A PING on a bare socket, in microseconds.", *pings)
        row(*added(pings, new_view(), returning(), True, CALLS, ROUNDS).values())
        relay.delay.value = 0

        show("Views", ["ours", *PEERS], [of_views(relay, *case) for case in cases(relay)])
        views = throttled("100/h") | {PEERS[2]: smart_throttle("100/h")}
        show("REST framework", views, [of_views(relay, "`AnonRateThrottle`", views, bare=api())])
        with logins.started(relay.cache()) as attempts:
            rows = [of_logins(relay, attempts, *each) for each in LOGINS.items()]
        show("Logins", list(logins.SITES)[1:], rows)


if __name__ == "__main__":
    main()
