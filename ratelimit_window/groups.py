"""Rules and overrides name their auth group, so they must follow when the group is renamed."""

import contextlib
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db.models.signals import post_save, pre_save

from .models import Override, Rule
from .rules.conditions import Groups


def follow_renamed_groups() -> None:
    """Once all models are loaded, since a proxy of Group sends signals of its own."""
    if apps.is_installed("django.contrib.auth"):
        for model in apps.get_models():
            if issubclass(model, apps.get_model("auth.Group")):
                pre_save.connect(_note_group_name, model)
                post_save.connect(_rename_group, model)


def _note_group_name(sender: Any, instance: Any, using: str, raw: bool, **kwargs: Any) -> None:
    stored = sender._base_manager.using(using).filter(pk=instance.pk).values_list("name", flat=True)
    instance._ratelimit_name = None if raw or instance.pk is None else stored.first()


def _rename_group(instance: Any, update_fields: Any, **kwargs: Any) -> None:
    before = instance._ratelimit_name
    if before and before != instance.name and (update_fields is None or "name" in update_fields):
        for pk, text in Rule.objects.filter(group__contains=before).values_list("pk", "group"):
            with contextlib.suppress(ValidationError):  # such a rule is skipped
                Rule.objects.filter(pk=pk).update(group=Groups(text).renamed(before, instance.name))
        for override in Override.objects.filter(group=before):
            override.group = instance.name
            override.conflicts().delete()  # left by a deleted group of that name
            override.save(update_fields=["group"])
