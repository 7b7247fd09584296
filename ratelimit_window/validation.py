"""Helpers for Django's ValidationError, which is raised for anything that was typed wrongly."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.utils.translation import gettext_lazy as _

from .core.errors import ParseError, short


def invalid(message: Any, value: object = None, **params: object) -> ValidationError:
    return ValidationError(message, params={"value": short.repr(value), **params})


@contextmanager
def for_field(name: str) -> Iterator[None]:
    """Attach an error to this field, unless it has a field already."""
    try:
        yield
    except ParseError as error:
        converted = ValidationError(_(error.template), params=error.params)
        raise ValidationError({name: converted}) from None
    except ValidationError as error:
        raise error if hasattr(error, "error_dict") else ValidationError({name: error}) from None


@contextmanager
def reraise(kind: type[Exception], prefix: str = "") -> Iterator[None]:
    """Turn a ValidationError into the exception that a developer expects."""
    try:
        yield
    except ValidationError as error:
        raise kind(prefix + english(error)) from None


def labelled(error: ValidationError, translate: bool = True) -> Iterator[str]:
    """Each message, after the name of its field."""
    for field, errors in error.update_error_dict({}).items():
        for each in errors:
            # translation.override() fails until the apps are loaded, so read the lazy argument.
            text = each.message if translate else getattr(each.message, "_args", [each.message])[0]
            text = str(text % each.params if each.params else text)
            yield text if field == NON_FIELD_ERRORS else f"{field}: {text}"


def english(error: ValidationError) -> str:
    return " ".join(labelled(error, translate=False))


def choose(value: object, choices: Iterable[str]) -> str:
    """The matching choice, ignoring letter case and outer spaces."""
    by_spelling = {choice.lower(): choice for choice in choices}
    if isinstance(value, str) and value.strip().lower() in by_spelling:
        return by_spelling[value.strip().lower()]
    listed = ", ".join(by_spelling.values())
    raise invalid(_("%(value)s is not one of: %(choices)s."), value, choices=listed)


def check_name(name: object, known: Iterable[str]) -> None:
    """Refuse a misspelt setting or field, and suggest the nearest real one."""
    by_spelling = {each.lower(): each for each in known}
    if name not in by_spelling.values():
        nearest = get_close_matches(str(name).lower()[:100], by_spelling, 1)
        listed = ", ".join(by_spelling[each] for each in nearest or by_spelling)
        raise invalid(_("%(value)s is unknown. Did you mean: %(choices)s?"), name, choices=listed)
