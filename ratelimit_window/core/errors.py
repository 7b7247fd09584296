"""The error that the core's parsers raise. `validation.for_field` converts it for Django."""

from reprlib import Repr

short = Repr()
short.maxstring = short.maxother = 80


def gettext_noop(template: str) -> str:
    """makemessages looks for this name, and the core cannot import Django's function."""
    return template


class ParseError(ValueError):
    """The template and its parameters are kept apart, so that a form can translate it."""

    def __init__(self, template: str, value: object = None, **params: object) -> None:
        self.template, self.params = template, {"value": short.repr(value), **params}
        super().__init__(template)

    def __str__(self) -> str:
        return self.template % self.params
