"""Replies are read rightly however the network cuts them up."""

from types import SimpleNamespace

import pytest

from ratelimit_window.stores.redis.connections import Connection

WIRE = b"$4\r\n\r\n\r\n\r\n$0\r\n\r\n*3\r\n:7\r\n$-1\r\n+OK\r\n-ASK 1 h:2\r\n$6\r\n$0\r\n\r\n\r\n"


def reading(*chunks):
    rest = [*chunks, b""]
    return Connection(SimpleNamespace(_sock=SimpleNamespace(recv=lambda size: rest.pop(0))))


def test_replies_may_be_cut_anywhere():
    expected = [b"\r\n\r\n", b"", [7, None, b"OK"], "ASK 1 h:2", b"$0\r\n\r\n"]
    for cut in range(1, len(WIRE)):
        assert reading(WIRE[:cut], WIRE[cut:]).read(5) == expected
    assert reading(*(bytes([byte]) for byte in WIRE)).read(5) == expected


def test_a_reply_that_breaks_off_is_an_error():
    with pytest.raises(ConnectionError):
        reading(b"$32\r\nabc").read(1)


def test_another_protocol_is_an_error():
    with pytest.raises(ValueError, match="not in the Redis protocol"):
        reading(b"HTTP/1.1 400 Bad Request\r\n").read(1)
