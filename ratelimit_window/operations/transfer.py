"""Rules and overrides as a JSON file, to keep in version control or carry to another site."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from django.core.exceptions import ValidationError
from django.db import models, router, transaction
from django.utils.translation import gettext

from ..core.errors import ParseError
from ..models import Override, Rule, group_names, liftable_names, taken_names
from ..request import clients
from ..rules import earlier
from ..rules.conditions import NO_VALUE, split
from ..rules.overrides import is_network
from ..rules.rule import FORGEABLE, LISTS, NO_NETWORK, moment
from ..rules.slips import slips
from ..validation import check_name, choose, for_field, invalid, labelled
from . import history, steering
from .catalog import Catalog
from .lookup import get_user, usernames
from .notes import on_override
from .rows import FIELDS_OF, values
from .sentences import risks

# Each adds what an earlier release would misread: 2 overrides for groups and networks, and 3 the
# conditions on the agent, query and headers, several values, exceptions and `limits`.
VERSIONS = 1, 2, 3
MAX_BYTES = 10_000_000
_MAX_PROBLEMS = 20
_BATCH = 500  # rows to a query

# These may be given as lists.
_JOINED = {"networks": "\n", "method": ", ", "key": ", ", "rate": ", "}


class BadFile(Exception):
    """Nothing was changed. The arguments are the problems."""


@dataclass
class Change:
    kind: str  # rule or override
    name: str
    action: str  # added, changed or deleted
    fields: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # old and new values


def export() -> tuple[str, list[str]]:
    """The file's text, and a note on anything left out."""
    overrides = list(Override.objects.all())
    names, entries, notes = usernames([each.client for each in overrides]), [], []
    groups, version = group_names(), 1
    for override in overrides:
        if override.group and override.group not in groups:
            notes.append(gettext("Left out the override %s: its group is gone.") % override)
            continue
        if override.group or is_network(override.client):
            version = 2
        parts = override.client.split(clients.SEPARATOR)
        if any(clients.is_user(part) and part not in names for part in parts):
            notes.append(gettext("Left out the override %s: its user is gone.") % override)
            continue
        portable = [clients.USER + quote(names[p], safe="@+") if p in names else p for p in parts]
        entry = values(override)
        entries.append(
            entry | {"client": clients.SEPARATOR.join(portable)} if override.client else entry
        )
    rules = [values(rule) for rule in Rule.objects.all()]
    if not all(map(earlier.can_hold, rules)):
        version = 3
    # Sorted here, because databases differ in how they order text.
    rules.sort(key=lambda entry: entry["name"])
    entries.sort(
        key=lambda entry: (
            entry["limit"],
            entry.get("client", ""),
            entry.get("group", ""),
            "expires" in entry,
        )
    )
    document = {"version": version, "rules": rules, "overrides": entries}
    return json.dumps(document, indent=2) + "\n", notes


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {n: (old.get(n), new.get(n)) for n in {**old, **new} if old.get(n) != new.get(n)}


def import_file(
    file: BinaryIO, prune: bool = False, dry_run: bool = False
) -> tuple[list[Change], list[str]]:
    """Apply all of the file or, raising BadFile, none of it. Returns changes and notes."""
    document = _parse(file)
    notes: set[str] = set()
    with transaction.atomic(router.db_for_write(Rule)):
        changes = []
        if "rules" in document:
            if document["version"] < 3:
                document["rules"] = [_upgraded(entry, notes) for entry in document["rules"]]
            taken, groups = taken_names(), set(group_names())
            rules = _rows(Rule, document["rules"], lambda rule: rule.normalise(taken, groups))
            changes += _apply(Rule, rules, prune)
            known = liftable_names(Rule.objects.all())
            for change in changes:
                if rule := rules.get((change.name,)):
                    compiled = rule.compile()
                    said = [*risks(compiled), compiled.agents.problem() if compiled.agents else ""]
                    unknown = gettext("There is no limit called %s to lift.")
                    said += (unknown % name for name in compiled.lifts - known)
                    notes.update(f"{rule}: {each}" for each in said if each)
                    # These are no errors here, since a file may hold what a site had stored.
                    doubts = ValidationError(slips(vars(rule), {}))
                    notes.update(f"{rule}: {doubt}" for doubt in labelled(doubts))
        if "overrides" in document:
            catalog = Catalog()  # after the rules, which the overrides may be for
            rows = _rows(
                Override, document["overrides"], lambda row: _normalise_override(row, catalog)
            )
            changes += _apply(Override, rows, prune)
            notes |= {note for row in rows.values() for note in on_override(catalog, row)}
        transaction.set_rollback(dry_run, router.db_for_write(Rule))
    return changes, sorted(notes)


def _upgraded(entry: Any, notes: set[str]) -> Any:
    upgraded = earlier.upgraded(entry) if isinstance(entry, dict) else entry
    if str(upgraded).count("\\") != str(entry).count("\\"):
        said = gettext(
            "%s: In a file of version 1 or 2, a ! is part of a group's or a URL's name. "
            "To make an exception, set the version to 3."
        )
        notes.add(said % entry.get("name"))
    return upgraded


def _parse(file: BinaryIO) -> dict[str, Any]:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadFile(gettext("The file is larger than 10 MB."))
    try:
        document = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise BadFile(gettext("The file is not valid JSON: %s") % error) from None
    if not isinstance(document, dict) or not {"version", "rules"} <= document.keys():
        raise BadFile(gettext('The file must look like {"version": 1, "rules": [...]}.'))
    try:
        if document["version"] not in VERSIONS:
            message = gettext("The file's version is %(value)s; this release reads 1, 2 and 3.")
            raise invalid(message, document["version"])
        for name, value in document.items():
            check_name(name, ("version", "rules", "overrides"))
            if name != "version" and not isinstance(value, list):
                raise invalid(gettext("%(value)s must be a list."), name)
    except ValidationError as error:
        raise BadFile(*error.messages) from None
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise ParseError(gettext("%(value)s is given twice in one object"), name)
        found[name] = value
    return found


def _rows(model: Any, entries: list[Any], normalise: Any) -> dict[tuple[str, ...], Any]:
    rows: dict[tuple[str, ...], Any] = {}
    problems: list[str] = []
    for number, entry in enumerate(entries, 1):
        try:
            if not isinstance(entry, dict):
                raise ValidationError(gettext("It must be an object."))
            row = model(**{name: _value(model, name, value) for name, value in entry.items()})
            row.clean_fields(exclude=["client"])  # it may still be a long, undigested secret
            normalise(row)
            if rows.setdefault(_identity(row), row) is not row:
                raise ValidationError(gettext("It is in the file twice."))
        except ValidationError as error:
            name = entry.get(FIELDS_OF[model][0]) if isinstance(entry, dict) else None
            which = repr(name[:100]) if isinstance(name, str) else number
            problems += (f"{model._meta.verbose_name} {which}: {each}" for each in labelled(error))
            if len(problems) >= _MAX_PROBLEMS:
                break
    if problems:
        raise BadFile(*problems)
    return rows


def _value(model: Any, name: str, value: Any) -> Any:
    check_name(name, FIELDS_OF[model])
    column = model._meta.get_field(name)
    with for_field(name):
        if model is Rule and name in LISTS and isinstance(value, list):
            value = "\n".join(split(value))
        if name in (*FORGEABLE, "limits") and not str(value or "").strip():
            raise ValidationError(NO_VALUE)
        if name in _JOINED and isinstance(value, list) and all(isinstance(v, str) for v in value):
            value = _JOINED[name].join(value)
        if name == "networks" and not str(value or "").strip():
            raise ValidationError(NO_NETWORK)
        if value is None or value == "":
            return column.get_default()
        if isinstance(column, models.DateTimeField):
            return steering.to_datetime(moment(str(value)))
        if isinstance(value, list | dict | float | bool):
            raise invalid(gettext("%(value)s is the wrong kind of value."), value)
        if isinstance(value, int) and isinstance(column, models.CharField | models.TextField):
            value = str(value)
        if isinstance(value, str):
            if "\0" in value or value != value.encode(errors="replace").decode():
                raise invalid(gettext("%(value)s holds a character that cannot be stored."), value)
            value = value.strip()
        return choose(value, dict(column.choices)) if column.choices and value else value


def _normalise_override(override: Override, catalog: Catalog) -> None:
    parts = override.client.split(clients.SEPARATOR)
    for position, part in enumerate(parts):
        if clients.is_user(part):
            name = unquote(part.removeprefix(clients.USER))
            with for_field("client"):
                parts[position] = clients.of_user(get_user(name).pk)
    client = clients.SEPARATOR.join(parts)
    # A secret typed by hand is stored as a digest.
    if client and not clients.is_client(client) and not is_network(client):
        client = steering.target(catalog, override.limit, client)
    override.client = client
    override.clean()
    steering.check_fits(catalog, override)


def _apply(model: Any, rows: dict[tuple[str, ...], Any], prune: bool) -> list[Change]:
    existing = {_identity(row): row for row in model.objects.select_for_update()}
    kind, changes, log = model._meta.model_name, [], []
    added: dict[tuple[str, ...], dict[str, Any]] = {}
    updates: dict[tuple[Any, ...], list[Any]] = defaultdict(list)  # primary keys, by new values
    for identity, row in rows.items():
        old = existing.pop(identity, None)
        before, after = values(old) if old else {}, values(row)
        if fields := _difference(before, after):
            changes.append(Change(kind, str(row), "changed" if old else "added", fields))
            if old:
                updates[tuple((name, getattr(row, name)) for name in fields)].append(old.pk)
                log.append((old, before, after))
            else:
                added[identity] = after
    for new, keys in updates.items():
        for some in _with_keys(model, keys):
            some.update(**dict(new))
    if added:
        model.objects.bulk_create([rows[each] for each in added], batch_size=_BATCH)
        # Read back, since not every database returns the new keys.
        stored = {_identity(row): row for row in model.objects.all()}
        log += ((stored[identity], {}, after) for identity, after in added.items())
    deleted = list(existing.values()) if prune else []
    changes += (Change(kind, str(old), "deleted") for old in deleted)
    history.record_commands([*log, *((old, values(old), {}) for old in deleted)])
    for some in _with_keys(model, [old.pk for old in deleted]):
        some.delete()
    return changes


def _with_keys(model: Any, keys: list[Any]) -> Iterator[Any]:
    """These rows, in several querysets: a database takes only so many parameters."""
    for start in range(0, len(keys), _BATCH):
        yield model.objects.filter(pk__in=keys[start : start + _BATCH])


def _identity(row: Rule | Override) -> tuple[str, ...]:
    if isinstance(row, Rule):
        return (row.name,)
    return row.limit, row.client, row.group, "temporary" if row.expires else ""
