"""Who may see and do what."""

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from ratelimit_window.models import Override, Rule
from tests.support.admin import APP, COUNTER, staff
from tests.support.calls import used

pytestmark = pytest.mark.django_db


def test_each_page_and_action_needs_its_own_permission(blocked):
    nobody, support = staff(), staff("view_counters", "reset_counters")
    pages = "live/", "live/figures/", "limits/", "explain/", "rule/", "override/add/"
    assert [nobody.get(APP + page).status_code for page in pages] == [403] * 6
    assert [support.get(APP + page).status_code for page in pages] == [200, 200, 403, 403, 403, 403]
    assert f"{APP}live/" in support.get("/admin/").text
    assert "Block…" not in support.get(f"{APP}live/").text
    assert nobody.post(f"{APP}live/reset/", COUNTER).status_code == 403
    assert support.post(f"{APP}live/block/", COUNTER).status_code == 403
    assert support.get(f"{APP}live/reset/", COUNTER).status_code == 302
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
