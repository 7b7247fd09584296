"""Notices traffic that contradicts TRUSTED_PROXIES.

A request only leaves a sample. The thread that writes the totals turns the samples into facts,
logs what this worker's facts show, and shares them for `operations.proxy_notices`.
"""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from hashlib import blake2b

from django.conf import settings

from .. import conf
from ..core import clock
from ..core.addresses import format_address, is_private, parse_address
from . import observations

logger = logging.getLogger("ratelimit_window")

FACTS = (
    "counted",  # the client should be a visitor
    "shared",  # and it is a private address that looks like a proxy's
    "forwarded",  # the expected header came
    "short",  # with fewer entries than there are proxies
    "direct",  # it did not come, and the peer is a visitor
    "internal",  # it did not come, and the peer is on the site's own network
    "replaced",  # the server took the peer from the header's first entry
)
MAX_SAMPLES = 32  # between two reviews

_ENOUGH = 20
_HOUR = 3_600_000
_MAX_PRIVATE = 100
_HEALTH_CHECK = re.compile("health|probe|googlehc", re.IGNORECASE)

# The client, the proxy header, the user agent, and whether a web server such as nginx with
# uwsgi_pass handed over its own peer.
samples: list[tuple[str, str | None, str, bool]] = []

_hour = 0
_seen: Counter[str] = Counter()
_private: Counter[str] = Counter()
_logged: set[str] = set()


def subject() -> str:
    """It changes with the settings, so that correcting them ends a notice at once."""
    given = getattr(settings, conf.SETTING, {}).get("TRUSTED_PROXIES")
    chosen = sorted(map(str, given)) if isinstance(given, set) else given, conf.get().proxy_header
    return "proxies." + blake2b(repr(chosen).encode(), digest_size=4).hexdigest()


def note(fact: str, count: int = 1) -> None:
    _seen[fact] += count
    observations.pending[subject(), fact] += count


def review() -> None:
    global _hour
    taken, samples[:] = samples[:], []
    for fact, count in Counter(fact for sample in taken for fact in _facts(*sample)).items():
        note(fact, count)
    for kind, message in explain(
        _seen, max(_private, key=_private.__getitem__, default="")
    ).items():
        if kind not in _logged:
            _logged.add(kind)
            logger.warning("%s", message)
    if clock.now() - _hour >= _HOUR:
        if _hour:
            _start_again()
        _hour = clock.now()


def explain(seen: Mapping[str, int], address: str = "") -> dict[str, str]:
    """What these counts of facts show and what to set, by kind of mistake."""
    found: dict[str, str] = {}
    if not any(seen.values()):
        return found
    trusted = conf.get().trusted_proxies
    header = conf.get().proxy_header.removeprefix("HTTP_").replace("_", "-").title()
    counts = isinstance(trusted, int)
    now = "TRUSTED_PROXIES is " + (str(trusted) if counts else "a list" if trusted else "not set")

    if seen["shared"] >= max(_ENOUGH, 0.9 * seen["counted"]):
        fix = (
            f"raise it to the number of proxies that append to {header}"
            if counts or not trusted
            else "add its network to the list"
        )
        found["shared"] = (
            f"{now}, and {seen['shared'] / max(seen['counted'], seen['shared']):.0%} of recent "
            f"requests count as a private or unknown address{f' ({address})' if address else ''}, "
            f"so visitors share one quota. If that is a proxy, {fix}, and check that the header "
            "reaches Django. See docs/proxies.md."
        )
    # A few internal calls are usual, so they count only if the header never comes at all.
    missing = seen["direct"] + (0 if seen["forwarded"] else seen["internal"])
    if missing >= max(_ENOUGH, seen["forwarded"]) and (counts or not seen["forwarded"]):
        found["missing"] = (
            f"{now}, but {missing / (missing + seen['forwarded']):.0%} of recent requests came "
            f"without {header}, so visitors may share one quota or forge their address. With no "
            "proxy, or nginx with uwsgi_pass, set TRUSTED_PROXIES to 0. Otherwise have the proxy "
            "send that header, or name the one it sends in PROXY_HEADER. waitress removes it "
            "unless given --trusted-proxy. See docs/proxies.md."
        )
    if seen["short"] >= max(_ENOUGH, 0.9 * seen["forwarded"]):
        found["short"] = (
            f"{now}, but {header} nearly always has fewer entries, so visitors can forge their "
            "address. Lower it to the number of proxies that append to that header."
        )
    if seen["replaced"]:
        found["replaced"] = (
            f"{now}, but the server seems to have replaced the peer's address with the first "
            "entry of X-Forwarded-For, which visitors can forge. uvicorn does so with "
            "FORWARDED_ALLOW_IPS=*, and daphne with --proxy-headers. Set TRUSTED_PROXIES to the "
            "number of proxies, which does not depend on the peer, or turn that option off."
        )
    return found


def warn_of_unset(peer: str) -> None:
    """For a site without the app, where no check asks for the setting."""
    if "unset" not in _logged and ((address := parse_address(peer)) is None or is_private(address)):
        _logged.add("unset")
        logger.warning(
            "A request from %s has a forwarded address, which is ignored: all visitors behind "
            "that proxy count as one client. If it is your only proxy, set "
            'RATELIMIT_WINDOW = {"TRUSTED_PROXIES": 1}. For other stacks, see docs/proxies.md.',
            format_address(address),
        )


def forget() -> None:
    samples.clear()
    _start_again()


def _start_again() -> None:
    for each in _seen, _private, _logged:
        each.clear()


def _facts(client: str, forwarded: str | None, agent: str, handed_over: bool) -> list[str]:
    if _HEALTH_CHECK.search(str(agent)[:100]):
        return []
    address, trusted = parse_address(client), conf.get().trusted_proxies
    private, name = address is None or is_private(address), format_address(address)
    if forwarded is None:
        if private and (settings.DEBUG or conf.testing()):  # a developer's own requests
            return []
        if trusted:
            return ["internal" if private and not handed_over else "direct"]
    facts, entries = ["counted"], str(forwarded).split(",", conf.MAX_HOPS)
    if trusted:
        facts.append("forwarded")
        if isinstance(trusted, int) and len(entries) < trusted:
            facts.append("short")
    if private:
        if name in _private or len(_private) < _MAX_PRIVATE:
            _private[name] += 1
        # An intranet has many private visitors. A proxy is the usual one, or speaks for another.
        speaks_for_another = forwarded is not None and client not in entries[0]
        if speaks_for_another or _private[name] == max(_private.values()):
            facts.append("shared")
    return facts
