"""Memcached set-ups: a unix socket, ElastiCache's configuration endpoint, and sites' own parts."""

import contextlib
import json
import pickle
import socketserver
import threading
from contextvars import ContextVar

from django.core.cache.backends.memcached import PyMemcacheCache
from pymemcache import HashClient, PooledClient

from .servers import AS_ROOT, Memcached, program

current_tenant = ContextVar("tenant")


def key_by_tenant(key, prefix, version):
    """Raises where there is no tenant, as in a background thread."""
    return f"{current_tenant.get()}:{prefix}:{version}:{key}"


@contextlib.contextmanager
def tenant(name):
    token = current_tenant.set(name)
    try:
        yield
    finally:
        current_tenant.reset(token)


class MemcachedOnSocket(Memcached):
    def command(self):
        self.folder.chmod(0o777)
        user = ["-u", "nobody"] if AS_ROOT else []
        return [program("memcached"), "-s", self.folder / "socket", *user]

    def ready(self):
        return (self.folder / "socket").exists()

    def cache(self):
        return super().cache() | {"LOCATION": f"unix:{self.folder}/socket"}


class ConfigurationEndpoint(socketserver.ThreadingTCPServer):
    """Answers `config get cluster` with its `nodes`, as ElastiCache does."""

    daemon_threads = True

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for _ in self.rfile:
                nodes = " ".join(f"localhost|127.0.0.1|{node.port}" for node in self.server.nodes)
                body = f"1\n{nodes}\n"
                self.wfile.write(f"CONFIG cluster 0 {len(body)}\r\n{body}\r\nEND\r\n".encode())

    def __init__(self, *nodes):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.nodes = list(nodes)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def cache(self):
        backend = "django_elastipymemcache.backend.ElastiPymemcache"
        return {"BACKEND": backend, "LOCATION": f"127.0.0.1:{self.server_address[1]}"}


class JsonSerde:
    def serialize(self, key, value):
        return json.dumps(value).encode(), 7

    def deserialize(self, key, value, flags):
        return json.loads(value)


class PicklingSerde:
    """Pickles numbers too, which `incr` cannot change."""

    def serialize(self, key, value):
        return pickle.dumps(value), 0

    def deserialize(self, key, value, flags):
        return pickle.loads(value)


class DriverAsProperty(PyMemcacheCache):
    @property
    def _cache(self):
        return HashClient(self.client_servers, **self._options)


class AnotherDriver(PyMemcacheCache):
    def __init__(self, server, params):
        super().__init__(server, params)
        self._class = lambda servers, use_pooling, **options: PooledClient(servers[0], **options)


class KeysByTenant(PyMemcacheCache):
    def make_key(self, key, version=None):
        return key_by_tenant(key, self.key_prefix, self.version)
