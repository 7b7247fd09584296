import pytest
from hypothesis import settings as hypothesis_settings

from tests.support import servers

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def redis_server():
    with servers.Redis() as server:
        yield server


@pytest.fixture(scope="session")
def memcached_server():
    with servers.Memcached() as server:
        yield server


@pytest.fixture(scope="session")
def cluster_nodes():
    with servers.cluster() as nodes:
        yield nodes


@pytest.fixture(params=["local", "redis", "memcached"])
def each_store(request, settings):
    if request.param != "local":
        settings.CACHES = {"default": request.getfixturevalue(f"{request.param}_server").cache()}
    return request.param


@pytest.fixture
def configure(settings):
    """configure(TRUSTED_PROXIES=1) adds to RATELIMIT_WINDOW."""

    def configure(**values):
        settings.RATELIMIT_WINDOW = {**getattr(settings, "RATELIMIT_WINDOW", {}), **values}

    return configure


@pytest.fixture
def serve(settings):
    """serve(a=view) puts a view at /a/; serve(path(...)) adds any pattern."""
    from django.urls import path

    from tests import urls

    def serve(*patterns, **views):
        named = [path(f"{name}/", view, name=name) for name, view in views.items()]
        settings.ROOT_URLCONF = (*patterns, *named, *urls.urlpatterns)

    return serve


@pytest.fixture(params=["sync", "async"])
def view(request):
    from tests.support.calls import aok, ok

    return ok if request.param == "sync" else aok


@pytest.fixture(autouse=True)
def _forget_limits_in_code():
    """Views that one test defines must not keep their names from the next test's."""
    from ratelimit_window.limits import definition

    before = dict(definition.in_code)
    yield
    definition.in_code.clear()
    definition.in_code.update(before)
