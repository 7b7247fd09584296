"""Which Redis server holds which key: one, behind Sentinel, sharded, or in a cluster."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from redis import ConnectionPool, ResponseError
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.sentinel import SentinelConnectionPool

from ..base import StoreError
from .nodes import Node, pack


class Servers:
    def __init__(self, cache: Any, timeout: float) -> None:
        self._timeout = timeout
        self._shard: Callable[[str], str] | None = None
        self._sentinels: list[Node] = []
        if hasattr(cache, "client"):  # django-redis
            client, factory = cache.client, cache.client.connection_factory
            self._shard = getattr(client, "get_server_name", None)
            pools = {
                url: factory.get_connection_pool(factory.make_connection_params(url))
                for url in client._server
            }
        else:
            backend = cache._cache
            pools = {
                url: backend._pool_class.from_url(url, **backend._pool_options)
                for url in backend._servers
            }
        self._seeds = {url: self._node(pool) for url, pool in pools.items()}
        self._pool = next(iter(pools.values()))
        self._members: dict[tuple[str, int], Node] = {}
        self._owners: list[Node] = []  # by hash slot, in a cluster
        # Locations after the first are replicas, unless they are shards or a cluster's.
        self.nodes = list(self._seeds.values())[: None if self._shard else 1]
        self.known = False
        self.only: Node | None = None  # once known, if there is just one

    @property
    def clustered(self) -> bool:
        return bool(self._owners)

    @property
    def layout(self) -> str:
        kinds = {"cluster": self.clustered, "sharded": self._shard, "sentinel": self._sentinels}
        return next((kind for kind, found in kinds.items() if found), "")

    def route(self, key: bytes) -> tuple[Node, int]:
        """Keys with the same answer may share a command."""
        if self._owners:
            slot = key_slot(key)
            return self._owners[slot], slot
        if self._shard:
            return self._seeds[self._shard(key.decode())], 0
        return self.nodes[0], 0

    def discover(self, probing: bool = False) -> None:
        """Ask whether this is a cluster, and which member holds each slot."""
        if not self._shard and not self._sentinels and (self.clustered or not self.known):
            self._read_slots(probing)
        self.only = self.nodes[0] if len(self.nodes) == 1 and not self.clustered else None
        self.known = True

    def member(self, host: str, port: int) -> Node:
        address = host, port
        if address not in self._members:
            self._members[address] = Node(self._pool, self._timeout, address=address)
        return self._members[address]

    def close(self) -> None:
        for node in [*self._seeds.values(), *self._members.values(), *self._sentinels]:
            node.close()

    def _read_slots(self, probing: bool) -> None:
        failure = None
        for node in sorted([*self.nodes, *self._seeds.values()], key=lambda n: bool(n.failure)):
            try:
                ranges = node.call(pack(b"CLUSTER", b"SLOTS"), probing=probing)
            except ResponseError:  # no cluster
                if node is self.nodes[0]:
                    return
                continue
            except StoreError as error:
                failure = failure or error
                continue
            owners = [node] * REDIS_CLUSTER_HASH_SLOTS
            for first, last, (host, port, *_), *_ in ranges:
                owner = self.member(host.decode() if host else node.host, port)
                owners[first : last + 1] = [owner] * (last + 1 - first)
            self._owners, self.nodes = owners, list(dict.fromkeys(owners))
            return
        if failure:
            raise failure

    def _node(self, pool: ConnectionPool) -> Node:
        if not isinstance(pool, SentinelConnectionPool):
            return Node(pool, self._timeout)
        sentinels = pool.sentinel_manager.sentinels
        self._sentinels = [Node(each.connection_pool, self._timeout) for each in sentinels]
        return Node(pool, self._timeout, partial(self._ask_sentinels, pool.service_name))

    def _ask_sentinels(self, service: str) -> tuple[str, int]:
        command = pack(b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", service.encode())
        for sentinel in sorted(self._sentinels, key=lambda node: bool(node.failure)):
            with contextlib.suppress(StoreError, ResponseError):
                if address := sentinel.call(command, probing=True):
                    sentinel.failure = ""
                    return address[0].decode(), int(address[1])
        raise StoreError(f"no sentinel knows the primary of {service!r}")
