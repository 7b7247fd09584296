"""Matching paths against patterns, and addresses against networks."""

import fnmatch
import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ratelimit_window.core.addresses import NetworkMap, parse_address, parse_networks
from ratelimit_window.core.paths import PathMap, PathPattern


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(24, 32))), st.integers(0, 255))
def test_the_network_map_agrees_with_ipaddress(pairs, last):
    networks = [ipaddress.ip_network(f"192.0.2.{n}/{bits}", strict=False) for n, bits in pairs]
    address = ipaddress.ip_address(f"192.0.2.{last}")
    found = NetworkMap((network, n) for n, network in enumerate(networks)).get(address.packed)
    assert found == {n for n, network in enumerate(networks) if address in network}


def test_networks_parse_as_people_type_them():
    networks = parse_networks("\ufeff192.0.2.9/24, ::/0 # all of v6\r\n\r\n::ffff:198.51.100.1;")
    assert list(map(str, networks)) == ["192.0.2.0/24", "::/0", "198.51.100.1/32"]
    assert not NetworkMap([(networks[1], 1)]).get(parse_address("203.0.113.1"))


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
def test_a_pattern_matches_whole_paths_with_or_without_the_last_slash(pattern, matching, others):
    index = PathMap([(PathPattern(pattern), True)])
    assert [path for path in [*matching, *others] if index.get(path)] == matching


@pytest.mark.parametrize("text", ["ping", "^/api/.*$", "/a/<int:pk>", "/a?b=1", "/(a|b)"])
def test_a_regex_a_route_or_a_query_is_rejected_as_a_pattern(text):
    with pytest.raises(ValueError, match=r"slash|plain path"):
        PathPattern(text)


@given(st.text("ab/*", max_size=8), st.text("ab/", max_size=10))
def test_path_patterns_agree_with_fnmatch(pattern, path):
    pattern, path = f"/{pattern}", f"/{path}"
    bare = path.rstrip("/")
    expected = any(fnmatch.fnmatchcase(each, pattern.rstrip("/")) for each in (bare, bare + "/"))
    assert bool(PathMap([(PathPattern(pattern), 1)]).get(path)) == expected


def test_an_escaped_question_mark_or_bracket_is_no_wildcard():
    pattern = PathPattern("/a%3F/%5Bbc%5D/*")
    assert pattern.matches("/a?/[bc]/d")
    assert not pattern.matches("/ax/[bc]/d")
    assert not pattern.matches("/a?/b/d")
