"""The error for anything that a developer or an operator typed wrongly."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from reprlib import Repr

_short = Repr()
_short.maxstring = _short.maxother = 80


def gettext_noop(template: str) -> str:
    """Mark a message for extraction; whoever shows it translates it."""
    return template


class Invalid(ValueError):
    """Template and parameters stay apart, so that a form can translate the message."""

    def __init__(self, template: str, value: object = None, **params: object) -> None:
        super().__init__(template)
        self.template = template
        self.params = {"value": _short.repr(value), **params}
        self.field = ""

    def __str__(self) -> str:
        return self.translated(str, with_field=True)

    def translated(self, gettext: Callable[[str], str], with_field: bool = False) -> str:
        message = gettext(self.template) % self.params
        return f"{self.field}: {message}" if self.field and with_field else message


@contextmanager
def blame(field: str) -> Iterator[None]:
    """Name the field in any Invalid raised inside."""
    try:
        yield
    except Invalid as error:
        error.field = error.field or field
        raise


def choose(value: object, choices: Iterable[str]) -> str:
    """The choice that the value spells, whatever its letter case and outer spaces."""
    by_spelling = {choice.lower(): choice for choice in choices}
    if isinstance(value, str) and value.strip().lower() in by_spelling:
        return by_spelling[value.strip().lower()]
    raise Invalid(
        gettext_noop("%(value)s is not one of: %(choices)s."),
        value,
        choices=", ".join(by_spelling.values()),
    )


def check_name(name: object, known: Iterable[str]) -> None:
    """Refuse a misspelt setting or field, and suggest the nearest real one."""
    by_spelling = {each.lower(): each for each in known}
    if name not in by_spelling.values():
        nearest = get_close_matches(str(name).lower()[:100], by_spelling, 1)
        raise Invalid(
            gettext_noop("%(value)s is unknown. Did you mean: %(choices)s?"),
            name,
            choices=", ".join(by_spelling[each] for each in nearest or by_spelling),
        )
