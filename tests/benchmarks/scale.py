"""Whether the cost of a request grows with rules, overrides, networks, quota or clients."""

from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings
from django.urls import re_path

from .harness import (
    ROOMY,
    added,
    address,
    as_if_busy,
    batch,
    heading,
    new,
    new_view,
    request,
    returning,
    row,
    start_django,
)


def visiting(pattern, paths=10**9):
    """Paths that keep changing, as those with an id in them do."""
    numbers = iter(range(10**9))
    return lambda n: {
        "PATH_INFO": pattern.format(next(numbers) % paths),
        "REMOTE_ADDR": address(n % 100),
    }


def whole_request():
    """A trivial request through Django's handler, with the middleware of a new project."""

    middleware = [
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
    ]
    with override_settings(MIDDLEWARE=middleware):
        handler = WSGIHandler()

    def serve(made):
        response = handler(made.environ, lambda *_: None)
        response.close()
        return response

    return serve


def main():
    start_django(ROOT_URLCONF=(re_path("", new_view()),), counters=50_000)
    from ratelimit_window import ratelimit
    from ratelimit_window.engine import process
    from ratelimit_window.middleware import RateLimitMiddleware
    from ratelimit_window.models import Override, Rule

    as_if_busy()
    view = new_view()
    middleware = {"ours": RateLimitMiddleware(view)}

    def cost(clients, views=middleware, **options):
        return added(views, view, clients, **options)["ours"]

    def missing(paths):
        views = middleware | {"whole": whole_request()}
        times = added(views, view, visiting("/api/v1/other/{}/", paths))
        return f"{times['ours']:.1f} ({times.ratio('ours', style='.1%')})"

    heading(
        "Middleware on the local store; microseconds added, and as a share of a trivial request.",
        "Rules",
        "Overrides",
        "No match, 100 paths",
        "No match, new paths",
        "One match, new paths",
    )
    shapes = "/api/v1/thing{}/*", "/shop/*/part{}", "/page{}"
    for rules, overrides in (0, 0), (10, 10), (1000, 10_000):
        Rule.objects.all().delete(), Override.objects.all().delete()
        Rule.objects.bulk_create(
            Rule(name=f"r{n}", rate=ROOMY, path=shapes[n % 3].format(n)) for n in range(rules)
        )
        Override.objects.bulk_create(
            Override(limit="r0", client=address(n * 20), rate="2000000/h") for n in range(overrides)
        )
        matching = cost(visiting("/api/v1/thing0/{}/")) if rules else "-"
        row(rules, overrides, missing(100), missing(10**9), matching)

    heading("A block list that the client is not on.", "Networks", "Microseconds added")
    for count in 1, 10_000:
        Rule.objects.all().delete(), Override.objects.all().delete()
        networks = "\n".join(f"{100 + n % 50}.{n // 50}.0.0/{16 + n % 17}" for n in range(count))
        Rule.objects.create(name="list", action="block", networks=networks)
        row(count, cost(returning()))

    heading("The decorator on the local store.", "Case", "Microseconds added")
    quotas = {f"Limit of {q:,}": ratelimit(f"{q}/h")(new_view()) for q in (10, 1_000_000)}
    for case, time in added(quotas, view, returning(1000)).items():
        row(f"{case}, 1,000 clients", time)
    limited = {"ours": ratelimit(ROOMY)(new_view())}
    row("One client", cost(returning(1), limited))
    row("New clients, an empty table", cost(new(), limited))
    batch(limited["ours"], [request({"REMOTE_ADDR": address(n)}) for n in range(35_000)])
    spread = iter(range(10**9))
    row(
        "35,000 clients in turn",
        cost(lambda _: {"REMOTE_ADDR": address(next(spread) % 35_000)}, limited),
    )
    batch(limited["ours"], [request(new()(0)) for _ in range(80_000)])
    assert process.store().status().dropped
    row("New clients, a full table", cost(new(), limited))


if __name__ == "__main__":
    main()
