"""The admin of a site on two hosts, which share PostgreSQL and Redis, behind a trusted proxy."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import ADMIN, LIVE, signed_in
from tests.support.servers import Postgres, Redis, wait_until
from tests.support.site import Site

OPERATOR = {"extra_http_headers": {"X-Forwarded-For": "192.0.2.66, 198.51.100.5"}}


@pytest.fixture(scope="module")
def hosts():
    with Postgres() as postgres, Redis() as redis:
        shared = {
            "workers": 1,
            "cache": redis.cache(),
            "DATABASES": {"default": postgres.database()},
        }
        first = Site("--threads", 4, **shared)
        first.shell(ADMIN)
        with first, Site("--threads", 4, migrate=False, **shared) as second:
            yield first.warm(), second.warm(), redis


def test_a_block_made_on_one_host_holds_on_the_other_until_it_is_lifted(hosts):
    first, second, _ = hosts
    second.get("/roomy/", "203.0.113.7")
    with signed_in(first, **OPERATOR) as page:
        page.goto(LIVE)
        expect(page.locator("#rl-health")).to_contain_text("198.51.100.5")
        page.get_by_role("row", name="203.0.113.7").get_by_role("button", name="Block…").click()
        page.get_by_label("1 hour").check()
        page.get_by_role("button", name="Block", exact=True).click()
        wait_until(lambda: second.get("/open/", "203.0.113.7").status == 403)
        assert 3500 < int(second.get("/open/", "203.0.113.7").headers["Retry-After"]) <= 3600
        page.get_by_role("button", name="Unblock").first.click()
        wait_until(lambda: second.get("/open/", "203.0.113.7").status == 200)


def test_each_host_reports_an_outage_and_gives_one_extra_quota_at_most(hosts):
    *sites, redis = hosts
    redis.kill()
    for site in sites:
        assert site.race("/three/", 9, "203.0.113.8") == {200: 3, 429: 6}
        with signed_in(site, **OPERATOR) as page:
            page.goto(LIVE)
            expect(page.locator("#rl-problem")).to_contain_text("counted per host")
            expect(page.get_by_role("row", name="203.0.113.8")).to_contain_text("3 of 3/h")
    redis.start()
    for site in sites:
        wait_until(lambda site=site: "The counter store is back" in site.log())
