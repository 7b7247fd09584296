"""The history of a rule, stale forms, and forms that are sent twice."""

import html
import re

import pytest
from django.contrib.admin.models import LogEntry

from ratelimit_window.models import Override, Rule
from ratelimit_window.operations import history, rows
from ratelimit_window.records import CommandEntry
from tests.support.admin import APP, RULE

pytestmark = pytest.mark.django_db

PING = RULE | {"path": "/ping"}


def hidden(response):
    return dict(re.findall(r'name="(_version|_form)" value="(\w+)"', response.text))


def test_history_has_the_default_that_a_key_had(admin_client):
    rule = Rule.objects.create(**PING)
    admin_client.post(f"{APP}rule/{rule.pk}/change/", PING | {"key": "user", "cost": 2})
    assert LogEntry.objects.get().change_message == 'key: "ip" → "user"; cost: 1 → 2'


def test_history_says_which_networks_were_added_and_removed(admin_client):
    networks = [f"10.0.{number}.0/24" for number in range(200)]
    rule = Rule.objects.create(**PING, networks="\n".join(networks))
    typed = PING | {"networks": "\r\n".join([*networks[1:], "192.0.2.0/24"])}
    admin_client.post(f"{APP}rule/{rule.pk}/change/", typed)
    said = "networks: added 192.0.2.0/24, removed 10.0.0.0/24"
    assert LogEntry.objects.get().change_message == said


def test_a_commands_change_is_in_the_history_between_peoples(admin_client, admin_user):
    rule = Rule.objects.create(**PING)
    for user, old, new in (admin_user, 1, 2), (None, 2, 3), (admin_user, 3, 4):
        history.record(user, rule, {"rate": f"{old}/m"}, {"rate": f"{new}/m"})
    page = html.unescape(admin_client.get(f"{APP}rule/{rule.pk}/history/").text)
    rows = re.findall(r'<td>([^<]+)</td>\s*<td>rate: "(\d)', page)
    assert rows == [("admin", "1"), ("manage.py ratelimit", "2"), ("admin", "3")]


def test_a_commands_change_is_kept_without_the_admin(settings):
    rule = Rule.objects.create(**PING)
    settings.INSTALLED_APPS = ["ratelimit_window"]
    history.record(None, rule, {}, rows.values(rule))
    assert CommandEntry.objects.get().change_message.startswith('Added: name "r"')


@pytest.mark.parametrize("model", [Rule, Override])
def test_a_stale_form_gets_a_conflict_notice_however_often_it_is_sent(admin_client, model):
    rule = Rule.objects.create(**PING)
    typed = PING if model is Rule else {"limit": "r", "rate": "5/m"}
    row = rule if model is Rule else Override.objects.create(**typed)
    page = f"{APP}{model._meta.model_name}/{row.pk}/change/"
    response = admin_client.get(page)
    model.objects.update(rate="9/m")
    for _ in range(2):
        response = admin_client.post(page, typed | hidden(response) | {"mode": "watch"})
        assert "Someone else changed this" in response.text
    assert model.objects.get().rate == "9/m"
    assert admin_client.post(page, typed | hidden(admin_client.get(page))).status_code == 302


def test_a_form_that_is_sent_twice_is_saved_once(admin_client):
    def twice(page, typed):
        typed = typed | hidden(admin_client.get(page))
        first, second = (admin_client.post(page, typed) for _ in range(2))
        assert first.url == second.url

    twice(f"{APP}rule/add/", PING)
    twice(f"{APP}rule/{Rule.objects.get().pk}/change/", PING | {"rate": "6/m"})
    twice(f"{APP}override/add/", {"limit": "r", "rate": "7/m"})
    assert LogEntry.objects.count() == 3
