"""A rule or an override as plain values, for the rule file and the history."""

from datetime import UTC, datetime
from typing import Any

from ..models import Override, Rule
from ..rules.overrides import OVERRIDE_FIELDS
from ..rules.rule import FIELDS, LISTS, with_zone

FIELDS_OF: dict[Any, tuple[str, ...]] = {Rule: FIELDS, Override: (*OVERRIDE_FIELDS, "reason")}


def values(row: Any) -> dict[str, Any]:
    """The row's fields as the file has them, without those at their defaults."""
    entry = {}
    for name in FIELDS_OF[type(row)]:
        value = getattr(row, name)
        if value == row._meta.get_field(name).get_default() and (name != "mode" or not value):
            continue
        if isinstance(value, datetime):
            value = with_zone(value).astimezone(UTC).isoformat(timespec="seconds")
        entry[name] = value
        if name == "networks" or (name in LISTS and (name == "limits" or "\n" in value)):
            entry[name] = value.splitlines()
    return entry
