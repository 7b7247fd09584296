"""Calendar periods and "at once": their spellings, and where the periods end."""

from datetime import datetime

import pytest

from ratelimit_window.core import periods
from ratelimit_window.core.rates import format_rates, parse_rates

SPELLINGS = {
    "5/month": ["5 per Month", "5/mo", "5 a month", "5 / calendar month", "5/1 month"],
    "5/calendar day": ["5 per calendar day", "5/Calendar-Day", "5/calendar_day"],
    "5/calendar week": ["5 PER  calendar week"],
    "5 at once": ["5 At Once", "5 concurrent", "5 requests at a time", "5 in flight"],
    "5/d": ["5/day", "5 a day"],
    "4 at once, 9/d, 8/calendar day, 7/month": ["7/mo, 8/calendar day; 9/d, 4 at once, 6 at once"],
}


@pytest.mark.parametrize("tidy", SPELLINGS)
def test_every_spelling_gives_the_same_rate(tidy):
    assert {format_rates(parse_rates(each)) for each in (tidy, *SPELLINGS[tidy])} == {tidy}


@pytest.mark.parametrize("text", ["5/2 months", "5/calendar hour", "at once", "-1 at once", "5 a"])
def test_a_near_miss_shows_the_valid_spellings(text):
    with pytest.raises(ValueError, match=r"5000/month.*4 at once"):
        parse_rates(text)


def test_a_week_ends_on_monday():
    sunday = int(datetime.fromisoformat("2030-03-31T12:00+02:00").timestamp() * 1000)
    ends = periods.turn_at(periods.WEEK, sunday, "Europe/Berlin").ends
    assert ends == datetime.fromisoformat("2030-04-01T00:00+02:00").timestamp() * 1000


# In Havana and Santiago the clocks change at midnight, and at Troll by two hours.
@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "America/Havana", "America/Santiago", "Antarctica/Troll", None]
)
@pytest.mark.parametrize("unit", [periods.DAY, periods.WEEK, periods.MONTH])
def test_periods_follow_each_other_and_each_finds_its_ring_empty(zone, unit):
    turn = periods.turn_at(unit, 1_800_000_000_000, zone)
    empty_at = {}
    for _ in range(400):
        assert turn.ends - turn.starts < turn.period
        assert empty_at.get(turn.period, 0) <= turn.starts
        assert periods.turn_at(unit, turn.ends - 1, zone) == turn
        empty_at[turn.period] = turn.ends + turn.period * 11 // 10
        before, turn = turn, periods.turn_at(unit, turn.ends, zone)
        assert turn.starts == before.ends
