"""The signed-in user. Loading it costs queries and marks the session as accessed."""

import contextlib
from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject, empty


class Visitor:
    """Stands in for a request where there is only a user, and remembers the user's groups."""

    def __init__(self, user: Any) -> None:
        self.user = user


def signed_in_user(request: HttpRequest) -> Any:
    """None for an anonymous visitor."""
    # Ninja leaves what it authenticated in request.auth; REST framework a token there.
    user = getattr(request, "auth", None)
    if not getattr(user, "is_authenticated", False):
        user = getattr(request, "user", None)
    return user if user is not None and user.is_authenticated else None


def needs_query(request: Any) -> bool:
    user = vars(request).get("user")
    if not issubclass(type(user), SimpleLazyObject) or vars(user)["_wrapped"] is not empty:
        return False
    # Django's own lazy user is anonymous, with no query, when there is no session.
    from_django = vars(user)["_setupfunc"].__module__ == "django.contrib.auth.middleware"
    return not from_django or request.session.session_key is not None


def groups_of(request: HttpRequest, user: Any) -> frozenset[str]:
    """One query, however many rules and overrides ask; none if the groups were prefetched."""
    known = vars(getattr(request, "_request", request)).setdefault("_ratelimit_groups", {})
    if user.pk not in known:
        if (names := prefetched_groups(user)) is None:
            groups = getattr(user, "groups", None)
            names = frozenset(each.name for each in (groups.all() if groups else ()))
        known[user.pk] = names
    return known[user.pk]  # type: ignore[no-any-return]


def prefetched_groups(user: Any) -> frozenset[str] | None:
    """Their names, or None if to read them might take a query."""
    try:
        return frozenset(vars(each)["name"] for each in user._prefetched_objects_cache["groups"])
    except (AttributeError, KeyError):
        return None


@contextlib.contextmanager
def unnoticed(request: Any) -> Iterator[None]:
    """Look at the user without putting `Vary: Cookie` on a response that does not depend on it."""
    session = getattr(request, "session", None)
    untouched = session is not None and not session.accessed and "user" in vars(request)
    yield
    if session is not None and untouched and session.accessed and not session.modified:
        user, session.accessed = request.user, False

        def noticed() -> Any:
            session.accessed = True
            return user

        request.user = SimpleLazyObject(noticed)
