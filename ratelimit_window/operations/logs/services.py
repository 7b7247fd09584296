"""The logs of Caddy, Traefik, AWS load balancers, CloudFront and the Heroku router."""

import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from . import common
from .fields import (
    AGENT,
    HOST,
    QUOTED,
    REFERER,
    XFF,
    Entry,
    epoch,
    iso_time,
    local_time,
    split_request,
    unescape,
)

# No prefix has a quote, so text that a visitor put in a quoted field cannot pass for a line.
_HEROKU = re.compile(
    rf'([^"]*?)\bat=\w+ (?:code=\w+ desc="[^"]*+" )?method=(\S++) path="({QUOTED})" host=(\S*+) '
    rf'(?:request_id=\S*+ )?fwd="({QUOTED})" [^"]*?\bstatus=(\d*)'
).match
_BALANCER = re.compile(
    r'[^"]*?(\d{4}-\d\d-\d\dT[\d:.]++Z) \S++ (\S+):\d++ \S++ (?:[\d.-]++ ){3}(\d\d\d|-) '
    rf'(?:[\d-]++ ){{3}}"({QUOTED})" "({QUOTED})"'
).match
_SYSLOG_TIME = re.compile(r"\b(\w\w\w) ([ \d]?\d) (\d\d:\d\d:\d\d)\b").search
_JSON = json.JSONDecoder().raw_decode
_WRAPPERS = "log", "MESSAGE", "message", "textPayload"  # Docker, journald and cloud collectors
_UNITS = 1, 10**3, 10**9  # Caddy can also count milliseconds or nanoseconds
_REDACTED = "HTTP_AUTHORIZATION", "HTTP_PROXY_AUTHORIZATION", "HTTP_COOKIE"

_CLOUDFRONT_FIELDS = (
    "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) "
    "cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header"
)


def heroku(line: str) -> Entry | None:
    if "fwd=" not in line or not (found := _HEROKU(line)):
        return None
    prefix, method, target, host, chain, status = found.groups()
    second = iso_time(prefix)
    if not second and (stamp := _SYSLOG_TIME(prefix)):  # it has no year, so take a leap year
        second = local_time(f"{int(stamp[2]):02}/{stamp[1]}/2000:{stamp[3]} +0000")
    forwarded, _, peer = chain.rpartition(",")  # the router has appended its own peer
    return second, peer.strip(), method, unescape(target), status, {HOST: host, XFF: forwarded}.get


def balancer(line: str) -> Entry | None:
    if not (found := _BALANCER(line)):
        return None
    when, peer, status, request_line, agent = found.groups()
    method, url = split_request(request_line)
    host = url.partition("://")[2].partition("/")[0]
    headers = {AGENT: unescape(agent), HOST: host, XFF: ""}
    return iso_time(when), peer, method, url, status, headers.get


class CloudFront:
    """Tab-separated, in the standard order unless a #Fields line gives another."""

    def __init__(self) -> None:
        self.fields = _CLOUDFRONT_FIELDS.split()

    def __call__(self, line: str) -> Entry | None:
        values = line.rstrip("\n").split("\t")
        return _cloudfront(dict(zip(self.fields, values, strict=False)))


class Json:
    """One object to a line: a server's own, or a collector's around a line of text."""

    def __init__(self) -> None:
        # Traefik logs only the headers that it is told to keep, and only where they were sent.
        self._kept: set[str] = set()

    def __call__(self, line: str, wrapped: bool = False) -> Entry | None:
        if (start := line.find("{")) < 0:
            return None
        try:
            record = _JSON(line, start)[0]
            if "RequestMethod" in record:
                return self._traefik(record)
            if isinstance(record.get("request"), dict):
                return _caddy(record, line[:start])
            if "c-ip" in record:
                return _cloudfront({name: str(value) for name, value in record.items()})
            inner = next((record[name] for name in _WRAPPERS if name in record), "")
            if wrapped or not isinstance(inner, str):
                return None
            return common.read(inner) or heroku(inner) or balancer(inner) or self(inner, True)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            return None

    def _traefik(self, record: dict[str, Any]) -> Entry:
        headers = {
            _meta_name(name[8:]): str(value)
            for name, value in record.items()
            if name.startswith("request_")
        }
        self._kept.update(headers)
        headers = dict.fromkeys(self._kept, "") | headers
        if "RequestHost" in record:
            headers[HOST] = str(record["RequestHost"])
        # ClientHost is X-Forwarded-For where Traefik trusts that, and otherwise the peer.
        client = str(record.get("ClientHost", ""))
        peer = str(record.get("ClientAddr", client))
        if not headers.get(XFF):
            headers[XFF] = "" if client in (peer, peer.rpartition(":")[0].strip("[]")) else client
        second = iso_time(record.get("StartUTC") or record.get("StartLocal") or record["time"])
        method, target = str(record["RequestMethod"]), str(record["RequestPath"])
        return second, peer, method, target, str(record.get("DownstreamStatus", "-")), headers.get


def _caddy(record: dict[str, Any], prefix: str) -> Entry | None:
    request, when = record["request"], record.get("ts", prefix)
    if not str(record.get("logger", "http.log.access")).startswith("http.log.access"):
        return None  # an error's record repeats the request
    second = iso_time(when) if isinstance(when, str) else max(epoch(when / n) for n in _UNITS)
    sent = {_meta_name(name): ",".join(each) for name, each in request.get("headers", {}).items()}
    sent[HOST] = str(request.get("host", ""))
    absent = "" if "headers" in request else None

    def headers(name: str) -> str | None:
        return None if name in _REDACTED else sent.get(name, absent)

    peer = str(request.get("remote_ip") or request.get("remote_addr", ""))
    return second, peer, str(request["method"]), str(request["uri"]), str(record["status"]), headers


def _cloudfront(record: dict[str, str]) -> Entry | None:
    try:
        second = iso_time(f"{record['date']} {record['time']}")
        peer, method, target = record["c-ip"], record["cs-method"], record["cs-uri-stem"]
    except KeyError:
        return None
    if (query := record.get("cs-uri-query", "-")) != "-":
        target += f"?{query}"
    agent = record.get("cs(User-Agent)")
    headers = {
        AGENT: agent and _decoded(agent),
        REFERER: record.get("cs(Referer)"),
        HOST: record.get("x-host-header"),
        # CloudFront is the outermost proxy, so its peer is the visitor.
        XFF: "",
        "HTTP_CLOUDFRONT_VIEWER_ADDRESS": "",
    }
    # It encodes the percent sign of a URL once more.
    target = target.replace("%25", "%")
    return second, peer, method, target, record.get("sc-status", "-"), headers.get


@lru_cache(maxsize=1024)
def _decoded(agent: str) -> str:
    return unquote(agent.replace("%25", "%"))


@lru_cache(maxsize=1024)
def _meta_name(header: str) -> str:
    name = header.upper().replace("-", "_")
    return name if name == "CONTENT_TYPE" else f"HTTP_{name}"
