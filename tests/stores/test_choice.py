"""Which store the settings choose, and how it is described."""

import pytest

from ratelimit_window import Limit
from ratelimit_window.engine import process
from ratelimit_window.stores.local import LocalStore
from tests.support.calls import data, problems


class OwnStore(LocalStore):
    remote = True


@pytest.mark.parametrize("backend", ["filebased.FileBasedCache", "dummy.DummyCache"])
def test_a_cache_that_cannot_count_is_an_error_only_when_chosen(settings, configure, backend):
    settings.CACHES = {
        "default": {"BACKEND": f"django.core.cache.backends.{backend}", "LOCATION": "x"}
    }
    assert problems() == {}
    configure(STORE="cache")
    assert "no atomic incr" in problems()["E002"]


@pytest.mark.django_db
def test_a_site_can_name_its_own_store(configure):
    configure(STORE=f"{__name__}.OwnStore")
    assert [bool(Limit("1/h", name="a").hit()) for _ in range(2)] == [True, False]
    assert type(process.get().store.primary) is OwnStore


@pytest.mark.django_db
def test_a_caches_password_is_not_shown(settings, configure):
    backend = "django.core.cache.backends.locmem.LocMemCache"
    settings.CACHES = {
        "default": {"BACKEND": backend, "LOCATION": "x://u:hunter2@host/1?password=p"}
    }
    configure(STORE="cache")
    assert data("status")["location"] == "x://host/1"
