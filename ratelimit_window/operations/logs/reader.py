"""From log files to requests, with a count of what was left out."""

import codecs
import gzip
import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import TypeAlias
from urllib.parse import unquote

from django.conf import settings
from django.urls import get_script_prefix
from django.utils.translation import gettext

from ...request.clients import printable
from . import common, services
from .fields import Entry, Format, Headers
from .visitors import Visitors

EXAMPLE = '192.0.2.7 - - [31/Jan/2030:18:00:00 +0100] "GET /search/ HTTP/1.1" 200 512'
MAX_LINE = 65_536
REPORT_EVERY = 20_000  # lines
_SAMPLE = 200  # lines

# Seconds since the epoch, the client's address, method, path, query, status and headers.
# The path is "" if the client sent no HTTP.
Line: TypeAlias = tuple[int, str, str, str, str, str, Headers]


class BadLog(Exception):
    pass


class LogReader:
    def __init__(
        self,
        visitors: Visitors,
        given: Format | None,
        wanted: Callable[[str], bool] | None,
        skip_static: bool,
    ) -> None:
        """`wanted` takes a path. Only the lines that are kept count towards doubt about clients."""
        self.wanted = wanted
        self.visitors, self.given, self.skip_static = visitors, given, skip_static
        self.static = 0  # requests under STATIC_URL
        self.lines = 0
        self.unreadable = 0
        self.first_unreadable = ""

    def read(
        self, name: str, file: io.BufferedReader, advance: Callable[[int], None]
    ) -> Iterator[Line]:
        """`advance` is told now and then how many more bytes are done."""
        try:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            wide = source.peek(2)[:2] == codecs.BOM_UTF16_LE  # as Windows PowerShell saves it
            text = io.TextIOWrapper(source, "utf-16" if wide else "utf-8", "replace")
            done = 0

            def report() -> None:
                nonlocal done
                if file.seekable():
                    advance(file.tell() - done)
                    done = file.tell()

            yield from self._parse(name, _lines(text), report)
            text.detach()
        except (OSError, EOFError, zlib.error) as error:
            raise BadLog(f"{name}: {error}") from error

    def _parse(self, name: str, lines: Iterator[str], report: Callable[[], None]) -> Iterator[Line]:
        sample, cloudfront = list(itertools.islice(lines, _SAMPLE)), services.CloudFront()
        formats: list[Format] = [common.read, services.balancer, services.Json(), cloudfront]
        if self.given:
            formats = [self.given]
        elif any(map(services.heroku, sample)):
            formats = [services.heroku]  # the application's lines repeat the router's requests
        else:
            formats.append(services.heroku)
        # Rules' paths leave out the script prefix.
        prefix, static = get_script_prefix(), str(settings.STATIC_URL)
        has_prefix, has_static = prefix != "/", static.startswith("/") and static != prefix
        known, forwarding, readable, first = self.visitors.known, self.visitors.header, 0, ""
        for number, line in enumerate(itertools.chain(sample, lines), 1):
            if not number % REPORT_EVERY:
                report()
            entry = formats[0](line) or _by_another(formats, line)
            if not entry or not entry[0]:
                if line.startswith("#Fields:"):
                    cloudfront.fields = line.split()[1:]
                elif line.strip() and not line.startswith("#Version:"):
                    self.unreadable += 1
                    first = first or f"{name}:{number}: {printable(line.strip()[:200])}"
                continue
            readable += 1
            second, peer, method, target, status, headers = entry
            path, _, query = target.partition("?")
            if path[:1] != "/":  # a whole URL, as sent to a proxy
                path = "/" + path.split("/", 3)[3] if path.count("/") > 2 else ""
            if "%" in path:
                path = unquote(path)
            if has_static and path.startswith(static):
                self.static += 1
                if self.skip_static:
                    continue
            if has_prefix and path.startswith(prefix):
                path = path[len(prefix) - 1 :]
            if self.wanted and not self.wanted(path):
                continue
            visitor = known.get((peer, headers(forwarding))) or self.visitors.visitor(peer, headers)
            visitor.requests += 1
            yield second, visitor.address, method, path, query, status, headers
        self.lines += readable
        self.first_unreadable = self.first_unreadable or first
        if first and not readable:
            raise self.nothing_readable(first)

    def nothing_readable(self, found: str) -> BadLog:
        if self.given:
            return BadLog(gettext("No line fits --log-format.\n  Found: %s") % found)
        message = gettext(
            "No line is readable.\n  Found:    %(found)s\n  Expected: %(example)s\n"
            "The logs of Caddy, Traefik, ALB, CloudFront and Heroku are read too. "
            "For any other, give --log-format."
        )
        return BadLog(message % {"found": found, "example": EXAMPLE})


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    """A line that is too long is given as its first characters, and so is unreadable."""
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE and line[-1] != "\n":
            while (rest := text.readline(MAX_LINE)) and rest[-1] != "\n":
                pass
            line = line[:40] + "…"
        yield line.removeprefix("\ufeff")  # files that were joined have several


def _by_another(formats: list[Format], line: str) -> Entry | None:
    """The format that fits is tried first from now on."""
    for position in range(1, len(formats)):
        if (entry := formats[position](line)) and entry[0]:
            formats.insert(0, formats.pop(position))
            return entry
    return None
