"""The text of a search on the live page. URLs and logs get digests; the session has the text."""

from collections.abc import Iterable

from django.http import HttpRequest

from ..operations import lookup

_KEY = "ratelimit_window_searches"
_KEPT = 5
MAX_LENGTH = 500


def remember(request: HttpRequest, text: str, found: Iterable[str]) -> str:
    """Returns what stands for the text in a URL."""
    public = lookup.redact(text, found)
    if public != text:
        earlier = [each for each in request.session.get(_KEY, ()) if each[0] != public]
        request.session[_KEY] = [[public, text], *earlier][:_KEPT]
    return public


def typed(request: HttpRequest) -> str:
    public = request.GET.get("q", "").strip()
    texts: dict[str, str] = dict(request.session.get(_KEY, ()))
    return texts.get(public, public)
