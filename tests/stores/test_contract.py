"""The shipped contract, on every store and every Redis layout, sync and async."""

import subprocess
from dataclasses import replace
from unittest import TestCase

import pytest

from ratelimit_window.stores.cache import CacheStore
from ratelimit_window.stores.local import LocalStore
from ratelimit_window.stores.redis import RedisStore
from ratelimit_window.testing.contract import StoreContract
from tests.support import servers
from tests.support.servers import Redis, redis_cache


class TestPrivateMemory(StoreContract, TestCase):
    def make_store(self, options):
        return LocalStore(options)


class TestSharedFile(StoreContract, TestCase):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.folder = str(tmp_path)

    def make_store(self, options):
        return LocalStore(replace(options, namespace="", directory=self.folder, counters=500))


class TestSharedFileAsync(TestSharedFile):
    use_async = True


class OnCache(StoreContract):
    store_class = RedisStore

    @pytest.fixture(autouse=True)
    def _alias(self, settings, cache):
        settings.CACHES = {"default": cache}

    def make_store(self, options):
        return self.store_class(replace(options, timeout=5))


class TestDjangoRedis(OnCache, TestCase):
    @pytest.fixture
    def cache(self, redis_server):
        return redis_server.cache() | {"KEY_PREFIX": "si[te]*"}


class TestDjangoRedisAsync(TestDjangoRedis):
    use_async = True


class TestBuiltInRedis(OnCache, TestCase):
    @pytest.fixture
    def cache(self, redis_server):
        backend = "django.core.cache.backends.redis.RedisCache"
        return {"BACKEND": backend, "LOCATION": redis_server.url, "OPTIONS": {"db": 0}}


class TestMemcached(OnCache, TestCase):
    store_class, slots, exact_under_races = CacheStore, 10, False
    exact_by_count = False

    @pytest.fixture
    def cache(self, memcached_server):
        return memcached_server.cache()


class TestSeveralMemcachedByPylibmc(TestMemcached):
    @pytest.fixture
    def cache(self):
        with servers.MemcachedByPylibmc() as one, servers.MemcachedByPylibmc() as two:
            yield one.cache() | {"LOCATION": f"127.0.0.1:{one.port};127.0.0.1:{two.port}"}


class TestMemcachedAsync(TestMemcached):
    use_async = True


class TestAnyCacheWithAtomicIncr(TestMemcached):
    @pytest.fixture
    def cache(self):
        backend = "django.core.cache.backends.locmem.LocMemCache"
        return {"BACKEND": backend, "OPTIONS": {"MAX_ENTRIES": 100_000}}


class TestCluster(OnCache, TestCase):
    @pytest.fixture
    def cache(self, cluster_nodes):
        return cluster_nodes[0].cache()


class TestClusterAsync(TestCluster):
    use_async = True


@pytest.fixture(scope="module")
def shards():
    with Redis() as one, Redis() as two, Redis() as three:
        yield redis_cache(
            [one.url, two.url, three.url], CLIENT_CLASS="django_redis.client.ShardClient"
        )


@pytest.fixture(scope="module")
def sentinel():
    with servers.sentinel_group() as (*_, cache):
        yield cache


@pytest.fixture(scope="module")
def valkey():
    with Redis(name="valkey-server") as server:
        yield server.cache()


@pytest.fixture(scope="module")
def unix_socket():
    with Redis("--unixsocket", "redis.sock") as server:
        servers.wait_until((server.folder / "redis.sock").exists)
        yield redis_cache(f"unix://{server.folder}/redis.sock?db=2")


@pytest.fixture(scope="module")
def tls_and_acl():
    """A user with the rights that the docs list, and not even TIME."""
    port = servers.free_port()
    tls = ["--tls-port", port, "--tls-cert-file", "cert", "--tls-key-file", "key"]
    server = Redis(*tls, "--tls-auth-clients", "no")
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key", "-out", "cert"]
    openssl = [servers.program("openssl"), *request, *subject]
    subprocess.run(openssl, cwd=server.folder, check=True, capture_output=True)
    with server:
        rights = ["+evalsha", "+eval", "+get", "+set", "+del", "+scan", "+select"]
        server("ACL", "SETUSER", "limiter", "on", ">secret", "~*rlw1*", *rights)
        server("ACL", "SETUSER", "default", "off")
        yield redis_cache(
            f"rediss://limiter@127.0.0.1:{port}/1?socket_timeout=99&retry_on_timeout=true",
            PASSWORD="secret",
            CONNECTION_POOL_KWARGS={"ssl_ca_certs": str(server.folder / "cert")},
        )


class TestShards(OnCache, TestCase):
    @pytest.fixture
    def cache(self, shards):
        return shards


class TestSentinel(OnCache, TestCase):
    @pytest.fixture
    def cache(self, sentinel):
        return sentinel


class TestValkey(OnCache, TestCase):
    @pytest.fixture
    def cache(self, valkey):
        return valkey


class TestUnixSocket(OnCache, TestCase):
    @pytest.fixture
    def cache(self, unix_socket):
        return unix_socket


class TestTlsAndAcl(OnCache, TestCase):
    @pytest.fixture
    def cache(self, tls_and_acl):
        return tls_and_acl


class TestTlsAndAclAsync(TestTlsAndAcl):
    use_async = True
