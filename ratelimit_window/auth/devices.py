"""The device cookie, which shows that a browser has signed in to an account before.

It is a signed list of [primary key, proof], newest first. A proof is the browser's random id,
signed with the user's password hash as salt, so a new password ends it.
"""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core import signing
from django.core.exceptions import ValidationError
from django.db.models import Q

from ..limits.logins import DEVICE_COOKIE

MAX_ACCOUNTS = 5
MAX_AGE = 365 * 86_400  # seconds

_SALT = "ratelimit_window.auth.device"


class Device(NamedTuple):
    user: object  # the primary key
    id: str


def known(request: Any, names: Sequence[str]) -> Device | None:
    """The browser, if it has signed in to the account that all these names belong to."""
    proofs = _read(request)
    if not (proofs and names):
        return None
    try:
        users = list(get_user_model()._default_manager.filter(pk__in=proofs))
    except (ValidationError, ValueError):  # from a time when the site had another user model
        return None
    for user in users:
        device = _verified(user, proofs.get(str(user.pk), ""))
        if device and all(_belongs_to(user, name) for name in names):
            return Device(user.pk, device)
    return None


def remember(request: Any, response: Any, user: Any) -> None:
    proofs, pk = _read(request), str(user.pk)
    device = _verified(user, proofs.pop(pk, "")) or secrets.token_urlsafe(12)
    entries = [(pk, _signer(user).sign(device)), *proofs.items()][:MAX_ACCOUNTS]
    response.set_cookie(
        DEVICE_COOKIE,
        signing.dumps(entries, salt=_SALT),
        max_age=MAX_AGE,
        domain=settings.SESSION_COOKIE_DOMAIN,
        path=settings.SESSION_COOKIE_PATH,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite=settings.SESSION_COOKIE_SAMESITE,
    )


def email_of(user: Any) -> str:
    return str(getattr(user, user.get_email_field_name(), None) or "")


def _read(request: Any) -> dict[str, str]:
    if not (cookie := request.COOKIES.get(DEVICE_COOKIE)):
        return {}
    try:
        return dict(signing.loads(cookie, salt=_SALT, max_age=MAX_AGE))
    except (signing.BadSignature, UnicodeError):
        return {}


def _signer(user: Any) -> signing.Signer:
    return signing.Signer(salt=f"{_SALT}:{user.pk}:{user.password}")


def _verified(user: Any, proof: str) -> str:
    """The browser's id, or ""."""
    try:
        return _signer(user).unsign(proof)
    except signing.BadSignature:
        return ""


def _belongs_to(user: Any, name: str) -> bool:
    """Stricter than the account's spelling, since "KIM" and "kím" may be other people."""
    username, email = str(user.get_username()), email_of(user).lower()
    # Anyone can take another's e-mail address as a username.
    if name == username and ("@" not in name or name.lower() == email):
        return True
    if name.lower() not in (username.lower(), email):
        return False
    columns = {field.name for field in user._meta.concrete_fields if not field.is_relation}
    fields = {user.USERNAME_FIELD, user.get_email_field_name()}
    if not fields <= columns:  # then nothing shows that the name is this user's alone
        return False
    same = Q(*((f"{field}__iexact", name) for field in fields), _connector=Q.OR)
    return not get_user_model()._default_manager.filter(same).exclude(pk=user.pk).exists()
