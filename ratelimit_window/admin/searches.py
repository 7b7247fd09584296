"""The text of a search on the live page, which may be a secret.

URLs and logs get its digest. Only the operator's own browser keeps the text, in a cookie.
"""

from django.core import signing
from django.http import HttpRequest, HttpResponse

MAX_LENGTH = 500

_COOKIE = "ratelimit_search"
_KEPT_FOR = 3600  # seconds


def remember(request: HttpRequest, redirect: HttpResponse, text: str, public: str) -> None:
    """`public` stands for the text in the URL that the operator is sent to."""
    if public != text:
        redirect.set_cookie(
            _COOKIE,
            signing.dumps(text, salt=_salt(request, public), compress=True),
            max_age=_KEPT_FOR,
            path=redirect["Location"].partition("?")[0],
            secure=request.is_secure(),
            httponly=True,
            samesite="Strict",
        )


def typed(request: HttpRequest) -> str:
    public = request.GET.get("q", "").strip()
    try:
        return str(signing.loads(request.COOKIES.get(_COOKIE, ""), salt=_salt(request, public)))
    except signing.BadSignature:  # it is another search's, or there is none
        return public


def _salt(request: HttpRequest, public: str) -> str:
    return f"{_COOKIE} {request.user.pk} {public}"
