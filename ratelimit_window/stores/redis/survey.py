"""Looking at every node: its counters, its health and its eviction policy. No node is marked."""

import re
from collections.abc import Iterator
from struct import Struct

from django.utils.translation import gettext

from ..base import PROBE, Counter, StoreError
from .keys import Keys, parts, pattern
from .nodes import Node, NodeError
from .protocol import ErrorReply, pack
from .script import COUNT, HIT, run, run_on, terms
from .servers import Servers

_READING = Struct("<3q")
_PAGE = b"300"  # keys to a SCAN, so that reading them takes a millisecond or two
_PROBE_TERMS = terms(PROBE[0].quota, PROBE[0].period, 1, 0, 0)


def scan(servers: Servers, keys: Keys, name: str | None) -> Iterator[list[Counter]]:
    prefix = keys.prefix()
    options = b"MATCH", pattern(prefix, name), b"COUNT", _PAGE
    servers.discover()
    if servers.hidden:  # if it is a cluster, redirections will name the other members
        list(run(servers, COUNT, [(keys.probe(b"%d" % tag), _PROBE_TERMS) for tag in range(200)]))
    for node in servers.nodes:
        cursor = None
        while cursor != b"0":
            try:
                [page] = node.call(pack(b"SCAN", cursor or b"0", *options))
                if isinstance(page, ErrorReply):
                    raise NodeError(node, page)
            except NodeError as error:
                raise StoreError(f"Counters cannot be listed with SCAN. {error}") from error
            cursor, found = page
            yield _read(servers, prefix, found, name)


def try_nodes(servers: Servers, keys: Keys) -> dict[Node, NodeError | None]:
    """Write to each node, and say how that went."""
    servers.discover()
    outcomes: dict[Node, NodeError | None] = dict.fromkeys(servers.nodes)
    for node in outcomes:
        candidates = map(keys.probe, servers.likely_tags(node))
        if key := next((key for key in candidates if servers.owner(key) is node), None):
            try:
                list(run_on(servers, node, HIT, [(key, _PROBE_TERMS)], [0]))
            except NodeError as error:
                outcomes[node] = error
    return outcomes


def eviction_warning(node: Node) -> str:
    """Every counter expires, so the `volatile-` policies drop them too."""
    try:
        [info] = node.call(pack(b"INFO", b"memory"))
    except StoreError:
        return ""
    text = info.decode(errors="replace") if isinstance(info, bytes) else ""
    policy = re.search(r"^maxmemory_policy:((?:allkeys|volatile)\S+)", text, re.MULTILINE)
    if not policy or re.search(r"^maxmemory:0\s", text, re.MULTILINE):
        return ""
    return gettext(
        "When its memory is full, this server drops counters: its maxmemory-policy is %(policy)s. "
        "Use a server with noeviction."
    ) % {"policy": policy[1]}


def _read(servers: Servers, prefix: str, found: list[bytes], only: str | None) -> list[Counter]:
    named, items, counters = [], [], []
    for key in found:
        if counter := parts(prefix, key):
            name, period, _ = counter
            if only in (None, name):
                named.append(counter)
                items.append((key, terms(0, period, 0, 0, 0)))
    if servers.only and items:  # which spares asking where each key lies
        replies = run_on(servers, servers.only, COUNT, items, list(range(len(items))))
    else:
        replies = run(servers, COUNT, items)
    for positions, reply in replies:
        counters += [
            tuple.__new__(Counter, named[position] + reading)  # quicker than calling the class
            for position, reading in zip(positions, _READING.iter_unpack(reply), strict=True)
            if reading[1] or reading[2] > 0  # used, wait
        ]
    return counters
