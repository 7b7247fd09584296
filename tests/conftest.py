import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.test import AsyncClient, Client
from hypothesis import settings as hypothesis_settings

from ratelimit_window import ratelimit
from ratelimit_window.models import Rule
from tests.support import servers
from tests.support.calls import aok, ok, statuses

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
    return ok if request.param == "sync" else aok


@pytest.fixture(autouse=True)
def _forget_limits_in_code(request):
    """One test's limits must not be listed in the next, which may run before they are collected."""
    from ratelimit_window import decorators
    from ratelimit_window.limits import registry

    before = dict(registry._named)
    for name, limit in before.items():  # made when another test module was imported
        if ".test_" in limit.source and not limit.source.endswith(request.module.__name__):
            del registry._named[name]
    yield
    for listed in registry._named, registry._unnamed, registry._sharing, decorators.doubtful:
        listed.clear()
    registry._named.update(before)


@pytest.fixture(params=["settings", "database"])
def rules(request, configure):
    def add(*entries):
        entries = [{"name": f"r{n}", **entry} for n, entry in enumerate(entries)]
        if request.param == "settings":
            configure(LIMITS=entries)
        else:
            Rule.objects.bulk_create(Rule(**entry) for entry in entries)

    return add


@pytest.fixture(params=["wsgi", "asgi"])
def get(request):
    def get(path, user=None):
        client = Client() if request.param == "wsgi" else AsyncClient()
        if user:
            client.force_login(user)
        return (client.get if request.param == "wsgi" else async_to_sync(client.get))(
            path
        ).status_code

    return get


@pytest.fixture
def traffic(serve, client):
    serve(a=ratelimit("3/m", name="a")(ok), b=ratelimit("10/h", name="b", key="user")(ok))
    statuses("/a/", 5, REMOTE_ADDR="192.0.2.1")
    statuses("/a/", 2, REMOTE_ADDR="2001:db8::1")
    statuses("/b/", 2, REMOTE_ADDR="192.0.2.1")
    client.force_login(User.objects.create(pk=7, username="Ann"))
    statuses("/b/", 1, client)


@pytest.fixture
def site_rule(configure):
    configure(LIMITS=[{"name": "site", "rate": "99/m"}])
