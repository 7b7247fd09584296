import random
from collections import Counter

import pytest

from ratelimit_window.core.summary import CAPACITY, DIMENSIONS, Summary


def of(names, microseconds=1):
    summary = Summary()
    for name in names:
        summary.add([name] * 4, 1, microseconds)
    return summary


def test_a_few_sources_are_counted_exactly_across_a_merge_and_a_document():
    summary = of("aab", 10)
    summary.merge(Summary.loads(of(["b", "\ud800\0é"], 5).dumps()))
    found = {name: figures[:2] for name, figures in summary.sources["view"].items()}
    assert found == {"a": [2, 20], "b": [2, 15], "\ud800\0é": [1, 5]}
    assert (summary.requests, summary.microseconds, summary.estimated) == (5, 40, set())


@pytest.mark.parametrize("seed", range(3))
def test_no_count_is_too_high_or_too_low_by_more_than_the_bound(seed):
    chance, total, true = random.Random(seed), Summary(), Counter()
    for part in range(12):
        # Earlier heavy sources must not keep out one that trickles in afterwards.
        names = [str(chance.randrange(600 if part < 4 else 10**6)) for _ in range(2500)]
        names += ["late"] * 10 * (part >= 4)
        true.update(names)
        total.merge(of(names))
        total.shrink()
    for name, count in true.items():
        listed = total.sources["agent"].get(name, [0])[0]
        assert count - total.requests / CAPACITY <= listed <= count
    assert len(total.sources["agent"]) < 1.1 * CAPACITY


def test_a_slow_source_with_few_requests_stays_listed():
    summary = of(["slow"], 9_000_000)
    summary.merge(of(str(number % 1000) for number in range(5000)))
    summary.shrink()
    assert summary.sources["view"]["slow"][:2] == [1, 9_000_000]


def test_only_a_dimension_that_overflows_is_an_estimate():
    summary = Summary()
    for number in range(5000):
        summary.add(["curl", "net", str(number), "home"], 1, 1)
    assert summary.estimated == {"address"}


@pytest.mark.parametrize("text", ["", "{", "[]", "7", '{"sources": {}}'])
def test_a_damaged_document_is_an_empty_estimate(text):
    assert Summary.loads(text) == Summary(estimated=set(DIMENSIONS))
