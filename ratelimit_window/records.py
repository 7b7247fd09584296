"""What is kept about edits, beside the admin's own log. No request reads these tables."""

import contextlib
from typing import Any

from django.db import models
from django.db.models.signals import post_delete, pre_save
from django.utils import timezone

from .core import clock
from .core.rates import parse_duration, parse_rates
from .limits.definition import MAX_NAME
from .models import Override, Rule

_DAY = 86_400


class CommandEntry(models.Model):
    """A change that a command made. The admin's log cannot hold one, because it needs a user."""

    action_time = models.DateTimeField(default=timezone.now)
    model = models.CharField(max_length=20)
    object_id = models.CharField(max_length=20, db_index=True)
    object_repr = models.CharField(max_length=200)
    change_message = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.object_repr}: {self.change_message}"

    # The admin's history page reads these two, as it does from its own entries.
    @property
    def user(self) -> dict[str, str]:
        return {"get_username": "manage.py ratelimit"}

    def get_change_message(self) -> str:
        return self.change_message


class SavedForm(models.Model):
    """A form that was just saved, and where its sender went next. A repeat goes there too."""

    digest = models.CharField(max_length=32, primary_key=True)
    location = models.TextField()
    expires = models.BigIntegerField()  # milliseconds since the epoch

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class FormerName(models.Model):
    """A deleted or renamed rule, whose counters must not be taken for a limit in code."""

    name = models.CharField(max_length=MAX_NAME)
    expires = models.BigIntegerField()  # milliseconds since the epoch, when no counter is left

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


def follow_rule_names() -> None:
    pre_save.connect(_saving, Rule)
    post_delete.connect(_deleted, Rule)


def _saving(instance: Rule, using: str, raw: bool, **kwargs: Any) -> None:
    if instance.pk and not raw:
        for stored in Rule.objects.using(using).filter(pk=instance.pk).exclude(name=instance.name):
            _deleted(stored, using)


def _deleted(instance: Rule, using: str, **kwargs: Any) -> None:
    if instance.action != "limit":
        return
    seconds = [_DAY]
    overrides = Override.objects.using(using).filter(limit=instance.name)
    for text in instance.rate, *overrides.values_list("rate", flat=True):
        with contextlib.suppress(ValueError):
            seconds += (int(rate.seconds) for rate in parse_rates(text))
    with contextlib.suppress(ValueError):
        seconds.append(parse_duration(instance.ban))
    names = FormerName.objects.using(using)
    names.filter(expires__lte=clock.now()).delete()
    # A counter is kept for a little longer than its period.
    names.create(name=instance.name, expires=clock.now() + 2000 * max(seconds))
