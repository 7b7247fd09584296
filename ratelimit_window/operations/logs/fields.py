"""What every format makes of a line, and the times and escapes that formats share."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeAlias

AGENT, HOST, REFERER = "HTTP_USER_AGENT", "HTTP_HOST", "HTTP_REFERER"
XFF = "HTTP_X_FORWARDED_FOR"

# Takes a header's name in request.META. Gives "" or "-" if the request did not have the header,
# and None if the log does not record it.
Headers: TypeAlias = Callable[[str], str | None]
# Seconds since the epoch (0 if unreadable), peer, method, target, status and headers.
Entry: TypeAlias = tuple[int, str, str, str, str, Headers]
Format: TypeAlias = Callable[[str], Entry | None]

QUOTED = r'[^"\\]*+(?:\\.[^"\\]*+)*+'
LOCAL_TIME = r"\d\d/\w\w\w/\d{4}:\d\d:\d\d:\d\d(?:\.\d+)? [+-]\d\d:?\d\d"

_ISO_TIME = re.compile(r"(\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d)(?:[.,]\d+)?( ?[+-]\d\d:?\d\d)?")
_ESCAPE = re.compile(r'\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|(["\\/]))')
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905


def epoch(value: str | float) -> int:
    """A replay keeps a second in 32 bits."""
    try:
        return int(float(value)) if 0 < float(value) < 2**32 - 100 else 0
    except (ValueError, OverflowError):
        return 0


@lru_cache(maxsize=4096)
def local_time(text: str) -> int:
    """04/Jan/2027:10:00:00 +0000"""
    if text[3:6].lower() not in _MONTHS or not re.fullmatch(LOCAL_TIME, text):
        return 0
    month = _MONTHS.index(text[3:6].lower()) + 1
    return _iso(f"{text[7:11]}-{month:02}-{text[:2]}T{text[12:20]}", text.rpartition(" ")[2])


def iso_time(text: str) -> int:
    """The first time like 2027-01-04T10:00:00Z in the text."""
    found = _ISO_TIME.search(text)
    return _iso(found[1], found[2] or "") if found else 0


def unescape(text: str) -> str:
    """An escaped byte becomes one character, as it does in a WSGI header."""
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda found: found[3] or chr(int(found[1] or found[2], 16)), text)


def split_request(request_line: str) -> tuple[str, str]:
    method, _, rest = request_line.partition(" ")
    target = rest.partition(" ")[0]
    if "\\" in target:
        target = unescape(re.sub(r"\\x(?=[0-9a-fA-F]{2})", "%", target))
    return method, target


@lru_cache(maxsize=4096)
def _iso(text: str, zone: str) -> int:
    try:
        when = datetime.fromisoformat(text.replace("/", "-") + zone.strip())
    except ValueError:
        return 0
    return epoch(when.replace(tzinfo=when.tzinfo or UTC).timestamp())
