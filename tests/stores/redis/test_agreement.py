"""The ring in Lua answers as the ring in Python does."""

import random
from collections import defaultdict

import pytest

from ratelimit_window.core import ring
from ratelimit_window.core.windows import hit_together
from ratelimit_window.stores import StoreOptions, Window, clock
from ratelimit_window.stores.redis import RedisStore

DAY = 86_400_000


class Twins:
    """Does everything to both rings, and compares them."""

    def __init__(self, store):
        self.store, self.now = store, 1_900_000_000_000
        self.rings = defaultdict(lambda: bytearray(ring.EMPTY))

    def hit(self, charges, peek=False):
        def one(charge, now, peek):
            window, _, cost = charge
            return ring.hit_alone(self.rings[window.name], now, window, cost, peek)

        verdicts = self.store.hit(charges, peek)
        assert verdicts == hit_together(one, charges, self.now, peek)
        return verdicts

    def refund(self, charge, stamp):
        window, _, cost = charge
        alone = self.rings[window.name]
        ring.refund(alone, 0, ring.capacity_of(alone), self.now, window.period, stamp, cost)
        self.store.refund([(charge, stamp)])

    def book(self, charge, stamp):
        window, _, cost = charge
        [new] = self.store.book([(charge, stamp)])
        assert new == ring.book_alone(self.rings[window.name], self.now, window, cost, stamp)
        return new

    def slots(self, window):
        alone, slots = self.rings[window.name], self.store.slots(window, "a")
        assert slots == ring.slots(alone, 0, ring.capacity_of(alone), self.now, window.period)
        return slots


@pytest.fixture
def twins(settings, redis_server, monkeypatch):
    settings.CACHES = {"default": redis_server.cache()}
    redis_server("FLUSHALL")
    twins = Twins(RedisStore(StoreOptions(timeout=5)))
    monkeypatch.setattr(clock, "now", lambda: twins.now)
    yield twins
    twins.store.close()


@pytest.mark.parametrize("period", [60_000, 45 * DAY, 366 * DAY])
@pytest.mark.parametrize("quota", [40, 300])
def test_lua_and_python_give_the_same_verdicts(twins, period, quota):
    chance, charged = random.Random(3), []
    window = Window("a", quota, period, ban=period // 7)
    watched = Window("b", quota // 2, period, group=1)
    for _ in range(1200):
        twins.now += int(chance.choice([0, 0, 1, 1, 2, 9]) * chance.random() * period / quota)
        charges = [(window, "a", chance.choice([0, 1, 1, 3])), (watched, "a", 1)]
        if stamp := twins.hit(charges, peek=chance.random() < 0.1)[0][3]:
            charged.append((charges[0], stamp))
        if charged and chance.random() < 0.1:
            twins.refund(*charged.pop(-chance.randrange(min(len(charged), quota)) - 1))
            twins.slots(window)
        if charged and chance.random() < 0.05:
            charge, stamp = charged.pop() if chance.random() < 0.5 else ((window, "a", 7), 0)
            charged.append((charge, twins.book(charge, stamp)))
            twins.slots(window)


def test_lua_and_python_stop_at_the_same_highest_count(twins):
    window = Window("a", 10, 60_000)
    for _ in range(6):
        twins.now += 5000
        twins.book((window, "a", 10**9), 0)
        twins.slots(window)
    assert twins.hit([(window, "a", 1)])[0][0] == ring.MAX_COUNT


def test_lua_and_python_join_the_same_slots_of_a_full_ring(twins):
    chance, window = random.Random(3), Window("a", 6000, 60_000)
    charged = []
    for _ in range(400):
        twins.now += chance.randrange(1, 300)
        charged.append(twins.hit([(window, "a", 100)])[0][3])
        if len(charged) > 1:  # leaves a closed slot nearly empty
            twins.refund((window, "a", chance.randrange(90, 100)), charged.pop(0))
        slots = twins.slots(window)
    assert len(slots) == ring.MAX_CAPACITY + 1
