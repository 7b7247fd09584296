"""Which Redis server holds which key: one, behind Sentinel or a proxy, sharded, or in a cluster."""

import contextlib
from binascii import crc_hqx
from collections.abc import Sequence

from ..base import StoreError
from .alias import Alias
from .keys import hash_tag
from .nodes import HungUp, Node, NodeError
from .protocol import ErrorReply, pack

_HASH_SLOTS = 16_384


class Servers:
    def __init__(self, alias: Alias, timeout: float) -> None:
        self._alias, self._timeout = alias, timeout
        self._sentinels = [Node(endpoint, timeout) for endpoint in alias.sentinels]
        locate = self._ask_sentinels if alias.sentinels else None
        self._seeds = {url: Node(each, timeout, locate) for url, each in alias.endpoints.items()}
        self._members: dict[tuple[str, int], Node] = {}
        self._owners: list[Node] = []  # by hash slot, in a cluster
        self._redirected: dict[Node, bytes] = {}  # a key that was sent on to each member
        self._by_tag = False  # whether only keys with the same hash tag may share a call
        # Locations after the first are replicas, unless they are shards or a cluster's.
        self.nodes = list(self._seeds.values())[: None if alias.shard else 1]
        self.known = False
        self.hidden = False  # the server will not say whether it is part of a cluster
        self.only: Node | None = None  # once known, if one server takes any keys together

    @property
    def layout(self) -> str:
        kinds = {"cluster": self._owners, "sharded": self._alias.shard, "sentinel": self._sentinels}
        return next((kind for kind, found in kinds.items() if found), "")

    def owner(self, key: bytes) -> Node:
        if self._owners:
            return self._owners[_slot(key)]
        if self._alias.shard:
            return self._seeds[self._alias.shard(key.decode())]
        return self.nodes[0]

    def split(self, keys: Sequence[bytes]) -> dict[Node, list[list[int]]]:
        """For each node, the positions of the keys that may share a call."""
        if not self.known:
            if self.nodes and self.nodes[0].failure:
                raise NodeError(self.nodes[0], self.nodes[0].failure)
            self.discover()
        shares: dict[Node, dict[bytes, list[int]]] = {}
        for position, key in enumerate(keys):
            tag = hash_tag(key) if self._by_tag else b""
            shares.setdefault(self.owner(key), {}).setdefault(tag, []).append(position)
        return {node: list(by_tag.values()) for node, by_tag in shares.items()}

    def discover(self) -> None:
        """Ask whether this is a cluster, and which member holds each slot."""
        if self._alias.problem:
            raise StoreError(self._alias.problem)
        if not self.known or self._owners:
            if not self._alias.shard and not self._sentinels:
                self._ask_any()
            self.only = self.nodes[0] if len(self.nodes) == 1 and not self._by_tag else None
            self.known = True

    def keep_slots_apart(self) -> None:
        self._by_tag, self.only = True, None

    def redirect(self, sender: Node, key: bytes, reply: ErrorReply) -> Node:
        """The node that a MOVED or ASK names. A move is remembered."""
        host, _, port = reply.rpartition(" ")[2].rpartition(":")
        node = self._member(host or sender.endpoint.host, int(port))
        if reply.code == "MOVED" and self.owner(key) is not node:
            self.keep_slots_apart()
            self._redirected[node] = key
            self._owners = self._owners or [sender] * _HASH_SLOTS
            self._owners[_slot(key)] = node
            if node not in self.nodes:
                self.nodes = [*self.nodes, node]
            if not self.hidden:  # one slot seldom moves alone
                with contextlib.suppress(StoreError):
                    self._ask(sender)
        return node

    def likely_tags(self, node: Node) -> list[bytes]:
        """Hash tags to try in turn, for a key on this node."""
        known = [hash_tag(self._redirected[node])] if node in self._redirected else []
        return [*known, *(b"%d" % number for number in range(2000))]

    def close(self) -> None:
        for node in [*self._seeds.values(), *self._members.values(), *self._sentinels]:
            node.close()

    def _ask_any(self) -> None:
        errors = []
        candidates = dict.fromkeys([*self.nodes, *self._seeds.values()])
        for node in sorted(candidates, key=lambda node: bool(node.failure)):
            try:
                if self._ask(node):
                    return
            except NodeError as error:
                errors.append(error)
        raise errors[0]

    def _ask(self, node: Node) -> bool:
        """Returns False if the answer says nothing about the nodes in use."""
        try:
            [ranges] = node.call(pack(b"CLUSTER", b"SLOTS"))
        except HungUp:  # as twemproxy does on a command that it lacks
            ranges = None
        if isinstance(ranges, list):
            owners = [node] * _HASH_SLOTS
            for first, last, (host, port, *_), *_ in ranges:
                owner = self._member(host.decode() if host else node.endpoint.host, port)
                owners[first : last + 1] = [owner] * (last + 1 - first)
            self.hidden = False
            self._use(owners)
        elif self._owners:
            self._replace_failed(node)
        elif node is not self.nodes[0]:
            return False
        elif "cluster support disabled" not in str(ranges):
            # It may enforce slots all the same, or route a call by its first key alone.
            self.hidden = self._by_tag = True
        return True

    def _replace_failed(self, guide: Node) -> None:
        """Without CLUSTER SLOTS, only a redirection tells which member has taken over."""
        for failed in [node for node in self.nodes if node.failure and node is not guide]:
            key = self._redirected.get(failed)
            reply = guide.call(pack(b"GET", key))[0] if key else None
            heir = guide
            if key and isinstance(reply, ErrorReply):
                heir = self.redirect(guide, key, reply) if reply.code == "MOVED" else failed
            self._use([heir if owner is failed else owner for owner in self._owners])

    def _use(self, owners: list[Node]) -> None:
        self.keep_slots_apart()
        self._owners, self.nodes = owners, list(dict.fromkeys(owners))
        for node in list(self._members.values()):
            if node not in self.nodes:  # no probe would clear it
                node.failure = ""

    def _member(self, host: str, port: int) -> Node:
        if (host, port) not in self._members:
            seeds = list(self._seeds.values())
            endpoint = seeds[0].endpoint.at(host, port)
            seed = next((node for node in seeds if node.endpoint == endpoint), None)
            self._members[host, port] = seed or Node(endpoint, self._timeout)
        return self._members[host, port]

    def _ask_sentinels(self) -> tuple[str, int]:
        service = self._alias.service
        command = pack(b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", service.encode())
        for sentinel in self._sentinels:
            with contextlib.suppress(StoreError):
                [address] = sentinel.call(command)
                if address and isinstance(address, list):
                    # The one that answered is asked first next time.
                    self._sentinels = sorted(self._sentinels, key=lambda n: n is not sentinel)
                    return address[0].decode(), int(address[1])
        raise StoreError(f"no sentinel knows the primary of {service!r}")


def _slot(key: bytes) -> int:
    return crc_hqx(hash_tag(key), 0) % _HASH_SLOTS
