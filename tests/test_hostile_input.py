"""Nothing that a client sends, or an operator pastes, ends in anything but a clear answer.

`make fuzz` runs these with far more examples.
"""

import contextlib
import io
import json
import os

import pytest
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpResponse
from django.test import RequestFactory, override_settings
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from ratelimit_window import ratelimit, testing
from ratelimit_window.core.addresses import address_client, parse_address, parse_networks
from ratelimit_window.core.errors import ParseError
from ratelimit_window.core.paths import PathPattern
from ratelimit_window.core.rates import format_rates, parse_rates
from ratelimit_window.operations import transfer
from ratelimit_window.operations.logs.reader import EXAMPLE, LogReader
from ratelimit_window.operations.logs.visitors import Visitors
from ratelimit_window.request import clients, proxies
from ratelimit_window.rules.rule import FIELDS
from tests.support.calls import ok

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
ANY = st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\ud800\n\x1b"))


def near(*pieces):
    """Text made mostly of pieces that mean something to a parser."""
    return st.lists(st.one_of(*[st.sampled_from(pieces)] * 4, ANY), max_size=12).map("".join)


RATES = near("0", "5", "9" * 40, "\u0665", "/", " per ", "m", "hour", "w", ",", ";", " ", "-")
ADDRESSES = near(
    "192.0.2.1", "::ffff:", "2001:db8::", "1", ":", "[", "]", "%", ",", "/", "64", 'for="', " "
)
PATHS = near("/", "*", "a", "%", "%2A", "%00", ".")


@fuzz
@given(RATES)
def test_any_text_is_a_rate_that_round_trips_or_is_rejected(text):
    with contextlib.suppress(ParseError):
        rates = parse_rates(text)
        assert parse_rates(format_rates(rates)) == rates


@fuzz
@given(ADDRESSES)
def test_any_address_gives_a_client_and_any_network_parses_or_is_rejected(text):
    assert clients.is_client(address_client(parse_address(text)))
    with contextlib.suppress(ParseError):
        parse_networks(text)


@fuzz
@given(
    ADDRESSES,
    st.sampled_from([1, ["10.0.0.0/8"]]),
    st.sampled_from(["X-Forwarded-For", "Forwarded"]),
)
@example("10.0.0.1," * 500_000, ["10.0.0.0/8"], "X-Forwarded-For")
def test_nothing_before_the_proxys_entry_changes_the_client(forged, trusted, header):
    meta = {
        "HTTP_X_FORWARDED_FOR": f"{forged}, 192.0.2.7",
        "HTTP_FORWARDED": f"{forged},for=192.0.2.7",
    }
    with override_settings(RATELIMIT_WINDOW={"TRUSTED_PROXIES": trusted, "PROXY_HEADER": header}):
        assert proxies.client(make_request(**meta)) == "192.0.2.7"


@fuzz
@given(PATHS, PATHS)
@example("/" + "*a" * 200 + "b*", "/" + "a" * 1_000_000)
def test_any_pattern_is_rejected_or_ignores_the_last_slash(pattern, path):
    with contextlib.suppress(ParseError):
        compiled = PathPattern(pattern)
        assert compiled.matches(path) == compiled.matches(path + "/")


@fuzz
@given(ANY, ANY, st.booleans())
@example("a" * 99 + "1", "a" * 99 + "2", True)
@example("%2C", ",", True)
def test_two_values_never_share_a_client(one, other, reveal):
    first, second = (clients.of_value(value, reveal) for value in (one, other))
    assert (first == second) == (one == other)
    assert clients.is_client(first)
    assert clients.display(first).isprintable()


def make_request(body=b"", **meta):
    base = {"REQUEST_METHOD": "POST", "REMOTE_ADDR": "10.0.0.1", "CONTENT_LENGTH": str(len(body))}
    return WSGIRequest({"wsgi.input": io.BytesIO(body), **base, **meta})


BODIES = near(
    '{"k":',
    '"\\ud800"',
    "[",
    "1e999",
    "9" * 5000,
    "}",
    "k=",
    "&",
    "%ff",
    "--b\r\n",
    "--b--",
    'Content-Disposition: form-data; name="k"',
    '; filename="f"',
    "\r\n\r\n",
)
TYPES = ["application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"]
TYPES += ["multipart/form-data", "application/x-www-form-urlencoded; charset=utf-16", ""]


@fuzz
@given(BODIES, st.sampled_from(TYPES), ANY, st.booleans())
@example("[" * 100_000, TYPES[0], "x" * 1_000_000, True)
@example("a=1&" * 5000, TYPES[1], "", False)
@example("k=a" + "\u0315\u0300" * 200_000, TYPES[1], "", False)
@example("k=" + "a" * 3_000_000, TYPES[1], "", False)
def test_a_request_is_counted_whatever_it_holds(body, content_type, text, reveal):
    testing.reset()
    view = ratelimit(
        "1/h", key=("post:k", "get:k", "header:k", "cookie:k"), reveal=reveal, name="a"
    )(ok)
    body = body.encode(errors="surrogatepass")
    raw = text.encode(errors="surrogatepass").decode("latin-1")
    meta = {
        "HTTP_K": text,
        "HTTP_COOKIE": f"k={raw}",
        "QUERY_STRING": body[:99_999].decode("latin-1"),
    }
    found = [
        view(make_request(body, CONTENT_TYPE=content_type, **meta)).status_code for _ in range(2)
    ]
    assert found == [200, 429]


@fuzz
@given(st.integers() | st.floats() | ANY | st.none() | st.just(10**400))
def test_no_cost_is_free(cost):
    testing.reset()
    view = ratelimit("5/h", name="a", cost=lambda request: cost)(lambda request: HttpResponse())
    view(request := RequestFactory().get("/"))
    decision = request.ratelimit
    assert decision.remaining < 5 if decision else decision.retry_after is None


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | ANY
    | RATES
    | ADDRESSES
    | PATHS
    | st.sampled_from(["5/m", "user", "block", "0001-01-01", "9999-12-31T23:59-23:00", "user:x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ANY, inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.django_db
@fuzz
@given(
    st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=2),
    st.dictionaries(
        st.sampled_from(["limit", "client", "rate", "mode", "expires", "reason"]),
        VALUES,
        max_size=1,
    ),
)
@example({"starts": "0001-01-01T00:00+14:00"}, {"expires": "9999-12-31T23:59-12:00"})
def test_any_rule_file_round_trips_or_is_rejected(rule, override):
    rules, overrides = (
        [{"name": "a", "rate": "1/m", **rule}],
        [{"limit": "a", "mode": "off", **override}],
    )
    file = io.BytesIO(json.dumps({"version": 1, "rules": rules, "overrides": overrides}).encode())
    with contextlib.suppress(transfer.BadFile):
        transfer.import_file(file, prune=True)
        assert transfer.import_file(io.BytesIO(transfer.export()[0].encode()))[0] == []


@fuzz
@given(
    near(
        "192.0.2.1",
        " - - ",
        "[31/Jan/2030:18:00:00 +0100] ",
        "[99/Jan/0000:99:00:61 -9999] ",
        '"GET ',
        "/",
        "\\",
        '" 200',
        "\n",
    )
)
@example('a - - [31/Jan/2030:18:00:00 +0100] "' + "\\" * 1_000_000)
def test_any_log_gives_only_well_formed_lines(text):
    content = f"{EXAMPLE}\n{text}".encode(errors="surrogatepass")
    reader = LogReader(Visitors(None), None, None, False)
    lines = list(reader.read("log", io.BufferedReader(io.BytesIO(content)), lambda step: None))
    assert lines[0][1] == "192.0.2.7"
    for second, address, _, path, *_ in lines:
        assert 0 < second < 2**32
        assert address.isprintable()
        assert path[:1] in ("", "/")
