"""Rates, addresses, path patterns and the ring's own corners."""

import fnmatch
import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ratelimit_window.core import ring
from ratelimit_window.core.addresses import NetworkMap, parse_address, parse_networks
from ratelimit_window.core.paths import PathMap, PathPattern
from ratelimit_window.core.rates import format_rates, format_wait, parse_duration, parse_rates
from ratelimit_window.core.windows import Window


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("5/H", [(5, 3600)]),
        ("5/w", [(5, 604_800)]),
        ("100 per hour", [(100, 3600)]),
        (" 100 PER 2 Minutes ", [(100, 120)]),
        ("5/15m", [(5, 900)]),
        ("100/10", [(100, 10)]),
        ("20/5m;100/h", [(20, 300), (100, 3600)]),
        ("1000/h, 10/s,", [(10, 1), (1000, 3600)]),
        ("9/m, 3/60s", [(3, 60)]),
        ("0/m", [(0, 60)]),
        ((7, 30), [(7, 30)]),
    ],
)
def test_rates(text, rates):
    assert list(parse_rates(text)) == rates
    assert list(parse_rates(format_rates(parse_rates(text)))) == rates


@pytest.mark.parametrize(
    "text",
    ["5/hh", "5/0s", "-1/m", "5/month", "5", "5/", "", "1.5/m", "1,000/h", "5/ms", 5, (5, 0)],
)
def test_a_bad_rate_shows_the_valid_spellings(text):
    with pytest.raises(ValueError, match="100/m, 5/15m"):
        parse_rates(text)


@pytest.mark.parametrize("text", ["1000000001/m", "1/53w"])
def test_a_rate_past_the_bounds(text):
    with pytest.raises(ValueError, match="too large"):
        parse_rates(text)


def test_durations():
    assert [parse_duration(each) for each in ("2 Hours", "90", 90, "1w")] == [7200, 90, 90, 604_800]
    assert [format_wait(each) for each in (0, 59, 1421, 90_000)] == [
        "0s",
        "59s",
        "23m 41s",
        "1d 1h",
    ]


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("/login", ["/login", "/login/"], ["/login/x", "/logins", "/"]),
        ("/login/", ["/login", "/login/"], ["/Login"]),
        ("/api/*", ["/api", "/api/", "/api/a/b", "/api/a\n"], ["/apis", "/v1/api/a"]),
        ("/a/*/b", ["/a/1/b/", "/a/1/2/b"], ["/a/b", "/a/1/bc"]),
        ("*.php", ["/x.php", "/a/x.php/"], ["/xphp"]),
        ("/", ["/"], ["/a"]),
        ("/caf%C3%A9", ["/café"], ["/cafe"]),
    ],
)
def test_path_patterns(pattern, matching, others):
    index = PathMap([(PathPattern(pattern), True)])
    assert [path for path in [*matching, *others] if index.get(path)] == matching


@pytest.mark.parametrize("text", ["ping", "^/api/.*$", "/a/<int:pk>", "/a?b=1", "/(a|b)"])
def test_what_is_no_path_pattern(text):
    with pytest.raises(ValueError, match=r"slash|plain path"):
        PathPattern(text)


@given(st.text("ab/*", max_size=8), st.text("ab/", max_size=10))
def test_path_patterns_agree_with_fnmatch(pattern, path):
    pattern, path = f"/{pattern}", f"/{path}"
    bare = path.rstrip("/")
    expected = any(fnmatch.fnmatchcase(each, pattern.rstrip("/")) for each in (bare, bare + "/"))
    assert bool(PathMap([(PathPattern(pattern), 1)]).get(path)) == expected


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(24, 32))), st.integers(0, 255))
def test_the_network_map_agrees_with_ipaddress(pairs, last):
    networks = [ipaddress.ip_network(f"192.0.2.{n}/{bits}", strict=False) for n, bits in pairs]
    address = ipaddress.ip_address(f"192.0.2.{last}")
    found = NetworkMap((network, n) for n, network in enumerate(networks)).get(address.packed)
    assert found == {n for n, network in enumerate(networks) if address in network}


def test_networks_as_people_type_them():
    networks = parse_networks("\ufeff192.0.2.9/24, ::/0 # all of v6\r\n\r\n::ffff:198.51.100.1;")
    assert list(map(str, networks)) == ["192.0.2.0/24", "::/0", "198.51.100.1/32"]
    assert not NetworkMap([(networks[1], 1)]).get(parse_address("203.0.113.1"))


@pytest.mark.parametrize(("quota", "most_refused"), [(1, 0), (60, 0), (1000, 0.017)])
def test_a_client_that_paces_itself_exactly(quota, most_refused):
    buffer, window, hits = bytearray(ring.SIZE), Window("a", quota, 60_000), quota * 20
    times = (10**12 + n * 60_000 // quota for n in range(hits))
    refused = sum(bool(ring.hit(buffer, 0, now, window, 1, False)[1]) for now in times)
    assert refused / hits <= most_refused


@given(st.integers(1, len(ring.EMPTY) - 1), st.integers(1, 200), st.booleans())
def test_a_torn_header_heals_even_under_steady_traffic(cut, torn_at, new_first):
    buffer, window = bytearray(ring.SIZE), Window("a", 100, 60_000)
    for second in range(torn_at + 400):
        before = bytes(buffer)
        used, wait, _, _ = ring.hit(buffer, 0, 10**12 + second * 1000, window, 1, False)
        if second == torn_at:
            part = slice(cut, len(ring.EMPTY)) if new_first else slice(0, cut)
            buffer[part] = before[part]
    assert (used, wait) == (60, 0)
