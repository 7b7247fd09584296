"""The common and combined formats, with what collectors and proxies add around them."""

import re
from functools import lru_cache

from ...core.addresses import is_private, parse_address
from .fields import (
    AGENT,
    QUOTED,
    REFERER,
    XFF,
    Entry,
    local_time,
    split_request,
    unescape,
)

_MAX_HEAD = 1000

_FIELDS = r'\[(\d\d/[^\]]{23,34}+)\] "(@)" (\d\d\d|-)(?!\S)(?: [\d-]++ "(@)" "(@)"(?: "(@)")?)?'
_ESCAPED = re.compile(_FIELDS.replace("@", QUOTED)).search
_PLAIN = re.compile(_FIELDS.replace("@", '[^"]*+')).search  # twice as quick
_ADDRESS = r"\d++\.[\d.]{5,}+|[\da-f:]{0,37}::[\da-f:.]{0,45}+|(?:\w++:){7}\w++"
# Any visitor can send a user's name, so nothing after the first address and its dash is believed.
_USUAL_HEAD = re.compile(rf"(?:.*?[:|] )??({_ADDRESS}) - ").match
_HOST_NAME = re.compile(r"localhost|[\w-]+(\.[\w-]+)*\.[a-zA-Z]+")
_OPENS = {'"': '"', ")": "("}


def read(line: str) -> Entry | None:
    escaped = "\\" in line
    if not (found := (_ESCAPED if escaped else _PLAIN)(line)):
        return None
    start = found.start()
    when, request_line, status, referer, agent, last = found.groups()
    if usual := _USUAL_HEAD(line, 0, start):
        peer, forwarded = usual[1], None
    else:
        peer, forwarded = _addresses(line[:start]) if start < _MAX_HEAD else ("", None)
    if last is not None and forwarded is None and _is_forwarded(last[-100:]):
        forwarded = last
    if escaped and agent is not None:
        referer, agent = unescape(referer), unescape(agent)
    words = request_line.split(" ", 2)
    method, target = words[:2] if len(words) > 1 and not escaped else split_request(request_line)
    headers = {AGENT: agent, XFF: forwarded, REFERER: referer}
    return local_time(when), peer, method, target, status, headers.get


@lru_cache(maxsize=65_536)
def _addresses(head: str) -> tuple[str, str | None]:
    """The peer and X-Forwarded-For. They are read from the right, so a prefix may hold anything."""
    rest, forwarded = _without_user(head), None
    if rest[-1:] in _OPENS:  # 10.0.0.7 "192.0.2.1"
        rest, forwarded = _enclosed(rest)
        if not parse_address(rest.rpartition(" ")[2]):  # the header in place of the peer
            rest, forwarded = forwarded or "", None
    rest, _, peer = rest.rpartition(" ")
    peer = peer.rpartition("\t")[2]
    if not parse_address(peer):
        # Apache can look names up, and grep puts a file's name and a colon first.
        peer = peer if _HOST_NAME.fullmatch(peer) else peer.partition(":")[2] or peer
        if not (parse_address(peer) or _HOST_NAME.fullmatch(peer)):
            return "", forwarded
    if forwarded is None and rest:
        forwarded = _enclosed(rest)[1] if rest[-1] in _OPENS else _bare_list(rest)
    return peer, forwarded


def _without_user(head: str) -> str:
    """Drop the ident and the user. Formats leave out either, and a user's name may have spaces."""
    head = " " + head.rstrip(" ")
    if head.endswith(" - -"):
        return head[:-4]
    if " - " in head and not head.endswith(" -"):
        return head.rpartition(" - ")[0]
    for shorter in (head.rsplit(" ", count)[0] for count in (1, 2)):
        if parse_address(shorter.rpartition(" ")[2]):
            return shorter
    return head.removesuffix(" -")


def _enclosed(text: str) -> tuple[str, str | None]:
    rest, _, inside = text[:-1].rpartition(_OPENS[text[-1]])
    return rest.rstrip(), inside if _is_forwarded(inside[-100:]) else None


def _bare_list(text: str) -> str | None:
    text, _, last = text.rpartition(" ")
    hops = [last.removesuffix(",")]
    while text.endswith(","):
        text, _, hop = text[:-1].rpartition(" ")
        hops.append(hop)
    if not (address := parse_address(hops[0].rpartition(",")[2])):
        return None
    # One address may instead be the collector's host, or Apache's own name and port.
    if len(hops) == 1 and "," not in last and (is_private(address) or _has_port(last)):
        return None
    return ",".join(reversed(hops))


def _is_forwarded(text: str) -> bool:
    """A proxy wrote the last entry. A private one with a port is nginx's upstream instead."""
    if text == "-":
        return True
    address = parse_address(last := text.rpartition(",")[2])
    return bool(address and not (":" in last and _has_port(last) and is_private(address)))


def _has_port(text: str) -> bool:
    return text.count(":") == 1 or "]:" in text
