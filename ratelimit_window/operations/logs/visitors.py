"""Who made a logged request, by the site's proxy settings, and whether the log can tell.

The settings count proxies from Django, but most logs are written by the nearest proxy, which has
not yet added its own peer to the header. So a number is tried one lower first. If that leads to
a private address, the log is the application server's, and the whole number applies.
"""

from collections import Counter
from dataclasses import replace
from functools import lru_cache

from django.utils.translation import gettext

from ... import conf
from ...core.addresses import UNKNOWN, NetworkMap, format_address, is_private, parse_address
from ...request import proxies
from ...request.clients import printable
from .fields import XFF, Headers

_FEW = 10  # a site has few proxies, while an intranet has many visitors with private addresses
_MAX_HEADER = 2000


class Visitors:
    def __init__(self, proxies_before: int | None = None) -> None:
        """`proxies_before` replaces TRUSTED_PROXIES: how many stand before the log's writer."""
        self._given = proxies_before is not None
        self._settings = conf.get()
        if self._given:
            self._settings = replace(self._settings, trusted_proxies=proxies_before)
        self._header = self._settings.proxy_header if self._settings.trusted_proxies else XFF
        self._find = lru_cache(maxsize=65_536)(self._find_anew)
        self._suspects: Counter[str] = Counter()  # addresses that may be a proxy's
        self._doubts: Counter[str] = Counter()

    def address(self, peer: str, headers: Headers) -> str:
        name = self._header
        if (forwarded := headers(name)) is None and self._given:
            forwarded = headers(name := XFF)
        address, doubt = self._find(peer, forwarded and forwarded[-_MAX_HEADER:], name)
        if doubt == "private":
            self._suspects[address] += 1
        elif doubt:
            self._doubts[doubt] += 1
        return address

    def has_none(self, lines: int) -> bool:
        return self._doubts["none"] == lines

    def in_doubt(self, lines: int) -> bool:
        """Is the client of most lines unknown, so that no limit should be drawn from them?"""
        return 2 * (self._from_proxies() + self._doubts["none"] + self._doubts["unlogged"]) > lines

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
        counts = {
            none: self._doubts["none"],
            private: self._from_proxies(),
            unlogged: self._doubts["unlogged"],
            ignored: self._doubts["ignored"],
        }
        values = {
            "header": self._header.removeprefix("HTTP_").replace("_", "-").title(),
            "address": max(self._suspects, key=self._suspects.__getitem__, default=""),
        }
        return [said % {**values, "count": count} for said, count in counts.items() if count]

    def _from_proxies(self) -> int:
        return sum(count for _, count in self._suspects.most_common(_FEW))

    def _find_anew(self, peer: str, forwarded: str | None, header: str) -> tuple[str, str]:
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
