"""Adding and changing an override."""

import pytest
from django.contrib.admin.models import LogEntry

from ratelimit_window import ratelimit
from ratelimit_window.models import Override
from ratelimit_window.operations.steering import after
from tests.support.admin import APP
from tests.support.calls import ok, statuses

pytestmark = pytest.mark.django_db


def test_an_override_of_a_secret_value_applies_and_never_stores_it(admin_client, blocked):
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


def test_saving_names_the_rates_that_stop_applying(admin_client, serve):
    serve(a=ratelimit("1000/m, 5000/month", name="a")(ok))
    saved = admin_client.post(f"{APP}override/add/", {"limit": "a", "rate": "9/month"}, follow=True)
    assert "stop applying: 1000/m." in saved.text
