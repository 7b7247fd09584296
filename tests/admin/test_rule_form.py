"""Adding and changing a rule."""

import re

import pytest
from django.contrib.admin.models import LogEntry

from ratelimit_window.models import Override, Rule
from tests.support.admin import APP, RULE
from tests.support.calls import statuses

pytestmark = pytest.mark.django_db


def confirmation(response):
    return re.search(r'name="_confirm" value="(\w+)"', response.text)[1]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("key", "usr"),
        ("key", "os.system"),
        ("method", "GTE"),
        ("path", "ping"),
        ("rate", "5/year"),
        ("rate", ""),
        ("networks", "192.0.2.300"),
        ("host", "https://example.com"),
        ("ban", "a while"),
        ("cost", 0),
        ("name", "a b"),
    ],
)
def test_a_mistake_is_shown_on_its_own_field(admin_client, field, value):
    response = admin_client.post(f"{APP}rule/add/", RULE | {field: value})
    assert list(response.context["adminform"].form.errors) == [field]


def test_every_mistake_in_a_rule_is_shown_at_once(admin_client):
    typos = {"rate": "5/year", "key": "usr", "method": "GTE", "path": "ping"}
    response = admin_client.post(f"{APP}rule/add/", RULE | typos)
    assert response.context["adminform"].form.errors.keys() == typos.keys()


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
    admin_client.post(f"{APP}rule/add/", yes | {"path": "/admin/*"})
    assert not Rule.objects.exists()
    assert admin_client.post(f"{APP}rule/add/", yes).status_code == 302


def test_edits_and_bulk_actions_apply_and_are_kept_in_the_history(admin_client):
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


def test_a_renamed_rule_keeps_its_overrides(admin_client):
    rule = Rule.objects.create(**RULE)
    Override.objects.create(limit="r", client="192.0.2.1", rate="9/m")
    admin_client.post(f"{APP}rule/{rule.pk}/change/", RULE | {"name": "new"})
    assert Override.objects.get().limit == "new"
