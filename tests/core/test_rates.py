"""Rates and durations as people write them, and the ring that holds a client to one."""

import pytest

from ratelimit_window.core.rates import format_rates, format_wait, parse_duration, parse_rates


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
def test_every_spelling_of_a_rate_parses_and_survives_formatting(text, rates):
    assert list(parse_rates(text)) == rates
    assert list(parse_rates(format_rates(parse_rates(text)))) == rates


@pytest.mark.parametrize(
    "text",
    ["5/hh", "5/0s", "-1/m", "5/year", "5", "5/", "", "1.5/m", "1,000/h", "5/ms", 5, (5, 0)],
)
def test_a_bad_rate_shows_the_valid_spellings(text):
    with pytest.raises(ValueError, match="100/m, 5/15m"):
        parse_rates(text)


@pytest.mark.parametrize("text", ["1000000001/m", "1/53w"])
def test_a_rate_past_the_bounds_is_rejected(text):
    with pytest.raises(ValueError, match="too large"):
        parse_rates(text)


def test_durations_parse_to_seconds_and_waits_format_in_two_units():
    assert [parse_duration(each) for each in ("2 Hours", "90", 90, "1w")] == [7200, 90, 90, 604_800]
    assert [format_wait(each) for each in (0, 59, 1421, 90_000)] == [
        "0s",
        "59s",
        "23m 41s",
        "1d 1h",
    ]
