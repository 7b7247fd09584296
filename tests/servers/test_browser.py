"""The admin in headless Chromium, under a Content-Security-Policy of 'self' alone."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import ADMIN, LIVE, sign_in, signed_in
from tests.support.servers import Redis, wait_until
from tests.support.site import Site

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site():
    site = Site("--threads", 4, workers=2)
    site.shell(ADMIN)
    with site:
        yield site


def refreshed(page):
    page.evaluate(
        "new Promise(done => document.getElementById('rl-live')"
        ".addEventListener('rl-refreshed', () => done(), {once: true}))"
    )


@pytest.fixture
def page(site):
    with signed_in(site, viewport={"width": 1280, "height": 500}) as page:
        errors = []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
    assert errors == []


def test_a_rule_can_be_added_explained_and_overridden(site, page):
    page.get_by_role("link", name="Limits", exact=True).click()
    page.get_by_role("link", name="Add rule").last.click()
    for field, text in {
        "name": "shut",
        "path": "/open",
        "method": "get",
        "rate": "0 per Minute",
    }.items():
        page.fill(f"#id_{field}", text)
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#rl-summary")).to_contain_text("to /open to 0 per minute for each address")
    expect(page.locator("#rl-summary code")).to_have_text("/open/")
    assert site.get("/open/").status == 200
    page.get_by_label("That is what I mean").check()
    page.get_by_role("button", name="Confirm and save").click()
    site.until_every_worker(lambda response: response.status == 429)

    page.get_by_role("link", name="Explain a request").click()
    page.get_by_label("Path or URL").fill("/open/")
    page.keyboard.press("Enter")
    expect(page.locator("#rl-outcome")).to_contain_text("Refused with 429 by shut.")

    page.get_by_role("link", name="Limits", exact=True).click()
    page.get_by_role("row", name="shut").get_by_role("link", name="Override").click()
    page.select_option("#id_mode", "off")
    page.get_by_role("button", name="Save", exact=True).click()
    site.until_every_worker(lambda response: response.status == 200)


def test_a_refused_client_can_be_found_and_reset(site, page):
    page.get_by_role("link", name="Live counters").click()
    assert [site.get("/named/", **{"X-Name": MARKUP}).status for _ in range(3)] == [200, 200, 429]
    expect(page.locator("#rl-limit-named")).to_contain_text("1 refused")  # with no reload
    page.get_by_label("Address, username or key value").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Show all")).to_be_visible()
    expect(page.locator("#rl-clients tbody bdi")).to_have_text([MARKUP])
    page.get_by_role("button", name="Reset").click()
    expect(page.locator(".messagelist")).to_contain_text(f"Reset {MARKUP} on named.")
    assert page.locator("#main img[src=x]").count() == 0
    assert site.get("/named/", **{"X-Name": MARKUP}).status == 200


def test_refreshing_keeps_focus_and_scroll(site, page):
    for number in range(12):
        site.get("/hundred/", f"198.51.100.{number}")
    page.get_by_role("link", name="Live counters").click()
    row = page.get_by_role("row", name="198.51.100.7")
    row.get_by_role("button", name="Block…").focus()
    page.evaluate("scrollTo(0, 300)")
    site.race("/hundred/", 5, "198.51.100.7")
    expect(row).to_contain_text("6 of 100/h")
    expect(row.get_by_role("button", name="Block…")).to_be_focused()
    assert page.evaluate("scrollY") == 300
    page.keyboard.press("Enter")
    page.get_by_label("1 day").check()
    page.get_by_role("button", name="Block", exact=True).click()
    expect(page.locator(".messagelist")).to_contain_text("from the site for 1 day")
    wait_until(lambda: site.get("/roomy/", "198.51.100.7").status == 403)

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_tap_blocks_the_client_that_was_aimed_at(site):
    site.get("/three/", "203.0.113.1")
    phone = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
    with signed_in(site, **phone) as page:
        page.goto(f"{LIVE}?limit=three")
        button = page.get_by_role("row", name="203.0.113.1").get_by_role("button", name="Block…")
        button.scroll_into_view_if_needed()
        aim = button.bounding_box()
        site.race("/three/", 5, "203.0.113.2")
        expect(page.get_by_role("row", name="203.0.113.2")).to_be_attached()
        page.touchscreen.tap(aim["x"] + 9, aim["y"] + 9)
        expect(page.locator("#rl-confirm")).to_contain_text(
            "Block 203.0.113.1 from the whole site?"
        )
        assert site.get("/roomy/", "203.0.113.1").status == 200
        page.get_by_role("button", name="Block", exact=True).tap()
        expect(page.locator(".messagelist")).to_contain_text("Blocked 203.0.113.1")
        wait_until(lambda: site.get("/roomy/", "203.0.113.1").status == 403)
        block = page.locator("#rl-blocks").get_by_role("row", name="203.0.113.1")
        expect(block).to_contain_text("admin")
        block.get_by_role("button", name="Unblock").tap()
        expect(page.locator(".messagelist")).to_contain_text("Unblocked 203.0.113.1.")
        wait_until(lambda: site.get("/roomy/", "203.0.113.1").status == 200)
        page.goto("/admin/ratelimit_window/limits/")
        assert page.locator(".rl-limits").evaluate("x => x.scrollWidth") <= 390


def test_a_row_stays_under_the_mouse_while_a_long_name_joins(site, page):
    site.get("/named/", **{"X-Name": "bob"})
    page.set_viewport_size({"width": 800, "height": 900})
    page.goto(LIVE)
    row = page.get_by_role("row", name="bob")
    row.locator("bdi").hover()
    aim = row.get_by_role("button", name="Block…").bounding_box()
    assert aim["x"] + aim["width"] <= 800
    for _ in range(3):
        site.get("/named/", **{"X-Name": "w" * 60})
    site.get("/async-hundred/")  # which brings a new chart too
    expect(page.get_by_role("row", name="w" * 60)).to_be_attached()
    refreshed(page)
    assert row.get_by_role("button", name="Block…").bounding_box() == aim
    page.locator("#rl-update").click()
    expect(page.locator("#rl-limit-async-hundred")).to_be_attached()


def test_a_chart_gives_a_value_on_focus_and_on_hover(site, page):
    site.get("/async-roomy/")
    page.goto(f"{LIVE}?limit=async-roomy")
    page.locator(".rl-chart").focus()
    page.keyboard.press("End")
    expect(page.locator("#rl-readout [data-when=running]")).to_be_visible()
    page.locator(".rl-plot").hover()
    expect(page.locator("#rl-readout [data-when=running]")).to_be_hidden()
    expect(page.locator("#rl-readout [data-outcome=admitted]")).to_have_text("0 admitted")


def test_after_signing_in_again_the_operator_is_told_that_nothing_was_done(site):
    site.race("/three/", 3, "203.0.113.7")
    with signed_in(site) as page:
        page.goto(f"{LIVE}?q=203.0.113.7")
        page.context.clear_cookies(name="sessionid")
        page.get_by_role("button", name="Reset").click()
        sign_in(page)
        expect(page.locator(".messagelist")).to_contain_text("Nothing was done")
        assert site.get("/three/", "203.0.113.7").status == 429

        page.reload()
        page.context.clear_cookies(name="sessionid")
        tab = page.context.new_page()
        tab.goto("/admin/")
        sign_in(tab)
        page.get_by_role("button", name="Search").click()
        expect(page.locator(".messagelist")).to_contain_text("Nothing was done")


def test_a_redis_outage_is_marked_and_a_reset_meanwhile_is_logged():
    with Redis() as redis:
        site = Site("--threads", 4, workers=1, cache=redis.cache())
        site.shell(ADMIN)
        with site, signed_in(site) as page:
            site.get("/three/")
            page.goto(LIVE)
            expect(page.locator("#rl-limit-three")).to_contain_text("1 admitted")
            redis.kill()
            site.get("/three/")
            expect(page.locator("#rl-idle")).to_contain_text("until it is back")
            page.get_by_role("button", name="Reset").click()
            expect(page.locator(".messagelist")).to_contain_text("Tried to reset 192.0.2.1")
            page.mouse.move(0, 0)
            redis.start()
            expect(page.locator("#rl-gaps")).to_be_visible()
            page.goto("/admin/")
            expect(page.locator("#recent-actions-module")).to_contain_text("Tried to reset")
