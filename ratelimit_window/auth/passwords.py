"""A new password clears the account's failures."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import transaction
from django.db.models.signals import post_save

from .. import conf
from ..core.windows import Window
from ..engine import process
from ..limits import logins
from ..limits.definition import Definition
from ..request import clients
from ..rules.ruleset import RuleSet
from ..stores.base import INTERNAL, StoreError
from . import devices, visits

_CLEARED = INTERNAL + "cleared,"  # and a client


def follow_changes() -> None:
    """At start-up. A proxy of the user model is a sender of its own."""
    user_model = apps.get_model(settings.AUTH_USER_MODEL)
    for model in apps.get_models():
        if issubclass(model, user_model):
            post_save.connect(_note_save, sender=model)


def _note_save(instance: Any, created: bool, using: str, update_fields: Any, **kwargs: Any) -> None:
    # Django keeps the new password here until the save is over, but not for a hash upgrade.
    if created or getattr(instance, "_password", None) is None:
        return
    if "password" in (update_fields or ["password"]) and conf.guard_position() is not None:
        names = str(instance.get_username()), devices.email_of(instance)
        transaction.on_commit(partial(_changed, instance, names), using=using)


def _changed(user: Any, names: Sequence[str]) -> None:
    if visit := visits.current():
        visit.new_password = user
    own, limits, browsers = process.get(), logins.get(), clients.of_user(user.pk)
    ruleset = own.loader.ruleset
    # The old password's cookies may have used up what the account's browsers share.
    spent = [(window, browsers) for window in _windows(limits.address, browsers, ruleset)]
    for client in {clients.of_account(name) for name in names if name}:
        for window in _windows(limits.account, client, ruleset):
            # Once in a period, or a look-alike account could clear its victim's without end.
            once = replace(window, quota=1), _CLEARED + client, 1
            if not own.store.hit([once])[0][1]:
                spent.append((window, client))
    if spent:
        with contextlib.suppress(StoreError):  # the outage is reported elsewhere
            own.store.reset(spent)


def _windows(limit: Definition, client: str, ruleset: RuleSet) -> list[Window]:
    """Also those of overrides, since the failures may have come from any network."""
    overrides = chain.from_iterable(ruleset.overrides.get(limit.name, {}).values())
    others = [w for each in overrides for w in limit.windows_for(each.rates, "enforce")]
    return list({w.prefix: w for w in (*others, *ruleset.windows(limit, client))}.values())
