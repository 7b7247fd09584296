"""Who made a logged request, by the site's proxy settings, and whether the log can tell.

The settings count proxies from Django, but most logs are written by the nearest proxy, which has
not yet added its own peer to the header. So a number is tried one lower first. If that leads to
a private address, the log is taken for the application server's, and the whole number applies.
One log cannot be both, so if it has lines of each kind, visitors may have written the last hop.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache

from django.utils.translation import gettext

from ... import conf
from ...core.addresses import UNKNOWN, NetworkMap, format_address, is_private, parse_address
from ...request import proxies
from ...request.clients import printable
from .fields import XFF, Headers

_DOUBTS = "none", "private", "unlogged", "ignored"  # `remarks` says what each means
_MAX_HEADER = 2000
_MAX_KNOWN = 65_536


@dataclass(slots=True)
class Visitor:
    address: str
    doubt: str  # one of _DOUBTS, or ""
    hop: str  # "nearer" or "further", where a number of proxies can be read either way
    requests: int = 0


class Visitors:
    def __init__(self, proxies_before: int | None = None) -> None:
        """`proxies_before` replaces TRUSTED_PROXIES: how many stand before the log's writer."""
        self._given = proxies_before is not None
        self._settings = conf.get()
        if self._given:
            self._settings = replace(self._settings, trusted_proxies=proxies_before)
        self.header = self._settings.proxy_header if self._settings.trusted_proxies else XFF
        self.known: dict[tuple[str, str | None], Visitor] = {}  # by peer and that header
        self._visitors: dict[tuple[str, str, str], Visitor] = {}

    def visitor(self, peer: str, headers: Headers) -> Visitor:
        """The caller adds to its `requests`. Most lines are answered from `known` instead."""
        key = peer, (forwarded := headers(self.header))
        name = self.header
        if forwarded is None and self._given and name != XFF:
            forwarded = headers(name := XFF)
        found = self._find(peer, forwarded and forwarded[-_MAX_HEADER:], name)
        visitor = self._visitors.get(found) or self._visitors.setdefault(found, Visitor(*found))
        if name == self.header and len(forwarded or "") < _MAX_HEADER:
            if len(self.known) >= _MAX_KNOWN:
                self.known.clear()
            self.known[key] = visitor
        return visitor

    def has_none(self) -> bool:
        counts = self._counts()
        return 0 < counts["none"] == counts["all"]

    def in_doubt(self) -> bool:
        """Are the clients too uncertain for a limit to be drawn from them?"""
        counts = self._counts()
        doubted = sum(counts[doubt] for doubt in _DOUBTS)
        return 2 * doubted > counts["all"] or bool(counts["nearer"] and counts["further"])

    def remarks(self) -> list[str]:
        none = gettext("Requests with no address, which count as one client: %(count)d.")
        private = gettext(
            "Requests from private addresses such as %(address)s, which may be a proxy and not the "
            "client: %(count)d. If it is a proxy, log %(header)s and check TRUSTED_PROXIES. If "
            "not, give --proxies 0."
        )
        unlogged = gettext(
            "Requests logged without %(header)s, by which the site finds the client: %(count)d. "
            "Log that header, or give --proxies 0 if the log has the visitors' own addresses."
        )
        ignored = gettext(
            "Requests whose %(header)s names another address than the one used: %(count)d. "
            "If proxies wrote it, give their number with --proxies. If visitors did, give "
            "--proxies %(fewer)d."
        )
        further = gettext(
            "Requests whose %(header)s was believed as in the application server's log: %(count)d. "
            "If so, give --proxies %(trusted)d. In a proxy's log, visitors can forge that entry: "
            "give --proxies %(fewer)d."
        )
        trusted = self._settings.trusted_proxies
        trusted = trusted if isinstance(trusted, int) else 0
        private_ones = (each for each in self._visitors.values() if each.doubt == "private")
        values = {
            "header": self.header.removeprefix("HTTP_").replace("_", "-").title(),
            "address": next((each.address for each in private_ones if each.requests), ""),
            "trusted": trusted,
            "fewer": max(trusted - 1, 0),
        }
        said = dict(zip(_DOUBTS, (none, private, unlogged, ignored), strict=True), further=further)
        counts = self._counts()
        return [said[kind] % {**values, "count": counts[kind]} for kind in said if counts[kind]]

    def _counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for each in self._visitors.values():
            for kind in "all", each.doubt, each.hop:
                counts[kind] += each.requests
        return counts

    def _find(self, peer: str, forwarded: str | None, header: str) -> tuple[str, str, str]:
        """The fields of a Visitor."""
        settings, sent = self._settings, None if forwarded in ("", "-") else forwarded
        if header != settings.proxy_header:
            settings = replace(settings, proxy_header=header)
        trusted, appended = settings.trusted_proxies, header in (XFF, "HTTP_FORWARDED")
        if peer == "localhost":
            peer = "127.0.0.1"
        elif not peer.strip("-") or peer.startswith(("unix:", "@")):
            peer = ""
        elif not parse_address(peer) and not (self._given and trusted and sent):
            # The server looks names up, and a name does not show whether this is a proxy.
            doubt = "ignored" if sent and not self._given else ""
            return printable(peer[:100]), doubt, ""
        address, hop = parse_address(proxies.pick(peer, sent, settings)), ""
        if forwarded is not None and trusted and isinstance(trusted, int) and not self._given:
            nearer = parse_address(proxies.pick(peer, sent, _one_fewer(header, trusted)))
            if nearer and not is_private(nearer) and (appended or not sent):
                address, hop = nearer, "nearer"
            elif nearer and nearer != address:
                hop = "further"
        if not address:
            return UNKNOWN, "none", hop
        return format_address(address), self._doubt(address, forwarded, sent, appended), hop

    def _doubt(self, address: bytes, logged: str | None, sent: str | None, appended: bool) -> str:
        trusted = self._settings.trusted_proxies
        if self._given:
            return "unlogged" if trusted and logged is None else ""
        if is_private(address):
            return "private" if sent or trusted != 0 else ""
        if isinstance(trusted, NetworkMap):
            return "unlogged" if trusted.get(address) else ""
        if trusted and logged is None and (trusted > 1 or not appended):
            return "unlogged"
        first = parse_address(sent.partition(",")[0]) if sent else None
        return "ignored" if first not in (None, address) and not is_private(first) else ""


@lru_cache(maxsize=4)
def _one_fewer(header: str, trusted: int) -> conf.Conf:
    return conf.Conf(trusted_proxies=trusted - 1, proxy_header=header)
