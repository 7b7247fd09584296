"""Who made a logged request, by the site's proxy settings, and whether the log can tell.

The settings count proxies from Django, but most logs are written by the nearest proxy, which has
not yet added its own peer to the header. So a number is tried one lower first. If that leads to
a private address, the log is the application server's, and the whole number applies.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from heapq import nlargest
from operator import attrgetter

from django.utils.translation import gettext

from ... import conf
from ...core.addresses import UNKNOWN, NetworkMap, format_address, is_private, parse_address
from ...request import proxies
from ...request.clients import printable
from .fields import XFF, Headers

_FEW = 10  # a site has few proxies, while an intranet has many visitors with private addresses
_MAX_HEADER = 2000
_MAX_KNOWN = 65_536


@dataclass(slots=True)
class Visitor:
    address: str
    doubt: str  # "", "none", "private", "unlogged" or "ignored": see `remarks`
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
        self._visitors: dict[tuple[str, str], Visitor] = {}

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

    def has_none(self, lines: int) -> bool:
        return self._count("none") == lines

    def in_doubt(self, lines: int) -> bool:
        """Is the client of most lines unknown, so that no limit should be drawn from them?"""
        return 2 * sum(map(self._count, ("none", "private", "unlogged"))) > lines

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
            "Visitors can forge it. If proxies wrote it, give their number with --proxies."
        )
        values = {
            "header": self.header.removeprefix("HTTP_").replace("_", "-").title(),
            "address": "".join(each.address for each in self._with("private")[:1]),
        }
        said = {"none": none, "private": private, "unlogged": unlogged, "ignored": ignored}
        counts = {doubt: self._count(doubt) for doubt in said}
        return [said[doubt] % {**values, "count": n} for doubt, n in counts.items() if n]

    def _count(self, doubt: str) -> int:
        return sum(each.requests for each in self._with(doubt))

    def _with(self, doubt: str) -> list[Visitor]:
        found = [each for each in self._visitors.values() if each.doubt == doubt]
        return nlargest(_FEW, found, attrgetter("requests")) if doubt == "private" else found

    def _find(self, peer: str, forwarded: str | None, header: str) -> tuple[str, str]:
        """The address, and the kind of doubt about it."""
        settings, sent = self._settings, None if forwarded in ("", "-") else forwarded
        if header != settings.proxy_header:
            settings = replace(settings, proxy_header=header)
        trusted, appended = settings.trusted_proxies, header in (XFF, "HTTP_FORWARDED")
        text = proxies.pick(peer if parse_address(peer) else "", sent, settings) or peer
        if sent and trusted and isinstance(trusted, int) and appended and not self._given:
            nearer = proxies.pick(peer, sent, _one_fewer(header, trusted))
            if (found := parse_address(nearer)) and not is_private(found):
                text = nearer
        if not (address := parse_address(text)):
            if text == peer and peer.strip("-") and not peer.startswith(("unix:", "@")):
                return printable(peer[:100]), ""  # a host name, where the server looks them up
            return UNKNOWN, "none"
        return format_address(address), self._doubt(address, forwarded, sent, appended)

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
