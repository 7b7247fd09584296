"""Who a request is from."""

import pytest
from django.test import RequestFactory

from ratelimit_window import ratelimit
from ratelimit_window.request import proxies
from tests.support.calls import ok


def seen(peer, forwarded=None, header="HTTP_X_FORWARDED_FOR"):
    request = RequestFactory().get(
        "/", REMOTE_ADDR=peer, **{header: forwarded} if forwarded else {}
    )
    if peer is None:
        del request.META["REMOTE_ADDR"]
    return proxies.client(request)


@pytest.mark.parametrize(
    ("trusted", "peer", "forwarded", "client"),
    [
        (None, "192.0.2.1", "198.51.100.1", "192.0.2.1"),
        (0, "192.0.2.1", "198.51.100.1", "192.0.2.1"),
        (1, "10.0.0.1", "6.6.6.6, 198.51.100.1", "198.51.100.1"),
        ("1", "", "198.51.100.1", "198.51.100.1"),
        (1, "10.0.0.1", None, "10.0.0.1"),
        (2, "10.0.0.1", "6.6.6.6, 198.51.100.1, 10.0.0.2", "198.51.100.1"),
        (2, "10.0.0.1", "198.51.100.1", "198.51.100.1"),
        (1, "10.0.0.1", "192.0.2.1:5001", "192.0.2.1"),
        (1, "10.0.0.1", "[2001:db8::1]:5002", "2001:db8::/64"),
        (1, "10.0.0.1", "198.51.100.1, junk", "unknown"),
        (["10.0.0.0/8"], "10.0.0.1", "6.6.6.6, 198.51.100.1, 10.1.1.1", "198.51.100.1"),
        (["10.0.0.0/8"], "192.0.2.1", "198.51.100.1", "192.0.2.1"),
        (["10.0.0.0/8"], "", "198.51.100.1", "198.51.100.1"),
        (["10.0.0.0/8"], "10.0.0.1", "6.6.6.6,,10.0.0.2", "unknown"),
        (None, "::ffff:192.0.2.1", None, "192.0.2.1"),
        (None, "::ffff:192.0.2.2", None, "192.0.2.2"),
        (None, "fe80::1%eth0", None, "fe80::/64"),
        (None, "", None, "unknown"),
        (None, None, None, "unknown"),
        (None, "\0\udc80junk", None, "unknown"),
    ],
)
def test_the_client_is_the_last_address_that_a_trusted_proxy_vouches_for(
    configure, trusted, peer, forwarded, client
):
    configure(TRUSTED_PROXIES=trusted)
    assert seen(peer, forwarded) == client


def test_only_the_configured_proxy_header_is_read(configure):
    configure(TRUSTED_PROXIES=1, PROXY_HEADER="CF-Connecting-IP")
    assert seen("10.0.0.1", "192.0.2.1", "HTTP_CF_CONNECTING_IP") == "192.0.2.1"
    assert seen("10.0.0.1", "192.0.2.1") == "10.0.0.1"
    configure(PROXY_HEADER="Forwarded")
    value = 'for=6.6.6.6, proto=https;For="[2001:db8::1]:4711";by=10.0.0.1'
    assert seen("10.0.0.1", value, "HTTP_FORWARDED") == "2001:db8::/64"


@pytest.mark.parametrize(("trusted", "expected"), [(1, [200, 200]), (None, [200, 429])])
def test_forwarded_addresses_count_apart_only_behind_a_trusted_proxy(
    configure, serve, client, trusted, expected
):
    configure(TRUSTED_PROXIES=trusted)
    serve(a=ratelimit("1/m")(ok))
    found = [client.get("/a/", HTTP_X_FORWARDED_FOR=f"192.0.2.{n}").status_code for n in (1, 2)]
    assert found == expected


def test_one_ipv6_subnet_is_one_client():
    assert {seen(f"2001:db8:0:1:{n:x}::{n:x}") for n in range(50)} == {"2001:db8:0:1::/64"}


def test_an_ignored_header_from_a_private_peer_is_logged_once(configure, caplog):
    configure()
    seen("8.8.8.8", "192.0.2.1")
    assert not caplog.messages
    seen("10.0.0.1", "192.0.2.1")
    seen("10.0.0.1", "192.0.2.2")
    [message] = caplog.messages
    assert '{"TRUSTED_PROXIES": 1}' in message
