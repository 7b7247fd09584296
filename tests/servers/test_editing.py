"""Editing rules on a real site with PostgreSQL: in Chromium, and from two requests at once."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.admin import APP, RULE
from tests.support.browser import QUIET
from tests.support.servers import Postgres, program
from tests.support.site import Site


@pytest.fixture(scope="module")
def site():
    with Postgres() as postgres:
        site = Site("--threads", 4, workers=2, DATABASES={"default": postgres.database()})
        site.shell(
            "from django.contrib.auth.models import User\n"
            "User.objects.create_superuser('admin', password='pw')\n"
            "Rule.objects.create(pk=101, name='stale', rate='5/m', path='/open')\n"
            "Rule.objects.create(pk=102, name='raced', rate='5/m', path='/open')"
        )
        with site:
            yield site


@pytest.fixture(scope="module")
def browser(site):
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        browser = chromium.new_context(base_url=f"http://127.0.0.1:{site.port}")
        expect.set_options(timeout=15_000)
        page = browser.new_page()
        page.goto("/admin/")
        page.fill("#id_username", "admin")
        page.fill("#id_password", "pw")
        page.click("[type=submit]")
        page.wait_for_url("**/admin/")
        yield browser
        chromium.close()


def save(page):
    page.get_by_role("button", name="Save", exact=True).click()


def test_a_rule_that_would_limit_the_login_page_is_asked_about(browser):
    page = browser.new_page()
    page.goto(f"{APP}rule/add/")
    page.fill("#id_name", "everywhere")
    page.fill("#id_rate", "900/m")
    save(page)
    expect(page.locator(".rl-alert")).to_contain_text("900/m on the admin's login page")
    page.get_by_label("That is what I mean").check()
    page.get_by_role("button", name="Confirm and save").click()
    expect(page.locator(".messagelist")).to_contain_text("was added")

    def act(action):
        page.get_by_role("row", name="everywhere").get_by_role("checkbox").check()
        page.select_option("[name=action]", action)
        page.click("[name=index]")

    act("turn_off")
    expect(page.get_by_role("row", name="everywhere")).to_contain_text("It is off.")
    act("enforce")
    expect(page.locator(".rl-alert")).to_contain_text("900/m on the admin's login page")
    page.get_by_role("button", name="Confirm and save").click()
    expect(page.locator(".messagelist")).to_contain_text("Changed 1 rule.")


def test_a_stale_form_undoes_nothing(browser):
    mine, theirs = browser.new_page(), browser.new_page()
    for page in mine, theirs:
        page.goto(f"{APP}rule/101/change/")
    theirs.fill("#id_rate", "9/m")
    save(theirs)
    expect(theirs.locator(".messagelist")).to_contain_text("was changed")
    mine.fill("#id_description", "Mine")
    save(mine)
    expect(mine.locator(".errorlist")).to_contain_text('rate: "5/m" → "9/m"')
    expect(mine.locator("#id_description")).to_have_value("Mine")
    mine.get_by_role("link", name="Open it again.").click()
    expect(mine.locator("#id_rate")).to_have_value("9/m")


def at_once(site, browser, path, *forms):
    """The statuses, when each form is sent from the same page at the same moment."""
    page = browser.request.get(path).text()
    hidden = dict(re.findall(r'name="(_version|_form|csrf\w+)" value="(\w+)"', page))
    headers = {
        "Cookie": "; ".join(f"{each['name']}={each['value']}" for each in browser.cookies()),
        "Content-Type": "application/x-www-form-urlencoded",
    }
    start = threading.Barrier(len(forms))

    def send(form):
        connection = HTTPConnection("127.0.0.1", site.port, timeout=60)
        start.wait()
        connection.request("POST", path, urlencode(RULE | form | hidden), headers)
        status = connection.getresponse().status
        connection.close()
        return status

    with ThreadPoolExecutor(len(forms)) as pool:
        return sorted(pool.map(send, forms))


def test_of_simultaneous_saves_one_is_stored(site, browser):
    twice = {"name": "twice", "path": "/open"}
    assert at_once(site, browser, f"{APP}rule/add/", twice, twice) == [302, 302]
    rivals = [{"name": "rival", "path": "/open", "rate": rate} for rate in ("6/m", "7/m")]
    assert at_once(site, browser, f"{APP}rule/add/", *rivals) == [200, 302]
    edits = [each | {"name": "raced"} for each in rivals]
    assert at_once(site, browser, f"{APP}rule/102/change/", *edits) == [200, 302]
    logged = site.shell(
        "from django.contrib.admin.models import LogEntry\n"
        "print(LogEntry.objects.filter(object_repr__in=['twice', 'rival', 'raced']).count())"
    )
    assert logged.strip() == "3"
