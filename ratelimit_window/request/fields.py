"""Reading one field of a request, leaving its body for the view to read."""

import codecs
import contextlib
import json
import math
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.exceptions import BadRequest, RequestDataTooBig, SuspiciousOperation
from django.http import HttpRequest, QueryDict, RawPostDataException, UnreadablePostError
from django.http.multipartparser import MultiPartParser, MultiPartParserError

_FORM = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_LARGE = 64 * 1024

# All bodies that views might read in different ways count as one client. Otherwise each new
# disguise of a username would get a quota of its own.
_AMBIGUOUS = "(ambiguous)"

# A malformed request causes these. The view will get the same error and respond to it.
_UNREADABLE = (
    BadRequest,
    LookupError,
    MultiPartParserError,
    RecursionError,
    SuspiciousOperation,
    UnreadablePostError,
    ValueError,
)


def query_field(request: HttpRequest, name: str) -> str:
    try:
        return request.GET.get(name, "")
    except _UNREADABLE:
        return ""


def body_field(request: HttpRequest, name: str) -> str:
    """From a form or a JSON object; "" if it is missing or is neither text nor a number."""
    try:
        found = {
            str(each)
            for each in _parsed_values(request, name)
            if isinstance(each, str | int | float)
        }
    except _UNREADABLE:
        return ""
    return _AMBIGUOUS if len(found) > 1 else "".join(found)


def must_consume(request: HttpRequest) -> bool:
    """Is the body too large to keep, so that reading a field takes the stream from the view?"""
    most = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    return most is not None and _length(request) > most


def is_large(request: HttpRequest) -> bool:
    """Is the body too large to parse on an event loop?"""
    return _length(request) > _LARGE


def _length(request: HttpRequest) -> float:
    """Infinite if the request does not say."""
    default = "" if "HTTP_TRANSFER_ENCODING" in request.META else "0"
    length = str(request.META.get("CONTENT_LENGTH") or default)
    return int(length) if length.isdecimal() and len(length) < 20 else math.inf


def _parsed_values(request: Any, name: str) -> Iterator[object]:
    """The field as each parser that a view might use would see it."""
    plain: HttpRequest = getattr(request, "_request", request)  # REST framework wraps it
    try:
        body = plain.body
    except RawPostDataException:  # someone has parsed the stream already
        parsed = getattr(request, "_full_data", None)
        yield parsed.get(name) if isinstance(parsed, dict) else plain.POST.get(name)
        return
    except RequestDataTooBig:  # padding must not be a way round the limit
        is_upload = plain.method == "POST" and plain.content_type == _MULTIPART
        yield plain.POST.get(name) if is_upload else _AMBIGUOUS
        return

    charset = codecs.lookup(plain.encoding or "utf-8").name
    if plain.content_type == _MULTIPART:
        with contextlib.suppress(*_UNREADABLE):
            yield (
                MultiPartParser(plain.META, BytesIO(body), [], plain.encoding).parse()[0].get(name)
            )
    elif charset != "utf-8" and not (charset in ("ascii", "iso8859-1") and body.isascii()):
        yield _AMBIGUOUS
    elif plain.content_type == _FORM:
        with contextlib.suppress(*_UNREADABLE):
            yield QueryDict(body, encoding=charset).get(name)
    # Many views, and all of Ninja's, read JSON whatever the content type says.
    with contextlib.suppress(*_UNREADABLE):
        if isinstance(data := json.loads(body), dict):
            yield data.get(name)
