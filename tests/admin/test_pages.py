"""The live, limits and explain pages, and the search for a client."""

import pytest
from asgiref.sync import async_to_sync
from django.contrib import admin
from django.test import AsyncClient, Client

from ratelimit_window import ratelimit
from ratelimit_window.admin import register
from ratelimit_window.models import Override, Rule
from tests.support.admin import APP, staff
from tests.support.calls import ok, statuses, used

pytestmark = pytest.mark.django_db


def test_the_live_page_shows_health_totals_and_clients(each_store, admin_client, blocked):
    page = admin_client.get(f"{APP}live/", HTTP_X_FORWARDED_FOR="192.0.2.5").text
    for said in (
        "Store healthy",
        "<strong>1</strong> refused",
        "192.0.2.1",
        "TRUSTED_PROXIES is not set",
    ):
        assert said in page
    assert "seen as address <strong>127.0.0.1" in page
    assert "No live counters match" in admin_client.get(f"{APP}live/", {"q": "192.0.2.2"}).text


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_an_open_live_page_uses_no_quota(kind):
    Rule.objects.create(name="site", rate="2/m", ban="1h")
    client = kind()
    get = client.get if kind is Client else async_to_sync(client.get)
    client.cookies = staff("view_counters").cookies
    assert ([get(APP + "live/figures/").status_code for _ in range(4)], used()) == ([200] * 4, {})
    assert statuses(APP + "live/figures/", 3) == [302, 302, 429]


def test_a_global_counter_links_to_an_override_for_everyone(admin_client, serve):
    serve(a=ratelimit("1/m", name="a", key="global")(ok))
    statuses("/a/", 1)
    assert 'override/add/?limit=a"' in admin_client.get(APP + "live/").text


def test_searching_for_a_secret_keeps_it_out_of_the_url(admin_client, blocked):
    statuses("/k/", 1, HTTP_K="S3cret")
    response = admin_client.post(f"{APP}live/search/", {"q": "S3cret"}, follow=True)
    assert [each["usage"].limit for each in response.context["clients"]] == ["k"]
    assert "s3cret" not in response.redirect_chain[0][0].lower()
    assert admin_client.post(f"{APP}live/search/", {"q": "192.0.2.1"}).url.endswith("?q=192.0.2.1")


def test_a_search_finds_a_client_of_several_parts(admin_client, serve):
    serve(k=ratelimit("1/m", name="k", key=("ip", "header:K"))(ok))
    for value in "S3cret", "other":
        statuses("/k/", 1, HTTP_K=value)
    response = admin_client.post(f"{APP}live/search/", {"q": "127.0.0.1 + S3cret"}, follow=True)
    assert len(response.context["clients"]) == 1
    assert "s3cret" not in response.redirect_chain[0][0].lower()


def test_the_limits_page_shows_overrides_and_explain_uses_no_quota(admin_client, blocked):
    Override.objects.create(limit="k", rate="2/h")
    assert "<strong>2/h</strong> code says 1/m" in admin_client.get(f"{APP}limits/").text
    asked = {"path": "/a/", "method": "GET", "address": "192.0.2.1"}
    assert "Refused with 429 by a." in admin_client.get(f"{APP}explain/", asked).text
    assert "no user called" in admin_client.get(f"{APP}explain/", asked | {"user": "x"}).text
    assert used() == {("a", "192.0.2.1"): 1}


def test_the_limits_page_links_to_a_new_rule(admin_client):
    assert "Add rule</a>" in admin_client.get(f"{APP}limits/").text


def test_registering_on_the_default_site_again_is_harmless():
    register(admin.site)
    assert admin.site.is_registered(Override)
