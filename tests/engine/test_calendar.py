"""Calendar rates and "at once", wherever a rate goes."""

import re
from datetime import datetime

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.utils import timezone
from rest_framework.response import Response
from rest_framework.views import APIView

from ratelimit_window import Limit, ratelimit
from ratelimit_window.contrib import drf
from ratelimit_window.core import clock
from ratelimit_window.models import Rule
from ratelimit_window.operations import redundancy, sentences
from ratelimit_window.operations.catalog import Catalog
from tests.support.admin import APP
from tests.support.calls import ME, command, counts, data, ok, statuses

pytestmark = pytest.mark.django_db
HOUR, DAY = 3600, 86_400


@pytest.fixture(autouse=True)
def at(settings, ratelimits):
    """Sets the clock. In Berlin, 31 March 2030 has 23 hours and 27 October has 25."""
    settings.TIME_ZONE = "Europe/Berlin"

    def at(moment):
        now = round(datetime.fromisoformat(moment).timestamp() * 1000)
        clock.now = lambda: now

    at("2030-10-01T00:00+02:00")
    return at


@pytest.fixture(params=["local", "redis", "memcached", "database"])
def store(request, settings, configure):
    if request.param == "database":
        request.getfixturevalue("transactional_db")
        configure(STORE="database")
    elif request.param != "local":
        settings.CACHES = {"default": request.getfixturevalue(f"{request.param}_server").cache()}


@pytest.mark.django_db(transaction=True)
def test_the_longest_month_is_kept_to_its_end_and_no_longer(store, at):
    limit = Limit("2/month", name="a")
    assert limit.hit().resets_in == 31 * DAY + HOUR
    assert limit.hit()
    assert limit.hit().retry_after == 31 * DAY + HOUR
    [row] = data("top")
    assert (row["rate"], row["period"], row["used"]) == ("2/month", "month", 2)
    assert row["retry_after"] == 31 * DAY + HOUR
    at("2030-10-31T23:59:59.900+01:00")
    assert [limit.hit().retry_after for _ in range(2)] == [1, 1]
    at("2030-11-01T00:00+01:00")
    assert data("top") == []
    assert limit.hit().used == 1
    assert counts() == {"a": 1}
    assert data("reset", "--limit", "a") == {"reset": 1}
    assert limit.peek().used == 0


def test_each_day_has_its_whole_quota_and_no_more(each_store, at):
    limit = Limit("2/calendar day", name="a")
    for day in range(10, 18):
        at(f"2030-10-{day}T00:00+02:00")
        assert limit.hit().used == 1
        at(f"2030-10-{day}T23:59:59+02:00")
        assert (bool(limit.hit()), limit.hit().retry_after) == (True, 1)


@pytest.mark.parametrize(
    ("midnight", "hours"), [("03-31T00:00+01:00", 23), ("10-27T00:00+02:00", 25)]
)
def test_headers_point_at_midnight_in_the_sites_zone(serve, view, client, at, midnight, hours):
    serve(a=ratelimit("1/calendar day", name="a")(view))
    at(f"2030-{midnight}")
    with timezone.override("Asia/Tokyo"):
        first, second = client.get("/a/"), client.get("/a/", HTTP_ACCEPT="text/html")
    assert first["RateLimit-Policy"] == f'"a";q=1;w={hours * HOUR}'
    assert first["RateLimit"] == f'"a";r=0;t={hours * HOUR}'
    assert second["Retry-After"] == str(hours * HOUR)
    assert f"Try again in {hours} hours." in second.text


def test_headers_name_each_kind_of_rate(serve, client):
    serve(a=ratelimit("4 at once, 50/calendar week", name="a", cost=9)(ok))
    assert client.get("/a/")["RateLimit-Policy"] == (
        '"a/at-once";q=4;qu="concurrent-requests", "a/calendar-week";q=50;w=604800'
    )


def test_a_rule_starts_again_and_explain_says_when(rules, at):
    rules({"rate": "1/calendar day"})
    assert statuses("/ping/", 2) == [200, 429]
    said = command("explain", "/ping/", "--address", ME, "--json")
    assert '"rate": "1/calendar day"' in said
    assert f'"retry_after": {DAY}' in said
    at("2030-10-02T00:00+02:00")
    assert statuses("/ping/", 2) == [200, 429]


def test_the_month_follows_a_change_of_time_zone(settings, at):
    limit = Limit("9/month", name="a")
    at("2030-10-31T20:00+01:00")
    limit.hit(cost=5)
    for zone, used in ("Asia/Tokyo", 0), ("America/Chicago", 5):
        settings.TIME_ZONE = zone
        assert limit.peek().used == used


def test_a_cost_above_the_quota_gets_no_wait():
    assert Limit("2/month", name="a").hit(cost=3).retry_after is None


def test_an_override_keeps_the_count_and_a_block_tells_the_longer_wait(serve, client):
    serve(a=ratelimit("1/month", name="a")(ok))
    client.get("/a/")
    command("set", "a", "--rate", "2/month")
    assert statuses("/a/", 2) == [200, 429]
    command("set", "a", "--rate", "0/month", "--client", ME, "--for", "1h")
    assert client.get("/a/")["Retry-After"] == str(31 * DAY + HOUR)
    command("reset", ME)
    assert client.get("/a/")["Retry-After"] == str(HOUR)


def test_only_a_sliding_rate_starts_a_ban(at):
    limit = Limit("9/m, 1/calendar day", name="a", ban="1w")
    assert [limit.hit().retry_after for _ in range(2)] == [0, DAY]
    at("2030-10-04T00:00+02:00")
    assert limit.hit()
    with pytest.raises(ValueError, match="ban: Only a sliding rate"):
        Limit("1/month", name="b", ban="1h")


def test_the_live_page_shows_and_resets_a_month(admin_client, serve):
    serve(a=ratelimit(lambda request: "1/month", name="a")(ok))
    statuses("/a/", 1)
    page = admin_client.get(f"{APP}live/")
    [row] = page.context["clients"]
    assert row["free_in"] == row["empty_in"] == "31d 1h"
    period = page.text.partition('name="period" value="')[2].partition('"')[0]
    admin_client.post(f"{APP}live/reset/", {"limit": "a", "client": ME, "period": period})
    assert statuses("/a/", 1) == [200]


def test_top_lists_a_place_whatever_the_cost(each_store, serve):
    seen = []

    @ratelimit("1 at once", name="a", cost=5)
    def looks(request):
        seen.extend([*data("top"), *data("show", ME)])
        return ok(request)

    serve(a=looks)
    statuses("/a/", 1)
    assert [(x["rate"], x["used"], x["retry_after"]) for x in seen] == [("1 at once", 1, 1)] * 2


def test_a_rule_is_put_in_words_and_survives_the_rule_file(tmp_path):
    Rule.objects.create(name="a", rate="9 per month, 2 concurrent, 5/m", ban="1h")
    (tmp_path / "rules.json").write_text(command("export"))
    Rule.objects.all().delete()
    command("import", tmp_path / "rules.json")
    ruleset = Catalog().ruleset
    assert sentences.sentence(ruleset.rules["a"], ruleset) == (
        "Limit all requests to 2 at once, 5 per minute and 9 per calendar month for each address. "
        "A client that goes over 5 per minute stays refused for 1 hour. "
        "A calendar period starts at midnight, Europe/Berlin time."
    )


@pytest.mark.parametrize(
    ("strict", "loose", "hidden"),
    [
        ("2 at once", "100/m", False),
        ("1/m", "4 at once", False),
        ("9/calendar day", "10/d", False),
        ("2 at once", "4 at once", True),
        ("1/d", "99/month", True),
    ],
)
def test_a_rule_is_called_needless_only_if_it_is(rules, strict, loose, hidden):
    rules({"rate": strict}, {"rate": loose})
    ruleset = Catalog().ruleset
    assert bool(redundancy.Index(ruleset).hidden(ruleset.rules["r1"])) is hidden


@pytest.mark.parametrize(
    ("rate", "policy"), [("5/month", "q=5;w=2682000"), ("60/m, 4 at once", "q=4;qu=")]
)
def test_a_throttle_of_rest_framework_takes_them(serve, client, rate, policy):
    class View(APIView):
        throttle_classes = (type("Throttle", (drf.AnonRateThrottle,), {"rate": rate}),)

        def get(self, request):
            return Response()

    serve(a=View.as_view())
    assert policy in client.get("/a/")["RateLimit-Policy"]


def test_replay_follows_the_calendar_and_refuses_places(tmp_path):
    log = tmp_path / "access.log"
    times = ["22:59:57", "22:59:58", "22:59:59", "23:00:00", "23:00:01"]
    log.write_text(
        "".join(f'192.0.2.1 - - [01/Mar/2030:{x} +0000] "GET /a HTTP/1.1" 200 5\n' for x in times)
    )
    Rule.objects.create(name="day", rate="2/calendar day")
    Rule.objects.create(name="places", rate="2 at once")
    for options in (), ("--rate", "2/calendar day"):
        [report] = data("replay", log, *options)
        assert (report["refused"], report["peaks"][0]["max"]) == (1, 3)
        assert "3/calendar" in command("replay", log, *options)
    assert "Skipped places: it needs how long" in command("replay", log)
    with pytest.raises(CommandError, match="a log does not say how long"):
        command("replay", log, "--rate", "2 at once")


@pytest.mark.parametrize("more", ["99/m, 2 at once", "60/m, 4 at once"])
def test_the_most_generous_group_wins_by_its_rates_and_then_by_its_places(serve, client, more):
    serve(a=ratelimit("1/m", name="a", key="user")(ok))
    user = User.objects.create(username="ann")
    for name, rate in ("a", "60/m, 2 at once"), ("b", more):
        user.groups.create(name=name)
        command("set", "a", "--group", name, "--rate", rate)
    client.force_login(user)
    quotas = re.findall(r"\bq=(\d+)", client.get("/a/")["RateLimit-Policy"])
    assert quotas[::-1] == re.findall(r"\d+", more)


def test_a_cost_settled_after_midnight_is_in_no_later_day(each_store, at):
    limit = Limit("9/calendar day", name="a")
    decision = limit.hit()
    at("2030-10-03T23:00+02:00")
    decision.settle(9)
    for moment in "2030-10-03T23:30+02:00", "2030-10-04T00:00+02:00":
        at(moment)
        assert limit.peek().used == 0
