import re

import pytest
from asgiref.sync import async_to_sync
from django.apps import apps
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.test import AsyncClient, Client

from ratelimit_window import ratelimit
from ratelimit_window.admin import register
from ratelimit_window.models import Override, Rule
from ratelimit_window.operations.steering import after
from tests.support.calls import ok, statuses, used

pytestmark = pytest.mark.django_db
APP = "/admin/ratelimit_window/"
RULE = {
    "name": "r",
    "mode": "enforce",
    "action": "limit",
    "rate": "5/m",
    "key": "ip",
    "cost": 1,
    "count": "all",
}
COUNTER = {"limit": "a", "client": "192.0.2.1", "period": 60, "seconds": 900}


def staff(*permissions):
    user = User.objects.create(username="-".join(permissions) or "none", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = Client()
    client.force_login(user)
    return client


def confirmation(response):
    return re.search(r'name="_confirm" value="(\w+)"', response.text)[1]


@pytest.fixture
def blocked(serve):
    serve(a=ratelimit("1/m", name="a")(ok), k=ratelimit("1/m", name="k", key="header:K")(ok))
    statuses("/a/", 2, REMOTE_ADDR="192.0.2.1")


def test_two_models_and_no_missing_migration():
    assert list(apps.get_app_config("ratelimit_window").get_models()) == [Rule, Override]
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("key", "usr"),
        ("key", "os.system"),
        ("method", "GTE"),
        ("path", "ping"),
        ("rate", "5/month"),
        ("rate", ""),
        ("networks", "192.0.2.300"),
        ("host", "https://example.com"),
        ("ban", "a while"),
        ("cost", 0),
        ("name", "a b"),
    ],
)
def test_form_errors(admin_client, field, value):
    response = admin_client.post(f"{APP}rule/add/", RULE | {field: value})
    assert list(response.context["adminform"].form.errors) == [field]


def test_preview_says_the_rule_back_and_saves_nothing(admin_client):
    typed = RULE | {"rate": "100 per Minute", "method": "post", "_preview": "1"}
    page = admin_client.post(f"{APP}rule/add/", typed | {"path": "/api/*"}).text
    assert "Limit POST requests to /api/* to 100 per minute for each address." in page
    assert "<code>/api/items/&lt;int:pk&gt;/</code>" in page
    for path, matches in ("/api/items/7", True), ("/api/items/x", False), ("/apis/*", False):
        page = admin_client.post(f"{APP}rule/add/", typed | {"path": path}).text
        assert ("matches none" not in page) == matches
    assert not Rule.objects.exists()


@pytest.mark.parametrize(
    ("fields", "risk"),
    [
        ({"rate": "0/m"}, "refuses every request"),
        ({"cost": 6}, "refuses every request"),
        ({"action": "allow", "rate": ""}, "exempts everyone"),
        ({"action": "block", "rate": "", "networks": "127.0.0.0/8"}, "would block you"),
    ],
)
def test_a_drastic_rule_needs_confirming(admin_client, fields, risk):
    asked = admin_client.post(f"{APP}rule/add/", RULE | fields)
    assert risk in asked.text
    yes = RULE | fields | {"_confirm": confirmation(asked)}
    admin_client.post(f"{APP}rule/add/", yes | {"path": "/other"})
    assert not Rule.objects.exists()
    assert admin_client.post(f"{APP}rule/add/", yes).status_code == 302


def test_history_and_bulk_actions(admin_client):
    admin_client.post(f"{APP}rule/add/", RULE | {"path": "/ping"})
    rule = Rule.objects.get()
    admin_client.post(
        f"{APP}rule/{rule.pk}/change/", RULE | {"path": "/ping", "rate": "0/m", "mode": "off"}
    )
    chosen = {"_selected_action": rule.pk}
    admin_client.post(f"{APP}rule/", chosen | {"action": "watch"})
    assert (
        "refuses every request"
        in admin_client.post(f"{APP}rule/", chosen | {"action": "enforce"}).text
    )
    assert statuses("/ping/", 1) == [200]
    admin_client.post(f"{APP}rule/", chosen | {"action": "enforce", "_confirm": "yes"})
    assert statuses("/ping/", 1) == [429]
    assert [entry.get_change_message() for entry in LogEntry.objects.order_by("pk")][1:] == [
        'mode: "enforce" → "off"; rate: "5/m" → "0/m"',
        'mode: "off" → "watch"',
        'mode: "watch" → "enforce"',
    ]


@pytest.mark.parametrize("rule", [{"action": "block"}, {"rate": "0/m"}])
def test_an_editor_is_never_refused_on_these_pages(rule):
    editor, viewer = staff("change_rule"), staff("view_rule")
    Rule.objects.create(name="all", **rule)
    assert {
        editor.get(page).status_code for page in ("/admin/", APP, f"{APP}rule/", f"{APP}limits/")
    } == {200}
    refused = (
        editor.get("/ping/"),
        editor.get("/admin/login/"),
        viewer.get(f"{APP}rule/"),
        Client().get(APP),
    )
    assert {response.status_code for response in refused} <= {403, 429}


def test_an_override_of_a_secret_value(admin_client, blocked):
    typed = {"limit": "k", "client": " s3cret ", "rate": "2 per minute"}
    assert admin_client.post(f"{APP}override/add/", typed).status_code == 302
    assert "already exists" in admin_client.post(f"{APP}override/add/", typed).text
    override = Override.objects.get()
    admin_client.post(
        f"{APP}override/{override.pk}/change/", typed | {"client": override.client, "rate": "3/m"}
    )
    assert statuses("/k/", 4, HTTP_K="s3cret") == [200, 200, 200, 429]
    assert "s3cret" not in str([*Override.objects.values(), *LogEntry.objects.values()])
    assert admin_client.get(f"{APP}override/?q=s3cret").context["cl"].result_count == 1


def test_an_expired_override_makes_way_and_a_new_one_must_not_have_expired(admin_client, blocked):
    Override.objects.create(limit="a", rate="9/m", expires=after(-60))
    typed = {"limit": "a", "rate": "5/m", "expires_1": "12:00"}
    assert (
        "has passed"
        in admin_client.post(f"{APP}override/add/", typed | {"expires_0": "2001-01-01"}).text
    )
    admin_client.post(f"{APP}override/add/", typed | {"expires_0": "2099-01-01"})
    assert Override.objects.get().rate == "5/m"


def test_the_limits_and_explain_pages(admin_client, blocked):
    Override.objects.create(limit="k", rate="2/h")
    assert "<strong>2/h</strong> code says 1/m" in admin_client.get(f"{APP}limits/").text
    asked = {"path": "/a/", "method": "GET", "address": "192.0.2.1"}
    assert "Refused with 429 by a." in admin_client.get(f"{APP}explain/", asked).text
    assert "no user called" in admin_client.get(f"{APP}explain/", asked | {"user": "x"}).text
    assert used() == {("a", "192.0.2.1"): 1}


def test_permissions(blocked):
    nobody, support = staff(), staff("view_counters", "reset_counters")
    pages = "live/", "live/figures/", "limits/", "explain/", "rule/", "override/add/"
    assert [nobody.get(APP + page).status_code for page in pages] == [403] * 6
    assert [support.get(APP + page).status_code for page in pages] == [200, 200, 403, 403, 403, 403]
    assert f"{APP}live/" in support.get("/admin/").text
    assert "Block for" not in support.get(f"{APP}live/").text
    assert nobody.post(f"{APP}live/reset/", COUNTER).status_code == 403
    assert support.post(f"{APP}live/block/", COUNTER).status_code == 403
    assert support.get(f"{APP}live/reset/", COUNTER).status_code == 405
    assert used()
    assert support.post(f"{APP}live/reset/", COUNTER).status_code == 302
    assert used() == {}
    assert LogEntry.objects.get().change_message == "Reset 192.0.2.1 on a."
    assert "Reset 192.0.2.1 on a." in support.get("/admin/").text


def test_someone_who_may_only_view_can_open_the_forms():
    rule, override = (
        Rule.objects.create(name="r", rate="9/m"),
        Override.objects.create(limit="r", mode="off"),
    )
    viewer = staff("view_rule", "view_override")
    assert "9 per minute" in viewer.get(f"{APP}rule/{rule.pk}/change/").text
    assert viewer.get(f"{APP}override/{override.pk}/change/").status_code == 200


def test_blocking_for_a_while(ratelimits, admin_client, blocked):
    statuses("/k/", 1, HTTP_K="x")
    [digest] = [who for limit, who in used() if limit == "k"]
    for target in COUNTER, COUNTER | {"limit": "k", "client": digest}:
        admin_client.post(f"{APP}live/block/", target)
    for expected in [403, 429], [200, 200]:
        ratelimits.advance("10m")
        assert (
            statuses("/ping/", 1, REMOTE_ADDR="192.0.2.1") + statuses("/k/", 1, HTTP_K="x")
            == expected
        )
    assert LogEntry.objects.count() == 2


def test_a_block_neither_shuts_out_the_operator_nor_replaces_an_override(admin_client, blocked):
    Override.objects.create(limit="a", client="127.0.0.1", rate="99/m", expires=after(60))
    said = admin_client.post(
        f"{APP}live/block/", COUNTER | {"client": "127.0.0.1"}, follow=True
    ).text
    assert "Edit it instead" in said
    assert (Rule.objects.count(), Override.objects.get().rate) == (0, "99/m")


def test_searching_for_a_secret_keeps_it_out_of_the_url(admin_client, blocked):
    statuses("/k/", 1, HTTP_K="S3cret")
    response = admin_client.post(f"{APP}live/search/", {"q": "S3cret"}, follow=True)
    assert [each["usage"].limit for each in response.context["clients"]] == ["k"]
    assert "s3cret" not in (response.redirect_chain[0][0] + response.text).lower()
    assert admin_client.post(f"{APP}live/search/", {"q": "192.0.2.1"}).url.endswith("?q=192.0.2.1")


def test_a_block_cannot_switch_on_an_allow_rule(blocked):
    Rule.objects.create(name="open", action="allow", mode="off")
    blocker = staff("block_clients")
    blocker.post(f"{APP}live/block/", COUNTER | {"limit": "open", "client": "127.0.0.1"})
    assert (
        blocker.post(f"{APP}live/block/", COUNTER | {"client": "192.0.2.1:80"}).status_code == 400
    )
    assert (Override.objects.count(), Rule.objects.count()) == (0, 1)


def test_the_live_page(each_store, admin_client, blocked):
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


def test_the_limits_page_links_to_a_new_rule(admin_client):
    assert "Add rule</a>" in admin_client.get(f"{APP}limits/").text


def test_every_mistake_in_a_rule_is_shown_at_once(admin_client):
    typos = {"rate": "5/month", "key": "usr", "method": "GTE", "path": "ping"}
    response = admin_client.post(f"{APP}rule/add/", RULE | typos)
    assert response.context["adminform"].form.errors.keys() == typos.keys()


def test_searching_for_a_client_of_several_parts(admin_client, serve):
    serve(k=ratelimit("1/m", name="k", key=("ip", "header:K"))(ok))
    for value in "S3cret", "other":
        statuses("/k/", 1, HTTP_K=value)
    response = admin_client.post(f"{APP}live/search/", {"q": "127.0.0.1 + S3cret"}, follow=True)
    assert len(response.context["clients"]) == 1
    assert "s3cret" not in response.redirect_chain[0][0].lower()


def test_a_blocked_client_can_still_be_found(admin_client, blocked):
    admin_client.post(f"{APP}live/block/", COUNTER)
    assert "blocks this address until" in admin_client.get(f"{APP}live/?q=192.0.2.1").text


def test_one_click_cannot_block_everyone(admin_client, blocked):
    response = admin_client.post(f"{APP}live/block/", COUNTER | {"client": "global"}, follow=True)
    assert "To refuse them all" in response.text
    assert not Override.objects.exists()


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_an_open_live_page_uses_no_quota(kind):
    Rule.objects.create(name="site", rate="2/m", ban="1h")
    client = kind()
    get = client.get if kind is Client else async_to_sync(client.get)
    client.cookies = staff("view_counters").cookies
    assert ([get(APP + "live/figures/").status_code for _ in range(4)], used()) == ([200] * 4, {})
    assert statuses(APP + "live/figures/", 3) == [302, 302, 429]


def test_a_renamed_rule_keeps_its_overrides(admin_client):
    rule = Rule.objects.create(**RULE)
    Override.objects.create(limit="r", client="192.0.2.1", rate="9/m")
    admin_client.post(f"{APP}rule/{rule.pk}/change/", RULE | {"name": "new"})
    assert Override.objects.get().limit == "new"


@pytest.mark.parametrize(
    ("key", "before", "typed"),
    [("header:K", "=acme", "=acme2"), ("ip, header:K", "192.0.2.1,=acme", "192.0.2.2,=acme")],
)
def test_a_stored_client_can_be_edited(admin_client, serve, key, before, typed):
    serve(a=ratelimit("1/m", name="a", key=key, reveal=True)(ok))
    override = Override.objects.create(limit="a", client=before, rate="9/m")
    fields = {"limit": "a", "client": typed, "rate": "9/m"}
    admin_client.post(f"{APP}override/{override.pk}/change/", fields)
    assert Override.objects.get().client == typed


def test_a_global_counter_is_overridden_for_everyone(admin_client, serve):
    serve(a=ratelimit("1/m", name="a", key="global")(ok))
    statuses("/a/", 1)
    assert 'override/add/?limit=a"' in admin_client.get(APP + "live/").text


@pytest.mark.parametrize("client_id", ["192.0.2.1", "user:1"])
def test_a_block_is_never_shortened(admin_client, blocked, client_id):
    target = COUNTER | {"client": client_id}
    admin_client.post(APP + "live/block/", target | {"seconds": 86_400})
    assert "longer block" in admin_client.post(APP + "live/block/", target, follow=True).text
    [row] = *Rule.objects.all(), *Override.objects.all()
    assert row.expires > after(80_000)


def test_a_block_takes_effect_or_says_why_not(admin_client, blocked):
    Override.objects.create(limit="block-192-0-2-1", mode="off")
    admin_client.post(APP + "live/block/", COUNTER)
    assert statuses("/ping/", 1, REMOTE_ADDR="192.0.2.1") == [403]
    Rule.objects.create(name="office", action="allow", networks="192.0.2.0/24")
    page = admin_client.post(APP + "live/block/", COUNTER, follow=True).text
    assert "The rule office allows this address" in page


def test_registering_on_the_default_site_again_is_harmless():
    register(admin.site)
    assert admin.site.is_registered(Override)
