"""The admin in headless Chromium, under a Content-Security-Policy of 'self' alone."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import program, wait_until
from tests.support.site import Site

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site():
    site = Site("--threads", 4, workers=2)
    site.shell(
        "from django.contrib.auth.models import User\n"
        "User.objects.create_superuser('admin', password='pw')"
    )
    with site:
        yield site


@pytest.fixture
def page(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(
            base_url=f"http://127.0.0.1:{site.port}", viewport={"width": 1280, "height": 500}
        )
        expect.set_options(timeout=15_000)
        errors = []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto("/admin/")
        page.fill("#id_username", "admin")
        page.fill("#id_password", "pw")
        page.click("[type=submit]")
        yield page
        browser.close()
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
    page.get_by_role("link", name="Live traffic").click()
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


def test_refreshing_keeps_focus_scroll_and_choices(site, page):
    for number in range(12):
        site.get("/hundred/", f"198.51.100.{number}")
    page.get_by_role("link", name="Live traffic").click()
    row = page.get_by_role("row", name="198.51.100.7")
    row.get_by_role("combobox").select_option("86400")
    row.get_by_role("button", name="Block for").focus()
    page.evaluate("scrollTo(0, 300)")
    site.race("/hundred/", 5, "198.51.100.7")
    expect(row).to_contain_text("6 of 100/h")
    expect(row.get_by_role("button", name="Block for")).to_be_focused()
    assert page.evaluate("scrollY") == 300
    page.keyboard.press("Enter")
    expect(page.locator(".messagelist")).to_contain_text("from the site for 1 day")
    wait_until(lambda: site.get("/roomy/", "198.51.100.7").status == 403)

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
