"""The name in a User-Agent header."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ratelimit_window.request import agents

WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
CHROME = f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {WEBKIT} Chrome/131.0.0.0 Safari/537.36"
IPHONE = f"Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) {WEBKIT}"
ANDROID = f"Mozilla/5.0 (Linux; Android 11; %s) {WEBKIT} Chrome/131.0.0.0 Mobile Safari/537.36"
FACET = "(compatible; FacetBot/2.1; +https://facetbot.example/bot)"

BROWSERS = [
    (CHROME, "Chrome"),
    (ANDROID % "CUBOT X30", "Chrome"),
    (ANDROID % "moto g(9) play Build/RPX31", "Chrome"),
    (f"{CHROME} Edg/131.0.0.0", "Edge"),
    (f"{CHROME} OPR/116.0.0.0", "Opera"),
    (f"{IPHONE} Version/17.4 Mobile/15E148 Safari/604.1", "Safari"),
    (f"{IPHONE} CriOS/131.0.6778.73 Mobile/15E148 Safari/604.1", "Chrome"),
    (f"{IPHONE} Mobile/15E148 [FBAN/FBIOS;FBAV/450.0]", "Facebook app"),
    ("Mozilla/5.0 (X11; Ubuntu; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0", "Firefox"),
    ("Mozilla/5.0 (compatible; MSIE 10.0; Windows NT 6.2; Trident/6.0)", "Internet Explorer"),
]
CRAWLERS = [
    (f"Mozilla/5.0 {FACET}", "FacetBot"),
    (f"{CHROME} {FACET}", "FacetBot"),
    (f"{CHROME} FacetBot/2.1", "FacetBot"),
    (f"{CHROME} Harvest/3", "Harvest"),
    (f"{CHROME} (Harvest/0.1; +https://harvest.example/bot)", "Harvest"),
    (f"Mozilla/5.0 {WEBKIT}; compatible; GPTBot/1.2; +https://openai.com/gptbot", "GPTBot"),
    (
        f"Mozilla/5.0 {WEBKIT}; compatible; ChatGPT-User/1.0; +https://openai.com/bot",
        "ChatGPT-User",
    ),
    (ANDROID % "Nexus 5X" + " (compatible; Googlebot/2.1)", "Googlebot"),
    ("Mozilla/5.0 (compatible; Bytespider; spider-feedback@bytedance.com)", "Bytespider"),
    ("Mozilla/5.0 (compatible; MJ12bot/v1.4.8; http://mj12bot.com/)", "MJ12bot"),
    ("Mozilla/5.0 (compatible; Linux x86_64; Mail.RU_Bot/2.0)", "Mail.RU_Bot"),
    ("Mozilla/5.0 (Windows; U; Windows NT 5.1) Speedy Spider", "Speedy Spider"),
    (CHROME.replace("Chrome", "HeadlessChrome"), "HeadlessChrome"),
    ("LinkedInBot/1.0 (compatible; Mozilla/5.0; Apache-HttpClient)", "LinkedInBot"),
    ("Sogou web spider/4.0(+http://www.sogou.com/docs/help/webmasters.htm#07)", "Sogou web spider"),
    ("TelegramBot (like TwitterBot)", "TelegramBot"),
    ("python-requests/2.32.3", "python-requests"),
    ("curl/8.5.0", "curl"),
    ("Harvest v2.1", "Harvest"),
    ("Harvest-2.1.7", "Harvest"),
    ("https://harvest.example/about", "harvest.example"),
]
NAMELESS = [("", "(none)"), (" - ", "(none)"), ("Mozilla/5.0", "(other)"), ("\x00é 1", "(other)")]


@pytest.mark.parametrize(("header", "name"), BROWSERS + CRAWLERS + NAMELESS)
def test_an_agent_is_named_without_its_version_and_a_name_stands_for_itself(header, name):
    assert agents.name(header) == agents.name(name) == name


@pytest.mark.parametrize(("header", "name"), CRAWLERS)
def test_a_crawlers_needle_is_in_its_header_and_in_no_browsers(header, name):
    needle = agents.needle(name)
    assert needle
    assert needle in header
    assert not [each for each, _ in BROWSERS if needle.lower() in each.lower()]


def test_a_name_that_would_catch_other_visitors_has_no_needle():
    disguises = ["Windows", "mozilla", "KHTML", "like Gecko", "e", "bot", "Android"]
    names = [name for _, name in BROWSERS + NAMELESS] + disguises
    assert [name for name in names if agents.needle(name)] == []


PIECES = ["Mozilla/5.0 ", "(", ")", "compatible; ", "bot", "İ", "@", "http://", "\x1b[2J", "1.2"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5)), st.sampled_from([1, 2000]))
def test_any_header_gives_a_short_plain_name(pieces, repeats):
    name = agents.name("".join(pieces) * repeats)
    assert 0 < len(name) <= agents.MAX_NAME
    assert name.isascii()
    assert name.isprintable()
    assert not set(name) & set('<>&",')
