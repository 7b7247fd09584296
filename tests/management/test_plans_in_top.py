"""Counters are shown under the quota of their group or network."""

import pytest
from django.contrib.auth.models import Group, User

from ratelimit_window import ratelimit
from tests.support.calls import brief, command, data, ok, statuses

pytestmark = pytest.mark.django_db


@pytest.fixture
def _ann(client):
    ann = User.objects.create(pk=1, username="ann")
    ann.groups.add(Group.objects.create(name="pro"))
    client.force_login(ann)


@pytest.mark.usefixtures("_ann")
@pytest.mark.parametrize("key", ["user", "ip"])
@pytest.mark.parametrize("whom", [("--group", "pro"), ("--client", "127.0.0.0/8")])
def test_a_client_within_its_plan_is_not_shown_as_blocked(serve, client, key, whom):
    serve(a=ratelimit("3/m", name="a", key=key)(ok))
    command("set", "a", "--rate", "10/m", *whom)
    statuses("/a/", 5, client)
    assert [row[2:] for row in brief(data("top"))] == [(5, 10, False)]
    command("unset", "a", *whom)
    assert [row[2:] for row in brief(data("top"))] == [(5, 3, True)]
