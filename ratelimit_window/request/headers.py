"""Reading the headers and the query string that a rule's conditions ask about."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest
from django.http.request import HttpHeaders
from django.utils.translation import gettext_lazy as _

from ..validation import invalid


def meta_key(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", name):  # servers drop names with "_"
        message = _("%(value)s is not a header's name. Write it like Accept-Language.")
        raise invalid(message, name)
    return HttpHeaders.to_wsgi_name(name.upper())


def text_of(meta: Mapping[str, Any], key: str) -> str:
    """Servers decode a header as Latin-1, but clients mostly send UTF-8."""
    text = str(meta.get(key, ""))
    if not text.isascii():
        with contextlib.suppress(UnicodeError):
            return text.encode("latin-1").decode()
    return text


def query_of(request: HttpRequest) -> str:
    """In UTF-8, although a client can make Django read it in the charset of its Content-Type."""
    if request.encoding and request.encoding.lower() != "utf-8":
        with contextlib.suppress(SuspiciousOperation, LookupError, ValueError):
            return urlencode(list(request.GET.lists()), doseq=True, errors="replace")
    return str(request.META.get("QUERY_STRING", ""))
