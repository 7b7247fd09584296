"""The Traffic page, the rules that it drafts, and the share of traffic in a rule's preview."""

import re
from datetime import datetime
from urllib.parse import parse_qsl
from zoneinfo import ZoneInfo

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.urls import path, re_path

from ratelimit_window.core import clock
from ratelimit_window.models import Rule
from tests.support.admin import APP, RULE, staff
from tests.support.calls import aok, ok, statuses

pytestmark = pytest.mark.django_db

PAGE = APP + "traffic/"
BOT = "Mozilla/5.0 (compatible; FacetBot/2.1; +https://facetbot.example/bot)"
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0"


@pytest.fixture
def flood(serve):
    """Six requests of a crawler from two networks, and four of one visitor."""
    serve(path("items/<int:pk>/", aok), shop=ok)
    for address in *(f"198.18.0.{n}" for n in range(5)), "2001:db8::1":
        statuses("/shop/?color=secret", 1, REMOTE_ADDR=address, HTTP_USER_AGENT=BOT)
    statuses("/items/7/", 3, REMOTE_ADDR="192.0.2.1", HTTP_USER_AGENT=FIREFOX)
    statuses("/missing/", 1, REMOTE_ADDR="192.0.2.1", HTTP_USER_AGENT=FIREFOX)


def rows(client, **query):
    return {row["source"].name: row for row in client.get(PAGE, query).context["rows"]}


def draft(client, by, name):
    return dict(parse_qsl(rows(client, by=by)[name]["query"]))


def test_the_heaviest_agent_comes_first_with_its_share(each_store, admin_client, flood):
    page = admin_client.get(PAGE).text
    assert page.index("FacetBot") < page.index("Firefox")
    assert '<strong>6</strong> <span class="rl-quiet">(60.0%)' in page
    assert "estimates" not in page
    assert "secret" not in page


def test_older_traffic_shows_only_in_the_last_hour(admin_client, ratelimits, flood):
    rows(admin_client)
    ratelimits.advance(600)
    assert "FacetBot" not in rows(admin_client)
    assert rows(admin_client, minutes=60)["FacetBot"]["source"].requests == 6


def test_an_unknown_tab_shows_the_agents(admin_client, flood):
    assert "FacetBot" in rows(admin_client, by="<b>", minutes="x")


def test_the_page_says_when_figures_are_estimates(admin_client, serve):
    serve(a=ok)
    statuses("/a/", 1600)
    assert "These figures are estimates." in admin_client.get(PAGE).text


def test_the_page_says_why_there_are_no_figures(admin_client, configure):
    assert "No requests were seen" in admin_client.get(PAGE).text
    configure(TRAFFIC=False)
    assert "The summary is turned off" in admin_client.get(PAGE).text


def test_the_page_needs_view_counters_and_the_button_add_rule(flood):
    assert staff("add_rule").get(PAGE).status_code == 403
    assert "Limit this" not in staff("view_counters").get(PAGE).text
    assert "Limit this" in staff("view_counters", "add_rule").get(PAGE).text


def test_markup_in_an_agent_stays_text(admin_client):
    statuses("/missing/", 2, HTTP_USER_AGENT='Bot"><img src=x onerror=alert(1)>')
    assert "<img src=x" not in admin_client.get(PAGE).text


@pytest.mark.parametrize(
    ("by", "name", "expected"),
    [
        ("agent", "FacetBot", {"user_agent": "FacetBot", "key": "global"}),
        ("network", "198.18.0.0/24", {"networks": "198.18.0.0/24", "key": "network"}),
        ("network", "2001:db8::/48", {"networks": "2001:db8::/48", "key": "network"}),
        ("address", "192.0.2.1", {"networks": "192.0.2.1", "key": "ip"}),
        ("address", "2001:db8::/64", {"networks": "2001:db8::/64", "key": "ip"}),
        ("view", "shop", {"url_name": "shop", "key": "ip"}),
        ("view", "tests.support.calls.aok", {"path": "/items/*/", "key": "ip"}),
    ],
)
def test_limit_this_opens_a_watching_rule_that_saves_as_it_is(
    admin_client, flood, by, name, expected
):
    fields = draft(admin_client, by, name)
    form = admin_client.get(APP + "rule/add/", fields).context["adminform"].form
    shown = {each.name: each.value() for each in form if each.value() is not None}
    assert admin_client.post(APP + "rule/add/", shown).status_code == 302
    assert Rule.objects.values("mode", *expected).get() == {"mode": "watch", **expected}
    assert rows(admin_client, by=by)[name]["stored"] == Rule.objects.get()


def test_a_draft_takes_a_name_that_is_free(admin_client, flood):
    Rule.objects.create(name="facetbot", rate="9/m", path="/other")
    assert draft(admin_client, "agent", "FacetBot")["name"] == "facetbot-2"


def test_a_rule_that_has_expired_does_not_take_the_buttons_place(admin_client, flood):
    Rule.objects.create(name="old", rate="9/m", user_agent="FacetBot", expires="2001-01-01T00:00Z")
    assert not rows(admin_client)["FacetBot"]["stored"]


def test_a_browser_a_404_and_an_unknown_address_get_no_button(admin_client, flood):
    statuses("/shop/", 1, REMOTE_ADDR="")
    for by, name in ("agent", "Firefox"), ("view", "(no view)"), ("address", "unknown"):
        assert not rows(admin_client, by=by)[name]["query"]


@pytest.mark.parametrize("pattern", [path("<slug:page>/", ok), re_path(r"^ab?/|^x$", ok)])
def test_a_view_that_no_path_singles_out_gets_no_button(admin_client, serve, pattern):
    serve(pattern)
    statuses("/ab/", 1)
    assert not rows(admin_client, by="view")["tests.support.calls.ok"]["query"]


def test_the_draft_for_a_translated_view_has_no_language(admin_client, serve):
    serve(*i18n_patterns(path("shop/", ok)))
    statuses("/en-us/shop/", 1)
    assert draft(admin_client, "view", "tests.support.calls.ok")["path"] == "/shop/"


@pytest.mark.parametrize(
    ("conditions", "percent"),
    [
        ({"user_agent": "facetbot\nGPTBot"}, 60),
        ({"networks": "198.18.0.0/15"}, 50),
        ({"networks": "198.18.0.0/31"}, 20),
        ({"networks": "192.0.2.1, 2001:db8::/32"}, 50),
        ({"url_name": "sh*"}, 60),
        ({"path": "/items/*"}, 30),
        ({"path": "/*\n!/items/7"}, 60),
        ({"path": "/items/7"}, None),
        ({"user_agent": "FacetBot\n!2.1"}, None),
        ({"user_agent": "FacetBot", "path": "/shop"}, None),
        ({"query": "color"}, None),
    ],
)
def test_a_preview_gives_the_share_of_traffic_where_the_summary_can_tell(
    admin_client, flood, conditions, percent
):
    page = admin_client.post(APP + "rule/add/", RULE | conditions | {"_preview": "1"}).text
    assert "Not saved yet" in page
    assert f"at least {percent}% of the requests" in page if percent else "rl-share" not in page


def test_a_filled_in_rule_shows_what_it_does_and_its_share_when_it_opens(admin_client, flood):
    page = admin_client.get(APP + "rule/add/", draft(admin_client, "agent", "FacetBot")).text
    assert re.search(r"at least \d\d% of the requests", page)
    assert re.search(r'class="rl-lead">[^<]*FacetBot', page)
    assert "Not saved yet" in page


def test_an_empty_form_has_no_summary(admin_client):
    page = admin_client.get(APP + "rule/add/").text
    assert "rl-summary" not in page
    assert "Invalid" not in page


@pytest.mark.parametrize("fields", [{}, {"networks": "x"}, {"starts": "x"}, {"cost": "x"}])
def test_a_new_rule_that_is_empty_or_invalid_opens_with_no_share(admin_client, flood, fields):
    response = admin_client.get(APP + "rule/add/", {"name": "a", "rate": "1/m"} | fields)
    assert (response.status_code, "rl-share" in response.text) == (200, False)


def test_the_share_needs_view_counters(flood):
    sent = RULE | {"user_agent": "FacetBot", "_preview": "1"}
    assert "rl-share" not in staff("add_rule").post(APP + "rule/add/", sent).text
    assert "rl-share" in staff("add_rule", "view_counters").post(APP + "rule/add/", sent).text


def test_the_page_says_when_its_period_began(admin_client, settings):
    settings.TIME_ZONE = "Asia/Kolkata"
    began = datetime.fromtimestamp(clock.now() / 1000 - 300, ZoneInfo(settings.TIME_ZONE))
    assert f"Since: <strong>{began:%H:%M} IST" in admin_client.get(PAGE).text
