"""Which requests a rule applies to."""

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.models import Group, User
from django.urls import path
from django.utils import translation

from ratelimit_window.operations.steering import after
from tests.support.calls import ok, statuses

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("condition", "meets", "misses"),
    [
        ({"url_name": "item"}, {"path": "/api/items/7/"}, {}),
        ({"url_name": "admin:login"}, {"path": "/admin/login/"}, {}),
        ({"method": "post, put"}, {"method": "PUT"}, {}),
        (
            {"host": "API.example.com"},
            {"HTTP_HOST": "api.example.com:80"},
            {"HTTP_HOST": "example.com"},
        ),
        ({"host": "*.example.com"}, {"HTTP_HOST": "a.example.com"}, {"HTTP_HOST": "aexample.com"}),
        (
            {"networks": "192.0.2.0/24\n2001:db8::5"},
            {"REMOTE_ADDR": "2001:db8::5"},
            {"REMOTE_ADDR": "2001:db8::6"},
        ),
        ({"networks": "192.0.2.0/24", "path": "/ping"}, {"REMOTE_ADDR": "192.0.2.9"}, {}),
    ],
)
def test_a_rule_applies_only_to_requests_that_meet_its_conditions(
    rules, client, condition, meets, misses
):
    rules({"rate": "0/m", **condition})
    found = [
        client.generic(**{"method": "GET", "path": "/ping/", **each}) for each in (meets, misses)
    ]
    assert [response.status_code for response in found] == [429, 200]


def test_a_path_rule_counts_requests_that_end_in_a_404(rules, get):
    rules({"path": "/api/*", "rate": "2/m"})
    assert [get("/api/none") for _ in range(3)] + [get("/ping/")] == [404, 404, 429, 200]


def test_a_url_name_matches_in_any_language(settings, rules, serve):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    serve(*i18n_patterns(path("in/", ok, name="in")))
    rules({"url_name": "in", "rate": "1/m"})
    with translation.override("en"):
        assert statuses("/fr/in/", 1) + statuses("/de/in/", 1) == [200, 429]


def test_visitors_members_and_groups_each_get_their_own_rate(rules, get):
    free, pro = (User.objects.create(username=name) for name in ("free", "pro"))
    pro.groups.add(Group.objects.create(name="pro"))
    rules(
        {"users": "anonymous", "rate": "1/m"},
        {"users": "signed_in", "rate": "3/m", "key": "user"},
        {"group": "pro", "rate": "2/m", "key": "user"},
    )
    admitted = [[get("/ping/", user) for _ in range(5)].count(200) for user in (None, free, pro)]
    assert admitted == [1, 3, 2]


def test_a_rule_applies_from_its_start_until_its_expiry(ratelimits, rules):
    rules({"rate": "0/m", "starts": after(10), "expires": after(20)})
    found = []
    for step in 9.999, 0.001, 9.999, 0.001:
        ratelimits.advance(step)
        found += statuses("/ping/", 1)
    assert found == [200, 429, 429, 200]
