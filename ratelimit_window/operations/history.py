"""The history of rules and overrides, whether a person or a command changed them."""

import json
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from django.apps import apps
from django.db import router
from django.utils.translation import gettext

from ..records import CommandEntry

Values = dict[str, Any]

_MAX_SHOWN = 2000


def record(user: Any, row: Any, before: Values, after: Values) -> None:
    """`user` is None for a command. The values are `rows.values`, or {} if there is no row.

    For a deletion, call it while the row still has its primary key.
    """
    if user is None:
        record_commands([(row, before, after)])
    elif apps.is_installed("django.contrib.admin"):
        from django.contrib.admin.models import ADDITION, CHANGE, DELETION, LogEntry
        from django.contrib.contenttypes.models import ContentType

        LogEntry.objects.create(
            user_id=user.pk,
            content_type=ContentType.objects.get_for_model(row),
            action_flag=CHANGE if before and after else ADDITION if after else DELETION,
            **_entry(row, before, after),
        )


def record_commands(changes: Sequence[tuple[Any, Values, Values]]) -> None:
    """`record`, for what a command did to many rows of one model."""
    if changes:
        first = changes[0][0]
        model = first._meta.concrete_model._meta.model_name
        entries = [CommandEntry(model=model, **_entry(*change)) for change in changes]
        _commands(first).bulk_create(entries, batch_size=500)


def of(row: Any) -> list[Any]:
    """The row's log entries, oldest first. A command's have the attributes of the admin's."""
    from django.contrib.admin.models import LogEntry
    from django.contrib.contenttypes.models import ContentType

    by_people = LogEntry.objects.filter(
        content_type=ContentType.objects.get_for_model(row), object_id=str(row.pk)
    )
    by_command = _commands(row).filter(
        model=row._meta.concrete_model._meta.model_name, object_id=str(row.pk)
    )
    entries: list[Any] = list(by_people.select_related("user").order_by("pk"))
    entries += by_command.order_by("pk")
    return sorted(entries, key=attrgetter("action_time"))


def describe(row: Any, before: Values, after: Values) -> str:
    if not before or not after:
        said = gettext("Added: %s") if after else gettext("Deleted: %s")
        return said % "; ".join(f"{n} {_shown(value)}" for n, value in (after or before).items())
    changes = []
    for name in {**before, **after}:
        default = row._meta.get_field(name).get_default()  # the values leave defaults out
        old, new = before.get(name, default), after.get(name, default)
        if old != new:
            if isinstance(old, list) or isinstance(new, list):
                said = _list_change(_listed(old), _listed(new))
            else:
                said = f"{_shown(old)} → {_shown(new)}"
            changes.append(f"{name}: {said}")
    return "; ".join(changes) or gettext("No fields changed.")


def _entry(row: Any, before: Values, after: Values) -> Values:
    return {
        "object_id": str(row.pk or ""),
        "object_repr": str(row)[:200],
        "change_message": describe(row, before, after),
    }


def _shown(value: object) -> str:
    if value in (None, ""):
        return gettext("empty")
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SHOWN else text[: _MAX_SHOWN - 1] + "…"


def _listed(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value] if value else []


def _list_change(old: list[str], new: list[str]) -> str:
    said = [
        wording % ", ".join(items)
        for wording, items in (
            (gettext("added %s"), _without(new, old)),
            (gettext("removed %s"), _without(old, new)),
        )
        if items
    ]
    return ", ".join(said) or gettext("reordered")


def _without(items: list[str], others: list[str]) -> list[str]:
    unwanted = set(others)
    return [item for item in items if item not in unwanted]


def _commands(row: Any) -> Any:
    """Beside the row, so that an entry is part of the same transaction as its change."""
    return CommandEntry.objects.using(router.db_for_write(type(row)))
