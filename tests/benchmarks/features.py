"""What several rates, `usage`, group overrides and rules cost, at two sizes."""

import inspect
import sys
from functools import partial

from django.test import override_settings
from django.urls import path

from .calls import started
from .harness import (
    ROOMY,
    added,
    address,
    as_coroutine_function,
    as_if_busy,
    batch,
    heading,
    new_view,
    request,
    returning,
    row,
)

GROUP_RATE = 2_000_000


def timed(views, bare, clients, calls=20):
    """Each case and its figure. The ratio holds from one size to the next, as the speed drifts."""
    from ratelimit_window import ratelimit

    plain = ratelimit(ROOMY, name="plain")(new_view(inspect.iscoroutinefunction(bare)))
    times = added(views | {"plain": plain}, bare, clients, calls=calls, rounds=21)
    return [
        (case, f"{times[case]:.1f} ({times.ratio(case, 'plain', style='.1f')})") for case in views
    ]


def compare(title, unit, sizes, cases_at):
    """`cases_at(size)` yields each case's name and its figure."""
    heading(
        f"{title} Microseconds added (times a plain limit's).",
        "Case",
        *(f"{size:,} {unit}" for size in sizes),
    )
    small, large = (dict(cases_at(size)) for size in sizes)
    for case, figure in small.items():
        row(case, figure, large[case])


def rates(clients):
    from ratelimit_window import ratelimit

    views = {
        "One rate": ratelimit(ROOMY)(new_view()),
        "Two rates": ratelimit(f"1000000/m, {ROOMY}")(new_view()),
    }
    for view in views.values():
        batch(view, [request({"REMOTE_ADDR": address(n)}) for n in range(clients)])
    yield from timed(views, new_view(), returning(clients))


def showing(read):
    view = new_view()
    return lambda request: read(request) and view(request)


def usage_of(limits):
    from ratelimit_window import ratelimit, usage

    names = [f"limit{n}" for n in range(limits)]
    views = [ratelimit(ROOMY, name=name)(new_view()) for name in names]
    views += [new_view() for _ in range(3 * limits)]
    with override_settings(ROOT_URLCONF=tuple(path(f"{n}/", v) for n, v in enumerate(views))):
        for view in views:
            batch(view, [request({"REMOTE_ADDR": address(n)}) for n in range(10)])
        assert {each.name for each in usage(address(0)) if each.used} >= set(names)
        reads = {
            "A request": usage,
            "An address": lambda request: usage(request.META["REMOTE_ADDR"]),
            "A request, one limit by name": partial(usage, name=names[0]),
        }
        views = {case: showing(read) for case, read in reads.items()}
        yield from timed(views, new_view(), returning(10), calls=5)


def group_overrides(count):
    from django.contrib.auth.models import Group, User

    from ratelimit_window import Limit, ratelimit
    from ratelimit_window.models import Override

    name = f"plans{count}"
    groups = Group.objects.bulk_create(Group(name=f"{name}-{n}") for n in range(count))
    for number, group in enumerate(groups):
        Override.objects.create(limit=name, group=group.name, rate=f"{GROUP_RATE + number}/h")
    limit = Limit(ROOMY, name=name, key="user")

    def member(of):
        user = User.objects.create(username=f"{name}-{len(of)}")
        user.groups.set(of)
        assert limit.hit(user).quota == GROUP_RATE + len(of) - 1
        return user, User.objects.prefetch_related("groups").get(pk=user.pk)

    (one, one_prefetched), (every, every_prefetched) = member(groups[:1]), member(groups)
    clients = {
        "in one group": one,
        "in one group, prefetched": one_prefetched,
        "in every group": every,
        "in every group, prefetched": every_prefetched,
    }
    for awaited in False, True:
        bare, call = new_view(awaited), "`Limit.ahit`" if awaited else "`Limit.hit`"
        limited = ratelimit(ROOMY, name=name, key="user")(new_view(awaited))
        views = {
            f"{call}, a user {case}": hitting(limit, user, awaited)
            for case, user in clients.items()
        }
        views[f"{call}, an address"] = hitting(limit, address(1), awaited)
        view = signed_in(limited, one)
        views[f"{'An async' if awaited else 'A'} view, a user in one group"] = (
            as_coroutine_function(view) if awaited else view
        )
        yield from timed(views, bare, returning(), calls=5)


def hitting(limit, client, awaited):
    view = new_view()

    async def awaiting(request):
        return await limit.ahit(client) and view(request)

    return awaiting if awaited else showing(lambda request: limit.hit(client))


def signed_in(view, user):
    def serve(request):
        request.user = user
        return view(request)

    return serve


def rule_and_decorator(rules):
    from ratelimit_window import ratelimit
    from ratelimit_window.middleware import RateLimitMiddleware
    from ratelimit_window.models import Rule

    Rule.objects.all().delete()
    as_if_busy()
    Rule.objects.bulk_create(
        Rule(name=f"r{n}", rate=ROOMY, path=f"/{n}/*") for n in range(1, rules)
    )
    Rule.objects.create(name="site", rate=ROOMY)
    limited = ratelimit(ROOMY)(new_view())
    views = {
        "The rule": RateLimitMiddleware(new_view()),
        "The decorator": limited,
        "Both": RateLimitMiddleware(limited),
    }
    yield from timed(views, new_view(), returning())


def main(store):
    with started(store):
        # First, since `usage` would also read the limits of the other cases.
        compare(
            f"Store: {store}. `usage`, with a limit on one view in four.",
            "limits",
            (5, 50),
            usage_of,
        )
        compare("One decorator.", "clients", (100, 1000), rates)
        compare("An override for each group.", "groups", (10, 100), group_overrides)
        compare("A rule that matches, and a decorator.", "rules", (10, 100), rule_and_decorator)


if __name__ == "__main__":
    main(sys.argv[1])
