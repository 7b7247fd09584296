"""Edits in the admin happen one at a time, and a form that is sent twice is saved once."""

import contextlib
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.contenttypes.models import ContentType
from django.db import router, transaction
from django.http import HttpRequest, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext

from ..core import clock
from ..models import Rule
from ..records import SavedForm

_REMEMBERED_MS = 60_000


def digest(value: object, size: int = 8) -> str:
    return blake2b(ascii(value).encode(), digest_size=size).hexdigest()


@contextlib.contextmanager
def in_turn() -> Iterator[None]:
    """Hold other edits back, so that what this one has checked is still true when it commits."""
    with transaction.atomic(router.db_for_write(ContentType)):
        # A rule that is being added has no row to lock, but its content type has. SQLite has no
        # row locks, and waits for its turn only if a transaction begins with a write.
        ContentType.objects.filter(app_label=Rule._meta.app_label, model="rule").update(
            model="rule"
        )
        with transaction.atomic(router.db_for_write(Rule)):
            yield


def not_atomic(patterns: list[URLPattern]) -> list[URLPattern]:
    """Under ATOMIC_REQUESTS a transaction would begin by reading the session, not `in_turn`."""
    for pattern in patterns:
        for alias in settings.DATABASES:
            pattern.callback = transaction.non_atomic_requests(alias)(pattern.callback)
    return patterns


def once(request: HttpRequest, save: Callable[[], Any]) -> Any:
    """Answer a repeat, such as a double click, as the first was answered. Call it `in_turn`."""
    if not request.POST.get("_form"):
        return save()
    saved = SavedForm.objects.using(router.db_for_write(Rule))
    key = digest((request.user.pk, request.path, sorted(request.POST.lists())), 16)
    saved.filter(expires__lte=clock.now()).delete()
    if first := saved.filter(digest=key).first():
        messages.success(request, gettext("The form was sent twice, and saved once."))
        return HttpResponseRedirect(first.location)
    response = save()
    if isinstance(response, HttpResponseRedirect):
        saved.create(digest=key, location=response.url, expires=clock.now() + _REMEMBERED_MS)
    return response
