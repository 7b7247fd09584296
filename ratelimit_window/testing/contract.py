"""The tests that every store must pass. To run them on your own:

    class MyStoreTests(StoreContract, unittest.TestCase):
        def make_store(self, options):
            return MyStore(options)

The store must read the time from `ratelimit_window.stores.clock.now()`.
"""

import asyncio
import random
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..core import clock
from ..stores import NEVER, Charge, Counter, Store, StoreOptions, Verdict, Window

MINUTE = 60_000
DAY = 1440 * MINUTE


class StoreContract:
    """Mix into unittest.TestCase."""

    slots = 60  # quota may come back one slot late
    exact_by_count = True  # if false, a whole burst may come back late, as on memcached
    exact_under_races = True  # if false, racing hits may admit fewer than the quota, never more
    use_async = False

    addCleanup: Callable[..., None]  # noqa: N815

    def make_store(self, options: StoreOptions) -> Store:
        raise NotImplementedError

    def setUp(self) -> None:
        self.now = 1_900_000_000_123
        self.addCleanup(setattr, clock, "now", clock.now)
        clock.now = lambda: self.now
        self.store = self.make_store(StoreOptions(namespace=f"-test-{secrets.token_hex(4)}"))
        self.addCleanup(self.store.close)
        self.loop = asyncio.new_event_loop()
        self.addCleanup(self.loop.close)

    def hit_all(self, *charges: Charge, peek: bool = False) -> list[Verdict]:
        if self.use_async:
            return self.loop.run_until_complete(self.store.ahit(charges, peek))
        return self.store.hit(charges, peek)

    def hit(self, window: Window, cost: int = 1, client: str = "a", peek: bool = False) -> Verdict:
        return self.hit_all((window, client, cost), peek=peek)[0]

    def refund(self, window: Window, stamp: int, cost: int = 1) -> None:
        refunds = [((window, "a", cost), stamp)]
        if self.use_async:
            self.loop.run_until_complete(self.store.arefund(refunds))
        else:
            self.store.refund(refunds)

    def book(self, window: Window, cost: int, stamp: int = 0) -> int:
        entries = [((window, "a", cost), stamp)]
        if self.use_async:
            return self.loop.run_until_complete(self.store.abook(entries))[0]
        return self.store.book(entries)[0]

    def has_own_book(self) -> bool:
        """`book` is optional, so its tests pass for a store that leaves it out."""
        return type(self.store).book is not Store.book

    def passes(self, window: Window, cost: int = 1, client: str = "a") -> bool:
        return not self.hit(window, cost, client)[1]

    def used(self, window: Window, client: str = "a") -> int:
        return self.hit(window, client=client, peek=True)[0]

    def counters(self, name: str | None = None) -> set[Counter]:
        return {counter for batch in self.store.scan(name) for counter in batch}

    def test_random_traffic_against_an_exact_log(self) -> None:
        for seed, period in enumerate([1000, 7000, MINUTE, DAY, 49 * DAY, 366 * DAY]):
            chance = random.Random(seed)
            window = Window(f"random-{seed}", chance.choice([3, 40, 100]), period)
            late = -(-period // self.slots) + period // 4_000_000_000
            log: list[tuple[int, int, int]] = []
            for _ in range(400):
                scale = chance.choice(
                    [0, 0.002, 0.01, 0.02, 0.02, 0.02, 0.03, 0.3 * chance.random() ** 4]
                )
                self.now += int(chance.random() * scale * period)
                cost = chance.choice([1, 1, 1, 2, 3])
                least = sum(n for when, n, _ in log if when > self.now - period)
                most = sum(n for when, n, _ in log if when > self.now - period - late)
                used, wait, _, stamp = self.hit(window, cost)
                if not wait:
                    _expect(least + cost <= window.quota, "a trailing window is over the limit")
                    _expect(least <= used - cost <= most, "the count is wrong")
                    log.append((self.now, cost, stamp))
                    if chance.random() < 0.1:
                        _, cost, stamp = log.pop(-chance.randint(1, min(len(log), 9)))
                        self.refund(window, stamp, cost)
                        log.append((self.now, 0, stamp))
                    continue
                _expect(most + cost > window.quota, "quota came back late")
                if self.exact_by_count and period < 46 * DAY:
                    spare = window.quota - least - cost + 1
                    _expect(spare * 60 < window.quota, "a client within its limit was refused")
                if chance.random() < 0.3:
                    self.now += wait - 1
                    _expect(self.hit(window, cost, peek=True)[1], "the wait was longer than needed")
                    self.now += 1
                    _expect(not self.hit(window, cost, peek=True)[1], "the wait was too short")

    def test_a_job_within_its_limit_is_never_refused(self) -> None:
        window = Window("hourly", 100, 60 * MINUTE)
        for _ in range(4 * self.exact_by_count):
            start = self.now
            for _ in range(80):
                _expect(self.passes(window), "a client within its limit was refused")
                self.now += 500
            self.now = start + 60 * MINUTE

    def test_a_quota_up_to_sixty_is_an_exact_log(self) -> None:
        for quota in (1, 7, 60) * self.exact_by_count:
            chance, window = random.Random(quota), Window(f"log-{quota}", quota, MINUTE)
            log: list[int] = []
            for _ in range(300):
                self.now += chance.choice([0, 1, 3, 40, 300, 300, 9000 // quota])
                log = [when for when in log if when > self.now - MINUTE]
                wait = log[0] + MINUTE - self.now if len(log) == quota else 0
                _same(self.hit(window)[1], wait)
                log += [] if wait else [self.now]

    def test_many_partial_refunds_keep_the_count_close(self) -> None:
        window, start = Window("partial", 6000, MINUTE), self.now
        for _ in range(400 * self.exact_by_count):
            stamp = self.hit(window, 100)[3]
            self.now += 1
            self.hit(window)
            self.refund(window, stamp, 99)
            self.now += 1
        for passed in range(0, 800 * self.exact_by_count, 40):
            self.now = start + MINUTE + passed
            _expect(0 <= self.used(window) - (799 - passed) <= 100, "the count is too far out")

    def test_no_burst_at_the_edge_of_a_window(self) -> None:
        window = Window("edge", 20, MINUTE)
        self.now += MINUTE - self.now % MINUTE - 1
        before = sum(self.passes(window) for _ in range(25))
        self.now += 2
        _same((before, sum(self.passes(window) for _ in range(25))), (20, 0))

    def test_a_refusal_uses_no_quota(self) -> None:
        window = Window("costs", 10, MINUTE)
        _same([self.passes(window, cost) for cost in (6, 6, 4)], [True, False, True])

    def test_a_retry_does_not_put_off_the_release(self) -> None:
        window = Window("retry", 1, 60 * MINUTE)
        self.hit(window)
        wait = self.hit(window)[1]
        self.now += 45 * MINUTE
        _same(self.hit(window)[1], wait - 45 * MINUTE)

    def test_a_cost_above_the_quota_never_fits(self) -> None:
        window = Window("never", 10, MINUTE, ban=DAY)
        _same(self.hit(window, 11), (0, NEVER, 0, 0))
        _same(self.hit(Window("zero", 0, MINUTE))[1], NEVER)
        _same(self.passes(window, 10), True)

    def test_the_largest_quota(self) -> None:
        window = Window("large", 10**9, DAY)
        _same([self.passes(window, 10**9 // 2) for _ in range(3)], [True, True, False])

    def test_several_charges_are_all_or_nothing(self) -> None:
        day, minute = Window("both", 5, DAY), Window("both", 2, MINUTE)
        answers = [self.hit_all((day, "a", 1), (minute, "b", 1)) for _ in range(5)]
        _same([bool(first[3]) for first, _ in answers], [True, True, False, False, False])
        _same((self.used(day), self.used(minute, "b"), answers[-1][0][0]), (2, 2, 2))

    def test_a_group_stops_only_itself(self) -> None:
        enforced = Window("enforced", 3, MINUTE)
        short, long = Window("soft", 1, MINUTE, group=7), Window("soft", 9, DAY, group=7)
        roomy = Window("roomy", 9, MINUTE, group=8)
        for _ in range(5):
            self.hit_all(*((window, "a", 1) for window in (enforced, short, long, roomy)))
        _same([self.used(window) for window in (enforced, short, long, roomy)], [3, 1, 1, 3])

    def test_counters_are_apart_by_name_period_and_client(self) -> None:
        windows = Window("a", 1, MINUTE), Window("b", 1, MINUTE), Window("a", 1, DAY)
        _same([self.passes(w, client=c) for w in windows for c in ("x", "=é,y")], [True] * 6)

    def test_another_quota_keeps_the_count(self) -> None:
        self.hit(Window("kept", 5, MINUTE), 4)
        _same([self.passes(Window("kept", quota, MINUTE)) for quota in (4, 9)], [False, True])

    def test_a_peek_or_a_cost_of_zero_changes_nothing(self) -> None:
        window = Window("peek", 1, MINUTE, ban=DAY)
        _same((self.hit(window, peek=True), self.hit(window, 0)), ((0, 0, 0, 0),) * 2)
        self.hit(window)
        _expect(0 < self.hit(window, peek=True)[1] < 2 * MINUTE, "a peek started a ban")

    def test_a_refund_goes_to_the_slot_that_was_charged(self) -> None:
        window = Window("refund", 5, MINUTE)
        stamp = self.hit(window, 2)[3]
        self.now += MINUTE // 2
        self.hit(window)
        self.refund(window, stamp, 2)
        _same(self.used(window), 1)
        self.now += MINUTE * 3 // 4
        _same(self.used(window), 1)

    def test_a_refund_does_nothing_once_its_slot_has_left(self) -> None:
        window = Window("late", 5, MINUTE)
        stamp = self.hit(window)[3]
        self.now += 2 * MINUTE
        self.refund(window, stamp)
        _same(self.used(window), 0)
        self.hit(window)
        self.refund(window, stamp)
        _same(self.used(window), 1)

    def test_a_ban_outlasts_the_window_and_retries_do_not_extend_it(self) -> None:
        window = Window("ban", 1, MINUTE, ban=10 * MINUTE)
        _same([self.hit(window)[1] for _ in range(2)], [0, 10 * MINUTE])
        self.now += 9 * MINUTE
        _same(self.hit(window)[1], MINUTE)
        _same([counter.wait for counter in self.counters()], [MINUTE])
        self.now += MINUTE
        _same(self.passes(window), True)

    def test_a_retry_after_a_short_ban_starts_no_other(self) -> None:
        window = Window("short", 1, 60 * MINUTE, ban=30 * MINUTE)
        wait = [self.hit(window)[1] for _ in range(2)][1]
        self.now += 45 * MINUTE
        _same(self.hit(window)[1], wait - 45 * MINUTE)

    def test_a_short_ban_ends_on_time_and_can_be_earned_again(self) -> None:
        window = Window("brief", 3, DAY, ban=MINUTE)
        for _ in range(2):
            _same(self.passes(window), True)
            self.hit(window, 3)
            _same(self.hit(window)[1], MINUTE)
            self.now += MINUTE

    def test_a_shorter_ban_shortens_a_running_one(self) -> None:
        long, short = (Window("cut", 1, MINUTE, ban=ban) for ban in (DAY, 2 * MINUTE))
        _same([self.hit(each)[1] for each in (long, long, short)], [0, DAY, 2 * MINUTE])
        self.now += 2 * MINUTE
        _same(self.passes(short), True)

    def test_a_refund_lifts_the_ban_that_its_charge_helped_to_start(self) -> None:
        window = Window("unearned", 1, MINUTE, ban=DAY)
        stamp = self.hit(window)[3]
        _same(self.hit(window)[1], DAY)
        self.refund(window, stamp)
        _same(self.passes(window), True)

    def test_a_booking_goes_past_the_quota_and_can_be_refunded(self) -> None:
        if self.has_own_book():
            window = Window("booked", 10, MINUTE)
            self.book(window, 4)
            self.now += MINUTE // 2
            stamp = self.book(window, 25)
            used, wait, _, _ = self.hit(window)
            _same((used, wait >= MINUTE, [c.quota for c in self.counters()]), (29, True, [10]))
            self.refund(window, stamp, 20)
            _same(self.used(window), 9)

    def test_a_booking_with_a_stamp_moves_the_charge_to_now(self) -> None:
        if self.has_own_book():
            window = Window("moved", 1, MINUTE)
            stamp = self.hit(window)[3]
            for pause in 0, *[MINUTE // 3] * 9, 3 * MINUTE:
                self.now += pause
                stamp = self.book(window, 1, stamp)
                _same(self.used(window), 1)
            self.refund(window, stamp)
            _same(self.used(window), 0)

    def test_a_booking_neither_starts_nor_lifts_a_ban(self) -> None:
        if self.has_own_book():
            window = Window("barred", 1, MINUTE, ban=DAY)
            self.book(window, 5)
            _expect(self.hit(window, peek=True)[1] < 2 * MINUTE, "a booking started a ban")
            self.hit(window)
            self.now += MINUTE // 2
            self.book(window, 5)
            _same(self.hit(window)[:2], (10, DAY - MINUTE // 2))

    def test_bookings_do_not_overflow_the_count(self) -> None:
        if self.has_own_book():
            window = Window("huge", 10**9, MINUTE)
            for _ in range(9):
                self.now += 1
                self.book(window, 10**9)
                _expect(self.used(window) >= 10**9, "the count has wrapped round")

    def test_a_higher_quota_lifts_a_ban(self) -> None:
        found = [self.passes(Window("lift", quota, MINUTE, ban=DAY)) for quota in (1, 1, 2)]
        _same(found, [True, False, True])
        self.now += 2 * MINUTE
        _same(self.passes(Window("lift", 1, MINUTE, ban=DAY)), True)

    def test_a_clock_that_steps_back_frees_nothing(self) -> None:
        for step in 10_000, 90_000, DAY:
            window = Window(f"back-{step}", 2, MINUTE)
            self.hit(window)
            self.now -= step
            _same([self.passes(window), self.passes(window)], [True, False])
            self.now += self.hit(window)[1]
            _same(self.passes(window), True)

    def test_reset_forgets_one_counter_and_its_ban(self) -> None:
        window = Window("reset", 1, MINUTE, ban=DAY)
        for client in "aab":
            self.hit(window, client=client)
        self.store.reset([(window, "a"), (window, "absent")])
        _same([self.passes(window, client=client) for client in "ab"], [True, False])

    def test_scan_lists_live_counters_and_charges_nothing(self) -> None:
        short, long = Window("scan", 2, MINUTE), Window("scan:long", 5, DAY)
        self.hit_all((short, "=é", 2), (long, "2001:db8::/64", 1), (long, "!internal", 1))
        full = Counter("scan", MINUTE, "=é", 2, 2, self.hit(short, client="=é", peek=True)[1])
        other = Counter("scan:long", DAY, "2001:db8::/64", 5, 1, 0)
        _same((self.counters(), self.counters("scan")), ({full, other}, {full}))
        self.now += 2 * MINUTE
        _same(self.counters(), {other})

    def test_slots_say_when_each_part_leaves(self) -> None:
        window = Window("slots", 9, MINUTE)
        self.hit(window, 2)
        self.now += MINUTE // 2
        self.hit(window, 3)
        (first, two), (second, three) = self.store.slots(window, "a")
        _same((two, three, self.store.slots(window, "absent")), (2, 3, []))
        for leaves, earliest in (first, MINUTE // 2), (second, MINUTE):
            _expect(
                0 <= leaves - earliest <= MINUTE // self.slots, "a slot leaves at the wrong time"
            )

    def test_racing_hits(self) -> None:
        window = Window("race", 50, MINUTE)
        charges = [(window, "a", 1)]

        async def race() -> list[list[Verdict]]:
            return await asyncio.gather(*(self.store.ahit(charges) for _ in range(200)))

        if self.use_async:
            answers = self.loop.run_until_complete(race())
        else:
            with ThreadPoolExecutor(8) as pool:
                answers = list(pool.map(self.store.hit, [charges] * 200))
        admitted = sum(not verdict[1] for [verdict] in answers)
        _expect(admitted == 50 if self.exact_under_races else 0 < admitted <= 50, admitted)

    def test_a_document_is_replaced_whole_and_is_no_counter(self) -> None:
        if type(self.store).save_document is Store.save_document:  # it is optional
            return
        long = '{"a": "\\u00e9 %s"}\r\n' * 20_000
        for name, text in ("one", long), ("two", long), ("one", "short"), ("one", "short"):
            self.store.save_document(name, text, 60 * MINUTE)
        self.now += 59 * MINUTE
        self.store.flush()
        _expect(
            self.store.load_documents(["one", "none", "two"]) == ["short", None, long],
            "the documents are not as they were saved",
        )
        _same(self.counters(), set())

    def test_status_of_a_healthy_store(self) -> None:
        _same(self.store.status().problem, "")


def _expect(condition: object, complaint: object) -> None:
    if not condition:
        raise AssertionError(complaint)


def _same(found: Any, expected: Any) -> None:
    _expect(found == expected, f"expected {expected!r}, found {found!r}")
