"""Redis round trips for each kind of request, and its time when each takes half a millisecond more.

On a real network the round trips are most of the cost.
"""

import itertools
import socket
import statistics

from django.http import HttpResponse

from tests.support.servers import Redis

from . import logins
from .calls import PEERS, answering, api, decorators, metered, stacked, start_on, throttled
from .features import showing
from .harness import (
    REFUSED_CLIENTS,
    ROOMY,
    added,
    address,
    batch,
    heading,
    new,
    new_view,
    request,
    requests_made,
    returning,
    row,
    served,
    use_one_core,
)
from .relay import Relay

DELAY = 0.0005
SAMPLES, CALLS, ROUNDS = 11, 5, 15
LOGINS = {"A failed login": logins.WRONG, "A correct login": logins.RIGHT}

_numbers = itertools.count(10_000_000)  # of clients that no case has seen


def count(relay, call, before=lambda number: None):
    """The median over several clients, which leaves out connecting and the background threads."""
    counts = []
    for number in itertools.islice(_numbers, SAMPLES):
        before(number)
        start = relay.trips.value
        call(number)
        counts.append(relay.trips.value - start)
    return statistics.median(counts)


def count_view(relay, view, earlier, admitted):
    """For a client that has made so many requests before."""

    def visit(number):
        return view(request({"REMOTE_ADDR": address(number)})).status_code

    def call(number):
        assert (visit(number) == 200) == admitted

    return count(relay, call, lambda number: [visit(number) for _ in range(earlier)])


def cases(limiters):
    """The name, the views, the client's earlier requests, and whether this one is admitted."""
    from ratelimit_window import ratelimit, usage
    from ratelimit_window.middleware import RateLimitMiddleware
    from ratelimit_window.models import Rule

    def of_each(build):
        return {name: build(limiter) for name, limiter in limiters.items()}

    def exhausted(limiter):
        return answering(limiter("1/h")(new_view()))

    def ours(case, view):
        return case, {"ours": view}, 1, True

    def failing(request):
        return HttpResponse(status=400)

    def failed(view):
        return showing(lambda request: view(request).status_code == 400)

    plain = of_each(lambda limiter: limiter(ROOMY)(new_view()))
    yield "Admitted, a new client", plain, 0, True
    yield "Admitted, a returning client", plain, 1, True
    yield "Refused", of_each(exhausted), 1, False
    yield "Refused again", of_each(exhausted), 2, False
    yield "Three limits", of_each(stacked), 1, True
    errors = ratelimit(ROOMY, count="errors")
    yield ours('`count="errors"`, a success', errors(new_view()))
    yield ours('`count="errors"`, an error', failed(errors(failing)))
    yield ours("Hit and settle, lower cost", metered(ROOMY, 60))
    yield ours("Hit and settle, higher cost", metered(ROOMY, 140))
    yield ours("A place, taken and freed", served(ratelimit("4 at once")(new_view())))
    yield ours("`usage`", showing(usage))
    rule = Rule.objects.create(name="site", rate=ROOMY)
    yield ours("A rule", RateLimitMiddleware(new_view()))
    yield ours("A rule and a decorator", RateLimitMiddleware(plain["ours"]))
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


def of_views(relay, case, views, earlier, admitted, bare=None):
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

        limiters, _ = decorators("redis", relay)
        show("Views", ["ours", *PEERS], [of_views(relay, *case) for case in cases(limiters)])
        throttle = of_views(relay, "`AnonRateThrottle`", throttled("100/h"), 1, True, api())
        show("REST framework", ["ours", "its own"], [throttle])
        with logins.started(relay.cache()) as attempts:
            rows = [of_logins(relay, attempts, *each) for each in LOGINS.items()]
        show("Logins", list(logins.SITES)[1:], rows)


if __name__ == "__main__":
    main()
