"""The ring's own corners. The store contract holds it to an exact log."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ratelimit_window.core import ring
from ratelimit_window.core.windows import Window


@pytest.mark.parametrize(("quota", "most_refused"), [(1, 0), (60, 0), (1000, 0.017)])
def test_a_client_that_paces_itself_exactly_is_hardly_ever_refused(quota, most_refused):
    buffer, window, hits = bytearray(ring.EMPTY), Window("a", quota, 60_000), quota * 20
    times = (10**12 + n * 60_000 // quota for n in range(hits))
    refused = sum(bool(ring.hit_alone(buffer, now, window, 1, False)[1]) for now in times)
    assert refused / hits <= most_refused


@given(st.integers(1, len(ring.EMPTY) - 1), st.integers(1, 200), st.booleans())
def test_a_torn_header_heals_even_under_steady_traffic(cut, torn_at, new_first):
    buffer, window = bytearray(ring.HEADER_SIZE + 64 * ring.SLOT_SIZE), Window("a", 100, 60_000)
    for second in range(torn_at + 400):
        before = bytes(buffer)
        used, wait, _, _ = ring.hit_alone(buffer, 10**12 + second * 1000, window, 1, False)
        if second == torn_at:
            part = slice(cut, len(ring.EMPTY)) if new_first else slice(0, cut)
            buffer[part] = before[part]
    assert (used, wait) == (60, 0)


@pytest.mark.parametrize("quota", [60, 1000, 10**9])
def test_memory_is_bounded_whatever_the_quota(quota):
    buffer, window = bytearray(ring.EMPTY), Window("a", quota, 60_000)
    for step in range(20_000):
        now = 10**12 + step * 7
        cost = quota // 60
        if stamp := ring.hit_alone(buffer, now, window, cost, False)[3]:
            ring.hit_alone(buffer, now + 1, window, 1, False)
            ring.refund(buffer, 0, ring.capacity_of(buffer), now + 1, 60_000, stamp, cost - 1)
    assert len(buffer) <= 1600
