"""Reading access logs in the common and combined formats."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache, partial
from urllib.parse import unquote

from django.conf import settings
from django.urls import get_script_prefix
from django.utils.translation import gettext

from ..core.addresses import UNKNOWN, address_client, format_address, parse_address
from ..request.clients import printable

EXAMPLE = '192.0.2.7 - - [31/Jan/2030:18:00:00 +0100] "GET /search/ HTTP/1.1" 200 512'
MAX_LINE = 65_536
REPORT_EVERY = 20_000  # lines

_LINE = re.compile(
    r"([^\[]{0,1000}+)\[(\d\d/\w\w\w/\d{4}:\d\d:\d\d):([0-6]\d)(?:\.\d+)? ([+-]\d\d:?\d\d)\] "
    r'"([^"\\]*+(?:\\.[^"\\]*+)*+)" (\d\d\d|-)(?!\S)'
)
_NONE = ("",) * 6
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905

# (seconds since the epoch, (address, client), request line, status)
Line = tuple[int, tuple[str, str], str, str]


class BadLog(Exception):
    pass


class LogReader:
    def __init__(self, skip_static: bool = False) -> None:
        self.skip_static = skip_static
        self.static = 0  # requests under STATIC_URL
        self.lines = 0
        self.unreadable = 0
        self.first_unreadable = ""

    def read(
        self, name: str, file: io.BufferedReader, advance: Callable[[int], None]
    ) -> Iterator[Line]:
        """`advance` is told now and then how many more bytes are done."""
        done = 0
        readable, first = 0, ""
        # As they stand in a request line. Rules' paths leave out the script prefix.
        prefix, static = f" {get_script_prefix()}", f" {settings.STATIC_URL}"
        has_prefix, has_static = prefix != " /", static.startswith(" /") and static != prefix
        try:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            text = io.TextIOWrapper(source, "utf-8-sig", "replace")
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), 1):
                match = _LINE.match(line)
                head, minute, second, zone, request_line, status = (
                    match.groups() if match else _NONE
                )
                if match and (start := _minute(minute, zone)):
                    readable += 1
                    if has_static and static in request_line:
                        self.static += 1
                        if self.skip_static:
                            continue
                    if has_prefix:
                        request_line = request_line.replace(prefix, " /", 1)
                    yield start + int(second), _who(head), request_line, status
                elif line.strip():
                    self.unreadable += 1
                    first = first or f"{name}:{number}: {printable(line.strip()[:200])}"
                if not number % REPORT_EVERY and file.seekable():
                    advance(file.tell() - done)
                    done = file.tell()
            text.detach()
        except (OSError, EOFError, zlib.error) as error:
            raise BadLog(f"{name}: {error}") from error
        self.lines += readable
        self.first_unreadable = self.first_unreadable or first
        if first and not readable:
            raise BadLog(nothing_readable(first))


def nothing_readable(found: str) -> str:
    message = gettext("No line is readable.\n  Found:    %(found)s\n  Expected: %(example)s")
    return message % {"found": found, "example": EXAMPLE}


def split_request(request_line: str) -> tuple[str, str, str]:
    """Method, path and query. The path is "" if the client sent no HTTP."""
    method, _, rest = request_line.partition(" ")
    target, _, query = rest.partition(" ")[0].partition("?")
    if not target.startswith("/"):  # a whole URL, as sent to a proxy
        target = "/" + target.split("/", 3)[3] if target.count("/") > 2 else ""
    return method, unquote(target) if "%" in target else target, query


@lru_cache(maxsize=4096)
def _minute(text: str, zone: str) -> int:
    """Seconds since the epoch; 0 if there is no such time."""
    try:
        month = _MONTHS.index(text[3:6].lower()) + 1
        year, day, hour, minute = map(int, (text[7:11], text[:2], text[12:14], text[15:]))
        local = int(datetime(year, month, day, hour, minute, tzinfo=UTC).timestamp())
    except ValueError:
        return 0
    moment = local - int(zone[0] + "1") * (int(zone[1:3]) * 3600 + int(zone[-2:]) * 60)
    return moment if 0 < moment < 2**32 - 100 else 0


@lru_cache(maxsize=65_536)
def _who(head: str) -> tuple[str, str]:
    """The address, and the client that it counts as."""
    fields = head.split(None, 8)
    if len(fields) > 3 and ":" in fields[0] and parse_address(fields[1]):
        del fields[0]  # Apache's vhost_combined starts with the server's own name and port
    for field in fields[:-2]:
        if address := parse_address(field.rstrip(",")):
            return format_address(address), address_client(address)
    # A host name, where the server looks them up; nothing at all on a unix socket.
    name = printable(fields[0][:100]) if len(fields) > 2 and fields[0] != "-" else UNKNOWN
    return name, name
