"""`Limit.hit(wait=...)`, on the clock of a test, which a sleep moves on."""

import asyncio
import heapq
import itertools
from datetime import timedelta

import pytest

from ratelimit_window import Limit
from ratelimit_window.core import clock
from ratelimit_window.engine import process
from ratelimit_window.engine.waiting import Waiter
from ratelimit_window.testing import advance
from tests.support.calls import command

pytestmark = pytest.mark.usefixtures("ratelimits")


def simulate(limit, arrivals, wait=60_000):
    """Waiters that share only the store. Gives (admitted, end, steps) for each (start, cost)."""
    own, start, order = process.get(), clock.now(), itertools.count()
    due = [(at, next(order), n, None, 1) for n, (at, _) in enumerate(arrivals)]
    heapq.heapify(due)
    found = {}
    while due:
        at, _, n, waiter, steps = heapq.heappop(due)
        advance((start + at - clock.now()) / 1000)
        waiter = waiter or Waiter(own.store, wait)
        if pause := waiter.step(limit._charges(own.loader.ruleset, None, arrivals[n][1])):
            heapq.heappush(due, (at + pause, next(order), n, waiter, steps + 1))
        else:
            found[n] = not any(verdict[1] for verdict in waiter.verdicts), at, steps
    return [found[n] for n in sorted(found)]


def killed(limit, cost):
    own = process.get()
    assert Waiter(own.store, 10**9).step(limit._charges(own.loader.ruleset, None, cost))


@pytest.fixture(params=["sync", "async"])
def timed(request):
    def timed(limit, **arguments):
        start = clock.now()
        if request.param == "sync":
            return limit.hit(**arguments), clock.now() - start
        return asyncio.run(limit.ahit(**arguments)), clock.now() - start

    return timed


def test_a_wait_lasts_as_long_as_needed_and_counts_once(timed):
    limit = Limit("1/s", name="a")
    limit.hit()
    advance(0.75)
    decision, took = timed(limit, wait=30)
    totals = process.get().totals
    assert (bool(decision), took, totals.admitted["a"], totals.refused["a"]) == (True, 250, 2, 0)


@pytest.mark.parametrize(("cost", "retry_after"), [(1, 60), (2, None)])
def test_room_that_cannot_come_in_time_is_refused_at_once(timed, cost, retry_after):
    limit = Limit("1/m", name="a")
    limit.hit()
    decision, took = timed(limit, cost=cost, wait=30)
    assert (bool(decision), decision.retry_after, took) == (False, retry_after, 0)


def test_waiting_starts_no_ban_but_obeys_one(timed):
    limit = Limit("1/s", name="a", ban="1h")
    assert all(timed(limit, wait=5)[0] for _ in range(3))
    assert limit.hit().retry_after == 3600
    assert timed(limit, wait=5)[0].retry_after == 3600


def test_forty_waiters_go_in_order_with_few_looks(each_store):
    found = simulate(Limit("10/s", name="a"), [(5 * n, 1) for n in range(40)])
    assert all(admitted for admitted, _, _ in found)
    if each_store != "memcached":  # whose slots are coarser
        assert [end for _, end, _ in found] == [n // 10 * 1000 + n % 10 * 5 for n in range(40)]
        assert max(steps for _, _, steps in found) <= 6


@pytest.mark.parametrize("each_store", ["local", "redis"], indirect=True)
def test_a_large_cost_is_not_starved_by_small_ones(each_store):
    small = [(90 * n, 1) for n in range(100)]
    found = simulate(Limit("10/s", name="a"), [(1000, 10), *small])
    assert all(admitted for admitted, _, _ in found)
    assert found[0][1] < 3000


def test_those_behind_too_long_a_line_are_refused_without_waiting_it_out():
    found = simulate(Limit("2/s", name="a"), [(5 * n, 1) for n in range(8)], wait=1500)
    assert [admitted for admitted, _, _ in found] == [True] * 4 + [False] * 4
    assert max(end for _, end, _ in found[4:]) < 200


@pytest.mark.parametrize("dead", [1, 50])
def test_killed_waiters_hold_up_the_next_for_a_moment_and_then_no_one(each_store, timed, dead):
    limit = Limit("10/s", name="a")
    limit.hit(cost=10)
    for _ in range(dead):
        killed(limit, 10)
    advance(15)
    decision, took = timed(limit, wait=5)
    assert (bool(decision), took <= 1100) == (True, True)
    advance(5)
    assert timed(limit, cost=10, wait=5)[1] <= (1100 if each_store == "memcached" else 0)


def test_a_cancelled_waiter_leaves_the_line(monkeypatch):
    limit = Limit("1/m", name="a")
    limit.hit()

    async def cancelled(milliseconds):
        raise asyncio.CancelledError

    monkeypatch.setattr(clock, "asleep", cancelled)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(limit.ahit(wait=100))
    start = clock.now()
    assert (bool(limit.hit(wait=100)), clock.now() - start) == (True, 60_000)


def test_a_waiter_gets_a_place_when_it_is_freed(monkeypatch):
    limit = Limit("1 at once, 100/m", name="a")
    held = limit.hit(cost=30)
    assert not limit.hit(wait=0.1)
    monkeypatch.setattr(clock, "sleep", lambda _: held.__exit__(None, None, None))
    with limit.hit(cost=30, wait=5) as decision:
        assert decision
        assert not limit.peek()
    assert limit.peek()


def test_waiters_keep_their_order_however_long_a_place_is_held():
    limit, own = Limit("1 at once, 1/s", name="a"), process.get()
    charges = limit._charges(own.loader.ruleset, None, 1)
    waiters = [Waiter(own.store, 60_000) for _ in range(4)]
    with limit.hit():
        due = [(clock.now() + 5 * n, n) for n in range(4)]
        for _ in range(100):
            at, n = heapq.heappop(due)
            advance((at - clock.now()) / 1000)
            heapq.heappush(due, (at + waiters[n].step(charges), n))
    assert [bool(each.step(charges)) for each in reversed(waiters)] == [True, True, True, False]


@pytest.mark.django_db
def test_waiters_sit_out_a_timed_block_in_order():
    limit = Limit("1/s", name="a")
    command("set", "a", "--rate", "0/s", "--for", "10s")
    found = simulate(limit, [(5 * n, 1) for n in range(3)])
    assert [(admitted, round(end, -3)) for admitted, end, _ in found] == [
        (True, 10_000),
        (True, 11_000),
        (True, 12_000),
    ]


@pytest.mark.parametrize("wait", [0, 5])
def test_a_hit_that_times_out_while_the_store_answers_takes_nothing(settings, redis_server, wait):
    settings.CACHES = {"default": redis_server.cache()}
    limit = Limit("1 at once, 1/m", name="a")

    async def run():
        await limit.apeek()
        for call in limit.apeek, lambda: limit.ahit(wait=wait):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0):
                    await call()
        return await limit.apeek()

    assert asyncio.run(run())
    assert not process.get().totals.admitted["a"]


def test_a_timedelta_of_zero_is_no_wait_and_so_starts_a_ban(timed):
    limit = Limit("1/s", name="a", ban="1h")
    limit.hit()
    assert timed(limit, wait=timedelta(0))[0].retry_after == 3600


def test_a_wait_crosses_into_the_next_calendar_day(timed):
    limit = Limit("1/calendar day", name="a")
    limit.hit()
    left = limit.peek().retry_after
    decision, took = timed(limit, wait=90_000)
    assert (bool(decision), -(-took // 1000), bool(limit.peek())) == (True, left, False)


@pytest.mark.parametrize("wait", [-1, "30", None, True, float("nan")])
def test_a_wait_that_is_no_length_of_time_is_an_error(wait):
    with pytest.raises(ValueError, match="not a number of seconds"):
        Limit("1/s", name="a").hit(wait=wait)


@pytest.mark.parametrize(("rate", "used"), [("9/m", 4), ("1 at once", 0)])
def test_a_timeout_while_settling_or_freeing_is_raised_inside_its_block(
    settings, redis_server, rate, used
):
    settings.CACHES = {"default": redis_server.cache()}
    limit = Limit(rate, name="a")

    async def finish(decision):
        async with asyncio.timeout(0), decision:
            if used:
                await decision.asettle(used)

    async def run():
        decision = await limit.ahit()
        with pytest.raises(TimeoutError):
            await finish(decision)
        return await limit.apeek()

    assert asyncio.run(run()).used == used
