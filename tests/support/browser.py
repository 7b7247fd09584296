"""Headless Chromium, signed in to a real site's admin."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from .servers import program

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
LIVE = "/admin/ratelimit_window/live/"
ADMIN = (
    "from django.contrib.auth.models import User\n"
    "User.objects.create_superuser('admin', password='pw')"
)


@contextlib.contextmanager
def signed_in(site, **device):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_context(base_url=f"http://127.0.0.1:{site.port}", **device).new_page()
        expect.set_options(timeout=15_000)
        page.goto("/admin/")
        sign_in(page)
        yield page
        browser.close()


def sign_in(page):
    page.fill("#id_username", "admin")
    page.fill("#id_password", "pw")
    page.click("[type=submit]")
    expect(page.locator("#user-tools")).to_be_attached()
