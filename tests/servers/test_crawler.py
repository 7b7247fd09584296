"""The demo's crawler, found and limited in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.servers.test_workers import Demo
from tests.support.browser import signed_in
from tests.support.servers import wait_until

CRAWLER = {"User-Agent": "Mozilla/5.0 (compatible; FacetBot/2.1; +https://facetbot.example/bot)"}
VISITOR = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0"}
# The demo does not play the last hour, which is slow, if it finds the totals of an earlier run.
EARLIER_RUN = """
from django.core.management import call_command
from django.test import Client
call_command("migrate", verbosity=0)
Client(HTTP_HOST="localhost").get("/api/items/")
"""
# Plays the demo's visitors and its crawler, and prints who got which statuses on /products/.
PLAY = """
import collections, logging
from django.test import Client
from example.management.commands import traffic
logging.disable(logging.WARNING)
seen, client = collections.defaultdict(set), Client(HTTP_HOST="localhost")
for n, address in enumerate(traffic.CRAWLER_ADDRESSES[:200]):
    crawler, visitor = (address, traffic.CRAWLER), (f"198.51.100.{n}", traffic.BROWSERS[n % 3])
    for who, (address, agent) in ("crawler", crawler), ("visitor", visitor):
        response = client.get("/products/?color=red", REMOTE_ADDR=address, HTTP_USER_AGENT=agent)
        seen[who].add(response.status_code)
print(len({*traffic.CRAWLER_ADDRESSES}), 429 in seen["crawler"], seen["visitor"])
"""


@pytest.fixture(scope="module")
def demo():
    demo = Demo()
    demo.shell(EARLIER_RUN)
    with demo:
        demo.shell(
            "from django.contrib.auth.models import User\n"
            "admin = User.objects.get(); admin.set_password('pw'); admin.save()"
        )

        def crawler_leads():
            return [row["name"] for row in demo.ratelimit("top", "--by", "agent")][:1] == [
                "FacetBot"
            ]

        wait_until(crawler_leads, 60, every=0.5)
        yield demo


def test_four_clicks_limit_the_crawler_and_leave_the_visitors_alone(demo):
    with signed_in(demo) as page:
        page.get_by_role("link", name="Traffic", exact=True).click()
        heaviest = page.locator("#rl-sources tbody tr").first
        expect(heaviest).to_contain_text("FacetBot")
        heaviest.get_by_role("link", name="Limit this").click()
        expect(page.get_by_role("radio", name="Watch")).to_be_checked()
        expect(page.locator("#rl-share")).to_contain_text(re.compile(r"at least \d\d"))
        page.get_by_role("radio", name="Enforce").click()
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.locator(".messagelist")).to_contain_text("added successfully")

        wait_until(lambda: demo.get("/products/", **CRAWLER).status == 429)
        assert {demo.get("/products/", **VISITOR).status for _ in range(70)} == {200}
        assert demo.shell(PLAY).strip() == "5000 True {200}"

        page.get_by_role("link", name="Traffic", exact=True).click()
        heaviest.get_by_role("link", name="Edit rule").click()
        expect(page.locator("#rl-share")).to_contain_text(re.compile(r"at least \d\d"))


def test_every_tab_fits_a_phone(demo):
    phone = {"viewport": {"width": 360, "height": 720}, "has_touch": True, "is_mobile": True}
    with signed_in(demo, **phone) as page:
        page.get_by_role("link", name="Traffic", exact=True).tap()
        for tab in "Network", "Address", "View", "Last hour", "Agent":
            page.get_by_role("link", name=tab, exact=True).tap()
            expect(page.locator(".rl-tabs [aria-current]", has_text=tab)).to_be_visible()
            expect(page.get_by_role("link", name="Limit this").first).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
