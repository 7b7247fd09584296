"""Rows as earlier releases stored them, in the database, a rule file or a host's copy."""

import re
from collections.abc import Mapping
from typing import Any

from .conditions import literal

# What an override had before migration 0004, and a rule before 0006.
OVERRIDE_FIELDS = ("limit", "client", "rate", "mode", "expires")
RULE_FIELDS = (
    *("name", "description", "mode", "action", "starts", "expires"),
    *("rate", "key", "cost", "count", "ban", "on_store_error"),
    *("path", "url_name", "method", "host", "networks", "users", "group"),
)


def upgraded(rule: Mapping[str, Any]) -> dict[str, Any]:
    """A group or a URL name that began with `!` was a name like any other."""
    rule = dict(rule)
    if isinstance(group := rule.get("group"), str):
        rule["group"] = literal(group.strip())
    if isinstance(names := rule.get("url_name"), str):
        rule["url_name"] = _url_names(names)
    elif isinstance(names, list):
        rule["url_name"] = [_url_names(each) if isinstance(each, str) else each for each in names]
    return rule


def can_hold(rule: dict[str, Any]) -> bool:
    """Would a release before migration 0006 read these values as this one does?"""
    texts = {name: rule.get(name, "") for name in ("path", "url_name", "host", "group")}
    return (
        all(name in RULE_FIELDS for name, value in rule.items() if value)
        and all(isinstance(text, str) and "\n" not in text for text in texts.values())
        and not any(literal(text) != text for text in texts.values())
        and not re.search(r"[,*]", texts["url_name"])  # it was one exact name
        and len(texts["url_name"]) <= 200
        and "," not in texts["host"]
    )


def _url_names(text: str) -> str:
    return re.sub(r"[^,\s][^,]*", lambda name: literal(name[0]), text)
