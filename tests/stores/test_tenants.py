"""What one tenant does has no effect on another, on any store that has tenants."""

from functools import wraps

import pytest
from django.core.cache.backends.db import DatabaseCache
from django.http import Http404

from ratelimit_window import Limit, ratelimit
from ratelimit_window.engine import bans, process
from ratelimit_window.stores import Window
from tests.support.cache import key_by_tenant, tenant
from tests.support.calls import ok, statuses

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]

DATABASE = {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "unused"}


class DatabaseByTenant(DatabaseCache):
    def make_key(self, key, version=None):
        return key_by_tenant(key, self.key_prefix, self.version)


@pytest.fixture(params=["redis", "memcached", "database"])
def store(request, settings, configure):
    kind = request.param
    alias = DATABASE if kind == "database" else request.getfixturevalue(f"{kind}_server").cache()
    settings.CACHES = {"default": alias | {"KEY_FUNCTION": key_by_tenant}}
    configure(STORE="cache")
    return process.get().store


def test_a_flood_at_one_tenant_is_no_cover_for_guessing_at_another(store, serve):
    guesses, limited = [], ratelimit("1/h", name="full")(ok)

    @wraps(limited)
    def checking(request):
        if "guess" in request.GET:
            guesses.append(1)
            raise Http404
        return limited(request)

    serve(a=ratelimit("5/h")(checking))
    for _ in range(20):
        with tenant("one"):
            statuses("/a/", 2)
        with tenant("two"):
            statuses("/a/?guess", 1)
    assert len(guesses) == 5


@pytest.mark.parametrize("down", [False, True])
def test_each_tenant_counts_its_own_running_requests(store, down, monkeypatch):
    monkeypatch.setattr(store, "outage", "down" if down else "")
    window = Window("a", 3, 60_000, ban=3_600_000, counts=lambda request, response: True)
    for name in "one", "two":
        with tenant(name):
            verdicts = store.hit(bans.with_running_counts([(window, "kim", 1)]))
        assert [used for used, _, _, _ in verdicts] == [1, 1]


@pytest.mark.parametrize("store", ["redis", "database"], indirect=True)
def test_a_call_outside_any_tenant_is_counted_and_is_no_outage(store, caplog):
    limit = Limit("2/h", name="a")
    assert [bool(limit.hit("kim")) for _ in range(3)] == [True, True, False]
    assert (store.outage, caplog.text.count("KEY_FUNCTION failed")) == ("", 1)


def test_a_database_cache_with_its_own_make_key_keeps_tenants_apart(settings, configure):
    settings.CACHES = {"default": DATABASE | {"BACKEND": f"{__name__}.DatabaseByTenant"}}
    configure(STORE="cache")
    limit = Limit("1/h", name="a")
    for name in "one", "two":
        with tenant(name):
            assert [bool(limit.hit("kim")) for _ in range(2)] == [True, False]
