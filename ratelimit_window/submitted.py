"""Reading one field of a request, leaving its body for the view to read."""

import json
from io import BytesIO
from typing import Any

from django.core.exceptions import BadRequest, RequestDataTooBig, SuspiciousOperation
from django.http import HttpRequest, QueryDict, RawPostDataException, UnreadablePostError
from django.http.multipartparser import MultiPartParser, MultiPartParserError

_FORM = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_LARGE = 64 * 1024

# All that a client can cause by what it sends. The view will meet the same error and answer it.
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
        value = _read(request, name)
    except _UNREADABLE:
        return ""
    return str(value) if isinstance(value, str | int | float) else ""


def is_large(request: HttpRequest) -> bool:
    """Too much to parse on an event loop?"""
    length = str(request.META.get("CONTENT_LENGTH") or "")
    if not length:
        return "HTTP_TRANSFER_ENCODING" in request.META
    return not (length.isdecimal() and len(length) < 10 and int(length) <= _LARGE)


def _read(request: Any, name: str) -> object:
    plain: HttpRequest = getattr(request, "_request", request)  # REST framework wraps it
    try:
        body = plain.body
    except RawPostDataException:  # someone has parsed the stream already
        parsed = getattr(request, "_full_data", None)
        return parsed.get(name) if isinstance(parsed, dict) else plain.POST.get(name)
    except RequestDataTooBig:  # an upload, which must not be a way round the limit
        return plain.POST.get(name)

    if plain.content_type == _MULTIPART:
        return MultiPartParser(plain.META, BytesIO(body), [], plain.encoding).parse()[0].get(name)
    if plain.content_type == _FORM:
        form = plain.POST if plain.method == "POST" else QueryDict(body)
        if name in form:
            return form[name]
    # Many views read JSON whatever the content type says.
    data = json.loads(body)
    return data.get(name) if isinstance(data, dict) else None
